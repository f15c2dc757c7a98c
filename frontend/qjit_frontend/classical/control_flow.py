"""Loops and branches that are compiled inside `@qjit`, and are plain Python outside it."""

import itertools
from collections.abc import Callable
from functools import partial, wraps
from operator import index as as_integer
from typing import Any

from jax.core import Tracer
from pennylane.ops import MeasurementValue
from pennylane.ops.op_math.condition import cond as pennylane_cond

from qjit_frontend import quantum
from qjit_frontend.classical.progress import ProgressBar
from qjit_frontend.classical.staging import stage_branches, stage_for, stage_while, trace_branch
from qjit_frontend.classical.values import truth, without_gates
from qjit_frontend.tracing.attempts import attempt
from qjit_frontend.tracing.blame import blame, decided_by
from qjit_frontend.tracing.dimensions import as_value
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import Obstacle
from qjit_frontend.tracing.state import converted

Body = Callable[..., Any]


def _state(result: Any, count: int) -> tuple[Any, ...]:
    """What a loop's body returned, as its next arguments."""
    if count == 0:
        return ()
    if count == 1:
        return (result,)
    if not isinstance(result, tuple | list) or len(result) != count:
        raise refusal(
            f"The body of this loop takes {count} values and must return as many", TypeError
        )
    return tuple(result)


def _result(state: tuple[Any, ...]) -> Any:
    return state if len(state) > 1 else state[0] if state else None


def for_loop(
    lower_bound: Any,
    upper_bound: Any = None,
    step: Any = 1,
    allow_array_resizing: bool = False,
    *,
    progress: bool | str = False,
) -> Callable[[Body], Body]:
    """Decorates the body of a loop over `range(lower_bound, upper_bound, step)`.

    The body takes the index and the carried values, and returns the next carried values. Calling
    the decorated function with the first of them runs the loop and gives the last. The bounds and
    the step may be known only at run time.

    With constant bounds, a body that cannot be compiled once for all iterations (it indexes a
    Python list, has a side effect, or resizes an array) is unrolled. With other bounds,
    `allow_array_resizing` lets each carried array change its length.

    `progress` shows a tqdm bar while the loop runs; a string is its label.

    >>> import qjit
    >>> @qjit.qjit
    ... def triangle(n):
    ...     return qjit.for_loop(n, 0, -1)(lambda i, total: total + i)(0)
    >>> int(triangle(4))
    10
    """
    bounds = (0, lower_bound, step) if upper_bound is None else (lower_bound, upper_bound, step)
    bounds = tuple(map(as_value, bounds))  # type: ignore[assignment]
    bar = ProgressBar(progress if isinstance(progress, str) else None) if progress else None
    stage = bar.stage_for if bar else stage_for

    def decorate(body: Body) -> Body:
        def advance(index: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
            return _state(converted(body)(index, *state), len(state))

        @wraps(body)
        def run(*state: Any) -> Any:
            if quantum.is_staging():
                if any(isinstance(bound, Tracer) for bound in bounds):
                    return _result(stage(bounds, advance, state, resizes=allow_array_resizing))
                length = len(range(*map(int, bounds)))
                staged = attempt(
                    partial(stage, bounds, advance, state), length, lambda: length, body, state
                )
                if not isinstance(staged, Obstacle):
                    return _result(staged)
            for index in bar.over(range(*bounds)) if bar else range(*bounds):
                state = advance(index, state)
            return _result(state)

        return run

    return decorate


def while_loop(cond_fn: Body, allow_array_resizing: bool = False) -> Callable[[Body], Body]:
    """Decorates the body of a loop that runs while `cond_fn` of the carried values is true.

    The body takes the carried values and returns the next ones. Calling the decorated function
    with the first of them runs the loop and gives the last.

    A loop that cannot be compiled is unrolled if its condition is known at compile time. In any
    other, `allow_array_resizing` lets each carried array change its length.

    >>> import qjit
    >>> @qjit.qjit
    ... def halve(x):
    ...     return qjit.while_loop(lambda y: y > 1)(lambda y: y / 2)(x)
    >>> float(halve(12.0))
    0.75
    """

    def test(state: tuple[Any, ...]) -> Any:
        return converted(cond_fn)(*state)

    def decorate(body: Body) -> Body:
        def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
            return _state(converted(body)(*state), len(state))

        def stage_the_rest(state: tuple[Any, ...]) -> tuple[Any, ...]:
            return stage_while(test, advance, advance(state), resizes=allow_array_resizing)

        @wraps(body)
        def run(*state: Any) -> Any:
            obstacle = None
            if quantum.is_staging():
                stage = partial(stage_while, test, advance, state)
                staged = attempt(stage, None, partial(test, state), cond_fn, body, state)
                if not isinstance(staged, Obstacle):
                    return _result(staged)
                obstacle = staged
            for count in itertools.count():
                verdict = test(state)
                if obstacle and allow_array_resizing and isinstance(verdict, Tracer):
                    with decided_by([verdict]):
                        return _result(stage_while(test, advance, state, resizes=True))
                if obstacle and obstacle.error and isinstance(verdict, Tracer):
                    blame(obstacle.error, [verdict])
                    raise obstacle.error
                if obstacle and (isinstance(verdict, Tracer) or count >= obstacle.most):
                    state = _run_first([(verdict, stage_the_rest)], lambda state: state, state)
                    break
                if not verdict:
                    break
                state = advance(state)
            return _result(state)

        return run

    return decorate


def _run_first(
    cases: list[tuple[Any, Body]], default: Body | None, *args: Any, **kwargs: Any
) -> Any:
    """Calls the first function whose predicate holds, or else the default."""
    quantum.dequeue((args, kwargs))
    staging = quantum.is_staging()
    undecided = []
    for number, (predicate, function) in enumerate(cases, 1):
        if isinstance(predicate, MeasurementValue) and not staging:
            rest = cases[number:]
            otherwise = partial(_run_first, rest, default) if rest else default
            return pennylane_cond(predicate, function, otherwise)(*args, **kwargs)
        verdict = truth(predicate) if staging else bool(predicate)
        if isinstance(verdict, Tracer):
            undecided.append((verdict, function))
        elif verdict:
            default = function
            break

    def run(function: Body | None) -> Any:
        return None if function is None else converted(function)(*args, **kwargs)

    if not undecided:
        return run(default)
    predicates, functions = zip(*undecided, strict=True)
    with decided_by(predicates):
        branches = [trace_branch(lambda f=f: without_gates(run(f))) for f in (*functions, default)]  # type: ignore[misc]
        if default is None and branches[0].out_tree != branches[-1].out_tree:
            raise refusal("A cond that returns a value needs an `otherwise` branch", TypeError)
        return stage_branches(predicates, branches)


class Conditional:
    """The branches of a `cond`. Calling it runs one of them, with the same arguments."""

    def __init__(self, predicate: Any, function: Body) -> None:
        self._cases = [(predicate, function)]
        self._default: Body | None = None

    def else_if(self, pred: Any) -> Callable[[Body], "Conditional"]:
        """Decorates a branch that runs if `pred` holds and no earlier predicate does."""

        def decorate(function: Body) -> Conditional:
            self._cases.append((pred, function))
            return self

        return decorate

    def otherwise(self, function: Body) -> "Conditional":
        """Decorates the branch that runs if no predicate holds."""
        self._default = function
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _run_first(self._cases, self._default, *args, **kwargs)


def cond(pred: Any) -> Callable[[Body], Conditional]:
    """Decorates the branch that runs if `pred` holds; add others by `else_if` and `otherwise`.

    The branches return values of one structure and shape, whose types are promoted. If they return
    nothing, `otherwise` may be left out.

    >>> import qjit
    >>> @qjit.qjit
    ... def ramp(x):
    ...     @qjit.cond(x > 0)
    ...     def value():
    ...         return x
    ...
    ...     @value.otherwise
    ...     def value():
    ...         return 0
    ...
    ...     return value()
    >>> float(ramp(-2.0))
    0.0
    """
    return partial(Conditional, pred)


class Switch:
    """The branches of a `switch`. Calling it runs one of them, with the same arguments."""

    def __init__(self, index: Any, default: Body) -> None:
        self._index, self._default = index, default
        self._cases: dict[int, Body] = {}

    def branch(self, case: int) -> Callable[[Body], "Switch"]:
        """Decorates the branch that runs if the index equals `case`."""

        def decorate(function: Body) -> Switch:
            self._cases[as_integer(case)] = function
            return self

        return decorate

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        cases = [(self._index == case, function) for case, function in self._cases.items()]
        return _run_first(cases, self._default, *args, **kwargs)


def switch(index_var: Any) -> Callable[[Body], Switch]:
    """Decorates the default branch of a choice by an integer; add the cases by `branch`.

    >>> import qjit
    >>> @qjit.qjit
    ... def days(month):
    ...     @qjit.switch(month)
    ...     def length():
    ...         return 31
    ...
    ...     @length.branch(2)
    ...     def length():
    ...         return 28
    ...
    ...     return length()
    >>> int(days(2))
    28
    """
    return partial(Switch, index_var)
