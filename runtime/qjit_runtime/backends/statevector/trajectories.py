"""Channels on a state vector: the shots of a branch are split among the Kraus operators.

The first operator is the likely one, and the others are *jumps*. Shots with the same jumps share
one run. Mostly the choice needs no state, so the gates around a channel are still fused: either the
chances are the same for every state, or no shot comes within a bound on the chance of a jump.
"""

from qjit_runtime.backends.interface import CHANNELS, Jet, refuse_in_scope
from qjit_runtime.backends.statevector import algebra
from qjit_runtime.backends.statevector.algebra import Complex, entry_of
from qjit_runtime.backends.statevector.arrays import hold_array
from qjit_runtime.backends.statevector.linear import new_array
from qjit_runtime.backends.statevector.log import (
    check_dense,
    invert,
    limit_log,
    new_op,
    qjit_sim_array,
    take_slots,
)
from qjit_runtime.backends.statevector.observables import (
    DENSITY_MATRIX,
    PROBABILITIES,
    as_array,
    evaluate,
)
from qjit_runtime.backends.statevector.records import (
    CROSS,
    MATRIX,
    NO_SLOT,
    PHASES,
    QUARTET,
    REAL,
    Measurement,
    Register,
    Step,
    put_step,
)
from qjit_runtime.backends.statevector.register import qubits_of
from qjit_runtime.backends.statevector.timeline import qjit_sim_catch_up
from qjit_runtime.backends.walk import ANY
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, Struct, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_ROUNDING = 1e-13


class _Channel(Struct):
    count: int
    wires: Ptr[int]
    terms: int
    operators: Ptr[float]
    site: int
    chances: Ptr[float]  # of each operator, or at most
    norm: float  # the state's, squared, once the chances are the state's own; else 0


@inline
def _product(operator: Ptr[float], rows: int, i: int, j: int) -> Complex:
    """An entry of K^dagger K."""
    total = Complex(0.0, 0.0)
    for row in range(rows):
        total = total.plus_overlap(
            entry_of(operator, row * rows + j), entry_of(operator, row * rows + i)
        )
    return total


@inline
def _bound_chances(channel: _Channel) -> bool:
    """By Gershgorin's circles. Tells whether each operator is a multiple of a unitary one."""
    rows, is_fixed = 1 << channel.count, True
    for term in range(channel.terms):
        operator, most, least = channel.operators + 2 * rows * rows * term, 0.0, 1.0
        for i in range(rows):
            radius = 0.0
            for j in range(rows):
                entry = _product(operator, rows, i, j)
                radius += abs(entry.re) + abs(entry.im)
                least = min(least, entry.re) if i == j else least
            most = max(most, radius)
        channel.chances[term] = most
        is_fixed &= most - least <= _ROUNDING * most
    return is_fixed


@inline
def _read(sim: Register, measurement: Measurement, values: Ptr[float]) -> None:
    """The value of a readout, without its tangents. The state must be up to date."""
    result, copies = k.stack(Ptr[float]), sim.copies
    result[0], sim.copies = values, 1
    evaluate(sim, measurement, sim.ket, result)
    sim.copies = copies


@attributes("noinline")
@kernel
def _look(sim: Register, channel: _Channel) -> None:
    """Replaces the bounds by the chances for the present state."""
    if sim.scope:
        refuse_in_scope(sim.ctx, channel.site)
    qjit_sim_catch_up(sim)
    mark, rows = sim.arena.mark(), 1 << channel.count
    measured, step = sim.arena.zeros(Measurement)[0], sim.new_step(QUARTET)
    measured.kind, measured.count, measured.size = DENSITY_MATRIX, channel.count, 2 * rows * rows
    measured.bits = qubits_of(sim, channel.count, channel.wires, channel.site)
    hold_array(sim, step, as_array(sim, measured))
    measured.steps, measured.length = sim.arena.take(Ptr[Step]), 1
    put_step(measured.steps, 0, step)
    rho = sim.arena.take(float, measured.size)
    _read(sim, measured, rho)
    for i in range(rows):
        channel.norm += rho[2 * i * (rows + 1)]
    for term in range(channel.terms):
        total = Complex(0.0, 0.0)
        for cell in range(rows * rows):
            entry = _product(
                channel.operators + measured.size * term, rows, cell % rows, cell // rows
            )
            total = total.plus(entry, entry_of(rho, cell))
        channel.chances[term] = max(total.re / channel.norm, 0.0)
    sim.arena.release(mark)


def _new_fork(sim: Register, chance: float, scale: float, site: int) -> None:
    chance = k.select(chance < 1, chance, 1.0)
    sim.walk.decide(sim.ctx, 1 - chance, chance, ANY, site).scale = scale


@inline
def _choose(sim: Register, channel: _Channel, is_fixed: bool) -> tuple[int, float]:
    """An operator, and what normalises the state after it, or 1 if that is not known.

    One fork takes the shots that may jump, and then one for each jump those that do.
    """
    if sim.walk.is_new():
        bound = 0.0
        for term in range(1, channel.terms):
            bound += channel.chances[term]
        # Where many shots come within the bound, most would run apart in vain.
        is_crowded = not is_fixed and bound * sim.walk.weight() > 1
        _new_fork(sim, 1.0 if is_crowded else bound, 1.0, channel.site)
    first = sim.walk.take_fork(sim.ctx)
    left = first.chances[1]
    for term in range(1, channel.terms if first.outcome else 1):
        if sim.walk.is_new():
            if not (is_fixed or channel.norm):
                _look(sim, channel)
            chance, is_last = channel.chances[term], is_fixed and term + 1 == channel.terms
            scale = 1 / k.sqrt(chance * (1.0 if is_fixed else channel.norm))
            share = 1.0 if is_last else chance / left
            _new_fork(sim, share if chance > 0 else 0.0, scale, channel.site)
        fork = sim.walk.take_fork(sim.ctx)
        if fork.outcome:
            return term, fork.scale
        left *= fork.chances[0]
    return 0, 1 / k.sqrt(channel.chances[0]) if is_fixed else 1.0


@inline
def _is_multiple_of_identity(operator: Ptr[float], rows: int) -> bool:
    differs = False
    for i in range(2 * rows * rows):
        differs |= operator[i] != (operator[0] if i % (2 * rows + 2) == 0 else 0.0)
    return not differs


def _log_factor(sim: Register, factor: float) -> None:
    op = new_op(sim)
    op.form, op.collapses = REAL | CROSS | PHASES, True
    k.store_vector(op.matrix, algebra.diagonal(Complex(factor, 0.0), Complex(factor, 0.0)))


@export
def qjit_sim_channel(
    ctx: Context,
    sim: Register,
    form: int,
    count: int,
    wires: Ptr[int],
    terms: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    if form == CHANNELS["named"]:
        return
    if form != CHANNELS["kraus"] or not sim.walk.shots or sim.control_mask:
        fail(
            ctx, ValueError, site, "a state vector takes a channel only with shots, and not in ctrl"
        )
    check_dense(sim, count, site)
    channel, size, varies = k.stack(_Channel)[0], 2 << 2 * count, active != 0
    channel.count, channel.wires, channel.terms, channel.site = count, wires, terms, site
    channel.operators, channel.norm = entries[0], 0.0
    channel.chances = k.cast(Ptr[float], qjit_alloc(ctx, terms * k.sizeof(float)))
    is_fixed = _bound_chances(channel)
    for copy in range(1, 1 << sim.order):
        for i in range(terms * size):
            varies |= entries[copy][i] != 0
    for term in range(terms if varies else 0):
        if channel.chances[term] == 0:
            message = "no trajectory has a derivative by a rate of 0; use method='density_matrix'"
            fail(ctx, ValueError, site, message)
    chosen, scale = _choose(sim, channel, is_fixed)
    qjit_free(ctx, k.cast(Ptr, channel.chances))
    slot, qubits = take_slots(sim, active, terms * size), qubits_of(sim, count, wires, site)
    sim.is_unnormalised |= not is_fixed
    if varies or not (
        is_fixed and _is_multiple_of_identity(entries[0] + chosen * size, 1 << count)
    ):
        jet = sim.arena.take(Ptr[float], 1 << sim.order)
        for copy in range(1 << sim.order):
            jet[copy] = entries[copy] + chosen * size
        if not varies:
            jet[0] = sim.arena.take(float, size)
            for i in range(size):
                jet[0][i] = scale * entries[0][chosen * size + i]
        array = new_array(sim, MATRIX, count, qubits)
        op = qjit_sim_array(sim, array, jet, slot + chosen * size if active else NO_SLOT)
        op.collapses = varies or not is_fixed
        if sim.reversals & 1:  # the end of the scope will invert it back
            invert(op)
        if varies:
            _log_factor(sim, scale)
    limit_log(sim)


@attributes("noinline")
@kernel
def normalise(sim: Register) -> None:
    """By a constant, as a collapse does."""
    if sim.is_unnormalised:
        qjit_sim_catch_up(sim)
        measured, norm = sim.arena.zeros(Measurement)[0], k.stack(float)
        measured.kind, measured.size = PROBABILITIES, 1
        _read(sim, measured, norm)
        _log_factor(sim, 1 / k.sqrt(norm[0]) if norm[0] > 0 else 0.0)
        sim.is_unnormalised = False
