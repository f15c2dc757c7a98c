"""Tells whether an exception comes of tracing, and then of which traced values.

Python can fail on a tracer in any way at all: a dict has no such key, a helper asserts that it got
an `int`. So an exception's class says little. What counts is evidence that a tracer was involved:
the library code that failed was given one, or the user's code looked at one's hash, text or type,
or one decided whether the failing code runs. An exception without any is the user's own.
"""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from traceback import walk_tb
from types import FrameType, FunctionType, ModuleType
from typing import Any

import jax
from jax.core import Tracer

from qjit_frontend.tracing.source import is_user_file
from qjit_frontend.tracing.state import capture_cache

NEEDS_CONCRETE_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_ASKS_TYPE = {"type", "isinstance", "hasattr", "isscalar"}
_DEEPEST = 5  # enough to get from a list of operators to their wires


def blame(error: BaseException, values: Iterable[Any], are_needed: bool = False) -> None:
    """Notes values that may have caused an exception, or that it says must be known."""
    capture_cache().setdefault(blame, []).append((error, are_needed, list(values)))


def blamed(error: BaseException, only_needed: bool = False) -> list[Any]:
    notes = capture_cache().get(blame, ())
    return [x for of, need, values in notes if of is error and need >= only_needed for x in values]


@contextmanager
def decided_by(values: Iterable[Any]) -> Iterator[None]:
    """For tracing code that Python, knowing these values, might not have run."""
    try:
        yield
    except Exception as error:
        blame(error, values)
        raise


def _tracers_among(values: list[Any]) -> list[Any]:
    found, opaque = [], (type, ModuleType, FunctionType, FrameType, Tracer, BaseException)
    for _ in range(_DEEPEST):
        found += [x for x in values if issubclass(type(x), Tracer)]
        open_ones = {id(x): x for x in values if not issubclass(type(x), opaque)}
        values = gc.get_referents(*open_ones.values())
    return found


def is_from_user(error: BaseException) -> bool:
    """Whether it has passed through the user's code."""
    return any(is_user_file(frame.f_code.co_filename) for frame, _ in walk_tb(error.__traceback__))


def is_raised_by_user(error: BaseException) -> bool:
    """Whether it has passed through no library's code since."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    return is_user_file(frame.f_code.co_filename)


def culprits(error: BaseException, are_sure: bool = False) -> list[Any]:
    """The tracers that may have caused an exception, or the one from which it came.

    Only those `are_sure` which the code that failed was given.
    """
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    if are_sure:
        last = frames[-1:] if isinstance(error, NEEDS_CONCRETE_VALUE) else []
        return _tracers_among([value for frame in last for value in frame.f_locals.values()])
    users = [i for i, frame in enumerate(frames) if is_user_file(frame.f_code.co_filename)]
    # Python's own operations leave no frame, and name the type that they refuse.
    is_pythons = "Tracer" in str(error) and not isinstance(error, NEEDS_CONCRETE_VALUE)
    suspects = frames[users[-1] + (not is_pythons) :] if users else frames
    suspects += [frames[i] for i in users if _ASKS_TYPE.intersection(frames[i].f_code.co_names)]
    held = [value for frame in suspects for value in frame.f_locals.values()]
    earlier = error.__cause__ or error.__context__
    return _tracers_among([*error.args, *held, *blamed(error)]) + (
        culprits(earlier) if earlier else []
    )
