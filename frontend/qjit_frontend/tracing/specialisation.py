"""Captures a program again, with more of it known when compiling.

A program is first traced in its most general form. What it turns out to need from its start is a
`Specialisation`. `attempts` decides on those that concern loops and arguments.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import jax

from qjit_frontend.tracing.source import current_line, raising_line, with_line
from qjit_frontend.tracing.state import CONVERTER, capture_cache, setting
from qjit_passes.ir.attributes import Line

T = TypeVar("T")


@dataclass(frozen=True)
class Specialisation:
    known_arguments: frozenset[int] = frozenset()
    """The positions of the integers that are compiled in."""
    knows_axes: bool = False
    """Whether the sizes of `abstracted_axes` are compiled in too."""
    has_static_sizes: bool = False
    """Whether no traced integer may be a size, as for a program that is to be inspected."""
    unrolled_loops: frozenset[Hashable] = frozenset()
    """Those whose results later code needs as Python's."""
    unrolls_short_loops: bool = False
    keeps_integers: bool = False
    """Whether a compiled function that is called from another is given Python's own."""
    prefers_tracers: bool = False
    """Whether the program uses its indices as arrays, so loops are unrolled only if need be."""
    finds_hidden_batches: bool = False
    """Whether operators are decomposed an extra time, to see if their parts broadcast."""
    finds_hidden_noise: bool = False
    """Whether a device that takes channels is taken to have some."""
    not_clifford: frozenset[tuple[str, str]] = frozenset()
    """The QNodes that turn out not to suit the stabiliser method, each with the reason."""
    python_devices: frozenset[str] = frozenset()
    """Those that are called through Python after all, which takes any operator or measurement."""
    simulates_wide_circuits: bool = False
    """Whether those that are only being inspected have their true results."""


class _Respecialise(BaseException):
    """Not an Exception, so that the user's own handlers let it pass."""


_SPECIALISATION: ContextVar[Specialisation] = ContextVar("specialisation", default=Specialisation())  # noqa: B039
specialisation = _SPECIALISATION.get


def respecialise(reason: str, **changes: Any) -> None:
    """Starts the capture again with these changes. It returns if they have been made already."""
    if (wanted := replace(specialisation(), **changes)) != specialisation():
        raise _Respecialise(wanted, reason)


def call_in_python(device: str, reason: str) -> None:
    names = specialisation().python_devices | {device}
    respecialise(f"{device} must be called through Python: {reason}", python_devices=names)


def with_other_methods(needed: Specialisation, trace: Callable[[], T]) -> T | None:
    """Traces an earlier program again, if this capture has found that its methods do not serve."""
    now = specialisation()
    wanted = replace(
        needed,
        not_clifford=needed.not_clifford | now.not_clifford,
        python_devices=needed.python_devices | now.python_devices,
    )
    with setting(_SPECIALISATION, wanted):
        return None if wanted == needed else trace()


def specialised(
    capture: Callable[[], T],
    undo: Callable[[], None] = lambda: None,
    wanted: Specialisation = Specialisation(),
) -> tuple[T, Specialisation, list[str]]:
    """What a capture gives, what it had to know, and the notes of how it went."""
    reasons: list[str] = []
    while True:
        notes = [*reasons]
        try:
            with setting(_SPECIALISATION, wanted), setting(NOTES, notes):
                return capture(), wanted, list(dict.fromkeys(notes))
        except _Respecialise as request:
            wanted, reason = request.args
            reasons.append(f"traced again, since {reason}")
            undo()


NOTES: ContextVar[list[str]] = ContextVar("notes")


def note(message: str, line: Line | None = None) -> None:
    """Something for `verbose=True` to say."""
    line = line or current_line()
    NOTES.get([]).append(f"{line}: {message}" if line else message)


class Obstacle(NamedTuple):
    reason: str
    line: Line | None = None
    error: Exception | None = None
    """What to raise if there is no way round it."""
    most: float = math.inf
    """The iterations of a `while` that are worth running in Python."""

    @staticmethod
    def of(error: Exception) -> "Obstacle":
        reason = _advice(error) or f"{type(error).__name__}: {error}"
        return Obstacle(
            reason.partition("\n")[0].partition(";")[0], raising_line(error.__traceback__), error
        )

    def __str__(self) -> str:
        return f"{self.reason} ({self.line})" if self.line else self.reason


_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "Python cannot branch on a value that is known only at run time; "
        "{autograph}use qjit.cond or qjit.while_loop"
    ),
    jax.errors.TracerIntegerConversionError: (
        "Python needs an integer here, and this one is known only at run time; for a loop, "
        "{autograph}use qjit.for_loop; else index a JAX array, or make it static"
    ),
    jax.errors.TracerArrayConversionError: (
        "NumPy cannot take a value that is known only at run time; "
        "use jax.numpy, and jnp.asarray for an array that such a value indexes"
    ),
    jax.errors.ConcretizationTypeError: (
        "Python needs a number here, and this one is known only at run time; "
        "use jax.numpy in place of math, or make the argument static"
    ),
}


def _advice(error: Exception) -> str | None:
    text = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), None)
    is_on = capture_cache().get(CONVERTER) is error
    instead = (
        "autograph does not convert this code, so" if is_on else "pass autograph=True to qjit, or"
    )
    return text and text.format(autograph=f"{instead} ")


@contextmanager
def advising() -> Iterator[None]:
    """JAX's own text would point into our code, as if that were the user's function."""
    try:
        yield
    except tuple(_ADVICE) as error:
        error.args = (_advice(error),)
        with_line(error, raising_line(error.__traceback__))
        raise


def note_autograph(error: Exception) -> None:
    """Says that it was on where an exception was raised."""
    capture_cache()[CONVERTER] = error
