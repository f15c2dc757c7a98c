"""Stages blocks of Python, which act on variables, as branches and loops, which act on values.

A place that cannot be merged (one branch leaves a string there and the other an array) is left
without a value. Most such places are never read again; reading one is an error that says why.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from qjit_frontend.autograph.places import UNDEFINED, AutoGraphError, Place, Snapshot, variable
from qjit_frontend.autograph.syntax import RESULT
from qjit_frontend.classical.staging import stage_branches, trace_branch
from qjit_frontend.classical.values import Static, freeze, thaw
from qjit_frontend.lowering.engine import from_stored, is_key
from qjit_frontend.source import refusal
from qjit_frontend.tracing import Traced, capture_cache, setting

Block = Callable[..., Any]

SNAPSHOTS: ContextVar[tuple[Snapshot, ...]] = ContextVar("snapshots", default=())
"""One for each staged block that is being traced."""


def lost_variables() -> dict[str, str]:
    """Why each variable that was left without a value has none."""
    return capture_cache().setdefault(lost_variables, {})


def _lose(place: Place, reason: str) -> None:
    subject = "The result" if place.name == RESULT else f"'{place.name}'"
    message = f"{subject} {reason}"
    if not place.is_cell:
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
    leaves, structure = jax.tree.flatten(freeze(value))
    return structure, [jax.typeof(leaf).shape for leaf in leaves]


def _zeros(aval: Any) -> Any:
    if aval.weak_type and not aval.shape:
        return aval.dtype.type(0).item()
    if not is_key(aval):
        return np.zeros(aval.shape, aval.dtype)
    with jax.ensure_compile_time_eval():  # they may be used outside the present trace
        return from_stored(np.zeros(aval.shape, np.uint64), aval)


class _Branch:
    """A traced block: its result, and what it left in the places that it changed."""

    def __init__(self, block: Block, snapshot: Snapshot, ignored: Collection[Place]) -> None:
        self.changed: dict[Place, Any] = {}
        self.values: dict[Place | None, Any] = {}

        def run() -> list[Any]:
            with _undone(snapshot):
                self.values[None] = block()
                self.changed = {p: old for p, old in snapshot.changes().items() if p not in ignored}
                self.values |= {place: place.get() for place in self.changed}
            return list(self.values.values())

        self.traced = trace_branch(run)

    def value(self, place: Place) -> Any:
        return self.values.get(place, place.get())

    def returning(self, places: Sequence[Place], models: dict[Place, Any]) -> Traced:
        """The branch with other outputs. Where it has no value it gives zeros like the model."""

        def run() -> list[Any]:
            outputs = thaw(self.traced.out_tree, self.traced.function(*self.traced.closure))
            found = dict(zip(self.values, outputs, strict=True))
            values = [found.get(place, place.get()) for place in places]
            pairs = zip(places, values, strict=True)
            return [found[None], *(_like(models[p]) if v is UNDEFINED else v for p, v in pairs)]

        is_ready = list(self.values)[1:] == places and all(
            self.value(p) is not UNDEFINED for p in places
        )
        return self.traced if is_ready else trace_branch(run)


def _like(model: Any) -> Any:
    leaves, structure = jax.tree.flatten(freeze(model))
    return thaw(structure, [_zeros(jax.typeof(leaf)) for leaf in leaves])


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


def stage_if(statement: Statement, predicate: Any, *blocks: Block) -> Any:
    """Runs the first block if the traced predicate holds, else the second; gives its result."""
    snapshot, ignored = Snapshot(*statement.code), statement.unset_temporaries()
    branches = [_Branch(block, snapshot, ignored) for block in blocks]
    flag = statement.jump and statement.place(statement.jump)
    jumps = [isinstance(flag, Place) and branch.value(flag) is True for branch in branches]
    merged, models, settled, lost = [], {}, {}, {}
    for place in {**branches[0].changed, **branches[1].changed}:
        first, second = values = [branch.value(place) for branch in branches]
        missing = [jump for value, jump in zip(values, jumps, strict=True) if value is UNDEFINED]
        if isinstance(first, bool | int | str) and Static(first) == Static(second):
            settled[place] = first
        elif missing and not (len(missing) == 1 and (missing[0] or place.name == RESULT)):
            lost[place] = "is not given a value by every branch of this `if`"
        elif not missing and _layout(first) != _layout(second):
            lost[place] = "has different shapes or types in the branches of this `if`"
        else:
            merged.append(place)
            models[place] = second if first is UNDEFINED else first
    result, *values = stage_branches([predicate], [b.returning(merged, models) for b in branches])
    for place, value in (*zip(merged, values, strict=True), *settled.items()):
        place.set(value)
    for place, reason in lost.items():
        _lose(place, reason)
    return result


class _Again(BaseException):
    """Tracing a loop's body has shown that its state is not what was assumed."""


def stage_loop(
    statement: Statement, stage: Callable[[Block, Block, list[Any]], list[Any]], test: Block
) -> None:
    """Stages a loop by `stage(step, check, state)`, whose state is the places that it changes.

    `step(*arguments, state)` runs the body on the arguments and gives the next state, and
    `check(state)` gives `test()`.
    """
    snapshot, ignored = Snapshot(*statement.code), statement.unset_temporaries()
    body, places = statement.code[0], map(statement.place, statement.assigned)
    # A list or dict may be only updated in place. If it is replaced, the snapshot will show it.
    carried = {
        p: p.get()
        for p in places
        if p.get() is not UNDEFINED and not isinstance(p.get(), list | dict)
    }
    lost: list[Place] = []

    def enter(state: Sequence[Any]) -> None:
        for place, value in zip(carried, state, strict=True):
            place.set(value)
        for place in lost:
            _lose(place, "changes its shape or type in this loop")

    def step(*arguments: Any) -> list[Any]:
        *leading, state = arguments
        with _undone(snapshot):
            enter(state)
            body(*leading)
            before = len(carried), len(lost)
            for place, old in snapshot.changes().items():
                if not (place in carried or place in lost or place in ignored):
                    carried[place] = _like(place.get()) if old is UNDEFINED else old
            for place, first in list(carried.items()):
                if _layout(first) != _layout(place.get()):
                    del carried[place]
                    lost.append(place)
            if before != (len(carried), len(lost)):
                raise _Again
            return [place.get() for place in carried]

    def check(state: Sequence[Any]) -> Any:
        with _undone(snapshot):
            enter(state)
            return test()

    while True:
        try:
            return enter(stage(step, check, list(carried.values())))
        except _Again:
            continue
