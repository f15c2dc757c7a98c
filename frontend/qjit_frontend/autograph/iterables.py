"""What a compiled `for` can run over: ranges and arrays, also enumerated, zipped or reversed."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer

from qjit_frontend.classical.callbacks import debug_assert
from qjit_frontend.tracing.aliases import as_view
from qjit_frontend.tracing.dimensions import as_value


@dataclass(frozen=True)
class Indexed:
    """The items `item(k)` for k in `range(*bounds)`, where k may be traced."""

    bounds: tuple[Any, Any, Any]
    item: Callable[[Any], Any]
    in_python: Callable[[], Iterable[Any]]
    """The same items as Python gives them. It raises if the bounds are traced."""

    @property
    def is_static(self) -> bool:
        return not any(isinstance(bound, Tracer) for bound in self.bounds)

    @property
    def length(self) -> Any:
        if self.is_static:
            return len(range(*self.bounds))
        start, stop, step = self.bounds
        debug_assert(step != 0, "The step of a range is zero")
        return jnp.maximum(-((start - stop) // step), 0)

    def nth(self, number: Any) -> Any:
        start, _, step = self.bounds
        is_plain = self.is_static and (start, step) == (0, 1)
        return self.item(number if is_plain else start + number * step)


def _range(*arguments: Any) -> Any:
    arguments = tuple(map(as_value, arguments))
    if not any(isinstance(argument, Tracer) for argument in arguments):
        return range(*arguments)
    given = slice(*arguments)
    start, step = (
        (0 if given.start is None else given.start),
        (1 if given.step is None else given.step),
    )
    return Indexed((start, given.stop, step), lambda k: k, lambda: range(*arguments))


class _Rows(Sequence[Any]):
    """Those of the array that a variable holds at the time."""

    def __init__(self, array: Callable[[], Any]) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array())

    def __getitem__(self, k: Any) -> Any:
        return self.array()[k]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def live(variable: Callable[[], Any]) -> Any:
    """What to iterate if the loop's body may put an updated copy in a variable."""
    return _Rows(variable) if isinstance(variable(), np.ndarray | jax.Array) else variable()


def indexed(iterable: Any) -> Indexed | None:
    """The iterable in a form that can be compiled, if it has one."""
    if isinstance(iterable, Indexed):
        return iterable
    if isinstance(iterable, range):
        return Indexed(
            (iterable.start, iterable.stop, iterable.step), lambda k: k, lambda: iterable
        )
    current = iterable.array if isinstance(iterable, _Rows) else lambda: iterable
    is_numpy = isinstance(first := current(), np.ndarray) and first.dtype.kind in "biufc"
    if not (is_numpy or isinstance(first, jax.Array | Tracer)) or not first.ndim:
        return None

    def row(k: Any) -> Any:
        array = np.asarray(x) if isinstance(x := current(), np.ndarray) else x
        found = lax.dynamic_index_in_dim(array, k, keepdims=False, allow_negative_indices=False)
        return as_view(found) if is_numpy else found

    return Indexed((0, as_value(first.shape[0]), 1), row, lambda: iterable)


def in_python(iterable: Any) -> Iterable[Any]:
    return iterable.in_python() if isinstance(iterable, Indexed) else iterable


def _count(start: Any = 0, step: Any = 1) -> Indexed:
    return Indexed(
        (0, sys.maxsize, 1), lambda k: start + k * step, lambda: itertools.count(start, step)
    )


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    return _zip(_count(start), iterable)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    def plain() -> Any:
        return zip(*map(in_python, iterables), strict=strict)

    parts = [part for part in map(indexed, iterables) if part is not None]
    if not parts or len(parts) < len(iterables):
        return plain()
    lengths = [part.length for part in parts]
    if all(part.is_static for part in parts):
        if strict and len(set(lengths)) > 1:
            return plain()
        length = min(lengths)
    else:
        length = reduce(jnp.minimum, lengths)
        for other in lengths if strict else ():
            debug_assert(other == length, "The arguments of zip() have different lengths")
    return Indexed((0, length, 1), lambda k: tuple(part.nth(k) for part in parts), plain)


def _reversed(iterable: Any) -> Any:
    part = indexed(iterable)
    if part is None:
        return reversed(iterable)
    return Indexed((part.length - 1, -1, -1), part.nth, lambda: reversed(part.in_python()))  # type: ignore[call-overload]


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(reversed): _reversed,
    id(itertools.count): _count,
}
"""By the id of the built-in that each stands for at the head of a `for`."""
