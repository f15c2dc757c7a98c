"""Arrays that no fast kernel takes: prepared states, and matrices that are themselves jets.

These work on the whole state, one entry at a time, and assume nothing of the array.
"""

from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import Ptr, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.simulator import bits
from qjit_runtime.simulator.algebra import Complex, read, write
from qjit_runtime.simulator.records import DIAGONAL, MATRIX, STATE, Array, Op, Register

# What to do with the array A:
FORWARD = 0  # ket = A ket
BACKWARD = 1  # ket = A^dagger ket
ACCUMULATE = 2  # bra += A ket
DIFFERENTIATE = 3  # gradients += the cotangent of A, given the ket before it and the bra after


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
def _cell(array: Array, entry: int, transposed: bool) -> tuple[int, int]:
    """An entry's row and column. A state is the first column of a matrix that is otherwise 0."""
    row, column = entry, entry if array.shape == DIAGONAL else 0
    if array.shape == MATRIX:
        row, column = entry >> array.count, entry & ((1 << array.count) - 1)
    return (column, row) if transposed else (row, column)


@attributes("noinline")
@kernel
def transform(
    sim: Register, op: Op, action: int, ket: Ptr[float], bra: Ptr[float], zeros: int
) -> None:
    if sim.partition:
        sim.partition.transform(sim.address(), op, action, ket, bra, zeros)
        return
    array, stride, mark = op.array, sim.stride, sim.arena.mark()
    spread, rows = _Spread(sim, array), 1 << array.count
    transposed = array.adjoint != (action == BACKWARD)
    sign = -1.0 if transposed else 1.0
    columns = 1 if array.shape == STATE and not transposed else rows
    inputs = sim.arena.take(float, 2 * columns * sim.copies)
    target = ket if action <= BACKWARD else bra
    free, subset = sim.everything() & ~(op.x | op.mask | zeros), 0
    while True:
        base = subset | op.value
        for copy in range(sim.copies):
            for column in range(columns):
                at = 2 * (copy * columns + column)
                inputs[at], inputs[at + 1] = read(ket + copy * stride, base | spread(column))
            for row in range(rows if action <= BACKWARD else 0):
                write(ket + copy * stride, base | spread(row), Complex(0.0, 0.0))
        for pair in range(sim.copies * sim.copies):
            copy, part = pair >> sim.order * int(sim.copies > 1), pair & (sim.copies - 1)
            if copy & part == 0:
                # Component `part` of the array meets component `copy` of the ket.
                entries, source = array.entries + part * array.size, inputs + 2 * copy * columns
                for entry in range(array.size // 2):
                    row, column = _cell(array, entry, transposed)
                    index = base | spread(row)
                    given = Complex(source[2 * column], source[2 * column + 1])
                    if action == DIFFERENTIATE:
                        slot = sim.gradients + (copy | part) * sim.slots + op.slot + 2 * entry
                        total = Complex(slot[0], -sign * slot[1])
                        total = total.plus_overlap(read(bra + part * stride, index), given)
                        slot[0], slot[1] = total.re, -sign * total.im
                    else:
                        factor = Complex(entries[2 * entry], sign * entries[2 * entry + 1])
                        state = target + (copy | part) * stride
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
