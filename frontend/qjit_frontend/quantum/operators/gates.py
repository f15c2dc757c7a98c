"""Recognises the operators that are one of the simulator's gates.

The result is a `Gate` whose wires are still labels, and whose parameters are floats, tracers, or
with broadcasting, arrays.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pennylane as qml
from jax.core import Tracer
from pennylane.ops.op_math import Adjoint, Controlled

from qjit_frontend.quantum.primitives import End, Start
from qjit_passes.circuit.gates import Gate
from qjit_runtime.gates import GATES, OPERATORS, WIDEST_MASK


class MS(qml.operation.Operation):
    """The Mølmer-Sørensen gate of trapped ions, which is `IsingXX` under another name."""

    num_wires, num_params, ndim_params = 2, 1, (0,)
    grad_method, parameter_frequencies = "A", ((1,),)
    compute_matrix = staticmethod(qml.IsingXX.compute_matrix)

    @staticmethod
    def compute_decomposition(angle: Any, wires: Any) -> list[Any]:
        return [qml.IsingXX(angle, wires)]


# By exact class: a subclass may mean something else.
_NAMES: dict[type, str] = {getattr(qml, name): name for name in OPERATORS}
_NAMES |= {qml.U1: "PhaseShift", MS: "MS"}


def is_gate_class(kind: type) -> bool:
    return kind in _NAMES


def _parameter(value: Any) -> Any:
    if type(value) is float or isinstance(value, Tracer):
        return value
    if type(value) is np.float64:
        return float(value)
    number = np.asarray(value)
    if number.dtype == float and not number.ndim:
        return float(number)
    if number.dtype.kind not in "biufc" or np.any(number.imag):
        return None
    return number.real.astype(float) if number.ndim else float(number.real)


def _is_real_number_or_batch(parameter: Any) -> bool:
    return parameter is not None and (type(parameter) is float or parameter.ndim <= 1)


def _labels(op: Any) -> tuple[Any, ...]:
    """A controlled gate joins its wires anew whenever it is asked, which is slow."""
    if isinstance(op, Controlled):
        return (*op.control_wires.labels, *op.base.wires.labels)
    return tuple(op.wires.labels)


def as_gate(op: Any) -> Gate | None:
    name = _NAMES.get(type(op))
    if name is not None:
        parameters = tuple(map(_parameter, op.data))
        if not all(map(_is_real_number_or_batch, parameters)):
            return None
        wires = () if name == "GlobalPhase" else _labels(op)
        word = op.hyperparameters["pauli_word"] if GATES[name].has_word else ""
        return Gate(name, parameters, wires, word=word) if len(word) <= WIDEST_MASK else None
    if not type(op).__module__.startswith("pennylane."):
        return None
    if isinstance(op, Adjoint) and (gate := as_gate(op.base)):
        return gate._replace(adjoint=not gate.adjoint)
    if isinstance(op, Controlled) and (gate := as_gate(op.base)):
        is_wide = len(op.control_wires) + len(gate.controls) > WIDEST_MASK
        if is_wide or any(isinstance(value, Tracer) for value in op.control_values):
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
    op = (MS if gate.name == "MS" else getattr(qml, gate.name))(
        *gate.parameters, *word, wires=targets
    )
    op = qml.adjoint(op) if gate.adjoint else op
    return qml.ctrl(op, controls, gate.controls) if controls else op


def inverse_of(op: Any) -> Any:
    """A channel stands for the noise of the gate beside it, which the inverse gate has too."""
    return op if isinstance(op, qml.operation.Channel) else qml.adjoint(op)


def without_scopes(items: Iterable[Any]) -> list[Any]:
    """Concrete `Gate`s, operators, and the `Start`s and `End`s of scopes, as operators alone."""
    ops: list[Any] = []
    scopes: list[tuple[Start, int]] = []
    for item in items:
        if isinstance(item, Start):
            scopes.append((item, len(ops)))
        elif not isinstance(item, End):
            ops.append(as_operator(item) if isinstance(item, Gate) else item)
        elif (scope := scopes.pop())[0].wires is None:
            inner = reversed(ops[scope[1] :])
            ops[scope[1] :] = [
                op.base if isinstance(op, Adjoint) else inverse_of(op) for op in inner
            ]
        else:
            (wires, values), first = scope
            ops[first:] = [qml.ctrl(op, wires, [*map(bool, values)]) for op in ops[first:]]
    return ops
