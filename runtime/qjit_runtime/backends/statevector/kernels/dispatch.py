"""Runs one step on one window, with the cheapest kernel that fits."""

from typing import Any

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import lane_bits
from qjit_runtime.backends.statevector.kernels.blocks import ALL_REAL, Scheme, block
from qjit_runtime.backends.statevector.kernels.paulis import paulis
from qjit_runtime.backends.statevector.kernels.place import ADD, APPLY, OVERLAP, REVERT, Place
from qjit_runtime.backends.statevector.kernels.wide import dense, table
from qjit_runtime.backends.statevector.records import (
    CROSS,
    GENERAL,
    IMAGINARY,
    PAIR,
    PHASE,
    QUARTET,
    REAL,
    TABLE,
    Step,
    Window,
)
from qjit_runtime.kernel import Const, Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k


def _pair_kernels(mode: int) -> Any:
    """By form, then by where the target lies. Only the hot modes repay a variant for each."""
    is_hot = mode in (APPLY, REVERT)
    forms = (GENERAL, REAL, CROSS, ALL_REAL) if is_hot else (GENERAL,) * 4
    placements = [(0, not is_hot), (0, True), (1, False)]
    schemes = [Scheme(mode, 1, *placement, form) for form in forms for placement in placements]
    return k.table(k.specialise(block, scheme=scheme) for scheme in schemes)


def _quartet_kernels(mode: int) -> Any:
    schemes = [Scheme(mode, 2, in_lanes) for in_lanes in range(min(2, lane_bits()) + 1)]
    return k.table(k.specialise(block, scheme=scheme) for scheme in schemes)


@inline
def _run_wide(step: Step, window: Window, place: Place, mode: int) -> None:
    x = place.x[0]
    if step.kind == QUARTET:
        place.x[0], place.x[1] = bits.lowest(x), bits.highest(x)
        _quartet_kernels(mode)[k.popcount(x & (k.lanes() - 1))](place, step.data)
    elif step.kind == TABLE:
        table(place, step.data, bits.extract(window.base & ~window.frame, step.z), mode)
    else:
        dense(place, step.data, mode)


@attributes("noinline")
@kernel
def run_step(
    step: Step, window: Window, ket: Ptr[Real], bra: Ptr[Real], sums: Ptr[Real], mode: Const[int]
) -> None:
    mask, frame = step.mask | step.idle, window.frame
    if ((window.base ^ step.value) & mask & ~window.inside) | (step.value & step.idle):
        return
    place = k.stack(Place)[0]
    place.ket, place.bra, place.sums = ket, bra, sums
    x = place.x[0] = bits.extract(step.x, frame)
    place.z, place.odd = bits.extract(step.z, frame), bits.parity(step.z & window.base & ~frame)
    place.mask, place.free = bits.extract(mask, frame), bits.extract(window.inside & ~mask, frame)
    place.first = bits.extract(window.base | step.value, frame)
    if step.kind == PAIR:
        placement = int(x & (k.lanes() - 1) != 0) + int(x < k.lanes())
        form = ALL_REAL if step.idle & IMAGINARY else step.form & (REAL | CROSS)
        _pair_kernels(mode)[3 * form + placement](place, step.data)
    elif step.kind == PHASE:
        block(place, step.data, Scheme(mode, 0))
    elif mode in (ADD, OVERLAP) and step.terms:
        paulis(step, window, place, mode)
    elif mode == ADD:
        dense(place, step.data, mode)
    elif mode != REVERT:
        _run_wide(step, window, place, mode)
