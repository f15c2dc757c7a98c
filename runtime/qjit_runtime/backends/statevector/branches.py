"""Mid-circuit measurement: one random trajectory, or a depth-first walk over the outcomes.

A walk runs the circuit once for each leaf. The forks on the way to it are remembered, so that a
later run follows them without looking at the state. Where memory allows so is the state, and that
run then simulates only what follows its last fork.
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
    Fork,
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
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.core.random import qjit_random_binomial, qjit_random_uniform
from qjit_runtime.kernel import NULL, Ptr, export, inline
from qjit_runtime.kernel import intrinsics as k

MOST_BRANCHES = 2**22
ANY, _KEEPS_SHOTS = -1, 2
_NEGLIGIBLE = 1e-28  # a probability that is rounding error in the amplitudes
_NEGLIGIBLE_MIXED = 1e-15  # or in a density matrix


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
    step.z, step.size, step.sums = qubit, 2 * MATRIX_SIZE, sim.arena.zeros(float, 2 * MATRIX_SIZE)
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
    is_curved = sim.is_split and sim.may_reweigh and sim.order + sim.recorded > 1
    qjit_sim_catch_up(sim)
    zero, one, negligible = 0.0, 0.0, _NEGLIGIBLE_MIXED if sim.mixture else _NEGLIGIBLE
    for copy in range(sim.copies if is_curved else 1):
        if min(zero, one) <= negligible * (zero + one):
            found = _halves(sim, qubit, copy)
            zero, one = zero + abs(found[0]), one + abs(found[1])
    if not zero + one < math.inf and (sim.shots or not sim.is_split):
        fail(sim.ctx, ValueError, site, NOT_FINITE)
    if is_curved and sim.shots:
        # These chances leave half of the shots on the likeliest branch, however deep it is.
        least = 1 / ((sim.depth + 2) * (sim.depth + 2))
        one = min(max(one / (zero + one), least), 1 - least) if zero + one > 0 else 0.5
        zero = 1 - one
    elif is_curved and sim.method != ADJOINT and min(zero, one) <= negligible * (zero + one):
        zero, one = 1.0, 1.0
    for outcome, norm in enumerate((zero, one)):
        chances[outcome] = 0.0 if norm <= negligible * (zero + one) else norm / (zero + one)


def _forks(sim: Register) -> Ptr[Fork]:
    return k.cast(Ptr[Fork], sim.forks.memory)


@inline
def _share(sim: Register) -> tuple[float, float]:
    """The branch's weight and its rarity, which are kept apart so that neither underflows."""
    if sim.depth == 0:
        return float(max(sim.shots, 1)), 0.0
    fork = _forks(sim)[sim.depth - 1]
    return fork.weights[fork.outcome], fork.rarity


@export
def qjit_sim_weight(ctx: Context, sim: Register) -> float:
    weight, rarity = _share(sim)
    if weight > 0 and not sim.has_rarity:
        sim.rarity, sim.has_rarity = rarity, True
    return weight * k.exp(rarity - sim.rarity) if weight > 0 else weight


@inline
def _check_possible(sim: Register, fork: Fork, site: int) -> None:
    if fork.chances[fork.outcome] == 0:
        message = "outcome {} cannot be postselected: its probability is 0"
        fail(sim.ctx, ValueError, site, message, fork.outcome)


@inline
def divide(sim: Register, fork: Fork, postselect: int, site: int) -> None:
    """Shares the branch's weight between the outcomes."""
    weight, fork.rarity = _share(sim)
    chances, weights = fork.chances, fork.weights
    weights[0], weights[1] = weight * chances[0], weight * chances[1]
    if sim.shots and chances[0] > 0 and chances[1] > 0:
        weights[1] = qjit_random_binomial(sim.ctx, int(weight), chances[1])
        weights[0] = weight - weights[1]
    elif sim.shots:
        weights[0], weights[1] = weight * (chances[0] > 0), weight * (chances[1] > 0)
    for outcome in (0, 1):
        if weights[outcome] < _NEGLIGIBLE:
            weights[outcome] = 0.0
    fork.outcome = int(weights[0] == 0 and weights[1] != 0)
    if postselect != ANY:
        kept = fork.outcome = postselect & 1
        weights[1 - kept] = 0.0
        if postselect & _KEEPS_SHOTS and sim.shots:
            _check_possible(sim, fork, site)
            weights[kept] = weight
        elif not sim.shots and chances[kept] > 0:
            weights[kept], fork.rarity = weight, fork.rarity + k.log(chances[kept])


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
    returns = fork.outcome == 0 and fork.weights[1] > 0
    fork.snapshot = NULL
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


def next_fork(sim: Register) -> Fork:
    return sim.forks.reserve(sim.ctx, Fork, sim.depth + 1)[sim.depth]


@export
def qjit_sim_measure(
    ctx: Context, sim: Register, wire: int, reset: int, postselect: int, site: int
) -> int:
    refuse_scope(sim, site)
    qubit = qubit_of(sim, wire, 0, site)
    fork = next_fork(sim)
    if sim.depth == sim.fork_count:
        _find_chances(sim, qubit, fork.chances, site)
        if sim.is_split:
            divide(sim, fork, postselect, site)
            _take_snapshot(sim, fork)
            sim.fork_count += 1
        elif postselect == ANY:
            fork.outcome = int(qjit_random_uniform(ctx) < fork.chances[1])
        else:
            fork.outcome = postselect & 1
            _check_possible(sim, fork, site)
    elif fork.outcome and fork.snapshot:
        _resume(sim, fork)
    sim.depth += sim.is_split
    _collapse(sim, qubit, fork, reset)
    return fork.outcome


@export
def qjit_sim_split(ctx: Context, sim: Register, shots: int, may_reweigh: int) -> None:
    sim.is_split, sim.shots, sim.branches = True, shots, 0
    sim.may_reweigh = may_reweigh != 0 or shots == 0


@export
def qjit_sim_next(ctx: Context, sim: Register) -> int:
    poll(ctx)
    start_again(sim)
    sim.depth, sim.branches = 0, sim.branches + 1
    while sim.fork_count:
        fork = _forks(sim)[sim.fork_count - 1]
        if fork.outcome == 0 and fork.weights[1] > 0:
            if sim.branches >= MOST_BRANCHES and not sim.shots:
                message = "an exact average has over {:,} branches; give the QNode shots instead"
                fail(ctx, RuntimeError, sim.site, message, MOST_BRANCHES)
            fork.outcome = 1
            return 1
        sim.fork_count -= 1
    return 0
