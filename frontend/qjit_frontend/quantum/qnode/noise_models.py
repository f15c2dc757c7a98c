"""`qml.add_noise` and `qml.noise.insert`, for a circuit that is no tape: they go gate by gate."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any

import jax
import pennylane as qml
from pennylane.boolean_fn import And, Not, Or, Xor
from pennylane.measurements import MeasurementProcess
from pennylane.noise.conditionals import OpEq, OpIn
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform

from qjit_frontend.quantum.capture.recorder import flush, on_top
from qjit_frontend.quantum.capture.recording import is_result
from qjit_frontend.quantum.primitives import Entry, apply
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.source import current_line, refusal

_SAME_ON_ANY_WIRE = qml.noise.partial_wires(qml.X).__code__


def _options(transform: Any) -> dict[str, Any]:
    bound = signature(transform.tape_transform).bind(None, *transform.args, **transform.kwargs)
    return bound.arguments


def goes_by_gate(transform: Any) -> bool:
    if transform.tape_transform is qml.noise.insert.tape_transform:
        return _options(transform).get("position") not in ("start", "end")
    return transform.tape_transform is qml.add_noise.tape_transform


def _model(transform: Any) -> Any:
    return _options(transform).get("noise_model") if goes_by_gate(transform) else None


def of_gates(transform: Any) -> Any:
    """A transform without its noise on measurements."""
    if (model := _model(transform)) is None:
        return transform
    options = {name: x for name, x in _options(transform).items() if name != "tape"}
    options["noise_model"] = qml.NoiseModel(model.model_map, **model.metadata)
    return BoundTransform(qml.add_noise, (), options)


def of_measurements(transform: Any) -> Any:
    """A transform's model of that noise alone, or None."""
    model = _model(transform)
    return (
        qml.NoiseModel({}, model.meas_map, **model.metadata) if model and model.meas_map else None
    )


def _ignores_wires(condition: Any) -> bool:
    if isinstance(condition, And | Or | Xor | Not):
        return all(map(_ignores_wires, condition.operands))
    return isinstance(condition, OpEq | OpIn)


def reads_wires(transform: Any) -> bool:
    """Whether a gate's noise may depend on which wires it has."""
    if (model := _model(transform)) is None:
        return not isinstance(_options(transform)["op"], type)
    return not all(
        _ignores_wires(condition) and getattr(noise, "__code__", None) is _SAME_ON_ANY_WIRE
        for condition, noise in model.model_map.items()
    )


def _noise_before(measurement: Any, models: Sequence[Any]) -> list[Any]:
    if not isinstance(measurement, MeasurementProcess):
        return []
    if tracers_in(measurement.wires):
        raise refusal("Noise on measurements needs their wires when compiling")
    with on_top(AnnotatedQueue()):
        tapes = [qml.add_noise(QuantumScript([], [measurement]), model)[0][0] for model in models]
    return [op for tape in tapes for op in tape.operations]


def with_readout_noise(
    models: Sequence[Any], function: Callable[[], Any], simulate: Callable[..., Any], copies: int
) -> Any:
    """Runs a circuit once for each kind of noise that its measurements have.

    `copies` is the length of a shot vector, or 0 without one.
    """
    structures: list[Any] = []
    kinds: list[int] = []

    def variant(chosen: int) -> Any:
        output = function()
        flush()
        leaves, structure = jax.tree.flatten(output, is_result)
        noises = [_noise_before(leaf, models) for leaf in leaves]
        structures.append(structure)
        kinds[:] = [noises.index(noise) for noise in noises]
        apply([Entry(op, current_line()) for op in noises[chosen]])
        return output

    results = {0: simulate(lambda: variant(0))}
    for kind in set(kinds) - {0}:
        results[kind] = simulate(lambda kind=kind: variant(kind))
    structure = structures[0]

    def merged(outputs: dict[int, Any]) -> Any:
        return structure.unflatten(
            structure.flatten_up_to(outputs[kind])[i] for i, kind in enumerate(kinds)
        )

    if not copies:
        return merged(results)
    return tuple(merged({kind: x[k] for kind, x in results.items()}) for k in range(copies))
