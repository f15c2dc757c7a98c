"""What rewritten code calls in place of Python's control flow.

Each operator does just what Python would, unless a value that decides it is being traced.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from qjit_frontend import quantum
from qjit_frontend.autograph.blocks import Block, Statement, stage_if, stage_loop
from qjit_frontend.autograph.items import Attribute, item, store  # noqa: F401  (operators too)
from qjit_frontend.autograph.iterables import (
    REPLACEMENTS,
    Indexed,
    in_python,
    indexed,
    live,  # noqa: F401  (an operator too)
)
from qjit_frontend.autograph.places import AutoGraphError
from qjit_frontend.autograph.speculation import prefer_python, speculate
from qjit_frontend.classical import values
from qjit_frontend.classical.staging import stage_branches, stage_for, stage_while, trace_branch
from qjit_frontend.tracing.attempts import need_for_iterators, need_python
from qjit_frontend.tracing.blame import decided_by
from qjit_frontend.tracing.numbers import as_number, joined, python_number, range_of
from qjit_frontend.tracing.snapshot import RANDOM_GENERATORS, Snapshot
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import CONVERTER, converted

key = np.s_
_ENDLESS = 1000
"""An iterator that gives this many items after a `break` that may be taken is not followed."""


def _is_on() -> bool:
    return CONVERTER.get() is not None and quantum.is_staging()


def _is_traced(value: Any) -> bool:
    return isinstance(value, Tracer) and _is_on()


def truth(value: Any) -> Any:
    return values.truth(value) if _is_on() else bool(value)


def if_stmt(test: Any, then: Block, otherwise: Block, **details: Any) -> Any:
    verdict = truth(test)
    if isinstance(verdict, Tracer):
        return stage_if(Statement([then, otherwise], **details), verdict, then, otherwise)
    return then() if verdict else otherwise()


def if_exp(test: Any, then: Block, otherwise: Block) -> Any:
    return if_stmt(test, then, otherwise)


def and_(first: Any, second: Block) -> Any:
    if _is_traced(first) and first.size != 1:
        return jnp.logical_and(first, second())
    return if_exp(first, second, lambda: first)


def or_(first: Any, second: Block) -> Any:
    if _is_traced(first) and first.size != 1:
        return jnp.logical_or(first, second())
    return if_exp(first, lambda: first, second)


def not_(value: Any) -> Any:
    if _is_traced(value):
        return jnp.logical_not(value)
    verdict = truth(value)
    return ~verdict if isinstance(verdict, Tracer) else not verdict


def compare(left: Any, relation: Block, operand: Block, *more: Block) -> Any:
    """A chain of comparisons: each relation is followed by the thunk of its right side."""
    right = operand()
    verdict = relation(left, right)
    return and_(verdict, lambda: compare(right, *more)) if more else verdict


def while_stmt(test: Block, body: Block, **details: Any) -> None:
    loop = Statement([body, test], **details)

    def goes_on() -> Any:
        return and_(not_(loop.has_jumped()), lambda: truth(test()))

    def stage() -> None:
        stage_loop(
            loop, lambda step, check, state: stage_while(check, step, state, loop.code), goes_on
        )

    def run_and_stage() -> None:
        body()
        if not isinstance(stopped := loop.has_jumped(), Tracer):
            return None if stopped else stage()
        return stage_if(replace(loop, jump=""), ~stopped, stage, lambda: None)

    most = speculate(stage, None, goes_on, loop.code) if _is_on() else math.inf
    if most is None:
        return None
    while not isinstance(verdict := goes_on(), Tracer):
        if not verdict:
            return None
        if (most := most - 1) < 0:
            return run_and_stage()
        body()
    # This test has been made, and may have measured a qubit: it must not be made again.
    return stage_if(replace(loop, jump=""), verdict, run_and_stage, lambda: None)


def _stage_for(loop: Statement, items: Indexed) -> None:
    def counted(step: Block, _: Block, state: list[Any]) -> Any:
        return stage_for(
            items.bounds,
            lambda k, state: step(partial(items.item, k), state),
            state,
            code=loop.code,
        )

    def until_stopped(step: Block, check: Block, state: list[Any]) -> Any:
        length = items.length
        if not items.is_static:
            need_for_iterators(Snapshot(*loop.code), items.bounds)
        with decided_by([length]):
            return stage_while(
                lambda pair: jnp.logical_and(pair[0] < length, check(pair[1])),
                lambda pair: (pair[0] + 1, step(partial(items.nth, pair[0]), pair[1])),
                (0, state),
                loop.code,
            )[1]

    stage_loop(loop, until_stopped if loop.jump else counted, lambda: not_(loop.has_jumped()))


def for_stmt(iterable: Any, body: Block, **details: Any) -> None:
    loop = Statement([body], **details)
    if _is_on() and (items := indexed(iterable)) is not None:
        if not items.is_static:
            _stage_for(loop, items)
            return
        if speculate(partial(_stage_for, loop, items), items.length, lambda: True, body) is None:
            return
    source = in_python(iterable)
    for count, value in enumerate(source):
        if not isinstance(stopped := loop.has_jumped(), Tracer):
            body(value)
        elif count < _ENDLESS or isinstance(source, Sized):
            stage_if(replace(loop, jump=""), ~stopped, partial(body, value), lambda: None)
        else:
            message = "A loop that ends at run time must be over a range, an array or a list"
            raise refusal(message, AutoGraphError)
        if loop.has_jumped() is True:
            return


def is_(left: Any, right: Any) -> Any:
    if isinstance(right, int) and _is_traced(left) and _may_be_from_python(left):
        prefer_python("`is` needs Python's own value")
        return (left.dtype == np.bool_) == isinstance(right, bool) and left == right
    return left is right


def is_in(value: Any, collection: Any) -> Any:
    if _is_traced(value) and isinstance(collection, tuple | list | set | frozenset | range):
        prefer_python("`in` needs Python's own value")
        return _any(value == other for other in collection)
    return value in collection


def _decided_by(decisive: bool, iterable: Iterable[Any]) -> Any:
    """`any` if `decisive` is True, and `all` if it is False."""
    undecided = []
    for verdict in map(truth, iterable):
        if isinstance(verdict, Tracer):
            undecided.append(verdict)
        elif verdict is decisive:
            return decisive
    combine: Any = jnp.logical_or if decisive else jnp.logical_and
    return reduce(combine, undecided) if undecided else not decisive


def selected(
    consumer: Block, pairs: Iterable[tuple[Any, Block]], *rest: Any, is_list: bool = False
) -> Any:
    """`sum`, `any` or `all` of the values of the thunks whose tests hold."""

    def chosen(verdict: Any, value: Block) -> Any:
        if consumer is not sum:
            return if_exp(verdict, lambda: truth(value()), lambda: consumer is all)
        traced = trace_branch(value)
        zeros = [jnp.zeros_like(aval) for aval in traced.function.out_avals]
        nothing = trace_branch(lambda: values.thaw(traced.out_tree, zeros))
        return stage_branches([verdict], [traced, nothing])

    def items() -> Iterator[Any]:
        for test, value in pairs:
            if isinstance(verdict := truth(test), Tracer) and consumer in (sum, any, all):
                yield chosen(verdict, value)
            elif verdict:
                yield value()

    return callee(consumer)(list(items()) if is_list else items(), *rest)


def handler_of(error: Any, *kinds: Any) -> int:
    """Which of the handlers for these classes takes an exception, counted from 1; or else 0."""
    raised = error if isinstance(error, type) else type(error)
    return next((k for k, kind in enumerate(kinds, 1) if issubclass(raised, kind)), 0)


def _extreme(builtin: Block, by_jax: Block, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not args:
        return builtin(*args, **kwargs)
    items = args if len(args) > 1 else list(args[0])
    if not any(map(_is_traced, items)):
        return builtin(items)
    return as_number(reduce(by_jax, items), joined([*map(range_of, items)]))


def _number(kind: type, value: Any = 0, *args: Any, **kwargs: Any) -> Any:
    if not _is_traced(value):
        return kind(value, *args, **kwargs)
    prefer_python("int() or float() gives a Python number")
    if range_of(value):
        return python_number(value, kind)
    return jnp.reshape(value, ()).astype(kind)


_any = partial(_decided_by, True)
_ON_TRACERS = {
    id(any): _any,
    id(all): partial(_decided_by, False),
    id(max): partial(_extreme, max, jnp.maximum),
    id(min): partial(_extreme, min, jnp.minimum),
    id(int): partial(_number, int),
    id(float): partial(_number, float),
    id(bool): lambda value=False: truth(value),
}
_STATEFUL = {id(f) for f in (next, input, time.time, time.perf_counter, np.random.default_rng)}
_INSPECTING = {id(f) for f in (print, str, repr, format, isinstance, type, id)}


def callee(function: Any) -> Any:
    """What to call in place of a function."""
    owner = getattr(function, "__self__", None)
    if id(function) in _STATEFUL or isinstance(owner, RANDOM_GENERATORS):
        need_python("a call has a state of its own")
    elif function is print:
        prefer_python("it prints")
    elif id(function) in _INSPECTING or isinstance(owner, str):
        return lambda *args, **kwargs: function(*map(shown, args), **kwargs)
    return _ON_TRACERS.get(id(function)) or converted(function)


def iterable(function: Any) -> Any:
    """What to call in place of a function at the head of a `for`."""
    return REPLACEMENTS.get(id(function)) or callee(function)


def _may_be_from_python(value: Any) -> bool:
    """Whether a traced value may be one that Python would have had as a number or a bool."""
    is_scalar = isinstance(value, Tracer) and not value.shape
    return is_scalar and (value.weak_type or value.dtype == np.bool_)


def shown(value: Any) -> Any:
    """A value whose text or type is looked at."""
    if any(map(_may_be_from_python, value if type(value) in (tuple, list) else [value])):
        prefer_python("a value's text or type is looked at")
    return value
