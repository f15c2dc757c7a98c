"""Runs steps on a split state, in blocks that each need one exchange.

The blocks are passes of the simulator's own schedule, with a share in the place of the cache.
Within its share each rank then schedules the block again, for its cache and its threads.
"""

from qjit_runtime.backends.distributed.messages import check_agreement, new_digest, total, trade
from qjit_runtime.backends.distributed.moves import can_be_local, make_local
from qjit_runtime.backends.distributed.share import share_of
from qjit_runtime.backends.distributed.steps import collect_sums, local_step
from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import lane_bits
from qjit_runtime.backends.statevector.execute import (
    REWIND,
    WRITES_BRA,
    WRITES_KET,
    Visit,
    add_to,
    execute,
)
from qjit_runtime.backends.statevector.records import (
    IMAGINARY,
    PAIR,
    PAULIS,
    Register,
    Step,
    Steps,
    put_step,
    step_at,
    zeros_after,
)
from qjit_runtime.backends.statevector.schedule import Blocking, Pass, schedule
from qjit_runtime.kernel import Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.mpi.binding import FLOAT64

_RUN_BITS = 7  # so many low qubits of a large share stay, so that messages are made of long runs


class _Sweep(Struct):
    ket: Ptr[float]
    visit: Visit
    access: int
    sums: Ptr[float]  # of all steps, each at its `offset`


@inline
def _flipped(steps: Steps, count: int) -> int:
    qubits = 0
    for i in range(count):
        qubits |= step_at(steps, i).x
    return qubits


@inline
def _zeros_after(steps: Steps, count: int, zeros: int) -> int:
    for i in range(count):
        zeros = zeros_after(step_at(steps, i), zeros)
    return zeros


@attributes("noinline")
@kernel
def _run_locally(sim: Register, sweep: _Sweep, steps: Steps, count: int, zeros: int) -> None:
    share, mark = share_of(sim), sim.arena.mark()
    idle = share.address(zeros)
    if share.base() & idle:  # this share is all zeros
        return
    originals, local_steps, kept = (
        sim.arena.take(Ptr[Step], count),
        sim.arena.take(Ptr[Step], count),
        0,
    )
    for i in range(count):
        local = local_step(sim, step_at(steps, i))
        if local:
            put_step(local_steps, kept, local)
            originals[kept], kept = steps[i], kept + 1
    share.narrow(sim)
    execute(
        sim,
        local_steps,
        kept,
        sweep.ket,
        sweep.visit,
        sweep.access,
        idle & (share.inside() | IMAGINARY),
    )
    share.widen(sim)
    for i in range(kept):
        step = step_at(originals, i)
        if step.sums:
            collect_sums(sim, step, step_at(local_steps, i), sweep.sums + step.offset)
    sim.arena.release(mark)


@attributes("noinline")
@kernel
def _fold(sim: Register, sweep: _Sweep, step: Step) -> None:
    """Brings together the pairs of a Pauli word on more qubits than a share has, or parts them.

    It is a CNOT from the word's highest qubit to those of its qubits that are outside the share.
    """
    share = share_of(sim)
    pivot, beyond = share.address(bits.highest(step.x)), share.address(step.x) & ~share.inside()
    half = pivot & ~share.address(step.value)
    trade(sim, sweep.ket, beyond, pivot, half, False)
    if sweep.access & WRITES_BRA:
        trade(sim, sim.bra, beyond, pivot, half, False)


@inline
def _run_block(sim: Register, sweep: _Sweep, steps: Steps, count: int, zeros: int) -> None:
    """`zeros` are the qubits that are 0 before the block, in the order of the circuit."""
    flipped, first = _flipped(steps, count), step_at(steps, 0)
    now = zeros & ~flipped if sweep.access == REWIND else zeros
    if can_be_local(sim, flipped) or (first.kind != PAIR and first.kind != PAULIS):
        make_local(sim, flipped, sweep.ket, now)
        _run_locally(sim, sweep, steps, count, zeros)
    else:
        make_local(sim, bits.highest(flipped), sweep.ket, now)
        _fold(sim, sweep, first)
        _run_locally(sim, sweep, steps, count, zeros & ~flipped)
        _fold(sim, sweep, first)


@inline
def _check_steps(sim: Register, steps: Steps, count: int) -> None:
    digest = new_digest(sim)
    for i in range(count):
        step = step_at(steps, i)
        for word in (step.x, step.z, step.mask, step.value, int(step.active)):
            digest.note(word)
        digest.note_numbers(step.data, step.size if step.data else 0)
        term = step.terms
        while term:
            digest.note(term.z)
            term = term.next
    check_agreement(sim, digest)


@inline
def _plan(sim: Register, steps: Steps, count: int, access: int, blocks: Ptr[Pass]) -> int:
    blocking, local = k.stack(Blocking)[0], share_of(sim).local
    k.clear(blocking)
    blocking.qubits, blocking.commuting = sim.everything(), not access & WRITES_KET
    blocking.size = local
    blocking.always = (1 << max(min(_RUN_BITS, local - _RUN_BITS), lane_bits())) - 1
    return schedule(steps, count, blocking, blocks)


@kernel
def execute_split(
    sim: Register, given: Steps, count: int, ket: Ptr[float], visit: Visit, access: int, zeros: int
) -> None:
    mark, size = sim.arena.mark(), 0
    _check_steps(sim, given, count)
    steps, blocks = sim.arena.take(Ptr[Step], count), sim.arena.take(Pass, count)
    k.copy(steps, given, count)
    for i in range(count):
        step = step_at(steps, i)
        step.offset, size = size, size + (sim.copies * step.size if step.sums else 0)
    sweep = k.stack(_Sweep)[0]
    sweep.ket, sweep.visit, sweep.access = ket, visit, access
    sweep.sums = sim.arena.zeros(float, size)

    for i in range(_plan(sim, steps, count, access, blocks)):
        start, stop = blocks[i].first, blocks[i].first + blocks[i].count
        first, earlier = (stop, count - stop) if access == REWIND else (0, start)
        still_zero = _zeros_after(steps + first, earlier if access & WRITES_KET else 0, zeros)
        _run_block(sim, sweep, steps + start, stop - start, still_zero)

    if size:
        total(sim, sweep.sums, size, FLOAT64)
    for i in range(count):
        step = step_at(steps, i)
        if step.sums:
            add_to(step.sums, sweep.sums + step.offset, sim.copies * step.size)
    sim.arena.release(mark)
