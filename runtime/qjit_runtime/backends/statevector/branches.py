"""Mid-circuit measurement: one random trajectory, or a depth-first walk over the outcomes.

Where memory allows, a fork keeps the state before it, and the run for its second outcome then
simulates only what follows.
"""

import math

from qjit_runtime.backends.interface import NOT_FINITE
from qjit_runtime.backends.statevector.algebra import MATRIX_SIZE
from qjit_runtime.backends.statevector.execute import OBSERVE, execute
from qjit_runtime.backends.statevector.log import new_op
from qjit_runtime.backends.statevector.records import (
    ADJOINT,
    CROSS,
    PHASE,
    PHASES,
    REAL,
    Measurement,
    Register,
    Step,
    put_step,
)
from qjit_runtime.backends.statevector.register import qubit_of, refuse_scope
from qjit_runtime.backends.statevector.timeline import (
    SPARE_BYTES,
    new_state,
    qjit_sim_catch_up,
    release,
    start_again,
    state_bytes,
)
from qjit_runtime.backends.statevector.visits import observe
from qjit_runtime.backends.walk import NEGLIGIBLE, Fork
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import NULL, Ptr, Real, export, inline
from qjit_runtime.kernel import intrinsics as k

_NEGLIGIBLE_MIXED = 1e-15  # rounding error in a density matrix


@inline
def _halves(sim: Register, qubit: int, copy: int) -> tuple[float, float]:
    """The squared norms of the two halves of one component of the state."""
    if sim.mixture:
        measured, sums = k.stack(Measurement)[0], k.stack(float, 2)
        measured.count, measured.bits, sums[0], sums[1] = 1, k.stack(int, 2), 0.0, 0.0
        measured.bits[0] = measured.bits[1] = qubit
        sim.mixture.diagonal(sim.address(), measured, sim.ket + copy * sim.stride, sums, False)
        return sums[0], sums[1]
    mark, copies = sim.arena.mark(), sim.copies
    step, steps = sim.new_step(PHASE), sim.arena.take(Ptr[Step])
    step.z, step.size, step.sums = qubit, 2 * MATRIX_SIZE, sim.arena.zeros(Real, 2 * MATRIX_SIZE)
    put_step(steps, 0, step)
    sim.copies = 1
    execute(sim, steps, 1, sim.ket + copy * sim.stride, observe, OBSERVE, sim.zeros)
    sim.copies = copies
    sim.arena.release(mark)
    return step.sums[0], step.sums[MATRIX_SIZE]


@inline
def _find_chances(sim: Register, qubit: int, chances: Ptr[float], site: int) -> None:
    # A branch of probability 0 has a second derivative all the same. An average holds for any
    # positive chances, so such a branch is given one: if it can be, by the state's derivatives.
    is_curved = sim.walk.is_open and sim.may_reweigh and sim.order + sim.recorded > 1
    qjit_sim_catch_up(sim)
    zero, one, negligible = 0.0, 0.0, _NEGLIGIBLE_MIXED if sim.mixture else NEGLIGIBLE
    for copy in range(sim.copies if is_curved else 1):
        if min(zero, one) <= negligible * (zero + one):
            found = _halves(sim, qubit, copy)
            zero, one = zero + abs(found[0]), one + abs(found[1])
    if not zero + one < math.inf and (sim.walk.shots or not sim.walk.is_open):
        fail(sim.ctx, ValueError, site, NOT_FINITE)
    if is_curved and sim.walk.shots:
        # These chances leave half of the shots on the likeliest branch, however deep it is.
        least = 1 / ((sim.walk.depth + 2) * (sim.walk.depth + 2))
        one = min(max(one / (zero + one), least), 1 - least) if zero + one > 0 else 0.5
        zero = 1 - one
    elif is_curved and sim.method != ADJOINT and min(zero, one) <= negligible * (zero + one):
        zero, one = 1.0, 1.0
    for outcome, norm in enumerate((zero, one)):
        chances[outcome] = 0.0 if norm <= negligible * (zero + one) else norm / (zero + one)


@export
def qjit_sim_weight(ctx: Context, sim: Register) -> float:
    return sim.walk.weight()


@inline
def _collapse(sim: Register, qubit: int, fork: Fork, reset: int) -> None:
    op, chance = new_op(sim), fork.chances[fork.outcome]
    op.collapses = True
    op.lossy, entry = sim.recorded and sim.method == ADJOINT, 3 * fork.outcome
    if reset and fork.outcome:
        op.x, op.mask, op.form, entry = qubit, qubit, REAL, 2
    else:
        op.z, op.form = qubit, REAL | CROSS | PHASES
    op.matrix[entry] = 0.0 if chance == 0 else 1 / k.sqrt(chance)


@inline
def _take_snapshot(sim: Register, fork: Fork) -> None:
    fits = (sim.snapshots + 1) * state_bytes(sim) <= SPARE_BYTES
    returns = sim.walk.is_open and fork.outcome == 0 and fork.weights[1] > 0
    if fits and returns and not (sim.keeps_log or sim.partition):
        fork.snapshot, fork.zeros, sim.snapshots = new_state(sim), sim.zeros, sim.snapshots + 1
        k.copy(fork.snapshot, sim.ket, sim.copies * sim.stride)


@inline
def _resume(sim: Register, fork: Fork) -> None:
    """Takes the snapshot in place of all that this branch has logged."""
    start_again(sim)
    release(sim, sim.ket)
    sim.ket, sim.zeros, sim.ket_origin, sim.ket_position = fork.snapshot, fork.zeros, sim.origin, 0
    fork.snapshot, sim.snapshots = NULL, sim.snapshots - 1


@export
def qjit_sim_measure(
    ctx: Context, sim: Register, wire: int, reset: int, postselect: int, site: int
) -> int:
    refuse_scope(sim, site)
    qubit = qubit_of(sim, wire, 0, site)
    is_new = sim.walk.is_new()
    if is_new:
        chances = k.stack(float, 2)
        _find_chances(sim, qubit, chances, site)
        _take_snapshot(sim, sim.walk.decide(ctx, chances[0], chances[1], postselect, site))
    fork = sim.walk.take_fork(ctx)
    if not is_new and fork.outcome and fork.snapshot:
        _resume(sim, fork)
    _collapse(sim, qubit, fork, reset)
    return fork.outcome


@export
def qjit_sim_split(ctx: Context, sim: Register, shots: int, may_reweigh: int) -> None:
    sim.walk.open(shots)
    sim.may_reweigh = may_reweigh != 0 or shots == 0


@export
def qjit_sim_next(ctx: Context, sim: Register) -> int:
    start_again(sim)
    return sim.walk.advance(ctx, sim.site)
