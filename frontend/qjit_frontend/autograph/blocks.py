"""Stages blocks of Python, which act on variables, as branches and loops, which act on values.

A place that cannot be merged (one branch leaves a string there and the other an array) is left
without a value. Most such places are never read again; reading one is an error that says why.
"""

import copy
import dis
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from qjit_frontend.autograph.places import AutoGraphError, changes
from qjit_frontend.autograph.speculation import prefer_python
from qjit_frontend.autograph.syntax import RESULT
from qjit_frontend.classical.staging import replay, stage_branches, trace_branch
from qjit_frontend.classical.values import Layout, Static, freeze
from qjit_frontend.lowering.engine import from_stored, is_key, stored_dtype
from qjit_frontend.quantum.capture.conditional_results import blanked, packed, unpacked
from qjit_frontend.quantum.capture.recorder import active_recorder
from qjit_frontend.tracing.attempts import need_for_iterators, need_python
from qjit_frontend.tracing.blame import decided_by
from qjit_frontend.tracing.functions import Traced
from qjit_frontend.tracing.snapshot import UNDEFINED, Place, Snapshot, variable
from qjit_frontend.tracing.source import is_user_file, refusal
from qjit_frontend.tracing.state import capture_cache, setting

Block = Callable[..., Any]

SNAPSHOTS: ContextVar[tuple[Snapshot, ...]] = ContextVar("snapshots", default=())
"""One for each staged block that is being traced."""


def lost_variables() -> dict[str, str]:
    """Why each variable that was left without a value has none."""
    return capture_cache().setdefault(lost_variables, {})


@contextmanager
def explaining_lost_variables() -> Iterator[None]:
    """For reading a variable that a compiled branch or loop left without a value, says why."""
    try:
        yield
    except NameError as error:
        name = re.search(r"'(\w+)'", str(error))
        if not (reason := name and lost_variables().get(name[1])):
            raise
        raise AutoGraphError(reason).with_traceback(error.__traceback__) from None


def _lose(place: Place, reason: str) -> None:
    subject = "The result" if place.name == RESULT else f"'{place.name}'"
    message = f"{subject} {reason}"
    if not place.is_cell or place.name == RESULT:  # having none would mean that nothing returned
        raise refusal(message, AutoGraphError)
    lost_variables()[place.name] = str(refusal(message))
    place.set(UNDEFINED)


@contextmanager
def _undone(snapshot: Snapshot) -> Iterator[None]:
    try:
        with setting(SNAPSHOTS, (*SNAPSHOTS.get(), snapshot)):
            yield
    finally:
        snapshot.restore()


def _layout(value: Any) -> tuple[Any, list[Any]]:
    """What two values must share to be merged."""
    frozen = freeze(value)
    return frozen.layout, [jax.typeof(leaf).shape for leaf in frozen.numbers]


def _zeros(aval: Any) -> Any:
    if aval.weak_type and not aval.shape:
        return aval.dtype.type(0).item()
    if not is_key(aval):
        return np.zeros(aval.shape, aval.dtype)
    with jax.ensure_compile_time_eval():  # they may be used outside the present trace
        return from_stored(np.zeros(aval.shape, stored_dtype(aval)), aval)


def _is_from_raise(error: Exception) -> bool:
    """Whether a `raise` of the user's threw it, as opposed to code that could not be traced."""
    last: Any = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    code = last.tb_frame.f_code
    return (
        is_user_file(code.co_filename)
        and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


def _raise_at_run_time(error: Exception) -> None:
    def throw() -> None:
        raise copy.copy(error)

    jax.debug.callback(throw)


class _Branch:
    """A traced block: what it left in the places that it changed, and under None its result."""

    def __init__(self, block: Block, snapshot: Snapshot, ignored: Collection[Place]) -> None:
        self.values: dict[Any, Any] = {}
        self.error: Exception | None = None

        def run() -> list[Any]:
            with _undone(snapshot):
                try:
                    result = block()
                except Exception as error:
                    if not _is_from_raise(error):
                        raise
                    prefer_python("it may raise")
                    self.error = error
                    _raise_at_run_time(error)
                    return []
                changed = [place for place in changes(snapshot) if place not in ignored]
                self.values = {None: result} | {place: place.get() for place in changed}
            return list(self.values.values())

        self.traced = trace_branch(run)

    def value(self, place: Place | None) -> Any:
        if self.error is not None or place in self.values or place is None:
            return self.values.get(place, UNDEFINED)
        return place.get()

    def returning(self, models: dict[Any, Any]) -> Traced:
        """The branch with these places as its outputs; zeros like the model where it has none."""
        if list(self.values) == list(models) and all(
            v is not UNDEFINED for v in self.values.values()
        ):
            return self.traced

        def run() -> list[Any]:
            outputs = replay(self.traced)
            found = dict(zip(self.values, outputs, strict=True))
            values = {place: found.get(place, self.value(place)) for place in models}
            return [
                _like(models[p]) if value is UNDEFINED else value for p, value in values.items()
            ]

        return trace_branch(run)


def _like(model: Any) -> Any:
    frozen = freeze(blanked(model))
    return frozen.layout.fill(_zeros(jax.typeof(leaf)) for leaf in frozen.numbers)


@dataclass(frozen=True)
class Statement:
    """What the rewriter knows of an `if` or a loop."""

    code: Sequence[Block]
    """The user's code in it. The first function shares all the variables that it assigns."""
    assigned: Sequence[str] = ()
    temporaries: Sequence[str] = ()
    """The variables that no code outside it reads."""
    jump: str = ""
    """The flag that ends the loop, or that skips the code after the `if`."""

    def place(self, name: str) -> Place:
        return variable(self.code[0], name)

    def unset_temporaries(self) -> set[Place]:
        return {place for place in map(self.place, self.temporaries) if place.get() is UNDEFINED}

    def has_jumped(self) -> Any:
        return self.place(self.jump).get() if self.jump else False

    def is_left_by(self, branch: _Branch) -> bool:
        jumps = bool(self.jump) and branch.value(self.place(self.jump)) is True
        return jumps or branch.error is not None


def stage_if(statement: Statement, predicate: Any, *blocks: Block) -> Any:
    """Runs the first block if the traced predicate holds, else the second; gives its result."""
    with decided_by([predicate]):
        return _stage_if(statement, predicate, blocks)


def _stage_if(statement: Statement, predicate: Any, blocks: Sequence[Block]) -> Any:
    snapshot, ignored = Snapshot(*statement.code), statement.unset_temporaries()
    need_for_iterators(snapshot, [predicate])
    branches = [_Branch(block, snapshot, ignored) for block in blocks]
    if all(branch.error is not None for branch in branches):
        stage_branches([predicate], [branch.traced for branch in branches])
        raise branches[0].error  # type: ignore[misc]  # nothing that follows can run
    results = [branch.value(None) for branch in branches if branch.error is None]
    models: dict[Any, Any] = {None: results[0]}
    settled, lost = {}, {}
    for place in filter(None, {**branches[0].values, **branches[1].values}):
        # A branch that jumps away need not define what the code that it skips will read.
        values = [
            branch.value(place)
            for branch in branches
            if branch.value(place) is not UNDEFINED
            or not (place.name == RESULT or statement.is_left_by(branch))
        ]
        if not values or any(value is UNDEFINED for value in values):
            lost[place] = "is not given a value by every branch of this `if`"
        elif _layout(blanked(values[0])) != _layout(blanked(values[-1])):
            lost[place] = "has different shapes or types in the branches of this `if`"
        elif isinstance(values[0], int) and Static(values[0]) == Static(values[-1]):
            settled[place] = values[0]
        else:
            models[place] = values[0]
    merged = stage_branches([predicate], [branch.returning(models) for branch in branches])
    for place, value in (*zip(models, merged, strict=True), *settled.items()):
        if place is not None:
            place.set(value)
    for place, reason in lost.items():
        _lose(place, reason)
    return merged[0]


class _Again(BaseException):
    """Tracing a loop's body has shown that its state is not what was assumed."""


class _Returned:
    """What a loop's body returns. That ends the loop, and no loop starts after a return."""

    def __init__(self, statement: Statement) -> None:
        self.places = [statement.place(RESULT)] if RESULT in statement.assigned else []
        self.zeros: list[Any] = []
        self._layout: Layout | None = None

    def forget(self) -> None:
        for place in self.places:
            place.set(UNDEFINED)

    def numbers(self) -> list[Any]:
        """Those of it that leave the body. Measurements are new objects in each trace."""
        if not self.places or (value := self.places[0].get()) is UNDEFINED:
            return []
        frozen = freeze(packed(value))
        self._layout = frozen.layout
        if len(self.zeros) != len(frozen.numbers):
            self.zeros = [_zeros(jax.typeof(leaf)) for leaf in frozen.numbers]
            raise _Again
        return frozen.numbers

    def restore(self, numbers: list[Any]) -> None:
        if self._layout is not None:
            self.places[0].set(unpacked(self._layout.fill(numbers)))


def stage_loop(
    statement: Statement, stage: Callable[[Block, Block, list[Any]], list[Any]], test: Block
) -> None:
    """Stages a loop by `stage(step, check, state)`, whose state is the places that it changes.

    `step(*thunks, state)` runs the body on the thunks' values and gives the next state, and
    `check(state)` gives `test()`.
    """
    snapshot, ignored = Snapshot(*statement.code), statement.unset_temporaries()
    if snapshot.reaches_any(Iterator):  # a snapshot cannot rewind one
        need_python("it can reach an iterator")
    body, returned = statement.code[0], _Returned(statement)
    places = [statement.place(name) for name in statement.assigned if name != RESULT]
    ignored.update(returned.places)
    # A list or dict may be only updated in place. If it is replaced, the snapshot will show it.
    carried = {
        p: p.get()
        for p in places
        if p.get() is not UNDEFINED and not isinstance(p.get(), list | dict)
    }
    lost: list[Place] = []
    is_arithmetic = (
        {int} <= {type(value) for value in carried.values()} <= {int, bool}
        and not snapshot.reaches_any(jax.core.Tracer)
        and active_recorder() is None
    )

    def enter(state: Sequence[Any]) -> None:
        for place, value in zip(carried, state[: len(carried)], strict=True):
            place.set(value)
        for place in lost:
            _lose(place, "changes its shape or type in this loop")

    def step(*arguments: Any) -> list[Any]:
        *leading, state = arguments
        with _undone(snapshot):
            enter(state)
            returned.forget()
            with explaining_lost_variables():
                body(*(argument() for argument in leading))
            before = len(carried), len(lost)
            for place, old in changes(snapshot).items():
                if not (place in carried or place in lost or place in ignored):
                    carried[place] = _like(place.get()) if old is UNDEFINED else old
            for place, first in list(carried.items()):
                if _layout(first) != _layout(place.get()):
                    del carried[place]
                    lost.append(place)
            if before != (len(carried), len(lost)):
                raise _Again
            results = [*(place.get() for place in carried), *returned.numbers()]
            if is_arithmetic and all(
                jax.typeof(x).dtype.kind in "ib" for x in freeze(results).numbers
            ):
                prefer_python("Python's integers never overflow, and can serve as sizes")
            return results

    def check(state: Sequence[Any]) -> Any:
        with _undone(snapshot):
            enter(state)
            return test()

    while True:
        try:
            state = stage(step, check, [*carried.values(), *returned.zeros])
        except _Again:
            continue
        enter(state)
        return returned.restore(state[len(carried) :])
