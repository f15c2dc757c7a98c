"""Compiles the branches of a function whose source is gone, by running it once for each path."""

import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import jax

from qjit_frontend.classical.staging import replay, stage_branches, trace_branch
from qjit_frontend.classical.values import truth
from qjit_frontend.compat.jax import replace_tracer_methods
from qjit_frontend.tracing.snapshot import Snapshot
from qjit_frontend.tracing.source import is_user_file
from qjit_frontend.tracing.state import CONVERTER, setting

_MOST_TESTS = 8
"""On one path. There may be two to the power of this many paths."""
_ANSWERS: ContextVar[Iterator[bool] | None] = ContextVar("answers", default=None)


class _Fork(BaseException):
    """The path has come to a test for which it has no answer."""


def _answer(plain: Callable[..., bool], tracer: Any) -> bool:
    if not is_user_file(sys._getframe(2).f_code.co_filename):
        return plain(tracer)
    if (answer := next(_ANSWERS.get() or iter(()), None)) is None:
        raise _Fork(tracer)
    return answer


replace_tracer_methods({"__bool__": _answer}, lambda: _ANSWERS.get() is not None)


def _from(answers: list[bool], run: Callable[[], Any], snapshot: Snapshot, error: Exception) -> Any:
    forks = []

    def until_fork() -> Any:
        try:
            with setting(_ANSWERS, iter(answers)), setting(CONVERTER, None):
                return run()
        except _Fork as fork:
            forks.append(fork)
            return truth(*fork.args)

    traced = trace_branch(until_fork)
    # What comes before a test runs again on both of its paths.
    is_repeated = forks and (traced.function.jaxpr.effects or len(answers) == _MOST_TESTS)
    if is_repeated or snapshot.changed():
        raise error
    if not forks:
        return replay(traced)
    paths = [partial(_from, [*answers, x], run, snapshot, error) for x in (True, False)]
    return stage_branches([replay(traced)], [*map(trace_branch, paths)])


def path_by_path(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        snapshot = Snapshot(function, args, kwargs)
        try:
            return function(*args, **kwargs)
        except jax.errors.TracerBoolConversionError as error:
            return _from([], lambda: function(*args, **kwargs), snapshot, error)

    return call
