"""Loops that Python could run itself, but that are compiled if that changes nothing.

Compiling keeps the program small. The attempt is given up, and the loop unrolled, if tracing the
body fails or meets something that means more in Python: a random number, a formatted index. If it
is later code that needs a Python value from such a loop, the whole capture starts again.
"""

import random
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from qjit_frontend.tracing import EXHAUSTED, capture_cache, setting

SHORT = 256
"""A loop of at most this many iterations is cheap to unroll."""

RANDOM_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

_LENGTHS: ContextVar[tuple[int, ...]] = ContextVar("lengths", default=())


class _Unroll(BaseException):
    """Not an Exception, so that the user's own handlers let it pass."""


@dataclass
class Attempts:
    """What is known of the present capture."""

    staged_short_loop: bool = False
    unrolls_short_loops: bool = False


def attempts() -> Attempts:
    return capture_cache().setdefault(Attempts, Attempts())


def speculate(stage: Callable[[], None], length: int) -> bool:
    """Tries to stage a loop of that many iterations, and tells whether it did."""
    if length < 2 or (length <= SHORT and attempts().unrolls_short_loops):
        return False
    try:
        with setting(_LENGTHS, (*_LENGTHS.get(), length)):
            stage()
    except EXHAUSTED:
        raise
    except (Exception, _Unroll):  # if the body is at fault, it will raise again in Python
        return False
    attempts().staged_short_loop |= length <= SHORT
    return True


def need_python() -> None:
    """Gives up the innermost attempt, if there is one."""
    if _LENGTHS.get():
        raise _Unroll


def prefer_python() -> None:
    """Gives up the innermost attempt, if its loop is short."""
    if _LENGTHS.get() and _LENGTHS.get()[-1] <= SHORT:
        raise _Unroll
