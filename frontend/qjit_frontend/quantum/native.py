"""Recognises the operators that are one of the simulator's gates.

The result is a `Gate` whose wires are still labels, and whose parameters are floats, tracers, or
with broadcasting, arrays.
"""

from typing import Any

import numpy as np
import pennylane as qml
from jax.core import Tracer
from pennylane.ops.op_math import Adjoint, Controlled

from qjit_passes.quantum.gates import Gate
from qjit_runtime.simulator.gates import GATES

# By exact class: a subclass may mean something else.
_NAMES: dict[type, str] = {getattr(qml, name): name for name in GATES} | {qml.U1: "PhaseShift"}


def _parameter(value: Any) -> Any:
    if type(value) is float or isinstance(value, Tracer):
        return value
    number = np.asarray(value)
    if number.dtype.kind not in "biufc" or np.any(number.imag):
        return None
    return number.real.astype(float) if number.ndim else float(number.real)


def _is_real_number_or_batch(parameter: Any) -> bool:
    return parameter is not None and (type(parameter) is float or parameter.ndim <= 1)


def as_gate(op: Any) -> Gate | None:
    name = _NAMES.get(type(op))
    if name is not None:
        parameters = tuple(map(_parameter, op.data))
        if not all(map(_is_real_number_or_batch, parameters)):
            return None
        wires = () if name == "GlobalPhase" else op.wires.labels
        word = op.hyperparameters["pauli_word"] if name == "PauliRot" else ""
        return Gate(name, parameters, wires, word=word)
    if not type(op).__module__.startswith("pennylane."):
        return None
    if isinstance(op, Adjoint) and (gate := as_gate(op.base)):
        return gate._replace(adjoint=not gate.adjoint)
    if isinstance(op, Controlled) and (gate := as_gate(op.base)):
        if any(isinstance(value, Tracer) for value in op.control_values):
            return None
        return gate._replace(
            wires=op.control_wires.labels + gate.wires,
            controls=(*map(bool, op.control_values), *gate.controls),
        )
    return None


def as_operator(gate: Gate) -> Any:
    """Undoes `as_gate`."""
    controls, targets = gate.wires[: len(gate.controls)], gate.wires[len(gate.controls) :]
    word = [gate.word] if gate.word else []
    op = getattr(qml, gate.name)(*gate.parameters, *word, wires=targets)
    op = qml.adjoint(op) if gate.adjoint else op
    return qml.ctrl(op, controls, gate.controls) if controls else op
