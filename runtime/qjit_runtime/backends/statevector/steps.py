"""A step's data: built from its ops, and inverted.

A compound is built by running its children on a small state: the identity matrix, or a table of
ones. So the kernels also serve as the algebra of fusion, and later of its derivative.
"""

from qjit_runtime.backends.statevector import algebra, bits, visits
from qjit_runtime.backends.statevector.algebra import (
    MATRIX_SIZE,
    Complex,
    Matrix,
    load_matrix,
    read,
    write,
)
from qjit_runtime.backends.statevector.arrays import copy_entries
from qjit_runtime.backends.statevector.records import (
    LINEAR,
    MOST_QUBITS,
    PHASE,
    TABLE,
    Op,
    Register,
    Step,
    Window,
)
from qjit_runtime.kernel import NULL, Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.kernel.trigonometry import REDUCIBLE, cos_sin

_COLUMN_QUBITS = 3 << MOST_QUBITS
_BATCH = 32


def _set_rotation(op: Op, cos: float, sin: float) -> None:
    one = Complex(1.0, 0.0)
    k.store_vector(op.matrix, cos * algebra.diagonal(one, one) + sin * load_matrix(op.rotation))


@attributes("noinline")
@kernel
def rotate(op: Op) -> None:
    """Sets a rotation's matrix from its angle."""
    _set_rotation(op, k.cos(op.angle), k.sin(op.angle))


@inline
def rotate_all(op: Op) -> None:
    """The same for a whole log. One by one, the sines take half of a small gate's time."""
    if k.is_single():  # whose vectors would lose too much of a large angle
        while op:
            if op.rotation:
                rotate(op)
            op = op.next
        return
    angles, sines = k.stack(float, _BATCH), k.stack(float, _BATCH)
    ops = k.stack(Ptr[Op], _BATCH)
    k.clear(angles, _BATCH)
    while op:
        count = 0
        while op and count < _BATCH:
            ops[count], angles[count] = k.cast(Ptr[Op], op), op.angle
            if not abs(op.angle) < REDUCIBLE:
                rotate(op)
            else:
                count += op.rotation is not None
            op = op.next
        for i in range(0, count, k.lanes()):
            cos, sin = cos_sin(k.load_vector(angles + i))
            k.store_vector(angles + i, cos)
            k.store_vector(sines + i, sin)
        for i in range(count):
            _set_rotation(ops[i][0], angles[i], sines[i])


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


def small_window(step: Step, ket: Ptr[Real], bra: Ptr[Real]) -> Window:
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
def build(step: Step) -> None:
    """Fills in a step's data, and does so again after one of its ops has changed."""
    if step.kind <= PHASE:
        _multiply_ops(step)
    elif step.child:
        _run_children(step)
    elif step.kind != LINEAR:
        copy_entries(step, step.last.array)


@attributes("noinline")
@kernel
def inverted(sim: Register, step: Step) -> Step:
    """A step's conjugate transpose, with room for the step's cotangent if it is active."""
    copies = sim.arena.take(Step)
    copies[0] = step
    inverse = copies[0]
    inverse.parent, inverse.data = step, sim.arena.take(Real, step.size)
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
        inverse.sums = sim.arena.zeros(Real, sim.copies * step.size)
    return inverse
