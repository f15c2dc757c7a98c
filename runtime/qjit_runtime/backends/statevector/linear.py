"""Arrays that no fast kernel takes: prepared states, and matrices that are themselves jets.

These work on the whole state, one entry at a time, and assume nothing of the array.
"""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import Complex, entry_of, read, write
from qjit_runtime.backends.statevector.kernels.reflection import reflect
from qjit_runtime.backends.statevector.records import (
    DIAGONAL,
    IMAGINARY,
    MATRIX,
    REFLECTION,
    STATE,
    Array,
    Op,
    Register,
)
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

# What to do with the array A:
FORWARD = 0  # ket = A ket
BACKWARD = 1  # ket = A^dagger ket
DIFFERENTIATE = 2  # gradients += the cotangent of A, given the ket before it and the bra after


class _Spread:
    """Turns a row's number into the bits of an index, through a table for each half of it."""

    def __init__(self, sim: Register, array: Array) -> None:
        self.half = array.count >> 1
        self.low, self.high = (sim.arena.take(int, 2 << self.half) for _ in "ab")
        bits.tabulate_images(self.low, array.bits, self.half)
        bits.tabulate_images(self.high, array.bits + self.half, array.count - self.half)

    def __call__(self, number: int) -> int:
        return self.low[number & ((1 << self.half) - 1)] | self.high[number >> self.half]


@inline
def _cell(shape: int, width: int, entry: int, transposed: bool) -> tuple[int, int]:
    """An entry's row and column. A state is the first column of a matrix that is otherwise 0."""
    row, column = entry, entry if shape == DIAGONAL else 0
    if shape == MATRIX:
        row, column = entry >> width, entry & ((1 << width) - 1)
    return (column, row) if transposed else (row, column)


@attributes("noinline")
@kernel
def transform(
    sim: Register, op: Op, action: int, ket: Ptr[Real], bra: Ptr[Real], zeros: int
) -> None:
    if sim.partition:
        sim.partition.transform(sim.address(), op, action, ket, bra, zeros & ~IMAGINARY)
        return
    if op.array.shape == REFLECTION:
        others = sim.everything() & ~(op.x | op.mask | zeros)
        for copy in range(sim.copies):
            for part in range(1 if zeros & IMAGINARY and action == FORWARD else 2):
                reflect(op, ket + copy * sim.stride + part * k.lanes(), others)
        poll(sim.ctx)
        return
    array, stride, mark = op.array, sim.stride, sim.arena.mark()
    spread, rows = _Spread(sim, array), 1 << array.count
    shape, width, count = array.shape, array.count, array.size // 2
    transposed = array.adjoint != (action == BACKWARD)
    sign = -array.sign() if action == BACKWARD else array.sign()
    columns = 1 if shape == STATE and not transposed else rows
    inputs = sim.arena.take(float, 2 * columns * sim.copies)
    target = bra if action == DIFFERENTIATE else ket
    cleared = 0 if action == DIFFERENTIATE else rows if transposed or op.x & ~zeros else 1
    free, subset = sim.everything() & ~(op.x | op.mask | zeros), 0
    while True:
        base = subset | op.value
        for copy in range(sim.copies):
            for column in range(columns):
                at = 2 * (copy * columns + column)
                inputs[at], inputs[at + 1] = read(ket + copy * stride, base | spread(column))
            for row in range(cleared):
                write(ket + copy * stride, base | spread(row), Complex(0.0, 0.0))
        for copy in range(sim.copies):
            for part in range(sim.copies):
                if copy & part:
                    continue
                # Component `part` of the array meets component `copy` of the ket.
                entries, source = array.entries + part * array.size, inputs + 2 * copy * columns
                state = target + (part if action == DIFFERENTIATE else copy | part) * stride
                slots = sim.gradients + (copy | part) * sim.slots + op.slot
                for entry in range(count):
                    row, column = _cell(shape, width, entry, transposed)
                    index, given = base | spread(row), entry_of(source, column)
                    if action == DIFFERENTIATE:
                        change = Complex(0.0, 0.0).plus_overlap(read(state, index), given)
                        slots[2 * entry] += change.re
                        slots[2 * entry + 1] -= sign * change.im
                    else:
                        factor = Complex(entries[2 * entry], sign * entries[2 * entry + 1])
                        write(state, index, read(state, index).plus(factor, given))
        poll(sim.ctx)
        subset = bits.next_subset(subset, free)
        if subset == 0:
            break
    sim.arena.release(mark)


def new_array(sim: Register, shape: int, count: int, qubits: Ptr[int]) -> Array:
    array = sim.arena.zeros(Array)[0]
    array.shape, array.count, array.bits = shape, count, qubits
    array.size = 2 << k.select(shape == MATRIX, 2 * count, count)
    return array
