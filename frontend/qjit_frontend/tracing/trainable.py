"""Which traced values PennyLane would call trainable.

Its own arrays say so by `requires_grad`, and so does what is computed from them. A tracer has no
such attribute, so the arguments of a trace are marked, and any other is followed back to those.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import jax.numpy as jnp
from jax.core import Tracer
from pennylane.numpy import tensor

from qjit_frontend.compat.jax import StagedTracer, maker_of, operands_of, unbatched
from qjit_frontend.tracing.source import warn
from qjit_frontend.tracing.state import capture_cache


class Status(IntEnum):
    """A result has the highest of its operands'."""

    PLAIN = 0
    FIXED = 1
    """One of PennyLane's arrays, without `requires_grad`."""
    UNKNOWN = 2
    TRAINABLE = 3


@dataclass
class Marks:
    """Keyed by identity; each entry holds the value that its key names, and its source."""

    sources: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    has_tensors: bool = False
    has_trainable: bool = False
    has_chosen: bool = False
    """Whether `requires_grad` has made a derivative vary other than the first argument."""


def marks() -> Marks:
    return capture_cache().setdefault(Marks, Marks())


def mark(values: Iterable[Any], status: Status) -> None:
    known = marks()
    known.sources.update((id(value), (value, status)) for value in values)
    known.has_trainable |= status is Status.TRAINABLE


def mark_tensor(value: Any, requires_grad: bool) -> None:
    marks().has_tensors = True
    mark([value], Status.TRAINABLE if requires_grad else Status.FIXED)


def inherit(values: Sequence[Any], sources: Sequence[Any]) -> None:
    """Says that values, such as the arguments of a loop's body, stand for others."""
    pairs = zip(values, sources, strict=True)
    marks().sources.update((id(new), (new, old)) for new, old in pairs if new is not old)


def _sources(value: Any) -> Sequence[Any]:
    if isinstance(value, tensor):
        return [Status.TRAINABLE if value.requires_grad else Status.FIXED]
    if not isinstance(value, Tracer) or not jnp.issubdtype(value.dtype, jnp.inexact):
        return []
    if (batch := unbatched(value)) is not None:
        return [batch]
    if not isinstance(value, StagedTracer):  # of `jax.grad` or its kin
        return [Status.TRAINABLE]
    if (maker := maker_of(value)) is not None:
        return [] if maker.primitive.name == "stop_gradient" else operands_of(value)
    return operands_of(value) or [Status.UNKNOWN]


def status_of(*values: Any) -> Status:
    known, found = marks().sources, Status.PLAIN
    seen, waiting = set(), list(values)
    while waiting and found is not Status.TRAINABLE:
        value = waiting.pop()
        if isinstance(value, Status):
            found = max(found, value)
        elif id(value) not in seen:
            seen.add(id(value))
            waiting += [known[id(value)][1]] if id(value) in known else _sources(value)
    return found


def may_be_trainable(*values: Any) -> bool:
    return status_of(*values) >= (Status.UNKNOWN if marks().has_trainable else Status.TRAINABLE)


def default_argnums(args: Sequence[Any]) -> int | tuple[int, ...]:
    """What PennyLane varies if it is not told: the first argument, unless its arrays are used."""
    if not (marks().has_tensors or any(isinstance(arg, tensor) for arg in args)):
        return 0
    found = [status_of(arg) for arg in args]
    chosen = tuple(i for i, status in enumerate(found) if status is Status.TRAINABLE)
    if Status.UNKNOWN in found and len(args) > 1:
        warn("requires_grad cannot be followed into this function; give its derivative argnums")
    if chosen == (0,) or (not chosen and found[:1] != [Status.FIXED]):
        return 0
    marks().has_chosen = True
    return chosen[0] if len(chosen) == 1 else chosen
