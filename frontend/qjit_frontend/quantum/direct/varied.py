"""Rewrites a tape so that each parameter with a derivative is real, and one of a back end's."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operation
from pennylane.ops.op_math import Adjoint, Controlled, Exp

from qjit_frontend.quantum.operators.expansion import Expander, expands, is_users
from qjit_frontend.quantum.operators.gates import is_gate_class

_MOST_ENTRIES = 256
_name_of = cache(str)
"""Of a dtype of any framework. NumPy takes microseconds for it."""


class Entries(Operation):
    """A matrix, a diagonal or a state, whose parameters are its real and imaginary parts."""

    grad_method = None

    def __init__(self, *parts: Any, wires: Any, shape: str) -> None:
        super().__init__(*parts, wires=wires)
        self.hyperparameters["shape"] = shape

    @classmethod
    def of(cls, array: Any, wires: Any, shape: str) -> "Entries":
        flat = qml.math.cast(qml.math.reshape(array, (-1,)), "complex128")
        parts = qml.math.real(flat), qml.math.imag(flat)
        count = qml.math.shape(flat)[0]
        return cls(*(part[k] for k in range(count) for part in parts), wires=wires, shape=shape)


@expands(Entries)
def _entries(out: Expander, op: Entries) -> None:
    entries, shape = np.array(op.data, float).view(complex), op.hyperparameters["shape"]
    if shape == "state":
        out.prepare(entries, op.wires, "StatePrep")
    else:
        entries = entries.reshape(2 ** len(op.wires), -1) if shape == "matrix" else entries
        out.matrix(entries, op.wires, op.name, diagonal=shape == "diagonal")


def is_trainable(op: Any) -> bool:
    """The coefficients of what is evolved are not among its `data`."""
    if isinstance(op, Exp) and is_trainable(op.base):
        return True
    return op is not None and any(map(qml.math.requires_grad, op.data))


def _is_complex(op: Any) -> bool:
    kinds: list[Any] = [x.dtype if hasattr(x, "dtype") else type(x) for x in op.data]
    return any("complex" in _name_of(kind) for kind in kinds)


def _is_real_gate(op: Any) -> bool:
    if isinstance(op, Adjoint | Controlled) and not is_gate_class(type(op)):
        return not is_users(type(op)) and _is_real_gate(op.base)
    return is_gate_class(type(op)) and not _is_complex(op)


def decomposed(op: Any) -> list[Any]:
    """Its decomposition, unless that has lost the derivative."""
    parts = op.decomposition()
    if parts and not any(map(is_trainable, parts)):
        raise DeviceError(f"The decomposition of {op.name} has no derivative by its parameters")
    return parts


def with_own_parameters(op: Any, is_first: bool) -> Iterator[Any]:
    """`is_first` says that the wires of a `StatePrep` are still in state 0."""
    if not op.data and is_gate_class(type(op)):
        yield op
        return
    if not is_trainable(op) or isinstance(op, Entries | qml.BasisState):
        yield op
        return
    size = 2 ** len(op.wires)
    is_small = op.has_matrix and len(op.wires) > 0 and size**2 <= _MOST_ENTRIES
    is_array = isinstance(op, qml.QubitUnitary | qml.SpecialUnitary | Exp) or is_users(type(op))
    if _is_real_gate(op):
        # PennyLane takes a derivative to have the precision of the parameter.
        is_single = any("32" in _name_of(getattr(x, "dtype", "")) for x in op.data)
        doubles = (qml.math.cast(x, "float64") for x in op.data)
        yield qml.ops.functions.bind_new_parameters(op, [*doubles]) if is_single else op
    elif isinstance(op, qml.StatePrep) and is_first:
        yield Entries.of(op.data[0], op.wires, "state")
    elif isinstance(op, qml.DiagonalQubitUnitary):
        yield Entries.of(op.data[0], op.wires, "diagonal")
    elif isinstance(op, qml.GlobalPhase):
        yield Entries.of(qml.math.exp(-1j * op.data[0]), (), "diagonal")
    elif op.has_decomposition and not (is_small and (is_array or _has_other_than_angles(op))):
        for part in decomposed(op):
            yield from with_own_parameters(part, is_first=False)
    elif op.has_matrix and op.wires:
        yield Entries.of(op.matrix(), op.wires, "matrix")
    else:
        raise DeviceError(f"{op.name} has no decomposition and no matrix, so no derivative")


def _has_other_than_angles(op: Any) -> bool:
    return _is_complex(op) or any(qml.math.ndim(x) > 1 for x in op.data)
