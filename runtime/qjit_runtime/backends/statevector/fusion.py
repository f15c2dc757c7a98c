"""Fuses the log's ops into steps, in one scan and by their masks alone.

Ops on one qubit wait for that qubit's next use. If that is as the target of an op on two qubits,
such as a CNOT, they become one step whose matrix is selected by the other qubit. That costs no more
than a plain matrix, so a layer of rotations and a ring of CNOTs takes one step for each qubit.
"""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import MATRIX_SIZE
from qjit_runtime.backends.statevector.arrays import hold_array
from qjit_runtime.backends.statevector.compounds import compound
from qjit_runtime.backends.statevector.records import (
    CROSS,
    LINEAR,
    MOST_QUBITS,
    NO_SLOT,
    PAIR,
    PHASE,
    PHASES,
    REAL,
    Op,
    Register,
    Step,
    Steps,
    put_step,
    step_at,
    zeros_after,
)
from qjit_runtime.backends.statevector.steps import build, rotate_all
from qjit_runtime.kernel import NULL, Ptr, Real, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k


class _Fuser(Struct):
    sim: Register
    steps: Steps
    count: int
    waiting: int  # qubits whose `latest` step is on that qubit alone, and has no place yet
    busy: int  # qubits that have a `latest` step
    placed: Steps = embedded(MOST_QUBITS)
    unplaced: Steps = embedded(MOST_QUBITS)

    def latest(self, qubit: int) -> Step:
        return step_at(self.placed, k.trailing_zeros(qubit))

    def held(self, qubit: int) -> Step:
        return step_at(self.unplaced, k.trailing_zeros(qubit))


@inline
def _start(sim: Register, op: Op, support: int) -> Step:
    step = sim.new_step(PAIR if op.x else PHASE)
    step.x, step.z, step.mask, step.value, step.form = op.x, op.z, op.mask, op.value, op.form
    step.support, step.last, step.size = support, op, 2 * MATRIX_SIZE
    step.active, step.lossy, step.tangent = op.slot != NO_SLOT, op.lossy, op.tangent
    op.earlier = NULL
    return step


def _join(step: Step, op: Op, support: int) -> None:
    pivot = bits.highest(step.x)
    op.earlier, step.last = step.last, op
    step.support, step.mask, step.value, step.z = support, pivot, 0, support & ~pivot
    step.form &= op.form
    step.active |= op.slot != NO_SLOT


@inline
def _append(fuser: _Fuser, step: Step) -> None:
    put_step(fuser.steps, fuser.count, step)
    fuser.count += 1
    fuser.busy |= step.support
    left = step.support
    while left:
        put_step(fuser.placed, k.trailing_zeros(left), step)
        left &= left - 1


@attributes("noinline")
@kernel
def _release(fuser: _Fuser, qubits: int, flipped: int) -> None:
    """Places what waits on `qubits`, except for diagonals on those that are not `flipped`."""
    left = qubits & fuser.waiting
    while left:
        qubit = bits.highest(left)
        step = fuser.held(qubit)
        left ^= qubit
        if step.form & PHASES:
            if not qubit & flipped:
                continue
            step.kind, step.x, step.z, step.mask, step.value = PHASE, 0, qubit, 0, 0
            step.open = False
        fuser.waiting ^= qubit
        _append(fuser, step)


@attributes("noinline")
@kernel
def _place(fuser: _Fuser, step: Step) -> None:
    if step.support & fuser.waiting:
        _release(fuser, step.support, step.x)
    _append(fuser, step)


@inline
def _fuse_single(fuser: _Fuser, op: Op, qubit: int) -> None:
    if qubit & fuser.waiting:
        _join(fuser.held(qubit), op, qubit)
    elif qubit & fuser.busy and fuser.latest(qubit).open and fuser.latest(qubit).x == qubit:
        _join(fuser.latest(qubit), op, fuser.latest(qubit).support)
    else:
        step = _start(fuser.sim, op, qubit)
        step.kind, step.x, step.z, step.mask, step.value, step.open = PAIR, qubit, 0, qubit, 0, True
        put_step(fuser.unplaced, k.trailing_zeros(qubit), step)
        fuser.waiting |= qubit


@inline
def _absorbs(step: Step, diagonal: Op) -> bool:
    """Whether a diagonal can join a step without making it dearer."""
    cheap = step.form & (REAL | CROSS)
    return not step.form & PHASES and (not cheap or cheap & diagonal.form != 0)


@inline
def _fuse_double(fuser: _Fuser, op: Op, support: int) -> bool:
    """Joins an op on two qubits to a step that exists, if there is one that can take it."""
    low, high = bits.lowest(support), bits.highest(support)
    if support & fuser.busy == support and not support & fuser.waiting:
        host = fuser.latest(low)
        if host.open and host == fuser.latest(high) and (op.x == 0 or op.x == host.x):
            _join(host, op, support)
            return True
    for qubit in (low, high):
        if qubit & fuser.waiting:
            step = fuser.held(qubit)
            if op.x == qubit or (op.x == 0 and _absorbs(step, op)):
                fuser.waiting ^= qubit
                _join(step, op, support)
                _place(fuser, step)
                return True
    return False


@inline
def _fuse_op(fuser: _Fuser, op: Op) -> None:
    support = max(op.x | op.z | op.mask, 1)
    width = 0 if op.array or op.tangent or op.lossy else k.popcount(support)
    if width == 1:
        _fuse_single(fuser, op, support)
    elif width != 2 or not _fuse_double(fuser, op, support):
        step = _start(fuser.sim, op, support)
        step.open = width == 2 and op.x != 0
        if op.array and op.array.linear:
            step.kind, step.size = LINEAR, 0
        elif op.array:
            hold_array(fuser.sim, step, op.array)
        _place(fuser, step)


@attributes("noinline")
@kernel
def fuse(sim: Register) -> None:
    """Empties the log of ops onto the end of the register's steps."""
    if sim.logged == 0:
        return
    if sim.mixture:
        sim.mixture.mirror(sim.address())
    fuser = k.stack(_Fuser)[0]
    steps = sim.fused.reserve(sim.ctx, Ptr[Step], sim.length + sim.logged) + sim.length
    fuser.sim, fuser.steps, fuser.count, fuser.waiting, fuser.busy = sim, steps, 0, 0, 0
    op = sim.head.next
    rotate_all(op)
    while op:
        _fuse_op(fuser, op)
        op = op.next
    _release(fuser, -1, -1)
    for i in range(fuser.count):
        step_at(steps, i).data = sim.arena.take(Real, step_at(steps, i).size)
    count = compound(sim, steps, fuser.count)
    for i in range(count):
        step = step_at(steps, i)
        build(step)
        step.zeros, sim.zeros = sim.zeros, zeros_after(step, sim.zeros)
    sim.length += count
    sim.head.next, sim.tail, sim.logged = NULL, sim.head, 0
