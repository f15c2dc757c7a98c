"""Applies PennyLane's transforms to a circuit that has loops, branches or subroutines.

A transform that gives an equivalent list of operators can be applied to each stretch of them on its
own. It must see what PennyLane's tape would hold: under `ctrl` the controlled operators, which then
need no scope, and under `adjoint` the inverses, which are inverted back for that scope to undo.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, permutations
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax import lax
from jax.core import ShapedArray, Tracer
from pennylane.allocation import Allocate, Deallocate
from pennylane.operation import Channel, Operator
from pennylane.ops import MidMeasure
from pennylane.ops.op_math import Adjoint
from pennylane.tape import QuantumScript
from xdsl.ir import SSAValue

from qjit_frontend.lowering.control import split
from qjit_frontend.lowering.engine import Scope
from qjit_frontend.quantum.lowering.register import OpenScope, current_circuit
from qjit_frontend.quantum.operators.coincidence import with_comparable_wires
from qjit_frontend.quantum.operators.expansion import Expander, expanding
from qjit_frontend.quantum.operators.gates import as_operator, inverse_of
from qjit_frontend.quantum.primitives import End, Entry, Qubit, Start, positions
from qjit_frontend.quantum.tracer_substitution import Frozen, tracers_in
from qjit_passes.circuit.gates import Gate
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Quantum

_MOST_PLACEMENTS = 4096
_MOST_CASES = 256


class OnStretches(NamedTuple):
    whole: Callable[[list[Any]], list[Any]]
    noise: Callable[[list[Any]], list[Any]] | None
    """Only the transforms that add noise, which a mid-circuit measurement may have too."""
    reads_wires: bool


def _likeness(op: Any) -> Any:
    """Equal for operators that are the same; a traced number only to itself."""
    data = [id(x) if isinstance(x, Tracer) else np.asarray(x).tobytes() for x in op.data]
    return type(op), op.name, op.wires.labels, repr(op.hyperparameters), *data


def _by_placement(out: Expander, op: Any, expand: Callable[[Any], list[Any]]) -> None:
    """For noise that depends on the wires of a gate, which only the run time knows.

    It is worked out for each way to place the gate, and the ways that have the same share a branch.
    """
    traced = [wire for wire in op.wires if isinstance(wire, Tracer | Qubit)]
    labels = current_circuit().settings.labels
    if len(labels) ** len(traced) > _MOST_PLACEMENTS:
        raise out.refusal(
            f"The noise of {op.name} depends on its run-time wires, which have too many values"
        )
    places = positions(traced, op.name, out.line)
    stand_ins = [Qubit(place) for place in places]
    cases: dict[Any, tuple[int, list[Any]]] = {(): (0, [])}
    table = np.zeros((len(labels),) * len(traced), int)
    for numbers in permutations(range(len(labels)), len(traced)):
        wires = [labels[number] for number in numbers]
        if set(op.wires).isdisjoint(wires):
            placed = expand(op.map_wires(dict(zip(traced, wires, strict=True))))
            ops = [x.map_wires(dict(zip(wires, stand_ins, strict=True))) for x in placed]
            table[numbers] = cases.setdefault(tuple(map(_likeness, ops)), (len(cases), ops))[0]
    if len(cases) > _MOST_CASES:
        raise out.refusal(f"The noise of {op.name} differs between too many of its run-time wires")
    out.check(jnp.all((places >= 0) & (places < len(labels))), f"{op.name} has a wire out of range")
    branches = [out.as_body(partial(out.apply, *ops)) for _, ops in cases.values()]
    case = jnp.asarray(table)[tuple(places)]
    if not isinstance(op, MidMeasure):
        out.check(case > 0, f"{op.name} acts on one wire twice")
    lax.switch(case, branches)


def noise_of_measurement(scope: Scope, wires: SSAValue, *options: Any) -> Callable[..., None]:
    """A function that builds the noise before a mid-circuit measurement, or that after it."""
    settings, known = current_circuit().settings, constant_value(wires)

    def around(is_after: bool, op: Any) -> list[Any]:
        ops = settings.transform.noise([op])
        own = next(k for k, x in enumerate(ops) if isinstance(x, MidMeasure))
        return ops[own + 1 :] if is_after else ops[:own]

    def apply(is_after: bool, places: Any) -> None:
        is_fixed = known is not None and known[0] < len(settings.labels)
        wire = settings.labels[known[0]] if is_fixed else Qubit(places[0])
        with expanding(scope.line) as out:
            op = MidMeasure(qml.wires.Wires([wire]), *options)
            if is_fixed or not settings.transform.reads_wires:
                out.apply(*around(is_after, op))
            else:
                _by_placement(out, op, partial(around, is_after))

    def build(is_after: bool) -> None:
        if settings.transform and settings.transform.noise:
            scope.inline(partial(apply, is_after), [ShapedArray((1,), np.int64)], [wires])

    return build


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

    def transformed(*given: Any) -> list[Any]:
        ops = transform.whole([*map(inverse_of, reversed(given))] if is_inverted else [*given])
        return (
            [x if isinstance(x, Channel) else Adjoint(x) for x in reversed(ops)]
            if is_inverted
            else ops
        )

    def emit(ops: list[Any]) -> None:
        if transform.reads_wires and tracers_in(ops[0].wires):
            _by_placement(out, ops[0], transformed)
        else:
            out.apply(*transformed(*(with_comparable_wires(op, out.line) for op in ops)))

    def flip_controls() -> None:
        """PennyLane's operators cannot have traced control values."""
        for wire, value in zip(wires, values, strict=True):
            if isinstance(value, Tracer):
                out.when(value == 0, partial(emit, [qml.X(wire)]))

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
            emit([qml.ctrl(op, wires, known) if wires else op for op in stretch])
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
