"""The one place that traces something again, with more of it known when compiling.

A part of a program, such as a loop or a QNode, is first traced in its most general form. `attempt`
gives an `Obstacle` if that fails for want of values that Python has, and the caller then takes the
special form. What the whole program must know from its start is a `Specialisation`, for which
`specialised` captures it again. An exception that is the user's own passes through both, once.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
from jax.core import Tracer

from qjit_frontend.compat.jax import maker_of, operands_of, watch_tracers
from qjit_frontend.tracing.blame import blame, blamed, culprits, is_from_user
from qjit_frontend.tracing.functions import Traced, sources_of, trace
from qjit_frontend.tracing.source import current_line, is_called_by_user, raising_line, with_line
from qjit_frontend.tracing.state import CONVERTER, capturing, setting
from qjit_passes.ir.attributes import Line
from qjit_runtime.errors import CompileError

T = TypeVar("T")


@dataclass(frozen=True)
class Specialisation:
    known_arguments: frozenset[int] = frozenset()
    """The positions of the integers that are compiled in."""
    unrolls_short_loops: bool = False
    finds_hidden_batches: bool = False
    """Whether operators are decomposed an extra time, to see if their parts broadcast."""
    calls_null_qubit: bool = False
    """Whether `null.qubit` is called through Python, which takes any operator."""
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


def specialised(capture: Callable[[], T]) -> tuple[T, Specialisation, list[str]]:
    """What a capture gives, what it had to know, and the notes of how it went."""
    wanted = Specialisation()
    reasons: list[str] = []
    while True:
        notes = [*reasons]
        try:
            with setting(_SPECIALISATION, wanted), setting(_NOTES, notes), setting(_ATTEMPTS, ()):
                return capture(), wanted, list(dict.fromkeys(notes))
        except _Respecialise as request:
            wanted, reason = request.args
            reasons.append(f"traced again, since {reason}")


def with_known_arguments(function: Callable[..., T], values: Sequence[Any]) -> Callable[..., T]:
    """A function of flat tracers that is given their `values` instead where it has to be.

    Those are the integers among the arguments of the call at hand, and None for the others.
    """

    def traced(*leaves: Any) -> T:
        known = specialisation().known_arguments
        try:
            return function(*(values[i] if i in known else x for i, x in enumerate(leaves)))
        except Exception as error:
            sources = set(map(id, sources_of(blamed(error, only_needed=True))))
            needed = {i for i, x in enumerate(values) if x is not None and id(leaves[i]) in sources}
            respecialise("an operator needs an integer's value", known_arguments=known | needed)
            raise

    return traced


_NOTES: ContextVar[list[str]] = ContextVar("notes")


def note(message: str, line: Line | None = None) -> None:
    """Something for `verbose=True` to say."""
    line = line or current_line()
    _NOTES.get([]).append(f"{line}: {message}" if line else message)


class Obstacle(NamedTuple):
    reason: str
    line: Line | None = None
    error: Exception | None = None
    """What to raise if there is no way round it."""

    @staticmethod
    def of(error: Exception) -> "Obstacle":
        reason = _advice(error) or f"{type(error).__name__}: {error}"
        return Obstacle(
            reason.partition("\n")[0].partition(";")[0], raising_line(error.__traceback__), error
        )

    def __str__(self) -> str:
        return f"{self.reason} ({self.line})" if self.line else self.reason


@dataclass(eq=False)
class _Attempt:
    length: int
    variables: dict[int, tuple[Any, Sequence[Any]]] = field(default_factory=dict)
    """By identity: a tracer for which Python would have a value, if it has those of the sources."""
    inspected: list[Any] = field(default_factory=list)


class _NeedsPython(BaseException):
    """Ends an attempt. Not an Exception, so that the user's own handlers let it pass."""


_ATTEMPTS: ContextVar[tuple[_Attempt, ...]] = ContextVar("attempts", default=())


def stands_for(tracer: Any, *sources: Any) -> None:
    """Declares a loop's index or a value that it carries, and what its first value comes of."""
    for innermost in _ATTEMPTS.get()[-1:]:
        innermost.variables[id(tracer)] = tracer, sources


def _owner(tracer: Any) -> _Attempt | None:
    """The outermost of the attempts without which a tracer would be a Python value, if it would."""
    attempts, depths, seen, waiting = _ATTEMPTS.get(), [], set(), [tracer]
    while waiting:
        if not isinstance(value := waiting.pop(), Tracer) or id(value) in seen:
            continue
        seen.add(id(value))
        if found := [k for k, each in enumerate(attempts) if id(value) in each.variables]:
            depths += found
            waiting += attempts[found[0]].variables[id(value)][1]
        elif maker.effects if (maker := maker_of(value)) else not operands_of(value):
            return None  # an outcome, or an argument
        else:
            waiting += operands_of(value)
    return attempts[min(depths)] if depths else None


def attempt(stage: Callable[[], T], length: int, starts: Callable[[], Any]) -> T | Obstacle:
    """Traces a loop of about that many iterations as a loop, unless something needs it unrolled.

    `starts` makes the loop's first test: a body that never runs may fail as it likes.
    """
    this, notes = _Attempt(length), _NOTES.get([])
    kept = len(notes)
    with setting(_ATTEMPTS, (*_ATTEMPTS.get(), this)):
        try:
            return stage()
        except _NeedsPython as signal:
            owner, obstacle = signal.args
            if owner is not this:
                raise
        except (RecursionError, MemoryError):  # at every level, trying again would take for ever
            raise
        except Exception as error:
            is_ours = isinstance(error, CompileError | jax.errors.UnexpectedTracerError)
            suspects = [*culprits(error), *this.inspected]
            if not is_ours and is_from_user(error) and this not in map(_owner, suspects):
                blame(error, [verdict := starts()])
                if isinstance(verdict, Tracer) or verdict:
                    raise
            obstacle = Obstacle.of(error)
    notes[kept:] = []
    note(f"the loop is unrolled: {obstacle}")
    return obstacle


def need_python(reason: str, longest: float = float("inf")) -> None:
    """Gives up the innermost attempt, if there is one of at most that many iterations."""
    for innermost in _ATTEMPTS.get()[-1:]:
        if innermost.length <= longest:
            raise _NeedsPython(innermost, Obstacle(reason, current_line()))


def _note_inspection(tracer: Any) -> None:
    if _ATTEMPTS.get() and is_called_by_user() and (owner := _owner(tracer)):
        owner.inspected.append(tracer)


watch_tracers(_note_inspection)


_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "Python cannot branch on a value that is known only at run time; "
        "pass autograph=True to qjit, or use qjit.cond or qjit.while_loop"
    ),
    jax.errors.TracerIntegerConversionError: (
        "Python needs an integer here, and this one is known only at run time; for a loop, pass "
        "autograph=True to qjit or use qjit.for_loop; else index a JAX array, or make it static"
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
    return next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), None)


def trace_program(function: Callable[..., Any], avals: Sequence[Any], name: str) -> Traced:
    """Traces a whole program for this compiler."""
    try:
        with capturing(), setting(CONVERTER, None):
            return trace(function, avals, name)
    except tuple(_ADVICE) as error:
        # JAX's own text would point into this module, as if it were the user's function.
        error.args = (_advice(error),)
        with_line(error, raising_line(error.__traceback__))
        raise
