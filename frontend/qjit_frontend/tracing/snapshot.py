"""What a piece of Python can change: variables, and the items and attributes that it can reach.

Tracing runs it once, whatever the compiled program will do. A snapshot shows what that changed, and
takes it back.
"""

import io
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import delitem, is_, setitem
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from qjit_frontend.tracing.source import is_user_file
from qjit_frontend.tracing.state import CONVERTER, capture_cache

UNDEFINED: Any = type("Undefined", (), {})()
RANDOM_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
GLOBAL_GENERATORS = {"np.random": np.random.rand.__self__, "random": random.seed.__self__}  # type: ignore[attr-defined]

_LARGE = 4096
"""The elements of a longer collection are taken to be data, and are not looked into."""
_LARGE_ARRAY = 2**18
_MOST_OBJECTS = 20_000
_ADVANCES = {"next", "__next__", "send", "islice", "read", "readline"}
# What changes in the objects of these is our own doing, or means nothing to a program.
_CLOSED = ("jax", "pennylane.", "qjit", "xdsl", "logging", "threading", "tqdm", "unittest", "_")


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


def names_in(code: CodeType) -> Iterator[str]:
    """Those of the global variables and the attributes that it mentions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)


def _covers(module: Any, file: str) -> bool:
    converter: Any = CONVERTER.get()
    return is_user_file(file) if converter is None else converter.covers(module, file)


def is_user_module(module: Any) -> bool:
    name, file = getattr(module, "__name__", ""), getattr(module, "__dict__", {}).get("__file__")
    return name == "__main__" or _covers(name, file or "<frozen")


def is_user_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind is SimpleNamespace or (
        not issubclass(kind, type) and (module is None or is_user_module(module))
    )


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def _is_same_state(now: Any, before: Any) -> bool:
    if isinstance(now, dict):
        return all(map(_is_same_state, now.values(), before.values()))
    return bool(np.all(now == before))


@contextmanager
def excused_draws() -> Iterator[None]:
    """What is drawn from `np.random` in here, such as a new device's seed, counts as no change."""
    before = _state_of(generator := GLOBAL_GENERATORS["np.random"])
    yield
    capture_cache().setdefault(excused_draws, []).append((before, _state_of(generator)))


def _has_moved(generator: Any, state: Any) -> bool:
    if generator is GLOBAL_GENERATORS["np.random"]:
        for before, after in capture_cache().get(excused_draws, ()):
            state = after if _is_same_state(state, before) else state
    return not _is_same_state(_state_of(generator), state)


class Snapshot:
    """The state of all that some values can reach through the user's own data and code.

    If it `is_deep`, also that of random generators, libraries' objects, and the user's modules.
    """

    def __init__(self, *roots: Any, is_deep: bool = False) -> None:
        self._is_deep = is_deep
        self._variables: dict[Place, Any] = {}
        self._containers: list[tuple[str, Any, Any]] = []
        self._generators: list[tuple[str, Any, Any]] = []
        self._seen: dict[int, Any] = {}
        self.names: set[str] = set()
        """Those that the user's code mentions."""
        pending = deque(("", root) for root in roots)
        pending += GLOBAL_GENERATORS.items() if is_deep else ()
        while pending:
            name, value = pending.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                pending.extend(self._record(name, value))

    def _keep(self, place: Place) -> tuple[str, Any]:
        return place.name, self._variables.setdefault(place, place.get())

    def _record(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Keeps what is needed to restore a value, and gives the values within it."""
        attributes = getattr(value, "__dict__", ()) if callable(value) else ()
        if "runs_at_run_time" in attributes:
            return
        if "__wrapped__" in attributes:
            yield name, value.__wrapped__  # a QNode, a subroutine, a derivative
        if isinstance(value, FunctionType):
            code = value.__code__
            if _covers(value.__globals__.get("__name__"), code.co_filename):
                self.names.update(names := [*names_in(code)])
                known = filter(value.__globals__.__contains__, names)
                yield from (self._keep(variable(value, x)) for x in (*code.co_freevars, *known))
                yield name, value.__defaults__ if self._is_deep else None
        elif isinstance(value, np.ndarray):
            is_small = value.size <= (_LARGE_ARRAY if self._is_deep else _LARGE)
            if is_small and value.flags.writeable and not value.dtype.hasobject:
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
        elif is_user_class(type(value)):
            yield name, getattr(value, "__dict__", None)
            for slot, member in (
                pair for kind in type(value).__mro__ for pair in vars(kind).items()
            ):
                if isinstance(member, MemberDescriptorType) and not slot.startswith("__"):
                    yield self._keep(Place(value, slot, f"{name}.{slot}"))
                elif self._is_deep and isinstance(member, FunctionType):
                    yield slot, member
        elif self._is_deep:
            yield from self._record_deeply(name, value)

    def _record_deeply(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        if isinstance(value, RANDOM_GENERATORS):
            if not isinstance(value, random.SystemRandom):
                self._generators.append((name, value, _state_of(value)))
        elif isinstance(value, BuiltinMethodType):
            yield name, None if isinstance(value.__self__, ModuleType) else value.__self__
        elif isinstance(value, ModuleType | type):
            if is_user_class(value) if isinstance(value, type) else is_user_module(value):
                for key in self.names.intersection(vars(value)):
                    if hasattr(type(vars(value)[key]), "__get__"):  # which may give a new object
                        yield key, vars(value)[key]
                    else:
                        yield self._keep(Place(value, key, f"{name}.{key}"))
        elif len(self._seen) < _MOST_OBJECTS and (
            not kind.__module__.startswith(_CLOSED) or kind.__module__.startswith("pennylane.io")
        ):
            attributes = getattr(value, "__dict__", {})  # a new one is most likely a cache
            yield from (self._keep(Place(attributes, key, name)) for key in [*attributes])

    def reaches(self, value: Any) -> bool:
        return id(value) in self._seen

    def reaches_any(self, *kinds: type) -> bool:
        return any(isinstance(value, kinds) for value in self._seen.values())

    def calls_next(self) -> bool:
        return not _ADVANCES.isdisjoint(self.names) and self.reaches_any(Iterator)

    def may_advance_an_iterator(self) -> bool:
        """That could be neither seen nor taken back."""
        if self.calls_next():
            return True
        named = (
            value
            for place, value in self._variables.items()
            if place.name == place.key or place.is_cell
        )
        return any(isinstance(x, Iterator) and not isinstance(x, io.IOBase) for x in named)

    def changed_variables(self) -> dict[Place, Any]:
        return {place: old for place, old in self._variables.items() if place.get() is not old}

    def changed_containers(self) -> Iterator[tuple[str, Any, Any]]:
        """Each with its name and its earlier contents."""
        for name, now, before in self._containers:
            if isinstance(now, np.ndarray):
                same = now.tobytes() == before.tobytes()
            else:
                items = (now.values(), before.values()) if isinstance(now, dict) else (now, before)
                same = len(now) == len(before) and all(map(is_, *items))
            if not same or (isinstance(now, dict) and not all(map(is_, now, before))):
                yield name, now, before

    def drawn_from(self) -> list[str]:
        """The names of the random generators that have moved on."""
        return [
            name
            for name, generator, old in self._generators
            if _has_moved(generator, old) and not self._may_be_another_thread(generator)
        ]

    def _may_be_another_thread(self, generator: Any) -> bool:
        return (
            generator in GLOBAL_GENERATORS.values()
            and threading.active_count() > 1
            and self.names.isdisjoint(("random", "rvs"))
            and not any(
                isinstance(x, BuiltinMethodType | MethodType) and x.__self__ is generator
                for x in self._seen.values()
            )
        )

    def changed(self) -> list[str]:
        variables = [place.name for place in self.changed_variables()]
        return [*self.drawn_from(), *variables, *(x[0] for x in self.changed_containers())]

    def restore(self) -> None:
        for place, old in self.changed_variables().items():
            place.set(old)
        for _, generator, state in self._generators:
            _set_state(generator, state)
        for _, now, before in self.changed_containers():
            if isinstance(now, np.ndarray):
                now[...] = before
            elif isinstance(now, dict):
                now.clear()
                deque(map(now.__setitem__, before, before.values()), 0)
            else:
                now.clear()
                (now.update if isinstance(now, set) else now.extend)(before)
