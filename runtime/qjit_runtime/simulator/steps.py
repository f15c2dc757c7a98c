"""A step's data: built from its ops, and inverted.

A compound is built by running its children on a small state: the identity matrix, or a table of
ones. So the kernels also serve as the algebra of fusion, and later of its derivative.
"""

from qjit_runtime.kernel import NULL, Ptr, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.simulator import algebra, bits, visits
from qjit_runtime.simulator.algebra import MATRIX_SIZE, Complex, Matrix, load_matrix, read, write
from qjit_runtime.simulator.records import (
    LINEAR,
    MOST_QUBITS,
    PHASE,
    TABLE,
    Array,
    Op,
    Register,
    Step,
    Window,
)

_COLUMN_QUBITS = 3 << MOST_QUBITS
ZERO, ONE = -1, -2


def rotate(op: Op) -> None:
    """Sets a rotation's matrix from its angle."""
    cos, sin = algebra.cos_sin(op.angle)
    one = Complex(1.0, 0.0)
    k.store_vector(op.matrix, cos * algebra.diagonal(one, one) + sin * load_matrix(op.rotation))


@inline
def restrict(op: Op, matrix: Ptr[float], elsewhere: float, index: int, x: int) -> Matrix:
    """How an op acts on the pair (index, index ^ x): by `matrix`, or by the number `elsewhere`."""
    if op.x == 0:
        entries: list[Complex] = []
        for i in (index, index ^ x):
            entry, applies = matrix + 3 * bits.parity(i & op.z), i & op.mask == op.value
            parts = k.select(applies, entry[0], elsewhere), k.select(applies, entry[4], 0.0)
            entries = [*entries, Complex(*parts)]
        return algebra.diagonal(*entries)
    result = load_matrix(matrix)
    if index & op.mask != op.value:
        index, result = index ^ x, algebra.between_x(result)
        if index & op.mask != op.value:
            return algebra.diagonal(Complex(elsewhere, 0.0), Complex(elsewhere, 0.0))
    return algebra.between_z(result) if bits.parity(index & op.z) else result


def selectors(step: Step) -> int:
    return k.select(step.z != 0, 2, 1)


def selected_index(step: Step, selector: int) -> int:
    """An index on which a pair or phase acts by that one of its matrices."""
    return step.value ^ (bits.lowest(step.z) & -selector)


@inline
def _multiply_ops(step: Step) -> None:
    for selector in range(selectors(step)):
        index, op = selected_index(step, selector), step.last
        total = restrict(op, op.matrix, 1.0, index, step.x)
        while op.earlier:
            op = op.earlier
            total = algebra.product(total, restrict(op, op.matrix, 1.0, index, step.x))
        # The kernel reads both, even if nothing selects the second.
        k.store_vector(step.data + MATRIX_SIZE * selector, total)
        k.store_vector(step.data + MATRIX_SIZE, total)


def small_window(step: Step, ket: Ptr[float], bra: Ptr[float]) -> Window:
    """A compound's data as a state on which its children can run."""
    window = k.stack(Window)[0]
    window.ket, window.bra, window.copies, window.stride, window.base = ket, bra, 1, 0, 0
    window.frame = window.inside = k.select(step.kind == TABLE, step.z, step.x | _COLUMN_QUBITS)
    return window


@inline
def _run_children(step: Step) -> None:
    k.clear(step.data, step.size)
    for index in range(0, step.size // 2, 1 if step.kind == TABLE else 5):
        step.data[algebra.position(index)] = 1.0
    window, child = small_window(step, step.data, NULL), step.child
    while child:
        build(child)
        visits.evolve(child, window, NULL)
        child = child.sibling


@attributes("noinline")
@kernel
def locate(step: Step, array: Array, cell: int) -> int:
    """Which of an array's entries a cell of its step's data holds, or else `ZERO` or `ONE`.

    The step may span qubits that are not the array's. On those it is diagonal, and 1 where they are
    controls that do not hold.
    """
    span = step.z if step.kind == TABLE else step.x
    row = bits.deposit(cell, span)
    column = row if step.kind == TABLE else bits.deposit(cell >> k.popcount(span), span)
    if array.adjoint:
        row, column = column, row
    own, row_number, column_number = 0, 0, 0
    for j in range(array.count):
        own |= array.bits[j]
        row_number |= int(row & array.bits[j] != 0) << j
        column_number |= int(column & array.bits[j] != 0) << j
    if (row ^ column) & ~own:
        return ZERO
    if step.last and (row ^ step.last.value) & step.last.mask & span:
        return ONE if row == column else ZERO
    return row_number if step.kind == TABLE else (row_number << array.count) + column_number


@inline
def _copy_entries(step: Step, array: Array) -> None:
    sign = -1.0 if array.adjoint else 1.0
    for cell in range(step.size // 2):
        entry = locate(step, array, cell)
        value = Complex(float(entry == ONE), 0.0)
        if entry >= 0:
            value = Complex(array.entries[2 * entry], sign * array.entries[2 * entry + 1])
        write(step.data, cell, value)


@attributes("noinline")
@kernel
def build(step: Step) -> None:
    """Fills in a step's data, and does so again after one of its ops has changed."""
    if step.kind <= PHASE:
        _multiply_ops(step)
    elif step.child:
        _run_children(step)
    elif step.kind != LINEAR:
        _copy_entries(step, step.last.array)


@attributes("noinline")
@kernel
def inverted(sim: Register, step: Step) -> Step:
    """A step's conjugate transpose, with room for the step's cotangent if it is active."""
    copies = sim.arena.take(Step)
    copies[0] = step
    inverse = copies[0]
    inverse.parent, inverse.data = step, sim.arena.take(float, step.size)
    if step.kind <= PHASE:
        for at in (0, MATRIX_SIZE):
            k.store_vector(inverse.data + at, algebra.dagger(load_matrix(step.data + at)))
    else:
        # Rotating a matrix's index by half its length exchanges row and column.
        shift, cells = k.popcount(step.x), step.size // 2
        for cell in range(cells):
            value = read(step.data, (cell >> shift | cell << shift) & (cells - 1))
            write(inverse.data, cell, Complex(value.re, -value.im))
    if step.active:
        inverse.sums = sim.arena.zeros(float, sim.copies * step.size)
    return inverse
