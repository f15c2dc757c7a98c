"""The adjoint sweep: takes the state, and an observable times the state, back through the gates.

What is left and right of each bond is kept. A unitary on both chains leaves that as it is, but for
the bonds that it spans, so a derivative costs about as much as its gate.
"""

from qjit_runtime.backends.arena import Growing
from qjit_runtime.backends.journal.records import GATE, NO_SLOT, Entry
from qjit_runtime.backends.mps.algebra import Matrix
from qjit_runtime.backends.mps.chain import Chain, apply, free_chain, new_chain, span_of
from qjit_runtime.backends.mps.layers import is_unitary
from qjit_runtime.backends.mps.overlaps import pass_leftwards, pass_rightwards, pass_term
from qjit_runtime.backends.mps.register import Register
from qjit_runtime.backends.mps.terms import (
    Operator,
    add_element,
    field_of,
    is_adjoint,
    matrix_operator,
    new_operator,
    pauli,
    place_of,
    row_generator,
    row_operator,
    rows_of,
)
from qjit_runtime.core.allocator import qjit_free
from qjit_runtime.core.interrupts import poll
from qjit_runtime.gates import FIXED
from qjit_runtime.kernel import Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_LEAST_LIMIT_OF_BRA = 64


class _Sweep(Struct):
    sim: Register
    bra: Chain
    ket: Chain
    lefts: Ptr[Growing]  # for each bond, and the two ends
    rights: Ptr[Growing]
    total: float  # the derivative along the tangents

    def side(self, sides: Ptr[Growing], bond: int, size: int) -> Matrix:
        return sides[bond].reserve(self.sim.journal.ctx, float, 2 * size)


@attributes("noinline")
@kernel
def _refresh(sweep: _Sweep, first: int, last: int) -> None:
    """The bonds between these sites."""
    room, bras, kets = sweep.sim.room, sweep.bra.sites, sweep.ket.sites
    for i in range(first, last):
        out = sweep.side(sweep.lefts, i + 1, bras[i].right * kets[i].right)
        pass_rightwards(room, out, sweep.side(sweep.lefts, i, 0), bras[i], kets[i], pauli(0))
    for i in range(last, first, -1):
        out = sweep.side(sweep.rights, i, bras[i].left * kets[i].left)
        pass_leftwards(room, out, sweep.side(sweep.rights, i + 1, 0), bras[i], kets[i])


@attributes("noinline")
@kernel
def _bracket(sweep: _Sweep, operator: Operator, value: Ptr[float]) -> None:
    """Twice the operator between the bra and the ket."""
    room, term, (first, last) = operator.room, operator.terms, span_of(operator)
    rows, columns = sweep.bra.sites[last].right, sweep.ket.sites[last].right
    right, scale = sweep.side(sweep.rights, last + 1, 0), 2 * sweep.bra.norm * sweep.ket.norm
    value[0], value[1] = 0.0, 0.0
    while term:
        mark, re, im = room.mark(), 0.0, 0.0
        left = pass_term(
            room, sweep.side(sweep.lefts, first, 0), sweep.bra, sweep.ket, term, first, last
        )
        for i in range(rows):
            for j in range(columns):
                a, b = left + 2 * (i * columns + j), right + 2 * (j * rows + i)
                re, im = re + a[0] * b[0] - a[1] * b[1], im + a[0] * b[1] + a[1] * b[0]
        value[0] += scale * (term.re * re - term.im * im)
        value[1] += scale * (term.re * im + term.im * re)
        room.release(mark)
        term = term.next


@inline
def _credit(sweep: _Sweep, entry: Entry, number: int, value: float) -> None:
    if entry.slot != NO_SLOT:
        sweep.sim.journal.gradients[entry.slot + number] += value
    else:
        sweep.total += value * entry.numbers[entry.size + number]


@inline
def _undo_gate(sweep: _Sweep, entry: Entry) -> None:
    room, (first, end), value = sweep.sim.room, rows_of(entry), k.stack(float, 2)
    for i in range(end - first):
        number = first + i if is_adjoint(entry) else end - 1 - i
        if entry.varies and field_of(number, "parameter") != FIXED:
            _bracket(sweep, row_generator(room, entry, number), value)
            _credit(sweep, entry, field_of(number, "parameter"), value[0])
        inverse = row_operator(room, entry, number, not is_adjoint(entry))
        apply(sweep.ket, inverse, True)
        apply(sweep.bra, inverse, True)
        _refresh(sweep, *span_of(inverse))


@inline
def _undo_matrix(sweep: _Sweep, entry: Entry) -> None:
    """One that is not unitary has kept the state that it was given."""
    room, ctx, value = sweep.sim.room, sweep.sim.journal.ctx, k.stack(float, 2)
    inverse, first, last = (
        matrix_operator(room, entry, not is_adjoint(entry)),
        0,
        sweep.ket.length - 1,
    )
    if is_unitary(entry):
        first, last = span_of(inverse)
        apply(sweep.ket, inverse, True)
    else:
        free_chain(ctx, sweep.ket)
        sweep.ket = new_chain(ctx, last + 1, k.cast(Chain, entry.links))
    if entry.varies:
        _refresh(sweep, first, last)
    for element in range(entry.size // 2 if entry.varies else 0):
        mark, operator, (row, column) = (
            room.mark(),
            new_operator(room, entry),
            place_of(entry, element),
        )
        row, column = (column, row) if is_adjoint(entry) else (row, column)
        add_element(
            operator, entry.header.wires, entry.wires + entry.header.controls, row, column, 1.0, 0.0
        )
        _bracket(sweep, operator, value)
        imaginary = -value[1] if is_adjoint(entry) else value[1]
        _credit(sweep, entry, 2 * element, value[0])
        # As JAX has it, a cotangent multiplies a change without a conjugate.
        _credit(sweep, entry, 2 * element + 1, imaginary if entry.slot != NO_SLOT else -imaginary)
        room.release(mark)
    apply(sweep.bra, inverse, is_unitary(entry))
    _refresh(sweep, first, last)


@attributes("noinline")
@kernel
def sweep_back(sim: Register, state: Chain, observable: Operator, start: int, end: int) -> float:
    """Differentiates an expectation value in the state after some entries.

    A recorded register gets the gradient. For one with tangents, it gives the derivative.
    """
    journal, room, ctx, length = sim.journal, sim.room, sim.journal.ctx, state.length
    while start < end and not journal.at(start).varies:
        start += 1
    if start == end or not observable.terms:
        return 0.0
    sweep, outer = k.stack(_Sweep)[0], room.mark()
    sweep.sim, sweep.total = sim, 0.0
    sweep.ket, sweep.bra = new_chain(ctx, length, state), new_chain(ctx, length, state)
    sweep.lefts, sweep.rights = room.zeros(Growing, length + 1), room.zeros(Growing, length + 1)
    k.copy(sweep.side(sweep.lefts, 0, 1), pauli(0), 2)
    k.copy(sweep.side(sweep.rights, length, 1), pauli(0), 2)
    limits = sweep.bra.truncation
    limits.widest, limits.discarded = max(2 * limits.widest, _LEAST_LIMIT_OF_BRA), 0.0
    apply(sweep.bra, observable, False)
    _refresh(sweep, 0, length - 1)
    for position in range(end - 1, start - 1, -1):
        mark, entry = room.mark(), journal.at(position)
        if entry.kind == GATE:
            _undo_gate(sweep, entry)
        else:
            _undo_matrix(sweep, entry)
        room.release(mark)
        poll(ctx)
    sim.report(limits.discarded, journal.site)
    for bond in range(length + 1):
        for memory in (sweep.lefts[bond].memory, sweep.rights[bond].memory):
            if memory:
                qjit_free(ctx, memory)
    free_chain(ctx, sweep.ket)
    free_chain(ctx, sweep.bra)
    room.release(outer)
    return sweep.total
