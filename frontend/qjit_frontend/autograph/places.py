"""What a block of Python can change: variables, and the items and attributes that it can reach.

Tracing runs a block once, whatever the compiled program will do. So the block is run between
taking and restoring a snapshot, and the places that it changed become the results of the branch
or the state of the loop. A `list.append` in a helper is thus noticed as surely as an assignment.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import delitem, is_, setitem
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import CONVERTER
from qjit_runtime.errors import CompileError

UNDEFINED: Any = type("Undefined", (), {})()
_LARGE = 4096
"""The elements of a longer collection are taken to be data, and are not looked into."""


class AutoGraphError(CompileError):
    """Python control flow that depends on run-time values cannot be compiled as it is written.

    >>> import qjit
    >>> @qjit.qjit(autograph=True)
    ... def undefined(x):
    ...     if x > 0:
    ...         y = x
    ...     return y
    >>> try:
    ...     undefined(1.0)
    ... except qjit.AutoGraphError as error:
    ...     print("'y'" in str(error))
    True
    """


@dataclass(frozen=True, eq=False)
class Place:
    """An item of a list or dict, or an attribute, such as the contents of a closure cell."""

    owner: Any
    key: Any
    name: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.owner is other.owner and self.key == other.key

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    @property
    def is_cell(self) -> bool:
        return isinstance(self.owner, CellType)

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return self.owner.get(self.key, UNDEFINED)
        if isinstance(self.owner, list):
            return self.owner[self.key]
        try:
            return getattr(self.owner, self.key)
        except (AttributeError, ValueError):
            return UNDEFINED

    def set(self, value: Any) -> None:
        has_items = isinstance(self.owner, dict | list)
        if value is not UNDEFINED:
            (setitem if has_items else setattr)(self.owner, self.key, value)
        elif self.get() is not UNDEFINED:
            (delitem if has_items else delattr)(self.owner, self.key)


def variable(function: Callable[..., Any], name: str) -> Place:
    """A variable that a block shares with the code around it."""
    free = function.__code__.co_freevars
    if name in free:
        return Place(function.__closure__[free.index(name)], "cell_contents", name)  # type: ignore[index]
    return Place(function.__globals__, name, name)


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _covers(module: Any, file: str) -> bool:
    converter: Any = CONVERTER.get()
    return converter.covers(module, file)


def _is_user_class(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or "<frozen"
    is_plain = kind is SimpleNamespace or kind.__module__ == "__main__"
    return is_plain or (not issubclass(kind, type) and _covers(kind.__module__, file))


class Snapshot:
    """The state of all that some functions can reach through the user's own data and code."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self._variables: dict[Place, Any] = {}
        self._containers: list[tuple[str, Any, Any]] = []
        self._seen: dict[int, Any] = {}
        pending = deque(("", function) for function in functions)
        while pending:
            name, value = pending.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                pending.extend(self._record(name, value))

    def _record(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Keeps what is needed to restore a value, and gives the values within it."""
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            yield name, value.__wrapped__  # a QNode, a subroutine, a derivative
        if isinstance(value, FunctionType):
            code = value.__code__
            if _covers(value.__globals__.get("__name__"), code.co_filename):
                known = filter(value.__globals__.__contains__, _global_names(code))
                for place in map(partial(variable, value), (*code.co_freevars, *known)):
                    yield place.name, self._variables.setdefault(place, place.get())
        elif isinstance(value, np.ndarray):
            if value.size <= _LARGE and value.flags.writeable and not value.dtype.hasobject:
                self._containers.append((name, value, np.array(value)))
        elif isinstance(value, tuple | list | dict | set | deque):
            if not isinstance(value, tuple):
                copied = dict(value) if isinstance(value, dict) else list(value)
                self._containers.append((name, value, copied))
            if len(value) <= _LARGE:
                yield from (
                    (name, x) for x in (value.values() if isinstance(value, dict) else value)
                )
        elif isinstance(value, MethodType):
            yield from [(name, value.__self__), (name, value.__func__)]
        elif isinstance(value, partial):
            yield name, (value.func, value.args, value.keywords)
        elif _is_user_class(type(value)):
            yield name, getattr(value, "__dict__", None)
            for slot, member in (
                pair for kind in type(value).__mro__ for pair in vars(kind).items()
            ):
                if isinstance(member, MemberDescriptorType) and not slot.startswith("__"):
                    place = Place(value, slot, f"{name}.{slot}")
                    yield place.name, self._variables.setdefault(place, place.get())

    def reaches(self, value: Any) -> bool:
        return id(value) in self._seen

    def reaches_any(self, *kinds: type) -> bool:
        return any(isinstance(value, kinds) for value in self._seen.values())

    def _changed_containers(self) -> Iterator[tuple[str, Any, Any]]:
        for name, now, before in self._containers:
            if isinstance(now, np.ndarray):
                same = now.tobytes() == before.tobytes()
            else:
                items = (now.values(), before.values()) if isinstance(now, dict) else (now, before)
                same = len(now) == len(before) and all(map(is_, *items))
            if not same or (isinstance(now, dict) and now.keys() != before.keys()):
                yield name, now, before

    def changes(self) -> dict[Place, Any]:
        """The places that hold something else now, with what they held."""
        found = {place: old for place, old in self._variables.items() if place.get() is not old}
        for name, now, before in self._changed_containers():
            if isinstance(now, dict):
                olds = {key: before.get(key, UNDEFINED) for key in {**before, **now}}
            elif isinstance(now, list) and len(now) == len(before):
                olds = dict(enumerate(before))
            else:
                message = (
                    f"'{name}' is changed in place in code that run-time values control; "
                    "make it a JAX array of fixed size and assign to its items"
                )
                raise refusal(message, AutoGraphError)
            places = {Place(now, key, f"{name}[{key!r}]"): old for key, old in olds.items()}
            found |= {place: old for place, old in places.items() if place.get() is not old}
        return found

    def restore(self) -> None:
        for place, old in self._variables.items():
            if place.get() is not old:
                place.set(old)
        for _, now, before in self._changed_containers():
            if isinstance(now, np.ndarray):
                now[...] = before
            else:
                now.clear()
                (now.extend if isinstance(now, list | deque) else now.update)(before)
