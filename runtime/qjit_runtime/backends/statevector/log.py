"""Gates, matrices and scopes: each call checks its wires and appends ops to the log."""

from qjit_runtime import gates
from qjit_runtime.backends.interface import IS_ADJOINT, IS_CONSTANT, Header, Jet
from qjit_runtime.backends.statevector import algebra, bits, factors
from qjit_runtime.backends.statevector.algebra import Complex, entry_of, load_matrix
from qjit_runtime.backends.statevector.execute import is_large
from qjit_runtime.backends.statevector.factors import Factor
from qjit_runtime.backends.statevector.kernels.wide import MOST_DENSE_QUBITS
from qjit_runtime.backends.statevector.linear import new_array
from qjit_runtime.backends.statevector.records import (
    ADJOINT,
    DIAGONAL,
    GENERAL,
    MATRIX,
    MOST_QUBITS,
    NO_SLOT,
    REAL,
    REFLECTION,
    STATE,
    Array,
    Op,
    Register,
    Scope,
)
from qjit_runtime.backends.statevector.register import qubit_of, qubits_of, refuse_scope
from qjit_runtime.backends.statevector.timeline import qjit_sim_catch_up
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import NULL, Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

# A log that need not be kept is run when it has this many ops: while it is still in the cache for
# a small state, and with plenty to choose from for the passes over a large one.
_SHORT_LOG, _LONG_LOG = 256, 8192
_NORM_TOLERANCE = 1e-5
_UNITARY_TOLERANCE = 1e-11


def new_op(sim: Register) -> Op:
    op = sim.arena.zeros(Op)[0]
    op.slot, op.earlier = NO_SLOT, sim.tail
    sim.tail.next = op
    sim.tail, sim.logged = op, sim.logged + 1
    return op


@inline
def limit_log(sim: Register) -> None:
    may_run = sim.logged >= _SHORT_LOG and not (sim.keeps_log or sim.reversals)
    if may_run and (sim.logged >= _LONG_LOG or not is_large(sim)):
        qjit_sim_catch_up(sim)


@inline
def invert(op: Op) -> None:
    k.store_vector(op.matrix, algebra.dagger(load_matrix(op.matrix)))
    op.angle, op.rate = -op.angle, -op.rate
    if op.array and not op.array.is_channel:  # which stands for the noise of a gate either way
        op.array.adjoint = not op.array.adjoint


@attributes("noinline")
@kernel
def _invert_after(sim: Register, before: Op) -> None:
    """Replaces the end of the log by its adjoint."""
    op, done = before.next, k.cast(Op, NULL)
    if op:
        sim.tail = op
    while op:
        invert(op)
        following = op.next
        op.next, op.earlier = done, following if following else before
        op, done = following, op
    before.next = done


@attributes("noinline")
@kernel
def _log_tangents(sim: Register, op: Op, parameters: Jet, index: int) -> None:
    """exp((a + b e) K) is exp(a K) (1 + b e K) when e is one direction, whose square is zero."""
    if sim.method != ADJOINT:
        op.deltas = sim.arena.zeros(float, 1 << sim.order)
    for tangent in range(1, 1 << sim.order):
        delta = parameters[tangent][index]
        if op.deltas:
            op.deltas[tangent] = delta
        elif delta != 0:
            nudge = new_op(sim)
            nudge.x, nudge.z, nudge.mask, nudge.value = op.x, op.z, op.mask, op.value
            nudge.tangent = tangent
            k.store_vector(nudge.matrix, delta * op.rate * load_matrix(op.rotation))


@inline
def _place_word(op: Op, x: int, z: int) -> Factor:
    """Makes an op a rotation about a Pauli word."""
    pivot = bits.highest(x)
    op.x, op.z, op.mask = x, z & ~pivot, op.mask | pivot
    kind = k.popcount(x & z) & 3 if x else gates.DIAGONAL_WORD if z else gates.EMPTY_WORD
    return factors.word_factors()[kind]


@inline
def _place_factor(op: Op, factor: Factor, header: Header, qubits: Ptr[int]) -> Factor:
    x, z = factor.x & (1 << header.wires) - 1, factor.z & (1 << header.wires) - 1
    if factor.placement == gates.BY_HEADER:
        x, z = header.x, header.z
    elif factor.placement == gates.BY_PARITY:
        z = (1 << header.wires) - 1
    op.x, op.z = bits.image_of(x, qubits), bits.image_of(z, qubits)
    if factor.placement != gates.BY_PATTERN and factor.placement != gates.BY_MEAN:
        return _place_word(op, op.x, op.z)
    op.mask |= bits.image_of(factor.mask, qubits)
    op.value |= bits.image_of(factor.value, qubits)
    return factor


@inline
def _make_reflection(sim: Register, op: Op, site: int) -> None:
    if sim.mixture or sim.partition:
        fail(sim.ctx, ValueError, site, "a reflection needs a state vector on one rank")
    op.array = sim.arena.zeros(Array)[0]
    op.array.shape, op.array.linear = REFLECTION, True


@export
def qjit_sim_gates(
    ctx: Context,
    sim: Register,
    count: int,
    headers: Ptr[Header],
    wires: Ptr[int],
    parameters: Jet,
    active: int,
) -> None:
    qubits, first_parameter = k.stack(int, MOST_QUBITS + 1), 0
    for number in range(count):
        header, before = headers[number], sim.tail
        mask, value = sim.control_mask, sim.control_value
        for j in range(header.controls):
            qubit = qubit_of(sim, wires[j], mask, header.site)
            mask, value = mask | qubit, value | (qubit & -(header.values >> j & 1))
        wires, used = wires + header.controls, mask
        for j in range(header.wires):
            qubits[j] = qubit_of(sim, wires[j], used, header.site)
            used |= qubits[j]
        recipe, varies = factors.recipes()[header.code], not header.flags & IS_CONSTANT
        for row in range(recipe.first, recipe.stop):
            op = new_op(sim)
            op.mask, op.value = mask, value
            factor = _place_factor(op, factors.factors()[row], header, qubits)
            op.form = factor.form
            if factor.placement == gates.BY_MEAN:
                _make_reflection(sim, op, header.site)
            if factor.parameter == gates.FIXED:
                k.store_vector(op.matrix, load_matrix(factor.rotation))
                continue
            index = first_parameter + factor.parameter
            op.rotation, op.rate = factor.rotation, factor.rate
            op.angle = factor.rate * parameters[0][index]
            if varies and active and sim.recorded:
                op.slot = sim.slots + index
            if varies and sim.order:
                _log_tangents(sim, op, parameters, index)
        sim.has_global_phase |= used == 0
        if header.flags & IS_ADJOINT:
            _invert_after(sim, before)
        wires, first_parameter = wires + header.wires, first_parameter + recipe.parameters
        limit_log(sim)
    if active:
        sim.slots += first_parameter


@inline
def _is_unitary(sim: Register, array: Array) -> bool:
    """Tries whether the conjugate transpose restores one vector, which has no pattern to it."""
    rows, mark, error = 1 << array.count, sim.arena.mark(), 0.0
    probe, restored = sim.arena.take(float, 2 * rows), sim.arena.zeros(float, 2 * rows)
    for i in range(2 * rows):
        number = (i + 1) * (i + 1) * 2**0.5
        probe[i] = 0.5 + number - k.floor(number)
    for row in range(rows):
        first, stop = (row, row + 1) if array.shape == DIAGONAL else (0, rows)
        entries, total = 0 if array.shape == DIAGONAL else row * rows, Complex(0.0, 0.0)
        for column in range(first, stop):
            total = total.plus(entry_of(array.entries, entries + column), entry_of(probe, column))
        for column in range(first, stop):
            old = entry_of(restored, column)
            new = old.plus_overlap(total, entry_of(array.entries, entries + column))
            restored[2 * column], restored[2 * column + 1] = new
    for i in range(2 * rows):
        error += abs(restored[i] - probe[i])
    sim.arena.release(mark)
    return error < rows * _UNITARY_TOLERANCE


@inline
def _check_norm(sim: Register, entries: Ptr[float], size: int, site: int) -> None:
    real, imaginary = 0.0, 0.0
    for i in range(0, size, 2):
        real, imaginary = (
            real + entries[i] * entries[i],
            imaginary + entries[i + 1] * entries[i + 1],
        )
    total = real + imaginary
    if not abs(k.sqrt(total) - 1) <= _NORM_TOLERANCE:
        message = "the state must be a vector of norm 1.0, but has norm {:.8g}"
        fail(sim.ctx, ValueError, site, message, k.sqrt(total))


@inline
def check_dense(sim: Register, count: int, site: int) -> None:
    if count > MOST_DENSE_QUBITS:
        message = "a dense matrix may span at most {} wires, not {}"
        fail(sim.ctx, ValueError, site, message, MOST_DENSE_QUBITS, count)


@inline
def keep_entries(sim: Register, array: Array, entries: Jet) -> bool:
    """Tells whether they have tangents."""
    array.entries, varies = sim.arena.take(float, array.size << sim.order), False
    for copy in range(1 << sim.order):
        k.copy(array.entries + copy * array.size, entries[copy], array.size)
    for i in range(array.size, array.size << sim.order):
        varies |= array.entries[i] != 0
    return varies


@export
def qjit_sim_array(sim: Register, array: Array, entries: Jet, slot: int) -> Op:
    """Logs an array. The caller may still change the op, and must then `limit_log`."""
    varies, count = keep_entries(sim, array, entries), array.count
    array.linear = array.shape == STATE or (varies and sim.method == ADJOINT)
    op = new_op(sim)
    op.x, op.mask, op.value = array.bits[count], sim.control_mask, sim.control_value
    op.array, op.collapses, op.slot = array, True, slot if sim.recorded else NO_SLOT
    if sim.recorded and sim.method == ADJOINT:
        op.lossy = array.linear or array.is_channel or not _is_unitary(sim, array)
    if varies:
        op.deltas = array.entries
    if array.shape == MATRIX and count == 1 and op.slot == NO_SLOT and not varies:
        columns = [entry_of(array.entries, number) for number in (0, 2, 1, 3)]
        k.store_vector(op.matrix, k.vector(entry[part] for part in (0, 1) for entry in columns))
        op.array, op.mask = NULL, op.mask | op.x
        op.form = REAL if sum([abs(entry.im) for entry in columns]) == 0 else GENERAL
    sim.logged += array.size // 64  # so that large arrays do not pile up
    return op


@inline
def take_slots(sim: Register, active: int, count: int) -> int:
    """The first of the places for an op's derivatives."""
    if not active:
        return NO_SLOT
    sim.slots += count
    return sim.slots - count


@export
def qjit_sim_matrix(
    ctx: Context,
    sim: Register,
    shape: int,
    count: int,
    wires: Ptr[int],
    entries: Jet,
    active: int,
    site: int,
) -> None:
    array = new_array(sim, shape, count, qubits_of(sim, count, wires, site))
    if shape == STATE:
        refuse_scope(sim, site)
        _check_norm(sim, entries[0], array.size, site)
    elif shape == MATRIX:
        check_dense(sim, count, site)
    qjit_sim_array(sim, array, entries, take_slots(sim, active, array.size))
    limit_log(sim)


@inline
def _open_scope(sim: Register) -> None:
    scope = k.cast(Scope, qjit_alloc(sim.ctx, k.sizeof(Scope)))
    scope.outer, scope.tail, sim.scope = sim.scope, sim.tail, scope
    scope.mask, scope.value = sim.control_mask, sim.control_value


@export
def qjit_sim_control(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], values: Ptr[int], site: int
) -> None:
    _open_scope(sim)
    for j in range(count):
        qubit = qubit_of(sim, wires[j], sim.control_mask, site)
        sim.control_mask |= qubit
        sim.control_value |= qubit if values[j] else 0


@export
def qjit_sim_end_control(ctx: Context, sim: Register) -> None:
    scope = sim.scope
    sim.control_mask, sim.control_value, sim.scope = scope.mask, scope.value, scope.outer
    qjit_free(ctx, k.cast(Ptr, scope))


@export
def qjit_sim_adjoint(ctx: Context, sim: Register) -> None:
    _open_scope(sim)
    sim.reversals += 1


@export
def qjit_sim_end_adjoint(ctx: Context, sim: Register) -> None:
    _invert_after(sim, sim.scope.tail)
    sim.reversals -= 1
    qjit_sim_end_control(ctx, sim)
