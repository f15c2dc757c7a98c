"""Static arguments. Each becomes a pytree without leaves, and so part of a call's structure."""

import inspect
import weakref
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any

import jax
import networkx
import numpy as np
import rustworkx
from jax.tree_util import PyTreeDef
from pennylane.devices import Device
from pennylane.measurements import Shots

from qjit.options import Options
from qjit_frontend.tracing.functions import signature_of
from qjit_frontend.tracing.source import refusal

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


_SETTINGS = (str, bytes, range, slice, set, frozenset, Enum, np.dtype, ModuleType, Device, Shots)


def _graph_contents(value: Any) -> Any:
    """Graphs are changed in place, and are equal only to themselves. None for anything else."""
    if isinstance(value, networkx.Graph):
        return [*value.nodes(data=True)], [*value.edges(data=True)], value.graph
    if isinstance(value, rustworkx.PyGraph | rustworkx.PyDiGraph):
        return [*value.node_indices()], value.nodes(), [*value.weighted_edge_list()]
    return None


def is_setting(leaf: Any) -> bool:
    """Whether it can never be an array, and can be told from another as it is at a later call."""
    if isinstance(leaf, int | float | np.ndarray | jax.Array):
        return False
    graphs = networkx.Graph, rustworkx.PyGraph, rustworkx.PyDiGraph
    is_frozen = getattr(getattr(leaf, "__dataclass_params__", None), "frozen", False)
    return isinstance(leaf, (*_SETTINGS, *graphs)) or is_frozen or callable(leaf)


def key_of(value: Any, by_identity: bool = False) -> tuple[Any, ...]:
    """A key that tells apart what Python holds equal: 1, 1.0 and True, or 0.0 and -0.0.

    A part that cannot be hashed is a `TypeError`, unless it may be compared `by_identity`.
    """
    parts = [*value.items()] if isinstance(value, dict) else _graph_contents(value) or value
    if isinstance(value, slice):
        parts = value.start, value.stop, value.step
    if isinstance(parts, tuple | list | set):
        return type(value), *(key_of(part, by_identity) for part in parts)
    if by_identity and isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return type(value), value.shape, value.dtype, value.tobytes()
    if by_identity and not isinstance(value, Hashable):
        return (Identity(value),)
    # The hash is kept because a mutable value still equals itself after it has changed.
    return type(value), repr(value) if isinstance(value, float | complex) else value, hash(value)


class Static:
    """An argument that is compared by value."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any, by_identity: bool = False) -> None:
        self.value, self._key = value, key_of(value, by_identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self.value)


class Identity:
    """An object that is compared by identity, and is not kept alive if Python can help it."""

    __slots__ = ("_get", "_id")

    def __init__(self, value: Any) -> None:
        self._id = id(value)
        try:
            self._get: Callable[[], Any] = weakref.ref(value)
        except TypeError:
            self._get = lambda: value

    @property
    def value(self) -> Any:
        return self._get()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._id == other._id and self.value is other.value

    def __hash__(self) -> int:
        return self._id

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__} at {self._id:#x}>"


class Receiver:
    """The `self` of a compiled method, if it is no pytree. Each instance has its own program."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


# Putting the structure together again gives the function the values themselves.
jax.tree_util.register_pytree_node(Static, lambda node: ((), node), lambda node, _: node.value)
jax.tree_util.register_pytree_node(
    Receiver, lambda node: ((), Identity(node.value)), lambda identity, _: identity.value
)


def values_in(tree: PyTreeDef) -> Iterator[Any]:
    """The static values in the structure of a call's arguments."""
    _, data = tree.node_data() or (None, None)
    if isinstance(data, Static | Identity):
        yield data.value
    for child in tree.children():
        yield from values_in(child)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(signature_of(function).parameters.values())
    except (TypeError, ValueError):  # some built-in callables have no signature
        return None


def positional_names(function: Callable[..., Any]) -> list[str]:
    return [p.name for p in parameters_of(function) or () if p.kind in _POSITIONAL]


class Statics:
    """Which arguments of a function are static, whether they come by position or by name."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        parameters, positional = parameters_of(function), positional_names(function)
        kinds = {parameter.kind for parameter in parameters or ()}
        self.positions = set(options.static_argnums)
        self.names = set(options.static_argnames)
        if parameters is not None and inspect.Parameter.VAR_POSITIONAL not in kinds:
            count = len(positional)
            if not all(-count <= position < count for position in self.positions):
                message = f"static_argnums is {options.static_argnums}"
                raise refusal(f"{message}, but there are {count} positional parameters", ValueError)
            self.positions = {position % count for position in self.positions}
        if parameters is not None and inspect.Parameter.VAR_KEYWORD not in kinds:
            for name in self.names - {parameter.name for parameter in parameters}:
                raise refusal(f"static_argnames has '{name}', which is no parameter", ValueError)
        for position, name in enumerate(positional):
            if position in self.positions or name in self.names:
                self.positions.add(position)
                self.names.add(name)

    def wrap(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        wrapped = list(args)
        for position in self.positions:
            if -len(args) <= position < len(args):
                wrapped[position] = _static(args[position], position)
        named = {name: _static(kwargs[name], name) for name in self.names if name in kwargs}
        return tuple(wrapped), kwargs | named


def _static(value: Any, label: int | str) -> Static:
    try:
        return Static(value)
    except TypeError:
        message = f"The static argument {label!r} must be hashable, but is a {type(value).__name__}"
        raise refusal(
            f"{message}; use a tuple, or leave it out of the static ones", TypeError
        ) from None
