"""What a step does to a window of jets, in each kind of sweep."""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.kernels.dispatch import run_step
from qjit_runtime.backends.statevector.kernels.place import ADD, APPLY, OVERLAP, REVERT
from qjit_runtime.backends.statevector.records import PHASE, Step, Window
from qjit_runtime.kernel import NULL, Ptr, Real, attributes, kernel


@attributes("noinline")
@kernel
def _add(step: Step, window: Window, source: Ptr[Real], target: Ptr[Real]) -> None:
    for copy in range(window.copies):
        if copy & step.tangent == 0:
            into = target + (copy | step.tangent) * window.stride
            run_step(step, window, source + copy * window.stride, into, NULL, ADD)


@kernel
def _act(step: Step, window: Window, state: Ptr[Real]) -> None:
    if step.tangent:
        _add(step, window, state, state)
        return
    for copy in range(window.copies):
        run_step(step, window, state + copy * window.stride, NULL, NULL, APPLY)


@kernel
def evolve(step: Step, window: Window, sums: Ptr[Real]) -> None:
    _act(step, window, window.ket)


@attributes("noinline")
@kernel
def observe(step: Step, window: Window, sums: Ptr[Real]) -> None:
    for copy in range(window.copies):
        part = 0
        while True:
            ket, bra = window.ket + part * window.stride, window.bra + (copy ^ part) * window.stride
            run_step(step, window, ket, bra, sums + copy * step.size, OVERLAP)
            part = bits.next_subset(part, copy)
            if part == 0:
                break


@kernel
def seed(step: Step, window: Window, sums: Ptr[Real]) -> None:
    _add(step, window, window.ket, window.bra)


@attributes("noinline")
@kernel
def rewind(inverse: Step, window: Window, sums: Ptr[Real]) -> None:
    """Takes both states back over a step, and sums its cotangent on the way.

    A lossy step cannot be undone, so it is given the ket as it was before.
    """
    if inverse.active and inverse.kind <= PHASE and window.copies == 1 and not inverse.lossy:
        run_step(inverse, window, window.ket, window.bra, sums, REVERT)
        return
    if not inverse.lossy:
        _act(inverse, window, window.ket)
    if inverse.active:
        observe(inverse, window, sums)
    _act(inverse, window, window.bra)
