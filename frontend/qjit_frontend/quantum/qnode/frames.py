"""Shots with mid-circuit measurements that steer nothing, from one run on Pauli frames.

The back end samples the outcomes as if they were further wires. What the quantum function computes
from them is then repeated for each shot, without its gates.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from qjit_frontend.quantum.capture.recording import Recording
from qjit_frontend.quantum.measurements import readout
from qjit_frontend.quantum.measurements.averages import finish, statistic
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.measurements.sampling import PER_SHOT, Draws, finish_shots, of_outcomes
from qjit_frontend.quantum.primitives import Outcome, equations, has_gates, inline
from qjit_frontend.quantum.tracer_substitution import Frozen, tracers_in
from qjit_frontend.tracing.functions import Traced, trace
from qjit_runtime.backends.interface import WIRES_IN_A_WORD


class Replay(NamedTuple):
    traced: Traced
    """Gives the results of the quantum function from the outcomes, which are its last arguments."""
    outcomes: int


def _is_measurement(equation: Any) -> bool:
    return bool(equation.primitive.name == "measure")


def classical_part(circuit: Recording, random: set[int]) -> Replay | None:
    """None unless only values depend on the outcomes, and no loop or branch measures."""
    function, jaxpr = circuit.body.function, circuit.body.function.jaxpr
    measurements = [*filter(_is_measurement, jaxpr.eqns)]
    rest = tracers_in([replace(request, value=None) for request in circuit.results])
    if len(measurements) != sum(map(_is_measurement, equations(jaxpr.eqns))) or any(
        circuit.frozen.sources[id(x)].operand in random for x in rest
    ):
        return None
    if any(equation.effects and not has_gates(equation) for equation in jaxpr.eqns):
        return None  # such as a callback, which must see each branch
    needed, kept = {id(atom) for atom in jaxpr.outvars}, []
    for equation in reversed(jaxpr.eqns):
        if not _is_measurement(equation) and not needed.isdisjoint(map(id, equation.outvars)):
            if equation.effects:
                return None
            needed.update(map(id, equation.invars))
            kept.append(equation)
    invars = [*jaxpr.invars, *(equation.outvars[0] for equation in measurements)]
    info = jaxpr.debug_info._replace(arg_names=None)
    sliced = jaxpr.replace(invars=invars, eqns=kept[::-1], effects=frozenset(), debug_info=info)
    return Replay(
        replace(circuit.body, function=replace(function, jaxpr=sliced)), len(measurements)
    )


def _on_shot(
    replay: Replay, frozen: Frozen, requests: Sequence[Request], outcome: Any
) -> list[Any]:
    """For each request its `Draws`, or else its moment."""
    words, bits = [*outcome] if outcome.ndim else [outcome], []
    for shift in reversed(range(replay.outcomes)):
        word, place = np.divmod(shift, WIRES_IN_A_WORD)
        bits.append(lax.bitwise_and(lax.shift_right_logical(words[word], place), np.int64(1)))
    results = inline(replace(replay.traced, closure=[*replay.traced.closure, *bits]))
    return [
        of_outcomes(r)
        if r.kind in PER_SHOT
        else Draws(None, r.value)
        if r.kind == "value"
        else statistic(r.kind, r.value)
        for r in frozen.thaw(requests, results)
    ]


def results_of_outcomes(
    replay: Replay, frozen: Frozen, requests: Sequence[Request], shots: int
) -> list[Any]:
    """For requests that have a `value`, with the tracers of `frozen`."""
    wires = [*map(Outcome, range(replay.outcomes))]
    outcomes = readout.sample(wires, shots, shots, requests[0].line)
    shot = trace(
        partial(_on_shot, replay, frozen, requests),
        [ShapedArray(outcomes.shape[1:], np.int64)],
        "shot",
    )
    shapes = shot.out_tree.unflatten(shot.function.out_avals)

    def add_shot(sums: dict[int, Any], outcome: Any) -> tuple[dict[int, Any], dict[int, Any]]:
        found = inline(replace(shot, closure=[*shot.closure, outcome]))
        rows = {i: x.table for i, x in enumerate(found) if i not in sums}
        return {i: total + found[i] for i, total in sums.items()}, rows

    sums = {i: jnp.zeros(x.shape) for i, x in enumerate(shapes) if not isinstance(x, Draws)}
    sums, rows = lax.scan(add_shot, sums, outcomes)
    return [
        finish(request, sums[i] / shots) if i in sums else finish_shots(request, shapes[i], rows[i])
        for i, request in enumerate(requests)
    ]
