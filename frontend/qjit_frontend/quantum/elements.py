"""Fast indexing of tracers by Python ints, which remembers where each element came from.

One equation gives a whole chunk of elements. A gate then takes the array and an offset instead of
the element, so the equation is usually dead and a run of gates gets its parameters in one gather.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jax.extend.core import find_top_trace

from qjit_frontend.tracing import setting

_CHUNK = 32


class Origin(NamedTuple):
    """`part` is the stretch of `array` that starts at `offset`, in row-major order."""

    part: Any
    array: Any
    offset: int


@dataclass
class _Memory:
    """Keyed by identity; each entry holds the objects that its key names."""

    origins: dict[int, Origin] = field(default_factory=dict)
    chunks: dict[tuple[int, int, int], tuple[Any, Any]] = field(default_factory=dict)


_MEMORY: ContextVar[_Memory | None] = ContextVar("elements", default=None)


def fast_indexing() -> AbstractContextManager[None]:
    return setting(_MEMORY, _MEMORY.get() or _Memory())


def is_fast() -> bool:
    return _MEMORY.get() is not None


def origin_of(tracer: Any) -> Origin | None:
    memory = _MEMORY.get()
    return memory.origins.get(id(tracer)) if memory else None


def element_at(array: Any, offset: int) -> Any:
    """`array.ravel()[offset]`, for a traced array under `fast_indexing`."""
    memory, trace = _MEMORY.get(), find_top_trace(())
    assert memory is not None
    within = offset % _CHUNK
    start = offset - within
    key = id(array), start, id(trace)
    if key not in memory.chunks:
        size = array.size
        chunk = lax.slice(lax.reshape(array, [size]), [start], [min(start + _CHUNK, size)])
        memory.chunks[key] = lax.unstack(chunk), trace
    element = memory.chunks[key][0][within]
    memory.origins[id(element)] = Origin(element, array, offset)
    return element


def index(tracer: Any, key: Any, plain: Callable[[Any, Any], Any]) -> Any:
    """`tracer[key]`. All but constant integer indices that are in range go to `plain`."""
    aval = tracer.aval
    shape = getattr(aval, "shape", ())
    indices = key if type(key) is tuple else (key,)
    if len(indices) == len(shape) + 1 and indices[0] is Ellipsis:
        indices = indices[1:]
    if not 0 < len(indices) <= len(shape) or not isinstance(aval.dtype, np.dtype):
        return plain(tracer, key)
    offset = 0
    for i, size in zip(indices, shape, strict=False):
        if not (type(i) is int or isinstance(i, np.integer)) or not -size <= i < size:
            return plain(tracer, key)
        offset = offset * size + int(i) % size

    _, array, start = origin_of(tracer) or (tracer, tracer, 0)
    if len(indices) == len(shape):
        return element_at(array, start + offset)
    row, memory = plain(tracer, key), _MEMORY.get()
    assert memory is not None
    memory.origins[id(row)] = Origin(row, array, start + offset * math.prod(row.shape))
    return row
