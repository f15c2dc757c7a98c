"""Decides which loops are unrolled, and which integer arguments are compiled in.

A loop that Python could run is first traced as a loop, in an `attempt`. That is given up on
evidence that it would not mean the same: something needs the value of an index, or the body has a
side effect. Each tracer that stands for a value of Python's has a *holder*, the loop or argument
without which it would not be traced. An exception that is the user's own passes through, once.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, NoReturn, TypeVar

import jax
from jax.core import Tracer

from qjit_frontend.compat.jax import maker_of, operands_of
from qjit_frontend.tracing.blame import blame, blamed, culprits, is_from_user, is_raised_by_user
from qjit_frontend.tracing.dimensions import is_dynamic as has_run_time_size
from qjit_frontend.tracing.dimensions import (
    mentions_sizes,
    names_in,
    new_name,
    release_after,
)
from qjit_frontend.tracing.functions import Function, Traced, closed_over, live_equations, trace
from qjit_frontend.tracing.snapshot import Snapshot
from qjit_frontend.tracing.source import current_line, refusal, warn
from qjit_frontend.tracing.specialisation import (
    NOTES,
    Obstacle,
    advising,
    note,
    respecialise,
    specialisation,
)
from qjit_frontend.tracing.state import CONVERTER, capture_cache, capturing, setting
from qjit_passes.ir.attributes import Line
from qjit_runtime.errors import CompileError

T = TypeVar("T")

# The equations that unrolling may add: where the loop is in doubt, and where it is surely wrong.
_FOR_DOUBT, _FOR_NEED = 5_000, 300_000
_LONGEST_WHILE = 2_000
"""The length that is assumed of a `while`."""


@dataclass(eq=False)
class Attempt:
    length: int | None
    """None for a `while`."""
    line: Line | None
    snapshot: Snapshot
    is_claimed: bool = False
    cost: float = math.inf
    """The equations that each iteration would leave, once the body has been traced."""
    inspected: list[Any] = field(default_factory=list)

    @property
    def work(self) -> float:
        return self.cost * (1 if self.length is None else self.length)


class Holder(Enum):
    """Besides an `Attempt`, and the position of an argument."""

    BOUNDS = auto()
    """A loop whose bounds are among the value's sources."""
    INNER_CALL = auto()
    RUN_TIME = auto()


class Doubt(NamedTuple):
    """A use of traced values that may mean more in Python."""

    values: Sequence[Any]
    obstacle: Obstacle
    attempts: Sequence[Attempt]
    is_checked: bool
    """Whether an equation checks it at run time, so that it is void if that is not used."""


@dataclass
class _Record:
    attempts: list[Attempt] = field(default_factory=list)
    """Those that are going on, outermost first."""
    variables: dict[int, tuple[Any, Any, list[Any]]] = field(default_factory=dict)
    """By identity: a tracer, its holder, and the values from which it comes."""
    doubts: list[Doubt] = field(default_factory=list)


def _record() -> _Record:
    return capture_cache().get(_Record) or capture_cache().setdefault(_Record, _Record())


class _NeedsPython(BaseException):
    """Ends an attempt. Not an Exception, so that the user's own handlers let it pass."""


def stands_for(tracer: Any, holder: Any, *sources: Any) -> None:
    """Declares a tracer that Python would have a value for, or adds to its sources."""
    _record().variables.setdefault(id(tracer), (tracer, holder, []))[2].extend(sources)


def holder_of(tracer: Any) -> Any:
    """That of a tracer which has been declared itself."""
    return _record().variables.get(id(tracer), (None, None))[1]


def holders(*values: Any) -> set[Any] | None:
    """What keeps these from being Python's own values; None if only the run time knows them."""
    variables, found, seen, waiting = _record().variables, set(), set(), [*values]
    while waiting:
        if not isinstance(value := waiting.pop(), Tracer) or id(value) in seen:
            continue
        seen.add(id(value))
        if id(value) in variables:
            found.add(variables[id(value)][1])
            waiting += variables[id(value)][2]
        elif (outer := closed_over(value)) is not None:
            waiting.append(outer)
        elif maker.effects if (maker := maker_of(value)) else not operands_of(value):
            return None  # an outcome, or an argument
        else:
            waiting += operands_of(value)
    return None if Holder.RUN_TIME in found else found - {Holder.BOUNDS}


def _owner(*values: Any) -> Attempt | None:
    """The outermost of the attempts going on, if loops alone keep values from being Python's."""
    found = holders(*values) or ()
    if not all(isinstance(holder, Attempt) for holder in found):
        return None
    return next((each for each in _record().attempts if each in found), None)


def _release(found: Iterable[Any], reason: str, budget: float = _FOR_NEED) -> None:
    """Captures the program again without the holders that are not attempts going on, if any."""
    known, attempts = specialisation(), _record().attempts
    ended = [x for x in found if isinstance(x, Attempt) and x not in attempts]
    if all(each.work <= budget for each in ended):
        respecialise(
            reason,
            known_arguments=known.known_arguments | {x for x in found if type(x) is int},
            unrolled_loops=known.unrolled_loops | {(x.line, x.length) for x in ended},
            keeps_integers=known.keeps_integers or Holder.INNER_CALL in found,
        )


def try_for_value(values: Sequence[Any], reason: str) -> None:
    """Traces again so that these are Python's own values. It returns if that cannot be done."""
    _release(holders(*values) or (), reason)
    if (owner := _owner(*values)) and (owner.length or 0) <= _FOR_NEED:
        error = refusal(f"{reason}, but it is known only at run time")
        raise _NeedsPython(owner, Obstacle(reason, current_line(), error))


def need_value(values: Sequence[Any], reason: str, advice: str) -> NoReturn:
    try_for_value(values, reason)
    error = refusal(f"{reason}, but it is known only at run time; {advice}")
    blame(error, values)
    raise error


def need_python(reason: str, longest: float = math.inf) -> None:
    """Gives up the innermost attempt, if there is one of at most that many iterations."""
    for innermost in _record().attempts[-1:]:
        if (innermost.length or 0) <= longest:
            most = math.inf if longest == math.inf else 10 * _LONGEST_WHILE
            raise _NeedsPython(innermost, Obstacle(reason, current_line(), most=most))


def need_for_iterators(code: Snapshot, deciders: Sequence[Any]) -> None:
    """Tracing would advance one once, however often these values have the code run."""
    if not code.calls_next():
        return
    reason = "This advances an iterator, so how often it runs is needed when compiling"
    if code.names.isdisjoint(("io_callback", "pure_callback", "callback")):
        need_value(deciders, reason, "put the items in an array, and index that")
    warn("Unless a callback does it, this advances an iterator only once, when it is compiled")


def doubt(values: Sequence[Any], reason: str, is_checked: bool = False) -> int:
    """Has the loops that hold these values unrolled, if that is cheap. Gives the doubt's number."""
    record = _record()
    record.doubts.append(
        Doubt(values, Obstacle(reason, current_line()), [*record.attempts], is_checked)
    )
    return len(record.doubts) - 1


def note_inspection(tracer: Any) -> None:
    """Evidence that an exception which follows may come of tracing."""
    if owner := _owner(tracer):
        owner.inspected.append(tracer)


def _doubts_in(*functions: Function) -> Iterator[Doubt]:
    if (doubts := _record().doubts) and not specialisation().prefers_tracers:
        used = {step.params.get("doubt") for f in functions for step in live_equations(f.jaxpr)}
        yield from (each for k, each in enumerate(doubts) if k in used or not each.is_checked)


def _give_up(this: Attempt, obstacle: Obstacle, budget: float) -> None:
    if this.work <= budget:
        capture_cache()[_give_up] = True
        raise _NeedsPython(
            this, obstacle._replace(most=min(budget / this.cost, 10 * _LONGEST_WHILE))
        )


class Loop:
    """One that is being staged: with these `bounds`, or else as a `while`."""

    def __init__(self, bounds: Sequence[Any], *code: Any) -> None:
        self.bounds = bounds
        self.attempt: Attempt | None = None
        is_dynamic = any(isinstance(bound, Tracer) for bound in bounds)
        for innermost in () if is_dynamic else _record().attempts[-1:]:
            self.attempt = innermost if bounds or not innermost.is_claimed else None
        self.holder = self.attempt or (Holder.BOUNDS if bounds else Holder.RUN_TIME)
        self._snapshot = self.attempt.snapshot if self.attempt else Snapshot(*code, is_deep=True)
        if is_dynamic:  # before the body is traced, since an iterator cannot be rewound
            need_for_iterators(self._snapshot, bounds)

    @contextmanager
    def staging(self) -> Iterator[None]:
        """The loops within it are not the one that is being attempted."""
        this = self.attempt
        was_claimed = this is None or this.is_claimed
        if this is not None:
            this.is_claimed = True
        try:
            yield
        finally:
            if this is not None:
                this.is_claimed = was_claimed

    def weigh(self, parts: Sequence[Function], cost: float, verdict: Any = None) -> None:
        """Gives up the attempt unless the traced body means what Python's iterations would."""
        this, deciders = self.attempt, [*self.bounds, verdict]
        if this and (not isinstance(verdict, Tracer) or this in (holders(verdict) or ())):
            this.cost = cost
            for name in () if specialisation().prefers_tracers else this.snapshot.changed()[:1]:
                what = f"'{name}'" if name else "an object that it carries"
                _give_up(this, Obstacle(f"it changes {what}", this.line), _FOR_NEED)
                warn(f"This loop is too long to unroll, so it changes {what} only once", this.line)
            for each in _doubts_in(*parts):
                if this in each.attempts and _owner(*each.values) is this:
                    inner = each.attempts[each.attempts.index(this) + 1 :]
                    repeats = math.prod(x.length or 1 for x in inner) if each.is_checked else 1
                    _give_up(this, each.obstacle, _FOR_DOUBT / repeats)
            return
        for name in self._snapshot.drawn_from()[:1]:
            reason = f"The loop draws from '{name}', so its length is needed when compiling"
            need_value(deciders, reason, "draw the values beforehand, or use jax.random")
        need_for_iterators(self._snapshot, deciders)


def attempt(
    stage: Callable[[], T], length: int | None, starts: Callable[[], Any], *code: Any
) -> T | Obstacle:
    """Traces a loop of that many iterations as a loop, unless something needs it unrolled.

    `starts` makes the loop's first test: a body that never runs may fail as it likes. `code` is
    the user's functions and values in it.
    """
    this, notes = Attempt(length, current_line(), Snapshot(*code, is_deep=True)), NOTES.get([])
    attempts, kept = _record().attempts, len(notes)
    attempts.append(this)
    try:
        if (this.line, length) in specialisation().unrolled_loops:
            need_python("later code needs Python's own value of its result", _FOR_NEED)
        if this.snapshot.may_advance_an_iterator() and not specialisation().prefers_tracers:
            capture_cache()[_give_up] = True
            need_python("it can reach an iterator", _FOR_NEED)
            warn("This loop is too long to unroll, so it advances an iterator only once")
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
    finally:
        attempts.pop()
    this.snapshot.restore()
    notes[kept:] = []
    note(f"the loop is unrolled: {obstacle}")
    return obstacle


def _mend(error: Exception) -> None:
    """Captures the program again if knowing more of Python's values may avoid an exception."""
    is_array_wanted = isinstance(error, AttributeError) and isinstance(error.obj, int | float)
    if is_array_wanted and hasattr(jax.Array, error.name) and capture_cache().get(_give_up):  # type: ignore[attr-defined]
        respecialise(f"a number is used as an array: {Obstacle.of(error)}", prefers_tracers=True)
    tiers = [blamed(error, only_needed=True), culprits(error, are_sure=True)]
    if any(tiers) or isinstance(error, CompileError) or "Tracer" in str(error):
        for suspects in (*tiers, culprits(error)):
            found = [holder for suspect in suspects for holder in holders(suspect) or ()]
            _release(found, f"a value is needed when compiling: {Obstacle.of(error)}")
    is_of_sizes = mentions_sizes(error) or any(map(has_run_time_size, culprits(error)))
    if is_of_sizes or not is_raised_by_user(error):
        release_after(error)


def with_known_arguments(function: Callable[..., T], values: Sequence[Any]) -> Callable[..., T]:
    """A function of flat tracers that is given their `values` instead where it has to be.

    Those are the integers among the arguments of the call at hand, and None for the others.
    """

    def traced(*leaves: Any) -> T:
        known = specialisation().known_arguments
        for i, value in enumerate(values):
            if value is not None:
                stands_for(leaves[i], i)
        return function(*(values[i] if i in known else x for i, x in enumerate(leaves)))

    return traced


def trace_program(function: Callable[..., Any], avals: Sequence[Any], name: str) -> Traced:
    """Traces a whole program for this compiler."""
    with capturing(), setting(CONVERTER, None), advising():
        capture_cache()[new_name] = names_in(*(x.shape for x in avals if has_run_time_size(x)))
        try:
            traced = trace(function, avals, name)
        except Exception as error:
            _mend(error)
            raise
        for each in _doubts_in(traced.function):
            found = holders(*each.values) or ()
            if all(isinstance(x, Attempt) and x not in each.attempts for x in found):
                _release(found, str(each.obstacle), _FOR_DOUBT)
        return traced
