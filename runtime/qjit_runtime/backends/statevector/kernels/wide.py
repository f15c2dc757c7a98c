"""Diagonals and dense matrices on any number of qubits."""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import Complex, lane_numbers, load, position, store
from qjit_runtime.backends.statevector.kernels.place import ADD, APPLY, OVERLAP, Place
from qjit_runtime.kernel import Const, Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

MOST_DENSE_QUBITS = 14
_ROWS_AT_ONCE = 4


@attributes("noinline")
@kernel
def table(place: Place, data: Ptr[Real], outer: int, mode: Const[int]) -> None:
    """The address's bits `z` are the low bits of the table's index, and `outer` has the rest."""
    low, ket, bra = k.lanes() - 1, place.ket, place.bra
    entries = (data if mode == APPLY else place.sums) + 2 * outer
    first, free = 2 * (place.first & ~low), 2 * (place.free & ~low)
    z, subset = 2 * place.z + 1, 0
    while True:
        at = first | subset
        entry = entries + bits.extract(at, z)
        if mode == APPLY:
            store(ket + at, Complex().plus(load(entry), load(ket + at)))
        else:
            store(entry, load(entry).plus_overlap(load(bra + at), load(ket + at)))
        subset = bits.next_subset(subset, free)
        if subset == 0:
            break


def _scalar(address: Ptr[Real]) -> Complex:
    return Complex(address[0], address[k.lanes()])


@inline
def _exchange(state: Ptr[Real], x: int, column: Ptr[Real], rows: int, mode: int) -> None:
    """Copies between the amplitudes that differ in the bits `x` and a contiguous column."""
    at = 0
    for start in range(0, 2 * rows, 2 * k.lanes()):
        for lane in k.unroll(k.lanes()):
            inner, outer = column + start + lane, state + at
            source, target = (outer, inner) if mode == OVERLAP else (inner, outer)
            for part in (0, k.lanes()):
                target[part] = target[part] + source[part] if mode == ADD else source[part]
            at = bits.next_subset(at, x)


@inline
def _multiply(ket: Ptr[Real], x: int, matrix: Ptr[Real], column: Ptr[Real], rows: int) -> None:
    for start in range(0, 2 * rows, 2 * k.lanes()):
        totals, entry, at = [Complex(k.splat(0.0), k.splat(0.0))] * 4, matrix + start, 0
        for _ in range(0, rows, len(totals)):
            for j in k.unroll(len(totals)):
                totals[j] = totals[j].plus(load(entry), _scalar(ket + at))
                entry, at = entry + 2 * rows, bits.next_subset(at, x)
        parts = [(a + b) + (c + d) for a, b, c, d in zip(*totals, strict=True)]
        store(column + start, Complex(*parts))


@inline
def _add_outer(ket: Ptr[Real], x: int, sums: Ptr[Real], column: Ptr[Real], rows: int) -> None:
    at = 0
    for _ in range(rows):
        amplitude = _scalar(ket + at)
        for start in range(0, 2 * rows, 2 * k.lanes()):
            store(sums + start, load(sums + start).plus_overlap(load(column + start), amplitude))
        sums, at = sums + 2 * rows, bits.next_subset(at, x)


@inline
def _across_lanes(place: Place, data: Ptr[Real], column: Ptr[Real], rows: int) -> None:
    """If no qubit of the matrix is among the lanes, each lane has a column of its own."""
    low, x, size, subset = k.lanes() - 1, 2 * place.x[0], 2 * k.lanes(), 0
    is_matched = (lane_numbers() ^ place.first) & (place.mask & low) == 0
    while True:
        ket, at = place.ket + (2 * (place.first & ~low) | subset), 0
        for row in range(rows):
            store(column + size * row, load(ket + at))
            at = bits.next_subset(at, x)
        for first in range(0, rows, _ROWS_AT_ONCE):
            totals, entry = (
                [Complex(k.splat(0.0), k.splat(0.0))] * _ROWS_AT_ONCE,
                data + position(first),
            )
            for j in range(rows):
                value = load(column + size * j)
                totals = [
                    total.plus(_scalar(entry + position(i)), value)
                    for i, total in enumerate(totals)
                ]
                entry += 2 * rows
            for total in totals:
                store(
                    ket + at,
                    Complex(
                        *[
                            k.select(is_matched, *pair)
                            for pair in zip(total, load(ket + at), strict=True)
                        ]
                    ),
                )
                at = bits.next_subset(at, x)
        subset = bits.next_subset(subset, 2 * (place.free & ~low))
        if subset == 0:
            break


@attributes("noinline")
@kernel
def dense(place: Place, data: Ptr[Real], mode: Const[int]) -> None:
    """Vectorised over the matrix's rows, so it does not matter where the qubits are."""
    column = k.stack(Real, 2 << MOST_DENSE_QUBITS)
    rows, x = bits.subsets(place.x[0]), position(place.x[0])
    if (
        mode == APPLY
        and place.x[0] & (k.lanes() - 1) == 0
        and rows * k.lanes() <= 1 << MOST_DENSE_QUBITS
    ):
        _across_lanes(place, data, column, rows)
        return
    first, free, subset = position(place.first), position(place.free), 0
    while True:
        ket, bra = place.ket + (first | subset), place.bra + (first | subset)
        if mode == OVERLAP:
            _exchange(bra, x, column, rows, mode)
            _add_outer(ket, x, place.sums, column, rows)
        else:
            _multiply(ket, x, data, column, rows)
            _exchange(ket if mode == APPLY else bra, x, column, rows, mode)
        subset = bits.next_subset(subset, free)
        if subset == 0:
            break
