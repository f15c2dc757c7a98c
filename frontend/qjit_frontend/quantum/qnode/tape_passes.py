"""Runs a circuit pass on a tape: for plain PennyLane, a device that is called through Python, or a
transform of tapes that comes after the pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pennylane as qml
from pennylane.operation import Channel
from pennylane.ops import Conditional, MidMeasure, PauliMeasure
from pennylane.tape import QuantumScript

from qjit_frontend.quantum.operators.gates import as_gate, as_operator
from qjit_frontend.quantum.operators.own_rules import UserRule, own_decomposition, queued_by
from qjit_frontend.tracing.source import refusal
from qjit_passes.circuit.angles import Angle
from qjit_passes.circuit.decomposition.search import OwnRule
from qjit_passes.circuit.gates import Gate
from qjit_passes.circuit.passes import PASSES, Request
from qjit_passes.circuit.steps import Other, Place

_STAY = (Channel, MidMeasure, PauliMeasure, qml.Barrier, qml.Snapshot, qml.WireCut, qml.Projector)


@dataclass(eq=False)
class _Term:
    """A parameter that is traced, trainable or a batch."""

    value: Any


def _as_step(op: Any, places: dict[Any, int]) -> Gate | None:
    plain = [
        x if qml.math.get_interface(x) == "numpy" and not qml.math.ndim(x) else 0.0 for x in op.data
    ]
    if (
        gate := as_gate(qml.ops.functions.bind_new_parameters(op, plain) if op.data else op)
    ) is None:
        return None
    angles = [
        known if x is y else Angle({_Term(x): 1.0})
        for x, y, known in zip(op.data, plain, gate.parameters, strict=True)
    ]
    return gate._replace(parameters=tuple(angles), wires=tuple(places[wire] for wire in gate.wires))


def _as_operator(gate: Gate, labels: Sequence[Any]) -> Any:
    angles = [
        x.evaluate(lambda term: term.value) if isinstance(x, Angle) else x for x in gate.parameters
    ]
    return as_operator(
        gate._replace(parameters=tuple(angles), wires=tuple(labels[k] for k in gate.wires))
    )


def _steps(
    ops: Sequence[Any], places: dict[Any, int], expand: Callable[[Any], Any]
) -> Iterator[Any]:
    for op in ops:
        if gate := None if isinstance(op, Conditional) else _as_step(op, places):
            yield gate
        elif (parts := expand(op)) is not None:
            yield from _steps(parts, places, expand)
        else:
            yield Other(op, tuple(places[wire] for wire in op.wires) or None)


@qml.QueuingManager.stop_recording()
def on_tape(request: Request, tape: QuantumScript) -> QuantumScript:
    row, options, own = PASSES[request.name], dict(request.options), own_decomposition([request])
    labels = [*tape.wires]
    places = {label: k for k, label in enumerate(labels)}

    def expand(op: Any) -> Any:
        if not row.basis or isinstance(op, (*_STAY, Conditional)):
            return None
        if own and (parts := own(op)) is not None:
            return parts
        if not op.has_decomposition:
            raise refusal(f"{request.name} needs gates, and {op.name} has no decomposition")
        parts = op.decomposition()
        labels.extend(dict.fromkeys(w for part in parts for w in part.wires if w not in places))
        places.update((label, k) for k, label in enumerate(labels))
        return parts

    def apply(rule: UserRule, gate: Gate) -> list[Gate]:
        numbers = range(max(gate.wires, default=0) + 1)
        ops = queued_by(rule, _as_operator(gate, numbers).data, gate.wires)
        return [*_steps(ops, {k: k for k in numbers}, lambda op: op.decomposition())]

    def operators(step: Any) -> list[Any]:
        if type(step) is Gate:
            return [_as_operator(step, labels)]
        if not (row.basis and isinstance(step.op, Conditional)):
            return [step.op]
        inner = on_tape(request, QuantumScript([step.op.base])).operations
        return [Conditional(step.op.meas_val, op) for op in inner]

    if "rules" in options:
        options["rules"] = [
            OwnRule(x.name, x.is_fixed, partial(apply, x)) for x in options["rules"]
        ]
    steps = [*_steps(tape.operations, places, expand)]
    # Without measurements it is only a stretch of some circuit.
    made = row.rewrite(steps, Place(len(labels), is_start=bool(tape.measurements)), **options)
    ops = [op for step in made for op in operators(step)]
    used = qml.wires.Wires.all_wires([op.wires for op in ops])
    if tape.measurements and not all(m.wires for m in tape.measurements) and used != tape.wires:
        ops.insert(0, qml.Identity(tape.wires))  # a device without wires takes them from the gates
    return tape.copy(operations=ops)
