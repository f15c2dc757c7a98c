"""Static arguments. Each becomes a pytree without leaves, and so part of a call's structure."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

import jax

from qjit.options import Options
from qjit_frontend.tracing.source import refusal

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _exactly(value: Any) -> tuple[Any, ...]:
    """A key that tells apart what Python holds equal: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    # The hash is kept because a mutable value still equals itself after it has changed.
    return type(value), repr(value) if isinstance(value, float | complex) else value, hash(value)


class Static:
    """An argument that is compared by value."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, _exactly(value)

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


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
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
