"""A register's life, and the functions of the interface that it cannot serve."""

from qjit_runtime.backends.cones.records import Link, Register
from qjit_runtime.backends.density.register import qjit_density_new
from qjit_runtime.backends.interface import METHODS, Backend, Header, Jet, backend_of
from qjit_runtime.backends.journal.log import qjit_journal_gates
from qjit_runtime.backends.journal.records import NO_SLOT, replay
from qjit_runtime.backends.statevector.register import qjit_sim_new
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context, process
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import NULL, Ptr, attributes, export, kernel, variable
from qjit_runtime.kernel import intrinsics as k

_BACKEND: Ptr[Backend] = variable("qjit_cones_backend", Backend)
_NO_OUTCOMES = "light cones cannot follow a mid-circuit measurement"
_LONGEST_JOURNAL = 2**17


@export
def qjit_cones_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Register:
    sim = k.cast(Register, qjit_alloc(ctx, k.sizeof(Register)))
    k.clear(sim)
    sim.journal.open(ctx, qubits, order, recorded, site)
    sim.journal.backend, sim.latest = _BACKEND[0], sim.journal.arena.zeros(Ptr[Link], qubits)
    return sim


@export
def qjit_cones_set_up(ctx: Context, sim: Register, is_mixed: int, chain: Ptr, widest: int) -> None:
    """A gate on all the qubits costs as on `widest` of them; with 0 they are never run together.

    They are on the `chain`, which this then owns, or else on an ordinary register if one fits.
    """
    journal, bits = sim.journal, widest * (1 + is_mixed)
    sim.is_mixed, sim.whole, sim.widest = is_mixed != 0, chain, widest
    sim.cost_of_whole = k.reinterpret(min(1023 + bits, 2046) << 52)
    fits = bits < 50 and 16 << bits + journal.order + journal.recorded <= process[0].memory_limit
    if widest and fits and not chain:
        new = qjit_density_new if is_mixed else qjit_sim_new
        options = METHODS["adjoint"], journal.order, int(journal.recorded), 0.0, journal.site
        sim.whole = k.cast(Ptr, new(ctx, journal.qubits, *options))


@attributes("noinline")
@kernel
def pass_on(sim: Register) -> None:
    """Gives the register of all the qubits the entries that it has not had."""
    journal = sim.journal
    for position in range(sim.passed, journal.length):
        entry = journal.at(position)
        replay(
            journal.ctx, entry, journal.order, sim.whole, entry.wires, int(entry.slot != NO_SLOT)
        )
    sim.passed = journal.length


@export
def qjit_cones_gates(
    ctx: Context,
    sim: Register,
    count: int,
    headers: Ptr[Header],
    wires: Ptr[int],
    parameters: Jet,
    active: int,
) -> None:
    """A very long circuit is not kept, if it can run as a whole."""
    journal = sim.journal
    qjit_journal_gates(ctx, journal, count, headers, wires, parameters, active)
    if journal.length > _LONGEST_JOURNAL and sim.whole and not (journal.recorded or journal.scope):
        pass_on(sim)
        journal.arena.empty()
        journal.length, sim.passed, sim.has_forgotten, sim.readouts = 0, 0, True, NULL


@export
def qjit_cones_free(ctx: Context, sim: Register) -> None:
    if sim.whole:
        backend_of(sim.whole).free(ctx, sim.whole)
    sim.journal.close()
    qjit_free(ctx, k.cast(Ptr, sim))


@export
def qjit_cones_park(ctx: Context, sim: Register) -> None:
    if sim.whole:
        backend_of(sim.whole).park(ctx, sim.whole)


@export
def qjit_cones_state(ctx: Context, sim: Register, result: Jet, site: int) -> None:
    fail(ctx, ValueError, site, "light cones cannot give the whole state")


@export
def qjit_cones_measure(
    ctx: Context, sim: Register, wire: int, reset: int, postselect: int, site: int
) -> int:
    fail(ctx, ValueError, site, _NO_OUTCOMES)


@export
def qjit_cones_split(ctx: Context, sim: Register, shots: int, may_reweigh: int) -> None:
    fail(ctx, ValueError, sim.journal.site, _NO_OUTCOMES)


@export
def qjit_cones_weight(ctx: Context, sim: Register) -> float:
    return 1.0


@export
def qjit_cones_next(ctx: Context, sim: Register) -> int:
    return 0
