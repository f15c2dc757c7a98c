"""Phases, pairs and quartets: one scheme for matrices of 1, 2 and 4 rows, at any vector width.

Each lane has a matrix of its own. That is how qubits that index the lanes act as controls (other
lanes get the identity), as selectors, and as targets (a lane's partner is then in the same vector).
"""

from collections.abc import Callable
from functools import reduce
from operator import xor
from typing import Any, NamedTuple

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import (
    ABSENT,
    MATRIX_SIZE,
    Complex,
    dot,
    lane_bits,
    lane_numbers,
    load,
    position,
    store,
    sum_each,
)
from qjit_runtime.backends.statevector.kernels.place import ADD, APPLY, OVERLAP, REVERT, Place
from qjit_runtime.backends.statevector.records import CROSS, GENERAL
from qjit_runtime.kernel import Const, Ptr, Real, attributes, kernel
from qjit_runtime.kernel import intrinsics as k

Grid = list[list[Complex]]
ALL_REAL = 3
"""The form of a real matrix on a state that is real too. No pair is both `REAL` and `CROSS`."""


class Scheme(NamedTuple):
    """One variant of the kernel. Input j is the vector at the index with the targets j flipped."""

    mode: int
    targets: int
    in_lanes: int = 0  # so many of the first targets flip lanes and nothing else
    straddles: bool = False  # the others may flip lanes too
    form: int = GENERAL

    @property
    def inputs(self) -> range:
        return range(1 << self.targets)

    @property
    def roles(self) -> range:
        """The rows of the matrix that the lanes of input 0 stand for."""
        return range(1 << self.in_lanes)

    @property
    def outputs(self) -> range:
        """The inputs that are distinct vectors in memory."""
        return self.inputs[:: len(self.roles)]

    def permutes(self, j: int) -> bool:
        return j % len(self.roles) != 0 or (self.straddles and j != 0)

    def grid(self, part: Callable[[int, int, int], Any]) -> Grid:
        """`part(row, column, is_imaginary)` for each output and input, unless it must be zero."""

        def entry(row: int, column: int) -> Complex:
            imaginary = self.form == CROSS and row != column
            present = (not imaginary, imaginary) if self.form != GENERAL else (True, True)
            return Complex(*(part(row, column, i) if present[i] else ABSENT for i in (0, 1)))

        return [[entry(row, column) for column in self.inputs] for row in self.outputs]

    def offset(self, row: int, column: int, imaginary: int) -> int:
        """Where a step's data hold a part of an entry."""
        if self.targets == 2:
            return position(row + 4 * column) + k.lanes() * imaginary
        return row + 2 * column + 4 * imaginary


class _Lanes(NamedTuple):
    """What the scheme needs to know of each lane."""

    roles: list[Any]
    matched: Any
    odd: Any
    partners: list[Any]  # for each input, the lane to read
    flips: list[Any]  # for each input, the change of address


def _describe_lanes(scheme: Scheme, place: Place) -> _Lanes:
    lanes, low = lane_numbers(), k.lanes() - 1
    xs = [place.x[target] for target in range(scheme.targets)]
    roles: list[Any] = [k.splat(True)]
    home = lanes
    for x in xs[: scheme.in_lanes]:
        flipped = (lanes ^ place.first) & bits.highest(x) != 0
        roles = [role & ~flipped for role in roles] + [role & flipped for role in roles]
        home = k.select(flipped, home ^ x, home)
    changes: list[Any] = [0]
    for x in xs:
        changes += [change ^ x for change in changes]
    matched = (home ^ place.first) & (place.mask & low) == 0
    selected = home & place.z
    odd = reduce(xor, [selected >> bit for bit in range(lane_bits())]) & 1 != 0
    partners = [lanes ^ (change & low) for change in changes]
    flips = [2 * (changes[j & -len(roles)] & ~low) for j in scheme.inputs]
    return _Lanes(roles, matched, odd, partners, flips)


def _coefficients(scheme: Scheme, lanes: _Lanes, data: Ptr[Real], selector: int) -> Grid:
    even, odd = data + MATRIX_SIZE * selector, data + MATRIX_SIZE * (selector ^ 1)

    def part(row: int, column: int, imaginary: int) -> Any:
        result = k.splat(float(row == column and not imaginary and scheme.mode != ADD))
        for role in scheme.roles:
            at = scheme.offset(row ^ role, column ^ role, imaginary)
            entry = data[at] if scheme.targets == 2 else k.select(lanes.odd, odd[at], even[at])
            result = k.select(lanes.matched & lanes.roles[role], entry, result)
        return result

    return scheme.grid(part)


def _fetch(scheme: Scheme, lanes: _Lanes, state: Ptr[Real], at: int) -> list[Complex]:
    vectors = [load(state + (at ^ lanes.flips[j])) for j in scheme.inputs]
    if scheme.form == ALL_REAL:
        vectors = [Complex(vector.re) for vector in vectors]
    return [
        vector.permuted(lanes.partners[j]) if scheme.permutes(j) else vector
        for j, vector in enumerate(vectors)
    ]


def _multiply(
    scheme: Scheme, lanes: _Lanes, matrix: Grid, inputs: list[Complex], state: Ptr[Real], at: int
) -> list[Complex]:
    """Stores the product, and gives it in the shape that `_fetch` would."""
    rows = {}
    for j, coefficients in zip(scheme.outputs, matrix, strict=True):
        address = state + (at ^ lanes.flips[j])
        total = _fetch(scheme, lanes, state, at)[j] if scheme.mode == ADD else Complex()
        # A quartet's coefficients do not fit in registers, so fewer products would mean more loads.
        if scheme.form == GENERAL and scheme.targets == 1 and scheme.mode != ADD:
            total = dot(coefficients, inputs)
        else:
            for coefficient, vector in zip(coefficients, inputs, strict=True):
                total = total.plus(coefficient, vector)
        store(address, total.permuted(lanes.partners[j]) if scheme.permutes(j) else total)
        rows[j] = total
    size = len(scheme.roles)
    return [
        rows[j & -size].permuted(lanes.partners[j % size]) if j % size else rows[j]
        for j in scheme.inputs
    ]


def _accumulate(scheme: Scheme, totals: Grid, bras: list[Complex], kets: list[Complex]) -> Grid:
    if scheme.targets == 0:  # with so little else to do, each sum would wait for the last
        term = Complex(-0.0, -0.0).plus_overlap(bras[0], kets[0])
        return [[Complex(*(old + new for old, new in zip(totals[0][0], term, strict=True)))]]
    return [
        [total.plus_overlap(bras[j], ket) for total, ket in zip(row, kets, strict=True)]
        for j, row in zip(scheme.outputs, totals, strict=True)
    ]


def _visit(
    scheme: Scheme, lanes: _Lanes, matrix: Grid, totals: Grid, states: tuple[Any, Any], at: int
) -> Grid:
    ket, bra = states
    kets = _fetch(scheme, lanes, ket, at)
    if scheme.mode in (APPLY, ADD):
        _multiply(scheme, lanes, matrix, kets, ket if scheme.mode == APPLY else bra, at)
        return totals
    bras = _fetch(scheme, lanes, bra, at)
    if scheme.mode == REVERT:
        kets = _multiply(scheme, lanes, matrix, kets, ket, at)
        _multiply(scheme, lanes, matrix, bras, bra, at)
    return _accumulate(scheme, totals, bras, kets)


def _add_sums(scheme: Scheme, lanes: _Lanes, totals: Grid, chosen: Any, sums: Ptr[Real]) -> None:
    """Sums the chosen lanes into the entries that they stand for."""
    size = 32 if scheme.targets == 2 else MATRIX_SIZE
    vectors = [k.splat(0.0)] * size
    for role in scheme.roles:
        for j, row in zip(scheme.outputs, totals, strict=True):
            for column, total in enumerate(row):
                for imaginary, part in enumerate(total):
                    if part is not ABSENT:
                        at = scheme.offset(j ^ role, column ^ role, imaginary)
                        vectors[at] = k.select(chosen & lanes.roles[role], part, 0.0)
    width = min(size, k.lanes())
    for at in range(0, size, width):
        total = sum_each(vectors[at : at + width] * (k.lanes() // width))
        k.store_vector(sums + at, k.load_vector(sums + at, width) + k.shuffle(total, range(width)))


@attributes("noinline")
@kernel
def block(place: Place, data: Ptr[Real], scheme: Const[Scheme]) -> None:
    lanes, low, states = _describe_lanes(scheme, place), k.lanes() - 1, (place.ket, place.bra)
    z = 0 if scheme.targets == 2 else 2 * (place.z & ~low)
    first, free = 2 * (place.first & ~low), 2 * (place.free & ~low)
    # Each matrix gets a loop to itself, in which this bit is whatever selects that matrix.
    pivot = bits.highest(z & free)
    free &= ~pivot
    for half in range(2 if pivot else 1):
        selector = bits.parity(first & z) ^ place.odd ^ half
        matrix = [] if scheme.mode == OVERLAP else _coefficients(scheme, lanes, data, selector)
        totals = scheme.grid(lambda *_: k.splat(0.0))
        start, subset = first | (pivot & -half), 0
        while True:
            at = (start | subset) ^ (pivot & -bits.parity(subset & z))
            totals = _visit(scheme, lanes, matrix, totals, states, at)
            subset = bits.next_subset(subset, free)
            if subset == 0:
                break
        if scheme.mode in (OVERLAP, REVERT):
            for odd in range(2 if place.z & low else 1):
                chosen = lanes.matched & (lanes.odd == (odd != 0))
                _add_sums(
                    scheme, lanes, totals, chosen, place.sums + MATRIX_SIZE * (selector ^ odd)
                )
