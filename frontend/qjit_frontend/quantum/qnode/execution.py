"""The code around a traced quantum function: its measurements, branches, shots and batch.

All of it is written with JAX, and so is compiled and differentiated like the user's own code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray, Tracer
from pennylane.measurements import Shots

from qjit_frontend.derivatives.primitive import map_as_a_whole
from qjit_frontend.mpi.primitives import Communicator, shared
from qjit_frontend.quantum.measurements import readout
from qjit_frontend.quantum.measurements.averages import Moments, finish
from qjit_frontend.quantum.measurements.custom import processed
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.measurements.sampling import Draws, Tally, finish_shots, take_shots
from qjit_frontend.quantum.primitives import (
    INTEGER,
    Method,
    Settings,
    check,
    inline,
    instruction,
    register_p,
    seed_p,
)
from qjit_frontend.quantum.qnode.frames import Replay, results_of_outcomes
from qjit_frontend.quantum.tracer_substitution import Frozen
from qjit_frontend.tracing.functions import Traced, trace
from qjit_frontend.tracing.state import capture_cache
from qjit_passes.ir.attributes import Line
from qjit_passes.ops import Mpi, Quantum

_REAL = ShapedArray((), np.float64)
_MOST_ROUNDS = 2**17
_MOST_PARTS = 16
_MOST_QUBITS_ON_ONE_THREAD = 15
_JOINS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(
        ("sample", "value"), lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])
    ),
    **dict.fromkeys(("expval", "probs"), lambda x: x.mean(axis=0)),
    "counts": lambda pair: (pair[0][0], pair[1].sum(axis=0)),
}
"""The result for all the shots, from those for equal parts of them."""


class Outcomes(Enum):
    """What becomes of the outcomes of mid-circuit measurements."""

    NONE = auto()
    ONE_TRAJECTORY = auto()
    ALL_BRANCHES = auto()
    """Each weighs by its probability, or by the shots that took it."""
    ALL_AT_ONCE = auto()
    """They steer nothing, so one run gives those of all the shots."""


@dataclass(eq=False)
class Plan:
    body: Traced
    """Applies the gates, and returns the operands of `frozen`."""
    frozen: Frozen
    requests: list[Request]
    settings: Settings
    line: Line | None
    outcomes: Outcomes
    random_values: set[int]
    """The classical results that depend on mid-circuit measurements."""
    postselects: bool
    discards: bool
    """Whether postselection may leave fewer shots than were asked for."""
    refills: bool
    """Whether to run again until it does not."""
    comm: Communicator | None
    """The ranks over which the state is split."""
    seed: Any
    """That of the circuit's draws, if they do not go on from those of the call."""
    replay: Replay | None


class _Branch(NamedTuple):
    weight: Any
    norm: Any
    """1, but with the derivative of the branch's relative probability."""
    found: list[Any]
    """For each request a moment, `Draws` or a classical value."""


def _run_branch(plan: Plan, shots: Any) -> _Branch:
    requests = plan.frozen.thaw(plan.requests, inline(plan.body, is_circuit=True))
    weight, norm, own_shots = 1.0, 1.0, 0 if shots is None else shots
    if plan.outcomes in (Outcomes.ONE_TRAJECTORY, Outcomes.ALL_BRANCHES):
        norm = readout.probs((), 0, plan.line)[0]
    if plan.outcomes is Outcomes.ALL_BRANCHES:
        weight = instruction(Quantum.WEIGHT, result=_REAL)
        own_shots = 0 if shots is None else weight.astype(int)

    measured = [request for request in requests if request.kind != "value"]
    moments = Moments(plan.settings, own_shots, shots is not None, norm)
    taken = iter(moments.take(measured) if shots is None else take_shots(measured, moments, shots))
    found = [request.value if request.kind == "value" else next(taken) for request in requests]
    if plan.outcomes is Outcomes.ALL_BRANCHES:
        found = [Draws(None, x) if i in plan.random_values else x for i, x in enumerate(found)]
    return _Branch(weight, norm, found)


def _one_branch(plan: Plan, shots: Any) -> list[Any]:
    _, norm, found = _run_branch(plan, shots)

    def result(request: Request, x: Any) -> Any:
        if isinstance(x, Draws):
            outcomes = jnp.zeros(shots, int) if x.outcomes is None else x.outcomes
            return finish_shots(request, x, x.read(outcomes))
        if isinstance(x, Tally):
            return x.counts(x.shares / norm * shots, request.line)
        if isinstance(norm, Tracer) and request.kind != "value" and x.dtype.kind in "fc":
            x = x / (jnp.sqrt(norm) if request.kind == "state" else norm)
        return finish(request, x)

    return list(map(result, plan.requests, found))


def _all_at_once(plan: Plan, shots: int) -> list[Any]:
    assert plan.replay is not None
    random = {
        i: request
        for i, request in enumerate(plan.requests)
        if i in plan.random_values or (request.kind != "value" and request.value is not None)
    }
    others = [request for i, request in enumerate(plan.requests) if i not in random]
    rest = iter(_one_branch(replace(plan, requests=others), shots))
    drawn = iter(
        results_of_outcomes(plan.replay, plan.frozen, [*random.values()], shots) if random else ()
    )
    return [next(drawn if i in random else rest) for i in range(len(plan.requests))]


def _shuffle_in(rows: dict[int, Any], draws: dict[int, Draws], filled: Any, count: Any) -> Any:
    """Adds a branch's shots to those so far, each at a random place (inside-out Fisher-Yates)."""

    def add_shot(k: Any, rows: dict[int, Any]) -> dict[int, Any]:
        last = filled + k
        place = (instruction(Quantum.UNIFORM, result=_REAL) * (last + 1)).astype(int)
        put = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)
        take = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

        def insert(values: Any, x: Draws) -> Any:
            value = x.read(k if x.outcomes is None else take(x.outcomes, k))
            return put(put(values, take(values, place), last), value, place)

        return {i: insert(values, draws[i]) for i, values in rows.items()}

    return lax.fori_loop(0, count, add_shot, rows) if rows else rows


class _Totals(NamedTuple):
    shots: Any
    weight: Any
    sums: dict[int, Any]
    rows: dict[int, Any]
    scores: dict[int, Any]
    """With shots, the sums of each moment's value times the change of its branch's norm."""


def _mean(plan: Plan, totals: _Totals, i: int) -> Any:
    """A moment's average over the branches.

    The derivative of that ratio compares each shot with the mean of all, itself included, which
    biases it. Here it is compared with the mean of the others.
    """
    total, mean = totals.sums[i], totals.sums[i] / totals.weight
    if i not in totals.scores:
        return mean
    shots = totals.shots.astype(float)
    drift = lax.stop_gradient(total) * (totals.weight - shots)
    pairs = jnp.where(shots > 1, 1 / (shots * jnp.maximum(shots - 1, 1)), 0)
    if plan.postselects:  # which changes the mean of the norms
        estimate = mean + (totals.scores[i] - drift / shots) * pairs
    else:
        estimate = total / shots + (totals.scores[i] - drift) * pairs
    return lax.stop_gradient(mean) + (estimate - lax.stop_gradient(estimate))


def _all_branches(plan: Plan, shots: Any) -> list[Any]:
    traced = trace(partial(_run_branch, plan, shots), [], "branch")
    shapes = traced.out_tree.unflatten(traced.function.out_avals).found
    draws = {i: x for i, x in enumerate(shapes) if isinstance(x, Draws)}
    tallies = {i: x for i, x in enumerate(shapes) if isinstance(x, Tally)}
    shapes = [x.shares if isinstance(x, Tally) else x for x in shapes]

    def add_branch(state: tuple[Any, _Totals]) -> tuple[Any, _Totals]:
        totals, (weight, norm, found) = state[1], inline(traced)
        found = [x.shares if isinstance(x, Tally) else x for x in found]
        sums = {
            i: found[i] if plan.requests[i].kind == "value" else total + weight * found[i]
            for i, total in totals.sums.items()
        }
        count = lax.convert_element_type(weight, np.int64)
        rows = _shuffle_in(totals.rows, dict(enumerate(found)), totals.shots, count)
        scores = {
            i: total + weight * (norm - 1) * lax.stop_gradient(found[i])
            for i, total in totals.scores.items()
        }
        totals = _Totals(totals.shots + count, totals.weight + weight * norm, sums, rows, scores)
        return instruction(Quantum.NEXT, result=INTEGER), totals

    def add_round(totals: _Totals) -> _Totals:
        left = 0 if shots is None else shots - totals.shots
        instruction(Quantum.SPLIT, left, line=plan.line, may_reweigh=not (draws or tallies))
        return lax.while_loop(lambda state: state[0] != 0, add_branch, (np.int64(1), totals))[1]

    def empty_rows(x: Draws) -> Any:
        row = jax.eval_shape(
            Draws.read, x, ShapedArray(x.outcomes.shape[1:], np.int64) if x.is_wide else INTEGER
        )
        return jnp.zeros((shots, *row.shape), row.dtype)

    sums = {i: lax.full(x.shape, 0, x.dtype) for i, x in enumerate(shapes) if i not in draws}
    scores = {i: x for i, x in sums.items() if plan.requests[i].kind not in ("value", "counts")}
    rows = {i: empty_rows(x) for i, x in draws.items()}
    totals = _Totals(np.int64(0), np.float64(0), sums, rows, {} if shots is None else scores)
    totals = _until_full(add_round, totals, shots, plan.line) if plan.refills else add_round(totals)

    def result(i: int, request: Request) -> Any:
        if i in draws:
            kept = totals.shots if plan.discards else None
            return finish_shots(request, draws[i], totals.rows[i], kept)
        if i in tallies:
            return tallies[i].counts(totals.sums[i], request.line)
        return (
            totals.sums[i] if request.kind == "value" else finish(request, _mean(plan, totals, i))
        )

    return [result(i, request) for i, request in enumerate(plan.requests)]


def _until_full(
    add_round: Callable[[_Totals], _Totals], totals: _Totals, shots: Any, line: Line | None
) -> _Totals:
    """Forcing a postselected outcome would not reweigh the outcomes before it; repeating does."""

    def again(state: tuple[Any, _Totals]) -> tuple[Any, _Totals]:
        message = "The postselected outcomes occur too rarely to fill the shots"
        check(state[0] < _MOST_ROUNDS, message, line)
        return state[0] + 1, add_round(state[1])

    return lax.while_loop(lambda state: state[1].shots < shots, again, (0, totals))[1]


def _finish_custom(request: Request, result: Any) -> Any:
    custom = request.options.get("custom")
    return result if custom is None else processed(custom, request.kind, result, request.wires)


def _on_register(plan: Plan, shots: Any) -> list[Any]:
    """The results for one number of shots, with a leading axis if the circuit broadcasts."""
    runs = {Outcomes.ALL_BRANCHES: _all_branches, Outcomes.ALL_AT_ONCE: _all_at_once}
    run = runs.get(plan.outcomes, _one_branch)
    traced = trace(partial(run, plan, shots), [], plan.body.function.name)

    is_random = shots is not None or plan.outcomes is Outcomes.ONE_TRAJECTORY

    def once(lane: Any) -> list[Any]:
        parameters = {
            "function": traced.function,
            "settings": plan.settings,
            "is_random": is_random,
        }
        comm = [plan.comm.handle] if plan.comm else []
        results = register_p.bind(lane, *traced.closure, *comm, **parameters)
        if plan.comm:
            results = [shared(Mpi.SHARED_RESULT, x, plan.comm) for x in results]
        return [*map(_finish_custom, plan.requests, traced.out_tree.unflatten(results))]

    if plan.settings.batch is None:
        return once(0)
    results = map_as_a_whole(once, jnp.arange(plan.settings.batch))
    is_shared = [
        r.kind == "value" and i not in plan.random_values for i, r in enumerate(plan.requests)
    ]
    return [x[0] if same else x for x, same in zip(results, is_shared, strict=True)]


def _count_parts(plan: Plan, shots: Any) -> int:
    """Into how many equal parts to divide the shots, so that threads can take one each."""
    method, qubits = plan.settings.target.method, len(plan.settings.labels)
    is_serial = method is Method.STABILISER or (
        method is Method.TRAJECTORIES and qubits <= _MOST_QUBITS_ON_ONE_THREAD
    )
    can_join = all(
        _JOINS.get(r.kind) and "custom" not in r.options and (r.kind != "counts" or r.is_of_wires)
        for r in plan.requests
    )
    is_plain = isinstance(shots, int) and not (
        plan.postselects or plan.comm or plan.settings.batch or plan.settings.target.is_watched
    )
    if not (is_serial and can_join and is_plain and plan.outcomes is Outcomes.ALL_BRANCHES):
        return 1
    return max(
        n for n in range(1, _MOST_PARTS + 1) if n == 1 or (shots % n == 0 and shots >= 16 * n)
    )


def _in_parts(plan: Plan, shots: Any) -> list[Any]:
    if (count := _count_parts(plan, shots)) == 1:
        return _on_register(plan, shots)
    parts = lax.map(lambda _: _on_register(plan, shots // count), jnp.arange(count))
    return [
        x[0] if request.kind == "value" and i not in plan.random_values else _JOINS[request.kind](x)
        for i, (request, x) in enumerate(zip(plan.requests, parts, strict=True))
    ]


def _copy(plan: Plan, shots: int, _number: Any) -> list[Any]:
    return _in_parts(plan, shots)


def execute(plan: Plan, shots: Shots) -> Sequence[list[Any]]:
    """The result of each request, for each entry of the shot vector; without one, once."""
    if plan.seed is not None or (plan.settings.stream is not None and capture_cache().get(seed_p)):
        capture_cache()[seed_p] = True
        seed_p.bind(*() if plan.seed is None else [plan.seed])
    if not shots.has_partitioned_shots:
        return [_in_parts(plan, shots.total_shots)]
    results = []
    for count, copies in shots.shot_vector:
        rows = lax.map(partial(_copy, plan, count), jnp.arange(copies))
        results += [jax.tree.map(itemgetter(k), rows) for k in range(copies)]
    return results
