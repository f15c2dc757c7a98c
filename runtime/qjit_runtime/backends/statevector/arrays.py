"""How a caller's matrix or diagonal lies in a step, whose rows count in the order of the qubits.

The step may span qubits that are not the array's, since a table includes the lanes and a matrix has
at least two. On those it is diagonal, and 1 where they are controls that do not hold. Each row of
the step has a key: the array's row in its low half, and those other qubits in its high half.
"""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import Complex, entry_of, lane_bits, read, write
from qjit_runtime.backends.statevector.records import (
    DENSE,
    DIAGONAL,
    QUARTET,
    TABLE,
    Array,
    Register,
    Step,
)
from qjit_runtime.kernel import Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_HALF = 40
_UNCONTROLLED = 1 << 62


@attributes("noinline")
@kernel
def hold_array(sim: Register, step: Step, array: Array, fewest: int = 2) -> None:
    """Shapes a step, whose `mask` and `value` are its controls, to hold an array."""
    own = array.bits[array.count]
    span = own | (k.lanes() - 1) if array.shape == DIAGONAL else own
    if max(k.popcount(span), fewest) > 2:  # a dense matrix has at least a vector of rows
        fewest = max(fewest, lane_bits())
    while k.popcount(span) < fewest and array.shape != DIAGONAL:
        span |= span + 1
    images, rows = k.stack(int, 64), bits.subsets(span)
    for j in range(k.popcount(span)):
        images[j] = bits.extract(bits.deposit(1 << j, span), span & ~own) << _HALF
    for j in range(array.count):
        images[k.popcount(span & (array.bits[j] - 1))] = 1 << j
    step.keys = sim.arena.take(int, rows)
    bits.tabulate_images(step.keys, images, k.popcount(span))
    for row in range(rows if step.mask & span else 0):
        if (bits.deposit(row, span) ^ step.value) & step.mask & span:
            step.keys[row] |= _UNCONTROLLED
    if array.shape == DIAGONAL:
        step.kind, step.x, step.z, step.size = TABLE, 0, span, 2 * rows
    else:
        step.kind, step.size = QUARTET if rows == 4 else DENSE, 2 * rows * rows
        step.x, step.mask, step.value = span, step.mask | span, step.value & ~span
        step.support = step.mask


@inline
def _locate(step: Step, array: Array, cell: int) -> tuple[int, bool]:
    """The entry that a cell of the step's data holds, or -1; and if not, whether it is 1."""
    width = k.popcount(step.x)
    row = column = step.keys[cell & ((1 << width) - 1) if width else cell]
    if width:
        column = step.keys[cell >> width]
    if array.adjoint:
        row, column = column, row
    if ((row ^ column) >> _HALF) | (row & _UNCONTROLLED):
        return -1, row == column
    return ((row << array.count if width else 0) + column) & ((1 << _HALF) - 1), False


@inline
def copy_entries(step: Step, array: Array) -> None:
    sign = array.sign()
    for cell in range(step.size // 2):
        entry, is_one = _locate(step, array, cell)
        value = entry_of(array.entries, entry) if entry >= 0 else Complex(float(is_one), 0.0)
        write(step.data, cell, Complex(value.re, sign * value.im))


@attributes("noinline")
@kernel
def add_cells(step: Step, array: Array, cells: Ptr[Real], entries: Ptr[float], sign: float) -> None:
    """The transpose of `copy_entries`, with this sign on the imaginary parts."""
    for cell in range(step.size // 2):
        entry, _ = _locate(step, array, cell)
        if entry >= 0:
            value = read(cells, cell)
            entries[2 * entry] += value.re
            entries[2 * entry + 1] += sign * value.im
