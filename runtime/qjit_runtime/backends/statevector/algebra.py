"""Complex numbers, the layout of amplitudes, and 2x2 matrices.

A state holds `lanes()` real parts and then their imaginary parts, over and over, so that complex
arithmetic on vectors needs no shuffles. A 2x2 matrix is one vector of eight: its real parts column
by column, then its imaginary parts.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qjit_runtime.kernel import Ptr, Real
from qjit_runtime.kernel import intrinsics as k

Matrix = Any
MATRIX_SIZE = 8
ABSENT = ()
"""A part that is known to be zero. Unlike None, it stays what it is through a run-time loop."""


def _add_product(total: Any, left: Any, right: Any, sign: int = 1) -> Any:
    if left is ABSENT or right is ABSENT:
        return total
    if total is ABSENT:
        return left * right if sign > 0 else -left * right
    return total + left * right if sign > 0 else total - left * right


class Complex(NamedTuple):
    """Scalars or vectors. A part that is `ABSENT` costs nothing."""

    re: Any = ABSENT
    im: Any = ABSENT

    def plus(self, a: "Complex", b: "Complex") -> "Complex":
        """Adds `a * b`."""
        re = _add_product(_add_product(self.re, a.re, b.re), a.im, b.im, -1)
        return Complex(re, _add_product(_add_product(self.im, a.re, b.im), a.im, b.re))

    def plus_overlap(self, a: "Complex", b: "Complex") -> "Complex":
        """Adds `a * conj(b)`, to those parts that are there."""
        re, im = self
        if re is not ABSENT:
            re = _add_product(_add_product(re, a.re, b.re), a.im, b.im)
        if im is not ABSENT:
            im = _add_product(_add_product(im, a.im, b.re), a.re, b.im, -1)
        return Complex(re, im)

    def add_square(self, total: Any) -> Any:
        return total + self.re * self.re + self.im * self.im

    def permuted(self, lanes: Any) -> "Complex":
        return Complex(*(part if part is ABSENT else k.permute(part, lanes) for part in self))


def dot(coefficients: Sequence[Complex], inputs: Sequence[Complex]) -> Complex:
    """By Gauss's three products for each term. The sums of constant coefficients leave the loop."""
    pairs, shared = list(zip(coefficients, inputs, strict=True)), ABSENT
    for c, v in pairs:
        shared = _add_product(shared, c.re, v.re + v.im)
    re = im = shared
    for c, v in pairs:
        re, im = re - (c.re + c.im) * v.im, im + (c.im - c.re) * v.re
    return Complex(re, im)


def lane_bits() -> int:
    return k.lanes().bit_length() - 1


def lane_numbers() -> Any:
    return k.vector(range(k.lanes()))


def position(index: Any) -> Any:
    """Where a state holds the real part of an amplitude. It maps masks to masks."""
    return 2 * index - (index & (k.lanes() - 1))


def read(state: Ptr[Real], index: int) -> Complex:
    return Complex(state[position(index)], state[position(index) + k.lanes()])


def write(state: Ptr[Real], index: int, value: Complex) -> None:
    state[position(index)], state[position(index) + k.lanes()] = value


def entry_of(array: Ptr[float], index: int) -> Complex:
    """From an array as callers lay it out."""
    return Complex(array[2 * index], array[2 * index + 1])


def load(address: Ptr[Real]) -> Complex:
    return Complex(k.load_vector(address), k.load_vector(address + k.lanes()))


def store(address: Ptr[Real], value: Complex) -> None:
    k.store_vector(address, value.re)
    if value.im is not ABSENT:
        k.store_vector(address + k.lanes(), value.im)


def sum_each(vectors: Sequence[Any]) -> Any:
    """One vector that holds the sum of each of `lanes()` vectors."""
    evens, odds = (range(start, 2 * k.lanes(), 2) for start in (0, 1))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [k.shuffle(a, evens, b) + k.shuffle(a, odds, b) for a, b in pairs]
    return vectors[0]


def load_matrix(address: Ptr[Real]) -> Matrix:
    return k.load_vector(address, MATRIX_SIZE)


def diagonal(first: Complex, second: Complex) -> Matrix:
    return k.vector([first.re, 0.0, 0.0, second.re, first.im, 0.0, 0.0, second.im])


def _picked(matrix: Matrix, picks: Sequence[int], signs: Sequence[float] = ()) -> Matrix:
    shuffled = k.shuffle(matrix, picks)
    return shuffled * k.vector(map(float, signs)) if signs else shuffled


def dagger(matrix: Matrix) -> Matrix:
    return _picked(matrix, [0, 2, 1, 3, 4, 6, 5, 7], [1, 1, 1, 1, -1, -1, -1, -1])


def between_x(matrix: Matrix) -> Matrix:
    return _picked(matrix, [3, 2, 1, 0, 7, 6, 5, 4])


def between_z(matrix: Matrix) -> Matrix:
    return _picked(matrix, range(8), [1, -1, -1, 1] * 2)


def product(left: Matrix, right: Matrix) -> Matrix:
    times_i = _picked(right, [4, 5, 6, 7, 0, 1, 2, 3], [-1, -1, -1, -1, 1, 1, 1, 1])
    halves = []
    for inner in (0, 1):
        column = [2 * inner + lane % 2 for lane in range(8)]
        row = [lane // 2 * 2 + inner for lane in range(8)]
        real = _picked(left, column) * _picked(right, row)
        halves.append(real + _picked(left, [4 + lane for lane in column]) * _picked(times_i, row))
    return halves[0] + halves[1]
