"""Notices when a variable or an attribute that was compiled in has been given another value."""

import dis
import gc
import inspect
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from qjit_frontend.tracing.snapshot import (
    GLOBAL_GENERATORS,
    UNDEFINED,
    Snapshot,
    is_user_class,
    is_user_module,
    variable,
)
from qjit_frontend.tracing.source import is_user_file, warn

_LONGEST_SEARCHED = 64
_MOST_WATCHED = 200  # each adds to the time of a call
_IMPLICIT = {"__call__", "__getitem__", "__iter__"}


@lru_cache(1024)
def _loads(code: CodeType) -> tuple[set[str], set[str]]:
    """The global variables that it reads, and the names of attributes or of keys."""
    steps = [*dis.get_instructions(code)]
    names = {x.argval for x in steps if x.opname == "LOAD_GLOBAL"}
    members = {x.argval for x in steps if x.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names, members = names | _loads(constant)[0], members | _loads(constant)[1]
        elif isinstance(constant, str):
            members.add(constant)
    return names, members


def _reference(value: Any) -> Callable[[], Any]:
    """A weak one if it can be, so that watching keeps no instance alive. Data is compared."""
    with suppress(TypeError):
        if not isinstance(value, np.ndarray | jax.Array):
            return weakref.ref(value)
    return itertools.repeat(value).__next__


def _read_attribute(owner: Callable[[], Any], name: str) -> Any:
    return getattr(owner(), name, UNDEFINED)


class _Binding(NamedTuple):
    read: Callable[[], Any]
    old: Callable[[], Any]
    name: str


class _Search:
    """Finds what the user's code may read, going by the names in it."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.bindings: dict[tuple[int, str], _Binding] = {}
        self._seen: dict[int, Any] = {}
        self._owners: list[tuple[str, Any]] = []
        self._members = set(_IMPLICIT)
        waiting, tried = [("", root) for root in roots], set()
        while waiting and len(self.bindings) < _MOST_WATCHED:
            name, value = waiting.pop()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._within(name, value)
            for label, owner in () if waiting else self._owners:
                for member in self._members:
                    if (id(owner), member) not in tried:
                        tried.add((id(owner), member))
                        waiting += self._member(label, owner, member)

    def _bind(self, owner: Any, key: str, name: str, read: Callable[[], Any]) -> tuple[str, Any]:
        if (value := read()) is not UNDEFINED and not isinstance(value, ModuleType):
            self.bindings[id(owner), key] = _Binding(read, _reference(value), name)
        return name, value

    def _within(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            yield name, value.__wrapped__
        if isinstance(value, FunctionType):
            if is_user_file((code := value.__code__).co_filename):
                names, members = _loads(code)
                self._members |= members
                for place in (variable(value, x) for x in (*code.co_freevars, *names)):
                    if place.get() is not UNDEFINED:
                        fetch = getattr if place.is_cell else dict.get
                        read = partial(fetch, place.owner, place.key)
                        yield self._bind(place.owner, place.key, place.name, read)
        elif isinstance(value, MethodType):
            yield from [("", value.__self__), (name, value.__func__)]
        elif isinstance(value, partial):
            yield name, (value.func, value.args, value.keywords)
        elif isinstance(value, tuple | list | dict):
            self._owners += [(name, value)] if type(value) is dict else []
            parts = value.values() if isinstance(value, dict) else value
            yield from ((name, x) for x in parts) if len(value) <= _LONGEST_SEARCHED else ()
        elif isinstance(value, ModuleType):
            self._owners += [(name, value)] if is_user_module(value) else []
        elif is_user_class(kind := value if isinstance(value, type) else type(value)):
            self._owners.append((name or kind.__name__, value))

    def _member(self, label: str, owner: Any, key: str) -> Iterator[tuple[str, Any]]:
        if type(owner) is dict:
            if key in owner:
                yield self._bind(owner, key, f"{label}[{key!r}]", partial(owner.get, key))
            return
        found = inspect.getattr_static(owner, key, UNDEFINED)
        is_own = isinstance(owner, ModuleType) or key in getattr(owner, "__dict__", ())
        is_computed = hasattr(type(found), "__get__") and not inspect.ismemberdescriptor(found)
        if is_computed and (isinstance(owner, type) or not is_own):
            yield key, getattr(found, "fget", None) or getattr(found, "__func__", found)
        elif found is not UNDEFINED and not key.startswith("__"):
            read = partial(_read_attribute, _reference(owner), key)
            yield self._bind(owner, key, f"{label}.{key}", read)


def _users_functions(callbacks: Iterable[Any]) -> Iterator[FunctionType]:
    """Those that a program's callbacks have wrapped. They read their variables at each call."""
    waiting, seen = [callback.function for callback in callbacks], set()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if not isinstance(value, FunctionType):
            is_wrapper = callable(value) and not isinstance(value, type)
            if is_wrapper or isinstance(value, CellType | tuple | dict):
                waiting += gc.get_referents(value)
        elif is_user_file(value.__code__.co_filename):
            yield value
        else:
            waiting += value.__closure__ or ()


def _is_equal(old: Any, new: Any) -> bool:
    if type(old) is not type(new) or isinstance(new, jax.core.Tracer):
        return False
    if isinstance(old, tuple | list):
        return len(old) == len(new) and all(map(_is_equal, old, new))
    is_data = isinstance(
        old, int | float | complex | str | range | np.generic | np.ndarray | jax.Array
    )
    return old is new or (is_data and np.array_equal(old, new))


def _now(binding: _Binding) -> Any:
    with suppress(ValueError):  # the variable has been deleted
        return binding.read()
    return None


class Watch:
    """Made before a function is traced, from it and its static arguments."""

    def __init__(self, name: str, *roots: Any) -> None:
        self._name, self._found = name, _Search(roots).bindings
        self._bindings: list[_Binding] = []

    def start(self, callbacks: Iterable[Any]) -> "Watch | None":
        """After tracing. What that has changed itself, such as a counter, is left out."""
        late, found, self._found = _Search(_users_functions(callbacks)).bindings, self._found, {}
        self._bindings = [x for key, x in found.items() if key not in late and _now(x) is x.old()]
        return self if self._bindings else None

    def check(self) -> None:
        try:
            for read, old, _ in self._bindings:
                if read() is not old():
                    break
            else:
                return
        except ValueError:
            pass
        bindings, self._bindings = self._bindings, []
        for binding in bindings:
            if (new := _now(binding)) is binding.old() or _is_equal(binding.old(), new):
                self._bindings.append(binding._replace(old=_reference(new)))
            elif new is not None and new is not UNDEFINED:
                warn(
                    f"'{binding.name}' has been given a new value since '{self._name}' was "
                    "compiled, and the old one is compiled in; pass it as an argument"
                )


def warn_of_draws(name: str, before: Snapshot) -> None:
    """Code that seeds a global generator itself draws the same in each of Python's calls too."""
    for source in before.drawn_from():
        if source not in GLOBAL_GENERATORS or "seed" not in before.names:
            warn(
                f"'{name}' drew random numbers from '{source}' while it was traced, and every call "
                "will use those; pass them as an argument, or use jax.random"
            )
