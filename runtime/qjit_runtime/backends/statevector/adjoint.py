"""The adjoint sweep.

Both states go back over a step together, blocked and threaded like the forward pass. On the way the
kernels sum bra ket^dagger, which is the cotangent of the step's matrix or table. The derivative of
every parameter that was fused into the step follows from that.
"""

from qjit_runtime.backends.statevector import linear, series, visits
from qjit_runtime.backends.statevector.algebra import MATRIX_SIZE, dagger, load_matrix, product
from qjit_runtime.backends.statevector.arrays import add_cells
from qjit_runtime.backends.statevector.checkpoints import Checkpoints, seek_back
from qjit_runtime.backends.statevector.execute import REWIND, execute, is_large
from qjit_runtime.backends.statevector.records import (
    EXPONENT,
    LINEAR,
    NO_SLOT,
    PHASE,
    Register,
    Step,
    put_step,
    step_at,
)
from qjit_runtime.backends.statevector.steps import (
    inverted,
    restrict,
    selected_index,
    selectors,
    small_window,
)
from qjit_runtime.backends.statevector.timeline import release, seek
from qjit_runtime.kernel import NULL, Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_SHORT_BATCH, _LONG_BATCH = 64, 4096


@inline
def _through_ops(step: Step, sums: Ptr[Real], gradients: Ptr[float]) -> None:
    """The loss changes by <pairing, K> when exp(K) is put just after the op at hand."""
    for selector in range(selectors(step)):
        index, op, at = selected_index(step, selector), step.last, MATRIX_SIZE * selector
        pairing = product(load_matrix(sums + at), dagger(load_matrix(step.data + at)))
        while True:
            if op.slot != NO_SLOT:
                generator = restrict(op, op.rotation, 0.0, index, step.x)
                gradients[op.slot] += op.rate * k.sum_lanes(pairing * generator)
            if not op.earlier:
                break
            matrix = restrict(op, op.matrix, 1.0, index, step.x)
            pairing, op = product(dagger(matrix), product(pairing, matrix)), op.earlier


@inline
def _through_children(sim: Register, step: Step, sums: Ptr[Real], gradients: Ptr[float]) -> None:
    """A compound was built by a circuit on a small state, so this is that circuit's sweep."""
    mark = sim.arena.mark()
    window = small_window(step, sim.arena.take(Real, step.size), sums)
    k.copy(window.ket, step.data, step.size)
    child, last = step.child, k.cast(Step, NULL)
    while child:
        inverse = inverted(sim, child)
        inverse.sibling, last, child = last, inverse, child.sibling
    while last:
        visits.rewind(last, window, last.sums)
        if last.active:
            _distribute(sim, last.parent, last.sums, gradients)
        last = last.sibling
    sim.arena.release(mark)


@attributes("noinline")
@kernel
def _distribute(sim: Register, step: Step, sums: Ptr[Real], gradients: Ptr[float]) -> None:
    """Turns the cotangent of a step's data into derivatives."""
    if step.kind <= PHASE:
        _through_ops(step, sums, gradients)
    elif step.child:
        _through_children(sim, step, sums, gradients)
    else:
        array = step.last.array
        add_cells(step, array, sums, gradients + step.last.slot, -array.sign())


@inline
def _rewind(sim: Register, start: int, stop: int) -> None:
    mark, count = sim.arena.mark(), stop - start
    inverses = sim.arena.take(Ptr[Step], count)
    for i in range(count):
        put_step(inverses, i, inverted(sim, step_at(sim.steps(), stop - 1 - i)))
    execute(sim, inverses, count, sim.ket, visits.rewind, REWIND, step_at(sim.steps(), start).zeros)
    for i in range(count):
        inverse = step_at(inverses, i)
        for copy in range(sim.copies if inverse.active else 0):
            sums = inverse.sums + copy * inverse.size
            _distribute(sim, inverse.parent, sums, sim.gradients + copy * sim.slots)
    sim.arena.release(mark)


def _stands_alone(step: Step) -> bool:
    return step.lossy | (step.kind == LINEAR)


@inline
def sweep(sim: Register, origin: int, start: int, stop: int) -> None:
    """Takes the bra from `stop` back to `start`, or to the branch's first active step."""
    steps, needed = sim.steps(), origin
    while needed < stop and not step_at(steps, needed).active:
        needed += 1
    start, saved = max(start, needed), k.stack(Checkpoints)[0]
    k.clear(saved)
    while stop > start:
        last, first = step_at(steps, stop - 1), stop - 1
        longest = min(stop - start, _LONG_BATCH if is_large(sim) else _SHORT_BATCH)
        while (
            not _stands_alone(last)
            and stop - first < longest
            and not _stands_alone(step_at(steps, first - 1))
        ):
            first -= 1
        if last.lossy:
            seek_back(sim, saved, origin, start, first)
        else:
            seek(sim, origin, stop)
        if last.kind != LINEAR:
            _rewind(sim, first, stop)
        elif last.last.array.shape == EXPONENT:
            if not last.lossy:
                series.apply(sim, last.last, sim.ket, True)
            series.rewind(sim, last.last)
        else:
            if not last.lossy:  # a reflection
                linear.transform(sim, last.last, linear.BACKWARD, sim.ket, NULL, last.zeros)
            if last.active:
                linear.transform(sim, last.last, linear.DIFFERENTIATE, sim.ket, sim.bra, last.zeros)
            linear.transform(sim, last.last, linear.BACKWARD, sim.bra, NULL, last.zeros)
        sim.ket_position = stop = first
    release(sim, saved.stack.memory)
