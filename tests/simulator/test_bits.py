"""The portable forms of the bit operations, which a CPU with BMI2 would otherwise never run."""

import ctypes

import numpy as np

from qjit_runtime.backends.statevector import bits
from qjit_runtime.kernel import Library, export


@export
def portable(number: int, mask: int, deposits: int) -> int:
    return bits._deposit(number, mask) if deposits else bits._extract(number, mask)


def test_extract_and_deposit():
    function = Library(__name__).function("portable", *[ctypes.c_int64] * 4)
    cases = np.random.default_rng(0).integers(2**62, size=(50, 2)).tolist()
    for number, mask in [*cases, (1234, 0), (1234, 255), (0, 77)]:
        places = [bit for bit in range(63) if mask >> bit & 1]
        packed = sum((number >> bit & 1) << j for j, bit in enumerate(places))
        assert function(number, mask, 0) == packed
        assert function(packed, mask, 1) == number & mask
