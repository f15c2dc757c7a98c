"""The Python values that pass in and out of staged code, and their types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.tree_util import PyTreeDef
from pennylane.operation import Operator
from pennylane.ops import MeasurementValue

from qjit_frontend.quantum.recorder import active_recorder
from qjit_frontend.source import refusal

_NUMERIC = (jax.Array, Tracer, np.ndarray, np.number, np.bool_, int, float, complex)


def is_numeric(value: Any) -> bool:
    return isinstance(value, _NUMERIC)


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Static:
    """A value such as a string, kept in the structure of a pytree instead of among its leaves."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or type(self.value) is not type(other.value):
            return False
        return self.value is other.value or (self.value == other.value) is True

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __repr__(self) -> str:
        return repr(self.value)


def freeze(tree: Any) -> Any:
    """The pytree with only numbers and arrays as its leaves."""
    return jax.tree.map(lambda leaf: leaf if is_numeric(leaf) else Static(leaf), tree)


def thaw(structure: PyTreeDef, leaves: Sequence[Any]) -> Any:
    """Puts together a pytree that was frozen and flattened."""
    return jax.tree.map(
        lambda leaf: leaf.value if isinstance(leaf, Static) else leaf,
        structure.unflatten(leaves),
        is_leaf=lambda node: isinstance(node, Static),
    )


def _outcome(value: Any) -> Any:
    """What `qml.measure` gave as a traced number, which can leave a body; else the value itself."""
    recorder = active_recorder() if isinstance(value, MeasurementValue) else None
    if recorder is None:
        return value
    recorder.flush()
    return recorder.value_of(value)


def without_gates(result: Any) -> Any:
    """What a body returns, but for operators: `lambda: qml.X(0)` is there to apply a gate."""

    def is_gate(node: Any) -> bool:
        return isinstance(node, Operator)

    leaves = jax.tree.leaves(result, is_leaf=is_gate)
    if leaves and all(map(is_gate, leaves)):
        return None
    return jax.tree.map(
        lambda leaf: None if is_gate(leaf) else _outcome(leaf), result, is_leaf=is_gate
    )


def promoted(avals: Sequence[Any], describe: Callable[[], str]) -> ShapedArray:
    """The type that holds values of any of these types. `describe` names them for an error."""
    first = avals[0]
    if any(aval.shape != first.shape for aval in avals):
        shapes = " and ".join(dict.fromkeys(str(aval.shape) for aval in avals))
        raise refusal(f"{describe()} must have one shape, but has {shapes}", TypeError)
    weak = all(aval.weak_type for aval in avals)
    if all(aval.dtype == first.dtype for aval in avals):
        return ShapedArray(first.shape, first.dtype, weak_type=weak)
    samples = [np.zeros((), a.dtype).item() if a.weak_type else a.dtype for a in avals]
    dtype, weak = jax.dtypes.result_type(*samples, return_weak_type_flag=True)
    return ShapedArray(first.shape, dtype, weak_type=weak)


def truth(value: Any) -> Any:
    """Python's `bool`, for a traced value too."""
    value = _outcome(value)
    if not isinstance(value, Tracer):
        return bool(value)
    if value.size != 1:
        message = f"A condition must be one value, not an array of shape {value.shape}"
        raise refusal(f"{message}; use any() or all()", ValueError)
    value = jnp.reshape(value, ()) if value.ndim else value
    return value if value.dtype == np.bool_ else value != 0
