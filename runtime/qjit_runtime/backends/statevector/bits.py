"""Sets of qubits and indices of amplitudes are both masks. These are the operations on them."""

from typing import Any

from qjit_runtime import llvm
from qjit_runtime.kernel import Ptr, inline, kernel
from qjit_runtime.kernel import intrinsics as k


def parity(mask: Any) -> Any:
    return k.popcount(mask) & 1


def lowest(mask: int) -> int:
    return mask & -mask


def highest(mask: int) -> int:
    """The highest bit of a mask, or 0 if it is empty."""
    return mask & (1 << (63 - k.leading_zeros(mask | 1)))


def next_subset(subset: int, mask: int) -> int:
    """Counts upwards in the bits of `mask`, and wraps round to 0."""
    return (subset - mask) & mask


def subsets(mask: int) -> int:
    return 1 << k.popcount(mask)


@kernel
def _extract(number: int, mask: int) -> int:
    if mask & (mask + 1) == 0:
        return number & mask
    result, left = 0, number & mask
    while left:
        result |= 1 << k.popcount(mask & (lowest(left) - 1))
        left &= left - 1
    return result


@kernel
def _deposit(number: int, mask: int) -> int:
    result = 0
    while number and mask:
        result |= lowest(mask) & -(number & 1)
        number, mask = k.shift_right(number, 1), mask & (mask - 1)
    return result


def extract(number: int, mask: int) -> int:
    """Packs together the bits of `number` that lie under `mask`."""
    if "bmi2" in llvm.host_features():
        return k.intrinsic("llvm.x86.bmi.pext.64", int, number, mask)
    return _extract(number, mask)


def deposit(number: int, mask: int) -> int:
    """Spreads the low bits of `number` over `mask`: the inverse of `extract`."""
    if "bmi2" in llvm.host_features():
        return k.intrinsic("llvm.x86.bmi.pdep.64", int, number, mask)
    return _deposit(number, mask)


@inline
def image_of(mask: int, images: Ptr[int]) -> int:
    """Replaces each bit j of `mask` by `images[j]`."""
    result = 0
    while mask:
        result |= images[k.trailing_zeros(mask)]
        mask &= mask - 1
    return result


@inline
def tabulate_images(table: Ptr[int], images: Ptr[int], count: int) -> None:
    """Lists `image_of` for every mask of `count` bits."""
    table[0] = 0
    for mask in range(1, 1 << count):
        table[mask] = table[mask & (mask - 1)] | images[k.trailing_zeros(mask)]
