"""Cheap indexing and scalar arithmetic on tracers, which remember where each number came from.

One equation gives a whole chunk of an array's elements. A gate then takes the array and an offset
instead of the element, and many like expressions such as `2 * x[i]` become one on vectors. The
scalar equations are usually dead afterwards, so the size of the IR does not grow with the circuit.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.extend.core import find_top_trace

from qjit_frontend.tracing.dimensions import is_dynamic
from qjit_frontend.tracing.state import setting

_CHUNK = 64
SHORTEST_VECTOR = 12
_DEEPEST_EXPRESSION = 5
_ONE_BY_ONE = lax.GatherDimensionNumbers((), (0,), (0,))


class Origin(NamedTuple):
    """`part` is the stretch of `array` that starts at `offset`, in row-major order."""

    part: Any
    array: Any
    offset: int


class _Expression(NamedTuple):
    result: Any
    function: Callable[..., Any]
    operands: tuple[Any, ...]


@dataclass
class _Memory:
    """Keyed by identity; each entry holds the objects that its key names."""

    origins: dict[int, Origin] = field(default_factory=dict)
    expressions: dict[int, _Expression] = field(default_factory=dict)
    made: dict[Hashable, tuple[Any, Any]] = field(default_factory=dict)

    def once(self, array: Any, key: Hashable, make: Callable[[], Any]) -> Any:
        """Something that is made of an array, once in each trace."""
        trace = find_top_trace(())
        key = id(array), key, id(trace)
        if key not in self.made:
            self.made[key] = make(), (array, trace)
        return self.made[key][0]


_MEMORY: ContextVar[_Memory | None] = ContextVar("elements", default=None)


def _memory() -> _Memory:
    return _MEMORY.get() or _Memory()


def fast_indexing() -> AbstractContextManager[None]:
    return setting(_MEMORY, _memory())


def is_fast() -> bool:
    return _MEMORY.get() is not None


def origin_of(tracer: Any) -> Origin | None:
    return _memory().origins.get(id(tracer))


def is_expression(tracer: Any) -> bool:
    return id(tracer) in _memory().expressions


def _flat(array: Any) -> Any:
    return _memory().once(array, "flat", lambda: lax.reshape(array, [array.size]))


def element_at(array: Any, offset: int) -> Any:
    """`array.ravel()[offset]`, for a traced array."""
    memory, within = _memory(), offset % _CHUNK
    start = offset - within

    def chunk() -> Any:
        return lax.unstack(lax.slice(_flat(array), [start], [min(start + _CHUNK, array.size)]))

    element = memory.once(array, start, chunk)[within]
    memory.origins[id(element)] = Origin(element, array, offset)
    return element


def _remember_row(row: Any, of: Any, number: int) -> Any:
    _, array, start = origin_of(of) or (of, of, 0)
    _memory().origins[id(row)] = Origin(row, array, start + number * math.prod(row.shape))
    return row


def _holds_numbers(tracer: Any) -> bool:
    aval = tracer.aval
    is_array = isinstance(getattr(aval, "dtype", None), np.dtype) and bool(aval.shape)
    return is_array and not is_dynamic(aval)


def index(plain: Callable[[Any, Any], Any], tracer: Any, key: Any) -> Any:
    """`tracer[key]`. All but constant integer indices that are in range go to `plain`."""
    shape = tracer.aval.shape if _holds_numbers(tracer) else ()
    indices = key if type(key) is tuple else (key,)
    if len(indices) == len(shape) + 1 and indices[0] is Ellipsis:
        indices = indices[1:]
    if not 0 < len(indices) <= len(shape):
        return plain(tracer, key)
    offset = 0
    for i, size in zip(indices, shape, strict=False):
        if not (type(i) is int or isinstance(i, np.integer)) or not -size <= i < size:
            return plain(tracer, key)
        offset = offset * size + int(i) % size

    if len(indices) < len(shape):
        row = _memory().once(tracer, (len(indices), offset), lambda: plain(tracer, key))
        return _remember_row(row, tracer, offset)
    _, array, start = origin_of(tracer) or (tracer, tracer, 0)
    return element_at(array, start + offset)


def iterate(plain: Callable[[Any], Iterator[Any]], tracer: Any) -> Iterator[Any]:
    if not _holds_numbers(tracer):
        return plain(tracer)
    if tracer.ndim > 1:
        return iter([_remember_row(row, tracer, i) for i, row in enumerate(plain(tracer))])
    _, array, start = origin_of(tracer) or (tracer, tracer, 0)
    return iter([element_at(array, start + i) for i in range(len(tracer))])


def _is_double(value: Any) -> bool:
    if isinstance(value, Tracer):
        return getattr(value.aval, "dtype", None) == np.float64 and not value.shape
    return type(value) in (float, int, np.float64)


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def apply(plain: Callable[..., Any], *operands: Any) -> Any:
        if not all(map(_is_double, operands)):
            return plain(*operands)
        numbers = tuple(float(x) if type(x) is int else x for x in operands)
        numbers = numbers[::-1] if reflected else numbers
        result = function(*numbers)
        _memory().expressions[id(result)] = _Expression(result, function, numbers)
        return result

    return apply


_BINARY = {"add": lax.add, "sub": lax.sub, "mul": lax.mul, "truediv": lax.div}

METHODS: dict[str, Callable[..., Any]] = {
    "__getitem__": index,
    "__iter__": iterate,
    "__neg__": _arithmetic(lax.neg),
    **{f"__{name}__": _arithmetic(function) for name, function in _BINARY.items()},
    **{f"__r{name}__": _arithmetic(function, True) for name, function in _BINARY.items()},
}
"""What stands in for a tracer's methods. Each takes the plain method first."""


def take(vector: Any, places: Sequence[int] | np.ndarray) -> Any:
    """`vector[places]`, for places that are in range."""
    places = np.asarray(places, np.int64)
    if not isinstance(vector, Tracer):
        return vector[places]
    if np.array_equal(places, np.arange(len(vector))):
        return vector
    return lax.gather(vector, places[:, None], _ONE_BY_ONE, (1,), mode="promise_in_bounds")


def gathered(values: Sequence[Any], depth: int = _DEEPEST_EXPRESSION) -> Any:
    """Scalars in one vector, made with a few equations for each kind of expression among them."""
    memory, groups = _memory(), defaultdict(list)
    for value in {id(value): value for value in values}.values():
        if not isinstance(value, Tracer):
            kind: Any = "constant"
        elif origin := memory.origins.get(id(value)):
            kind = id(origin.array)
        else:
            expression = memory.expressions.get(id(value))
            kind = expression.function if expression and depth else "other"
        groups[kind].append(value)
    for kind in [k for k in groups if not isinstance(k, str) and len(groups[k]) < SHORTEST_VECTOR]:
        groups["other"] += groups.pop(kind)

    def vector(kind: Any, members: list[Any]) -> Any:
        if kind == "constant":
            return np.array(members)
        if kind == "other":
            return jnp.stack(members)
        if isinstance(kind, int):
            origins = [memory.origins[id(member)] for member in members]
            return take(_flat(origins[0].array), [origin.offset for origin in origins])
        columns = zip(*(memory.expressions[id(member)].operands for member in members), strict=True)
        return kind(*(gathered(column, depth - 1) for column in columns))

    pieces = [vector(kind, members) for kind, members in groups.items()]
    place = {id(value): k for k, value in enumerate(v for group in groups.values() for v in group)}
    pool = pieces[0] if len(pieces) == 1 else jnp.concatenate(pieces)
    return take(pool, [place[id(value)] for value in values])
