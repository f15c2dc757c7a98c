"""Merges steps on the same two qubits into a dense matrix, and diagonals into tables.

A compound takes the place of one of its children. Building it has a cost of its own, so only larger
states get any.
"""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import lane_bits
from qjit_runtime.backends.statevector.records import (
    CROSS,
    FLIPS,
    MOST_QUBITS,
    PAIR,
    PHASE,
    QUARTET,
    REAL,
    TABLE,
    Register,
    Step,
    Steps,
    put_step,
    step_at,
)
from qjit_runtime.backends.statevector.steps import selected_index
from qjit_runtime.kernel import NULL, Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_FEWEST_QUBITS = 9
_QUARTET_COST = 8
_TABLE_COST = 2
_MOST_TABLE_QUBITS = 10
_OPEN_TABLES = 16


@inline
def _cost(step: Step) -> int:
    """About eight times the cycles for each amplitude."""
    if step.kind == QUARTET:
        return _QUARTET_COST
    cost = 2 if step.kind == PHASE else 3 if step.form & (REAL | CROSS) else 4
    return cost - cost // 2 if k.popcount(step.mask) > 1 else cost


def _adopt(parent: Step, child: Step) -> None:
    child.parent = parent
    parent.cost += _cost(child)
    parent.form &= child.form
    parent.active |= child.active


@attributes("noinline")
@kernel
def _collapse(sim: Register, steps: Steps, count: int, cost: int) -> int:
    """Puts each parent that saves more than its own `cost` in the place of its `sibling`."""
    kept = count
    for i in range(count - 1, -1, -1):
        step = step_at(steps, i)
        parent, step.parent = step.parent, NULL
        if parent and parent.cost > cost:
            step.sibling, parent.child = parent.child, step
            if step != parent.sibling:
                continue
            step, parent.data = parent, sim.arena.take(Real, parent.size)
        kept -= 1
        put_step(steps, kept, step)
    k.copy(steps, steps + kept, count - kept)
    return count - kept


@inline
def _new_parent(sim: Register, kind: int, anchor: Step) -> Step:
    parent = sim.new_step(kind)
    parent.sibling, parent.form = anchor, REAL
    return parent


@inline
def _find_quartets(sim: Register, steps: Steps, count: int) -> None:
    # For each qubit, the quartet that is open on it, and a step on it alone that has come since.
    owners, loose = (k.cast(Steps, k.stack(Ptr, MOST_QUBITS)) for _ in "ab")
    k.clear(owners, sim.bits)
    k.clear(loose, sim.bits)
    for i in range(count):
        step = step_at(steps, i)
        fits = step.kind <= QUARTET and not (step.tangent or step.lossy)
        width = k.popcount(step.support) if fits else 0
        low, high = k.trailing_zeros(step.support), 63 - k.leading_zeros(step.support)
        parent = step_at(owners, low)
        if width == 1 and parent and parent.cost >= _QUARTET_COST and not loose[low]:
            _adopt(parent, step)
        elif width == 1 and not loose[low]:
            put_step(loose, low, step)
        elif width == 2:
            if not parent or parent != step_at(owners, high):
                parent = _new_parent(sim, QUARTET, step)
                parent.x = parent.mask = parent.support = step.support
                parent.size = 32
            for qubit in (low, high):
                if loose[qubit]:
                    _adopt(parent, step_at(loose, qubit))
                put_step(owners, qubit, parent)
                loose[qubit] = NULL
            _adopt(parent, step)
        else:
            left = step.support
            while left:
                owners[k.trailing_zeros(left)] = loose[k.trailing_zeros(left)] = NULL
                left &= left - 1


@inline
def _is_diagonal(step: Step) -> bool:
    """Also if its flips cancel at any angles, as in CNOT, RZ, CNOT."""
    if step.kind > PHASE or step.tangent or step.lossy:
        return False
    op, flips = step.last, 0
    while op:
        if op.x and not op.form & FLIPS:
            return False
        for selector in (0, 1):
            index = selected_index(step, selector)
            applies = (index & op.mask == op.value) | ((index ^ op.x) & op.mask == op.value)
            flips ^= int(applies & (op.x != 0)) << selector
        op = op.earlier
    return flips == 0


@inline
def _find_tables(sim: Register, steps: Steps, count: int) -> None:
    """Each phase joins the open table that it enlarges least, if either can move to the other."""
    most = max(min(_MOST_TABLE_QUBITS, sim.bits - 3), lane_bits())
    tables, flipped = k.cast(Steps, k.stack(Ptr, _OPEN_TABLES)), k.stack(int, _OPEN_TABLES)
    k.clear(flipped, _OPEN_TABLES)  # since each table's place
    opened = 0
    for i in range(count):
        step = step_at(steps, i)
        if not _is_diagonal(step):
            for j in range(_OPEN_TABLES):
                flipped[j] |= step.x if step.kind == PAIR else step.support
            continue
        chosen, least = -1, MOST_QUBITS
        for j in range(min(opened, _OPEN_TABLES)):
            table = step_at(tables, j)
            growth = k.popcount(step.support & ~table.z)
            can_meet = not (flipped[j] & step.support and flipped[j] & table.support)
            if can_meet and growth < least and k.popcount(table.z) + growth <= most:
                chosen, least = j, growth
        if chosen < 0:
            if k.popcount(step.support | (k.lanes() - 1)) > most:
                continue
            table, chosen = _new_parent(sim, TABLE, step), opened % _OPEN_TABLES
            table.z, table.mask, table.value = k.lanes() - 1, step.mask, step.value
            put_step(tables, chosen, table)
            flipped[chosen], opened = 0, opened + 1
        best = step_at(tables, chosen)
        if flipped[chosen] & step.support:
            best.sibling, flipped[chosen] = step, 0
        _adopt(best, step)
        best.mask &= step.mask & ~(step.x | step.value ^ best.value)  # the controls that all share
        best.value &= best.mask
        best.z, best.support = best.z | step.support, best.support | step.support
        best.size = 2 * bits.subsets(best.z)


@attributes("noinline")
@kernel
def compound(sim: Register, steps: Steps, count: int) -> int:
    """Rewrites a list of steps, and gives its new length."""
    if sim.bits < _FEWEST_QUBITS:
        return count
    _find_quartets(sim, steps, count)
    count = _collapse(sim, steps, count, _QUARTET_COST)
    _find_tables(sim, steps, count)
    return _collapse(sim, steps, count, _TABLE_COST)
