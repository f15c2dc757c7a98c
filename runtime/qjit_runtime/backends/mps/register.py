"""A register: its life, the run of its journal, and its measurements."""

from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.interface import NOT_FINITE, SHAPES, Backend, Jet, refuse_wire
from qjit_runtime.backends.journal.log import qjit_journal_matrix
from qjit_runtime.backends.journal.records import GATE, MATRIX, Entry, Journal, jet_of
from qjit_runtime.backends.mps.chain import Chain, free_chain, new_chain, restore_form
from qjit_runtime.backends.mps.layers import is_unitary, run_entry, run_unitaries
from qjit_runtime.backends.mps.overlaps import expectation
from qjit_runtime.backends.mps.terms import (
    ket_bra,
    new_operator,
)
from qjit_runtime.backends.mps.truncation import WARNED_WEIGHT, warn_of
from qjit_runtime.backends.walk import NEGLIGIBLE, Walk
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.gates import NAMES
from qjit_runtime.kernel import (
    NULL,
    Ptr,
    Struct,
    attributes,
    embedded,
    export,
    inline,
    kernel,
    variable,
)
from qjit_runtime.kernel import intrinsics as k

_BACKEND: Ptr[Backend] = variable("qjit_mps_backend", Backend)
_LONGEST_STRETCH = 2**14


class Register(Struct):
    journal: Journal = embedded()
    room: Arena = embedded()
    walk: Walk = embedded()
    chain: Chain
    start: int  # the first entry of this branch
    applied: int
    canonical_at: float  # the weight that had been discarded when the chain last had its form
    has_warned: bool
    kept: Chain
    readouts: Ptr  # the last
    unseeded: Ptr

    def wants_derivatives(self) -> bool:
        return self.journal.recorded | (self.journal.order > 0)

    def keep_copy(self) -> Chain:
        copy = new_chain(self.journal.ctx, self.chain.length, self.chain)
        copy.kept, self.kept = self.kept, copy
        return copy

    @inline
    def free_copies(self) -> None:
        while self.kept:
            copy, self.kept = self.kept, self.kept.kept
            free_chain(self.journal.ctx, copy)

    @inline
    def report(self, discarded: float, site: int) -> None:
        if discarded > WARNED_WEIGHT and not self.has_warned:
            self.has_warned = True
            warn_of(self.journal.ctx, discarded, site)


@export
def qjit_mps_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Register:
    if order + recorded > 1:
        fail(ctx, ValueError, site, "a matrix product state has only first derivatives")
    sim = k.cast(Register, qjit_alloc(ctx, k.sizeof(Register)))
    k.clear(sim)
    sim.journal.open(ctx, qubits, order, recorded, site)
    sim.room.open(ctx)
    sim.journal.backend, sim.chain = _BACKEND[0], new_chain(ctx, max(qubits, 1), NULL)
    return sim


@export
def qjit_mps_set_up(ctx: Context, sim: Register, widest: int, cutoff: float) -> None:
    """The limit of its bonds, or 0 for none; and the share of a bond's weight that may go."""
    sim.chain.truncation.widest, sim.chain.truncation.cutoff = widest if widest else 2**40, cutoff


@export
def qjit_mps_free(ctx: Context, sim: Register) -> None:
    sim.free_copies()
    free_chain(ctx, sim.chain)
    sim.room.close()
    sim.journal.close()
    for memory in (sim.walk.forks.memory, sim):
        if memory:
            qjit_free(ctx, k.cast(Ptr, memory))


@export
def qjit_mps_park(ctx: Context, sim: Register) -> None:
    """A chain is small enough to keep."""


@inline
def _checked(sim: Register, entry: Entry) -> Entry:
    ctx, site = sim.journal.ctx, entry.header.site
    is_reflection = entry.kind == GATE and entry.header.code == NAMES.index("ReflectionAboutMean")
    if is_reflection or (entry.kind != GATE and entry.kind != MATRIX):
        fail(ctx, ValueError, site, "a matrix product state takes only local gates and matrices")
    for i in range(entry.size):
        if not abs(entry.numbers[i]) < float("inf"):
            fail(ctx, ValueError, site, "a matrix product state cannot take NaN or infinity")
    return entry


@attributes("noinline")
@kernel
def catch_up(sim: Register, site: int) -> None:
    """Runs the journal, so that the chain can be read."""
    sim.journal.refuse_scope(site)
    sim.room.empty()
    while sim.applied < sim.journal.length:
        end, last = sim.applied, min(sim.applied + _LONGEST_STRETCH, sim.journal.length)
        while end < last and is_unitary(_checked(sim, sim.journal.at(end))):
            end += 1
        run_unitaries(sim.room, sim.chain, sim.journal.list() + sim.applied, end - sim.applied)
        if end < last:
            if sim.wants_derivatives():
                sim.journal.at(end).links = k.cast(Ptr, sim.keep_copy())
            run_entry(sim.room, sim.chain, sim.journal.at(end))
        sim.applied = end + (end < last)
    if sim.chain.truncation.discarded > sim.canonical_at + 1e-20:
        restore_form(sim.room, sim.chain)
        sim.canonical_at = sim.chain.truncation.discarded
    sim.report(sim.chain.truncation.discarded, site)


@export
def qjit_mps_measure(
    ctx: Context, sim: Register, wire: int, reset: int, postselect: int, site: int
) -> int:
    """The collapse is a matrix in the journal, with a constant that keeps the norm."""
    if not 0 <= wire < sim.journal.qubits:
        refuse_wire(ctx, wire, sim.journal.qubits, site)
    sim.journal.refuse_scope(site)
    if sim.walk.is_new():
        catch_up(sim, site)
        chances = k.stack(float, 2)
        for outcome in range(2):
            term = new_operator(sim.room, NULL).add(1.0, 0.0, 1)
            term.put(wire, ket_bra(outcome, outcome))
            chances[outcome] = expectation(sim.room, sim.chain, term)
        total = chances[0] + chances[1]
        if not (total > 0 or sim.walk.is_open):
            fail(ctx, ValueError, site, NOT_FINITE)
        zero, one = [chances[i] / total if chances[i] > NEGLIGIBLE * total else 0.0 for i in (0, 1)]
        sim.walk.decide(ctx, zero, one, postselect, site)
    fork, block, wires = sim.walk.take_fork(ctx), k.stack(float, 16), k.stack(int)
    chance, wires[0] = fork.chances[fork.outcome], wire
    k.clear(block, 16)
    if chance > 0:
        block[(2 if reset else 6) * fork.outcome] = 1 / k.sqrt(chance)
    else:  # a branch of no weight, whose results need only be finite
        k.copy(block, ket_bra(0, 0), 8)
        block[6] = 1.0
    qjit_journal_matrix(ctx, sim.journal, SHAPES["matrix"], 1, wires, jet_of(block, 8, 1), 0, site)
    return fork.outcome


@export
def qjit_mps_split(ctx: Context, sim: Register, shots: int, may_reweigh: int) -> None:
    sim.walk.open(shots)


@export
def qjit_mps_weight(ctx: Context, sim: Register) -> float:
    return sim.walk.weight()


@export
def qjit_mps_next(ctx: Context, sim: Register) -> int:
    old, sim.chain = sim.chain, new_chain(ctx, sim.chain.length, NULL)
    qjit_mps_set_up(ctx, sim, old.truncation.widest, old.truncation.cutoff)
    free_chain(ctx, old)
    if not sim.journal.recorded:
        sim.free_copies()
        sim.journal.length = 0
        sim.journal.arena.empty()
    sim.start = sim.applied = sim.journal.length
    sim.canonical_at = 0.0
    return sim.walk.advance(ctx, sim.journal.site)


@export
def qjit_mps_state(ctx: Context, sim: Register, result: Jet, site: int) -> None:
    fail(ctx, ValueError, site, "a matrix product state cannot give all the amplitudes")
