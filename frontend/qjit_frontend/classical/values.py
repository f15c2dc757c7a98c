"""The Python values that pass in and out of staged code, and their types."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator
from pennylane.ops import MeasurementValue

from qjit_frontend.quantum.capture.recorder import active_recorder
from qjit_frontend.tracing.dimensions import as_value, readable
from qjit_frontend.tracing.source import refusal

_NUMERIC = (jax.Array, Tracer, np.ndarray, np.number, np.bool_, int, float, complex)


def is_numeric(value: Any) -> bool:
    """Whether it may be traced. A member of an enum is more than its number."""
    return isinstance(value, _NUMERIC) and not isinstance(value, Enum)


def _is_opaque(node: Any) -> bool:
    """PennyLane's objects are pytrees, but a copy is queued again and is no longer the original."""
    return isinstance(node, Operator | MeasurementProcess)


@dataclass(frozen=True, eq=False)
class Static:
    """A value such as a string, kept in the structure of a pytree instead of among its leaves."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or type(self.value) is not type(other.value):
            return False
        if self.value is other.value:
            return True
        return not _is_opaque(self.value) and (self.value == other.value) is True

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __repr__(self) -> str:
        return repr(self.value)


class Layout(NamedTuple):
    """All of a pytree but its numbers and arrays."""

    structure: Any
    others: tuple[Static | None, ...]
    """For each leaf its value, or None where it is numeric."""

    def fill(self, numbers: Iterable[Any]) -> Any:
        remaining = iter(numbers)
        return self.structure.unflatten([x.value if x else next(remaining) for x in self.others])

    def path(self, number: int) -> str:
        """The way to one of the numeric leaves, such as `[0]['w']`."""
        leaves = jax.tree.leaves_with_path(self.structure.unflatten(range(len(self.others))))
        paths = [path for path, k in leaves if self.others[k] is None]
        return jax.tree_util.keystr(paths[number])

    def __str__(self) -> str:
        others = iter(self.others)
        text = str(self.structure).removeprefix("PyTreeDef(").removesuffix(")")
        return re.sub(r"\*", lambda _: str(next(others, None) or "array"), text)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Frozen:
    """A pytree whose leaves are the numbers and arrays of another."""

    numbers: list[Any]
    layout: Layout = field(metadata={"static": True})


def freeze(tree: Any) -> Frozen:
    leaves, structure = jax.tree.flatten(tree, is_leaf=_is_opaque)
    leaves = [*map(as_value, leaves)]
    others = tuple(None if is_numeric(leaf) else Static(leaf) for leaf in leaves)
    return Frozen(list(filter(is_numeric, leaves)), Layout(structure, others))


def layout_of(frozen: Any) -> Layout:
    """The layout in the structure of a `Frozen`."""
    return frozen.unflatten([None] * frozen.num_leaves).layout


def thaw(frozen: Any, numbers: Iterable[Any]) -> Any:
    """Puts together a pytree that was frozen, given the structure of its `Frozen`."""
    return layout_of(frozen).fill(numbers)


def _outcome(value: Any) -> Any:
    """What `qml.measure` gave as a traced number, which can leave a body; else the value itself."""
    recorder = active_recorder() if isinstance(value, MeasurementValue) else None
    if recorder is None:
        return value
    recorder.flush()
    return recorder.value_of(value)


def without_gates(result: Any) -> Any:
    """What a body returns, but for operators: `lambda: qml.X(0)` is there to apply a gate."""
    structure: Any
    leaves, structure = jax.tree.flatten(result, is_leaf=_is_opaque)
    kept = [None if isinstance(leaf, Operator) else _outcome(leaf) for leaf in leaves]
    return None if leaves and all(leaf is None for leaf in kept) else structure.unflatten(kept)


def promoted(
    avals: Sequence[Any], describe: Callable[[], str], join: Callable[..., Any] | None = None
) -> ShapedArray:
    """The type that holds values of any of these types. `describe` names them for an error.

    `join` gives the size of an axis on which they differ, if they may.
    """
    first = avals[0]
    if any(aval.shape != first.shape for aval in avals):
        if join is None or any(aval.ndim != first.ndim for aval in avals):
            shapes = " and ".join(dict.fromkeys(readable(aval.shape) for aval in avals))
            raise refusal(f"{describe()} must have one shape, but has {shapes}", TypeError)
        axes = zip(*(aval.shape for aval in avals), strict=True)
        shape = [join(*sizes) if len(set(sizes)) > 1 else sizes[0] for sizes in axes]
        first = first.update(shape=tuple(shape))
    weak = all(aval.weak_type for aval in avals)
    if all(aval.dtype == first.dtype for aval in avals):
        return ShapedArray(first.shape, first.dtype, weak_type=weak)
    samples = [np.zeros((), a.dtype).item() if a.weak_type else a.dtype for a in avals]
    dtype, weak = jax.dtypes.result_type(*samples, return_weak_type_flag=True)
    return ShapedArray(first.shape, dtype, weak_type=weak)


def truth(value: Any) -> Any:
    """Python's `bool`, for a traced value too."""
    value = as_value(_outcome(value))
    if not isinstance(value, Tracer):
        return bool(value)
    if value.size != 1:
        message = f"A condition must be one value, not an array of shape {value.shape}"
        raise refusal(f"{message}; use any() or all()", ValueError)
    value = jnp.reshape(value, ()) if value.ndim else value
    return value if value.dtype == np.bool_ else value != 0
