"""Applies PennyLane's transforms to a circuit that has loops, branches or subroutines.

A transform that gives an equivalent list of operators can be applied to each stretch of them on its
own. It must see what PennyLane's tape would hold: under `ctrl` the controlled operators, which then
need no scope, and under `adjoint` the inverses, which are inverted back for that scope to undo.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import pennylane as qml
from jax.core import Tracer
from pennylane.allocation import Allocate, Deallocate
from pennylane.operation import Operator
from pennylane.ops.op_math import Adjoint
from pennylane.tape import QuantumScript

from qjit_frontend.lowering.control import split
from qjit_frontend.lowering.engine import Scope
from qjit_frontend.quantum.lowering.register import OpenScope, current_circuit
from qjit_frontend.quantum.operators.coincidence import with_comparable_wires
from qjit_frontend.quantum.operators.expansion import Expander, expanding
from qjit_frontend.quantum.operators.gates import as_operator
from qjit_frontend.quantum.primitives import End, Entry, Start
from qjit_frontend.quantum.tracer_substitution import Frozen, tracers_in
from qjit_passes.circuit.gates import Gate
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Quantum


def _operators(items: Sequence[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, QuantumScript):
            yield from _operators(item.operations)
        else:
            yield as_operator(item) if type(item) is Gate else item


def _apply(out: Expander, items: Sequence[Any], scopes: Sequence[Start]) -> None:
    transform = current_circuit().settings.transform
    assert transform is not None
    wires = [wire for scope in scopes for wire in scope.wires or ()]
    values = [value for scope in scopes if scope.wires is not None for value in scope.values]
    is_inverted = sum(scope.wires is None for scope in scopes) % 2

    def emit(ops: list[Any]) -> None:
        ops = transform([*map(qml.adjoint, reversed(ops))] if is_inverted else ops)
        out.apply(*(map(Adjoint, reversed(ops)) if is_inverted else ops))

    def flip_controls() -> None:
        """PennyLane's operators cannot have traced control values."""
        for wire, value in zip(wires, values, strict=True):
            if isinstance(value, Tracer):
                out.when(
                    value == 0, lambda w=wire: emit([with_comparable_wires(qml.X(w), out.line)])
                )  # type: ignore[misc]

    def kind(op: Any) -> Any:
        """A transform would take two traced wires to differ, so such an operator stands alone."""
        if not isinstance(op, Operator) or isinstance(op, Allocate | Deallocate):
            return None
        return id(op) if tracers_in([op.wires, wires]) else True

    flip_controls()
    known = [isinstance(value, Tracer) or bool(value) for value in values]
    for key, stretch in groupby(_operators(items), kind):
        if key is None:
            out.apply(*stretch)
        else:
            ops = [qml.ctrl(op, wires, known) if wires else op for op in stretch]
            emit([with_comparable_wires(op, out.line) for op in ops])
    flip_controls()


def lower_transformed(
    scope: Scope, entries: Sequence[Entry], frozen: Frozen, operands: Values, avals: list[Any]
) -> Values:
    scopes = current_circuit().scopes
    assert scope.register is not None

    def apply(stretch: list[Entry], *values: Any) -> None:
        own, *outer, _ = split(values, len(avals), *(len(each.avals) for each in scopes))
        starts = [each.frozen.thaw(each.start, x) for each, x in zip(scopes, outer, strict=True)]
        with expanding(stretch[0].line) as out:
            _apply(out, frozen.thaw([entry.item for entry in stretch], own), starts)

    def marker(entry: Entry) -> Entry | None:
        return entry if isinstance(entry.item, Start | End) else None

    for entry, stretch in groupby(entries, marker):
        if entry is None:
            all_avals = [*avals, *(x for each in scopes for x in each.avals)]
            all_operands = [*operands, *(x for each in scopes for x in each.operands)]
            scope.inline(partial(apply, list(stretch)), all_avals, all_operands)
        elif isinstance(entry.item, Start):
            scopes.append(OpenScope(entry.item, frozen, operands, avals))
            if entry.item.wires is None:
                scope.b.op(Quantum.ADJOINT, [scope.register])
        elif scopes.pop().start.wires is None:
            scope.b.op(Quantum.END_ADJOINT, [scope.register])
    return []
