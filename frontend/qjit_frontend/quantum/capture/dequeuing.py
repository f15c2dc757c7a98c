"""Operators that are made outside a loop or a branch, and wrapped inside it.

PennyLane takes an operator off its queue when another is made of it, so it is applied where it was
made only if that body never runs. The body holds a `dequeue` equation. Where it is not certain to
be reached, the classical part of the function is run ahead to find out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from qjit_frontend.compat.jax import scan_counts
from qjit_frontend.lowering.control import split
from qjit_frontend.quantum.primitives import Entry, apply, bodies, equations, has_gates
from qjit_frontend.tracing.functions import Function, Traced, rebind, trace
from qjit_frontend.tracing.source import refusal


class _Unknown(IntEnum):
    """Stands for a value that cannot be computed ahead."""

    MEASURED = 1
    OTHER = 2


def _unknown_in(values: Sequence[Any]) -> _Unknown | None:
    return max((x for x in values if isinstance(x, _Unknown)), default=None)


def _dequeued(among: Sequence[JaxprEqn]) -> list[Entry]:
    found = [e.params["entry"] for e in equations(among) if e.primitive.name == "dequeue"]
    return [entry for entry in dict.fromkeys(found) if entry.alive]


def _is_certain(function: Function, entry: Entry) -> bool:
    def reaches(equation: JaxprEqn) -> bool:
        name, params = equation.primitive.name, equation.params
        if name == "dequeue":
            return params["entry"] is entry
        inner = [_is_certain(body, entry) for body in bodies(equation)]
        if name == "for_loop":
            bounds = [int(x.val) for x in equation.invars[:3] if isinstance(x, Literal)]
            return inner[0] and len(bounds) == 3 and bool(range(*bounds))
        return bool(inner) and all(inner) and params.get("length") != 0

    return any(map(reaches, filter(has_gates, function.jaxpr.eqns)))


def _evaluate(function: Function, operands: Sequence[Any], step: Callable[..., Any]) -> list[Any]:
    known = dict(zip(function.jaxpr.constvars, function.constants, strict=True))
    known.update(zip(function.inputs, operands, strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else known[atom]

    for equation in function.jaxpr.eqns:
        results = step(equation, *map(read, equation.invars))
        known.update(zip(equation.outvars, results, strict=True))
    return [*map(read, function.jaxpr.outvars)]


class _Rehearsal:
    """Runs functions without their gates. `reached` tells if one has dequeued the entry."""

    def __init__(self, entry: Entry, reached: Any = False) -> None:
        self.entry, self.reached = entry, reached

    def run(self, function: Any, operands: Sequence[Any]) -> list[Any]:
        return _evaluate(Function.of(function), operands, self._step)

    def _step(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        name, unknown = equation.primitive.name, _unknown_in(operands)
        if name == "dequeue":
            self.reached |= equation.params["entry"] is self.entry
            return []
        if not (equation.effects or unknown):
            return rebind(equation, *operands)
        if has_gates(equation) and name in _STEPS:
            return _STEPS[name](self, equation, *operands)
        if name == "measure":
            return [_Unknown.MEASURED]
        return self._skip(equation, None if equation.effects else unknown)

    def _skip(self, equation: JaxprEqn, result: _Unknown | None = None) -> list[Any]:
        if self.entry in _dequeued([equation]):
            raise _undecidable(self.entry)
        return [result or _Unknown.OTHER] * len(equation.outvars)

    def _choose(self, equation: JaxprEqn, index: Any, operands: Sequence[Any]) -> list[Any]:
        if index is _Unknown.MEASURED:  # PennyLane records such a branch on a queue of its own
            return [index] * len(equation.outvars)
        if isinstance(index, _Unknown):
            return self._skip(equation)
        rehearsals = [_Rehearsal(self.entry) for _ in operands]
        found = [*map(_Rehearsal.run, rehearsals, bodies(equation), operands)]
        self.reached |= jnp.array([each.reached for each in rehearsals])[index]
        return [
            _unknown_in(options) or lax.select_n(index, *_typed(options, [result] * len(options)))
            for result, *options in zip(equation.outvars, *found, strict=True)
        ]

    def _branch(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        counts = [len(function.inputs) for function in equation.params["branches"][:-1]]
        predicates, *closures = split(operands, len(counts), *counts)
        index = _unknown_in(predicates) or jnp.array([*predicates, True]).argmax()
        return self._choose(equation, index, closures)

    def _cond(self, equation: JaxprEqn, index: Any, *operands: Any) -> list[Any]:
        return self._choose(equation, index, [operands] * len(equation.params["branches"]))

    def _loop(
        self,
        equation: JaxprEqn,
        body: Function,
        goes_on: Callable[[Any, list[Any]], Any],
        operands_of: Callable[[Any, list[Any]], list[Any]],
        carried: list[Any],
    ) -> list[Any]:
        """Both functions take the number of iterations so far, and the carried values."""
        lost = {i: x for i, x in enumerate(carried) if isinstance(x, _Unknown)}

        def whole(kept: dict[int, Any]) -> list[Any]:
            return [lost.get(i) or kept[i] for i in range(len(carried))]

        def known(values: Sequence[Any]) -> dict[int, Any]:
            typed = _typed(values[: len(carried)], equation.outvars)
            return {i: x for i, x in enumerate(typed) if i not in lost}

        def test(state: Any) -> Any:
            if isinstance(verdict := goes_on(state[0], whole(state[2])), _Unknown):
                raise _EndlessError
            return verdict

        def iterate(state: Any) -> Any:
            inner = _Rehearsal(self.entry, state[1])
            kept = known(inner.run(body, operands_of(state[0], whole(state[2]))))
            if more := {i: x for i, x in kept.items() if isinstance(x, _Unknown)}:
                raise _LostError(more)
            return state[0] + 1, inner.reached, kept

        while True:
            try:
                start = 0, self.reached, known(carried)
                _, self.reached, kept = lax.while_loop(partial(test), partial(iterate), start)
            except _LostError as error:
                lost |= error.args[0]
            except _EndlessError:
                first = goes_on(0, carried)
                if isinstance(first, _Unknown) or not _is_certain(body, self.entry):
                    return self._skip(equation)
                self.reached |= first
                return [_Unknown.OTHER] * len(equation.outvars)
            else:
                return whole(kept) + [_Unknown.OTHER] * (len(equation.outvars) - len(carried))

    def _for_loop(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        bounds, closure, carried = split(operands, 3, len(operands) - 3 - len(equation.outvars))
        if _unknown_in(bounds):
            return self._skip(equation)
        start, stop, step = bounds
        return self._loop(
            equation,
            equation.params["body"],
            lambda k, _: (stop - start - k * step) * jnp.sign(step) > 0,
            lambda k, carried: [*closure, start + k * step, *carried],
            carried,
        )

    def _while(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        names = ("test", "body") if "test" in equation.params else ("cond_jaxpr", "body_jaxpr")
        test, body = (Function.of(equation.params[name]) for name in names)
        counts = [len(function.inputs) - len(equation.outvars) for function in (test, body)]
        for_test, for_body, carried = split(operands, *counts)
        return self._loop(
            equation,
            body,
            lambda _, carried: _Rehearsal(self.entry).run(test, [*for_test, *carried])[0],
            lambda _, carried: [*for_body, *carried],
            carried,
        )

    def _scan(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        length, is_reversed = equation.params["length"], equation.params["reverse"]
        constants, carried, inputs = split(operands, *scan_counts(equation.params))

        def operands_of(k: Any, carried: list[Any]) -> list[Any]:
            k = length - 1 - k if is_reversed else k
            return [*constants, *carried, *(_unknown_in([x]) or jnp.asarray(x)[k] for x in inputs)]

        (body,) = bodies(equation)
        return self._loop(equation, body, lambda k, _: k < length, operands_of, carried)

    def _call(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        return self.run(bodies(equation)[0], operands)


class _LostError(Exception):
    """More of a loop's values have turned out to be unknown."""


class _EndlessError(Exception):
    """When a loop ends is unknown."""


_STEPS: dict[str, Callable[..., list[Any]]] = {
    "for_loop": _Rehearsal._for_loop,
    "branch": _Rehearsal._branch,
    "cond": _Rehearsal._cond,
    "scan": _Rehearsal._scan,
    **dict.fromkeys(("while_loop", "while"), _Rehearsal._while),
    **dict.fromkeys(("subroutine", "jit", "remat2"), _Rehearsal._call),
}


def _typed(values: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
    pairs = zip(values, variables, strict=False)
    return [_unknown_in([x]) or jnp.asarray(x, variable.aval.dtype) for x, variable in pairs]


def _undecidable(entry: Entry) -> Exception:
    return refusal(
        f"{entry.item.name} is applied here only if a later loop or branch does not wrap it, which "
        "cannot be known in time; make it inside that body, or under qml.QueuingManager."
        "stop_recording()",
        line=entry.line,
    )


def _uncertain(function: Function) -> list[Entry]:
    """Settles the function's own entries that are certain to be dequeued, and gives the others."""
    runs = [e.params["run"] for e in function.jaxpr.eqns if e.primitive.name == "operators"]
    own = {entry for run in runs for entry in run.entries}
    entries = [entry for entry in _dequeued(function.jaxpr.eqns) if entry in own]
    for entry in entries:
        entry.alive = not _is_certain(function, entry)
    return [entry for entry in entries if entry.alive]


def settled(traced: Traced) -> Traced:
    """A function whose own operators are applied unless one of its bodies will dequeue them."""
    function = traced.function
    entries = _uncertain(function)
    if not entries:
        return traced

    def replay(*arguments: Any) -> Any:
        operands = [*traced.closure, *arguments]
        rehearsals = {entry: _Rehearsal(entry) for entry in entries}
        for rehearsal in rehearsals.values():
            rehearsal.run(function, [*map(lax.stop_gradient, operands)])

        def step(equation: JaxprEqn, *values: Any) -> list[Any]:
            run = equation.params["run"] if equation.primitive.name == "operators" else None
            if run is None or rehearsals.keys().isdisjoint(run.entries):
                return rebind(equation, *values)
            items = run.frozen.thaw([entry.item for entry in run.entries], values)
            for entry, item in zip(run.entries, items, strict=True):
                applied = partial(apply, [replace(entry, item=item)])
                if entry in rehearsals:
                    lax.cond(rehearsals[entry].reached, lambda: None, applied)
                else:
                    applied()
            return []

        return traced.out_tree.unflatten(_evaluate(function, operands, step))

    return trace(replay, [variable.aval for variable in function.jaxpr.invars], function.name)


def settle_the_rest(function: Function) -> None:
    """For operators that were made in a body of JAX's own, or in one that had already ended."""
    for equation in equations(function.jaxpr.eqns):
        for body in bodies(equation):
            for entry in _uncertain(body):
                raise _undecidable(entry)
    for entry in _dequeued(function.jaxpr.eqns):
        entry.alive = False
