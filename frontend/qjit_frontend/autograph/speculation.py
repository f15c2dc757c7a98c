"""Loops that Python could run itself, but that are compiled if that changes nothing.

Compiling keeps the program small. The attempt is given up, and the loop unrolled, if tracing the
body fails or meets something that means more in Python: a random number, a formatted index. If it
is later code that needs a Python value from such a loop, the whole capture starts again.
"""

import math
from collections.abc import Callable
from typing import Any

from qjit_frontend.tracing.attempts import attempt, need_python
from qjit_frontend.tracing.blame import culprits
from qjit_frontend.tracing.specialisation import Obstacle, respecialise, specialisation
from qjit_frontend.tracing.state import capture_cache
from qjit_runtime.errors import CompileError

SHORT = 256
"""A loop of at most this many iterations is cheap to unroll."""


def speculate(
    stage: Callable[[], None], length: int | None, starts: Callable[[], Any], code: Any
) -> float | None:
    """Stages a loop of that many iterations, or else gives how many to run in Python."""
    is_short = (length or 0) <= SHORT
    if length in (0, 1) or (is_short and specialisation().unrolls_short_loops):
        return math.inf
    if isinstance(obstacle := attempt(stage, length, starts, code), Obstacle):
        return obstacle.most
    if is_short:
        capture_cache()[speculate] = True
    return None


def prefer_python(reason: str) -> None:
    """Gives up the innermost attempt, if its loop is short."""
    need_python(reason, SHORT)


def unroll_short_loops(error: Exception) -> None:
    """Captures the program again if it has failed for want of a value that such a loop may give."""
    if capture_cache().get(speculate) and (isinstance(error, CompileError) or culprits(error)):
        reason = f"short loops must be unrolled: {Obstacle.of(error)}"
        respecialise(reason, unrolls_short_loops=True)
