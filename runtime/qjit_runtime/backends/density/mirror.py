"""Gives each op a twin: U rho U^dagger is U on the rows, and its conjugate on the columns."""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import load_matrix
from qjit_runtime.backends.statevector.records import (
    COLUMNS,
    EXPONENT,
    MATRIX,
    NO_SLOT,
    REAL,
    Array,
    Op,
    Register,
    Word,
)
from qjit_runtime.kernel import NULL, Ptr, inline, kernel
from qjit_runtime.kernel import intrinsics as k

ROW, COLUMN = 2, 1


def spread(qubits: int, side: int) -> int:
    """The bits of the `ROW`, of the `COLUMN`, or of their sum."""
    return side * bits.deposit(qubits, COLUMNS)


def _insert_copy(sim: Register, op: Op) -> Op:
    copies = sim.arena.take(Op)
    copies[0] = op
    op.next, sim.logged = copies[0], sim.logged + 1
    return copies[0]


@inline
def _placed_array(sim: Register, array: Array, side: int) -> Array:
    copies = sim.arena.take(Array)
    copies[0] = array
    placed = copies[0]
    placed.conjugate = side == COLUMN
    if array.shape == EXPONENT:
        placed.words = sim.arena.take(Word, array.count)
        for i in range(array.count):
            old, new = array.words[i], placed.words[i]
            is_negated = side == COLUMN and bits.parity(old.x & old.z) != 0
            new.x, new.z, new.number = spread(old.x, side), spread(old.z, side), old.number
            new.factor = -old.factor if is_negated else old.factor
    else:
        placed.bits = sim.arena.take(int, array.count + 1)
        for j in range(array.count + 1):
            placed.bits[j] = spread(array.bits[j], side)
    return placed


@kernel
def _place(sim: Register, op: Op, side: int) -> None:
    op.x, op.z, op.mask, op.value = [spread(x, side) for x in (op.x, op.z, op.mask, op.value)]
    if op.array:
        op.array = _placed_array(sim, op.array, side)
    elif side == COLUMN:
        k.store_vector(op.matrix, load_matrix(op.matrix) * k.vector([1.0] * 4 + [-1.0] * 4))
        # A generator is either real or imaginary.
        if op.rotation and op.rotation[1] == 0:
            op.angle, op.rate = -op.angle, -op.rate


@inline
def _is_two_pairs(op: Op) -> bool:
    """Whether a channel on one qubit is real and keeps populations and coherences apart."""
    array = op.array
    if array.shape != MATRIX or array.count != 2 or op.lossy or op.deltas or op.slot != NO_SLOT:
        return False
    others = [i for i in range(32) if i % 2 or (i // 2).bit_count() % 2]
    return sum([abs(array.entries[i]) for i in others]) == 0


@inline
def _as_two_pairs(sim: Register, op: Op) -> Op:
    """They fuse into one step, which costs a third of a dense matrix."""
    entries, column = op.array.entries, op.x & COLUMNS
    op.array, op.mask, op.form = NULL, op.x, REAL
    second = _insert_copy(sim, op)
    second.value = column
    for each, rows in ((op, (0, 3)), (second, (1, 2))):
        parts = [entries[2 * (4 * i + j)] for j in rows for i in rows]
        k.store_vector(each.matrix, k.vector(parts + [0.0] * 4))
    return second


@kernel
def mirror(data: Ptr) -> None:
    sim = k.cast(Register, data)
    op = sim.head.next
    while op:
        if op.array and op.array.is_channel:
            op.x = spread(op.x, ROW + COLUMN)
            if _is_two_pairs(op):
                op = _as_two_pairs(sim, op)
        else:
            twin = _insert_copy(sim, op)
            _place(sim, op, ROW)
            _place(sim, twin, COLUMN)
            op.twin, twin.is_twin, op = twin, True, twin
        op = op.next
