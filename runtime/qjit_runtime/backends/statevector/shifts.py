"""Derivatives from shifted circuits: the parameter-shift rules, and finite differences.

As a function of any one number in the circuit, a result lies in a small known space: a few sines
and cosines of an angle, or a quadratic in a matrix's entry. A rule is a set of shifts at which to
interpolate it. Evaluating the interpolation on a jet gives derivatives of every order, and since a
shift's weight has no constant part, shifts nest no deeper than the order.

Shifted circuits start from a copy of the state just before the shifted step.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qjit_runtime.backends.interface import Jet
from qjit_runtime.backends.statevector.algebra import load_matrix
from qjit_runtime.backends.statevector.observables import AMPLITUDES, evaluate
from qjit_runtime.backends.statevector.records import (
    EXPONENT,
    MOST_ORDER,
    NO_SLOT,
    SHIFT,
    Measurement,
    Op,
    Register,
    Step,
    step_at,
)
from qjit_runtime.backends.statevector.steps import build, rotate
from qjit_runtime.backends.statevector.timeline import NOWHERE, new_state, replay, seek
from qjit_runtime.backends.statistics import multiply_jets
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_MOST_NODES = 7
_EXPONENT_STEP = 0.01  # no rule is exact there, but with this step the error is below 1e-12
_TERMS = MOST_ORDER + 1
_COMPONENTS = 2**MOST_ORDER


class _Rule(Struct):
    """f(x + d) is the sum over nodes j of f(x + nodes[j]) times a power series in d."""

    count: float
    nodes: Ptr[float] = embedded(_MOST_NODES)  # the first is 0
    series: Ptr[float] = embedded(_MOST_NODES * _TERMS)


def _solve(shifts: list[float], frequencies: tuple[int, ...] = ()) -> list[float]:
    """The rule that is exact for these frequencies, or without any for polynomials."""
    nodes, powers = np.array([0, *shifts, *(-shift for shift in shifts)]), np.arange(_TERMS)
    values, taylor = nodes ** np.arange(len(nodes))[:, None], np.eye(len(nodes), _TERMS)
    if frequencies:
        rates = 1j * np.array([0, *frequencies, *(-rate for rate in frequencies)])[:, None]
        values, taylor = np.exp(rates * nodes), rates**powers / [*map(math.factorial, powers)]
    series = np.linalg.solve(values, taylor).real
    series[abs(series) < 1e-14] = 0
    padding = _MOST_NODES - len(nodes)
    return [len(nodes), *nodes, *[0] * padding, *series.ravel(), *[0] * (padding * _TERMS)]


_PHASE_RULE, _PAULI_RULE, _FOUR_TERM_RULE, _QUADRATIC_RULE, _SEXTIC_RULE = range(5)


def _rules() -> Ptr[_Rule]:
    quarter = math.pi / 4
    rules = [
        _solve([2 * quarter], (1,)),
        _solve([quarter], (2,)),
        _solve([quarter, 3 * quarter], (1, 2)),
        _solve([1.0]),
        _solve([1.0, 2.0, 3.0]),
    ]
    return k.cast(Ptr[_Rule], k.table(float(number) for rule in rules for number in rule))


class _Knob(Struct):
    """A number in the circuit that can be shifted."""

    number: Ptr[float]
    home: float  # its value when it is not shifted
    op: Op
    position: int  # of its step, or of its twin's if that is earlier
    rule: _Rule
    unit: float  # of the rule's nodes
    rate: float  # of the number, by the parameter
    slot: int
    sign: float  # of the derivative in that slot
    deltas: Ptr[float]  # the parameter's jet, if it is not constant
    stride: int
    next: "_Knob"


class _Walk(Struct):
    """A walk over every combination of shifts that a jet needs."""

    sim: Register
    measurement: Measurement
    knobs: _Knob
    leaf: Callable[[Ptr, Ptr[float], int], None]
    result: Jet
    start: int
    stop: int


@inline
def _step(sim: Register) -> float:
    """By default, one that balances rounding against truncation for the order of the derivative."""
    if sim.difference:
        return sim.difference
    return k.table([0.0, 1e-6, 2e-4, 3e-3, 1e-2, 2e-2, 4e-2, 6e-2])[sim.order + sim.recorded]


@inline
def _is_exponent(op: Op) -> bool:
    return bool(op.array) and op.array.shape == EXPONENT


@inline
def _rule_for(sim: Register, op: Op) -> int:
    if sim.method == SHIFT and _is_exponent(op):
        return _SEXTIC_RULE
    if sim.method != SHIFT:
        return _QUADRATIC_RULE if sim.order <= 2 else _SEXTIC_RULE
    if op.array:
        return _QUADRATIC_RULE
    generator = load_matrix(op.rotation)
    if generator[4] + generator[7] != 0:  # its eigenvalues are equal, and 0 outside the mask
        return _PHASE_RULE
    return _PAULI_RULE if k.popcount(op.mask) == (op.x != 0) else _FOUR_TERM_RULE


@attributes("noinline")
@kernel
def _collect(sim: Register, step: Step, position: int, knobs: _Knob) -> _Knob:
    """Puts the knobs of a step in front of a list."""
    child, op = step.child, step.last
    while child:
        knobs, child = _collect(sim, child, position, knobs), child.sibling
    while op:
        numbers = op.array.size if op.array else 1
        op.position, varies = position, not op.is_twin and (op.slot != NO_SLOT or bool(op.deltas))
        for j in range(numbers if varies else 0):
            if _is_exponent(op) and op.array.is_unitary and not j & 1:
                continue
            knob = sim.arena.zeros(_Knob)[0]
            knob.op, knob.position, knob.rule = op, position, _rules()[_rule_for(sim, op)]
            knob.number = op.array.entries + j if op.array else k.address_of(op, "angle")
            knob.rate, knob.sign = 1.0 if op.array else op.rate, -1.0 if j & 1 else 1.0
            knob.unit = 1.0 if sim.method == SHIFT else _step(sim) * abs(knob.rate)
            knob.unit = _EXPONENT_STEP if sim.method == SHIFT and _is_exponent(op) else knob.unit
            knob.slot, knob.stride = NO_SLOT if op.slot == NO_SLOT else op.slot + j, numbers
            for copy in range(1, 1 << sim.order if op.deltas else 0):
                if op.deltas[copy * numbers + j] != 0:
                    knob.deltas = op.deltas + j
            knob.home, knob.next, knobs = knob.number[0], knobs, knob
        op = op.earlier
    return knobs


@attributes("noinline")
@kernel
def _turn(sim: Register, knob: _Knob, value: float) -> None:
    op, twin = knob.op, knob.op.twin
    if op.array and (op.array.is_channel or op.array.shape == EXPONENT):
        sim.exact_shifts += int(value != knob.home) - int(knob.number[0] != knob.home)
    knob.number[0] = value  # a twin shares its entries
    if not op.array:
        rotate(op)
    if twin and not op.array:
        twin.angle = value * twin.rate / op.rate
        rotate(twin)
    build(step_at(sim.steps(), op.position))
    if twin:
        build(step_at(sim.steps(), twin.position))
    if sim.ket_position > knob.position:
        sim.ket_origin = NOWHERE


@attributes("noinline")
@kernel
def _weigh(sim: Register, knob: _Knob, node: int, old: Ptr[float], new: Ptr[float]) -> bool:
    """Multiplies a weight by that of a node, and tells whether anything is left."""
    size, delta, is_left = 1 << sim.order, k.stack(float, _COMPONENTS), False
    for copy in range(size):
        delta[copy] = knob.deltas[copy * knob.stride] * knob.rate / knob.unit if copy else 0.0
        new[copy] = 0.0
    for power in range(sim.order, -1, -1):
        multiply_jets(size, new, delta)
        new[0] = knob.rule.series[node * _TERMS + power]
    multiply_jets(size, new, old)
    for copy in range(size):
        is_left |= new[copy] != 0
    return is_left


@attributes("noinline")
@kernel
def _explore(walk: _Walk, knob: _Knob, given: Ptr[float], earliest: int) -> None:
    """Visits the leaves that shift only this knob and later ones. `earliest` is shifted already."""
    sim, weight, shifted = walk.sim, k.stack(float, _COMPONENTS), k.stack(float, _COMPONENTS)
    k.copy(weight, given, 1 << sim.order)
    is_spent = True  # only the highest component is left, which any further shift would cancel
    for copy in range((1 << sim.order) - 1):
        is_spent &= weight[copy] == 0
    while knob and not is_spent:
        if knob.deltas:
            value = knob.number[0]
            for node in range(1, int(knob.rule.count)):
                if _weigh(sim, knob, node, weight, shifted):
                    _turn(sim, knob, value + knob.unit * knob.rule.nodes[node])
                    _explore(walk, knob.next, shifted, min(earliest, knob.position))
                    _turn(sim, knob, value)
            _weigh(sim, knob, 0, weight, shifted)
            k.copy(weight, shifted, 1 << sim.order)
        knob = knob.next
    walk.leaf(k.cast(Ptr, walk), weight, earliest)


@attributes("noinline")
@kernel
def _start_walk(sim: Register, walk: _Walk, first: int, last: int) -> None:
    if not sim.bra:
        sim.bra = new_state(sim)
    mark, walk.sim, walk.knobs = sim.arena.mark(), sim, NULL
    for position in range(last - 1, first - 1, -1):
        walk.knobs = _collect(sim, step_at(sim.steps(), position), position, walk.knobs)
    knob = walk.knobs
    while knob:
        if knob.op.twin:
            knob.position = min(knob.position, knob.op.twin.position)
        knob = knob.next
    one = sim.arena.zeros(float, 1 << sim.order)
    one[0] = 1.0
    _explore(walk, walk.knobs, one, last)
    sim.arena.release(mark)


def _branch_off(sim: Register, origin: int, position: int) -> None:
    seek(sim, origin, position)
    k.copy(sim.bra, sim.ket, sim.stride)


@attributes("noinline")
@kernel
def _measure_shifted(sim: Register, measurement: Measurement, position: int) -> Ptr[float]:
    """Runs the copy of the state on from `position`, and gives the result in the arena."""
    if measurement.kind == AMPLITUDES and sim.method == SHIFT:
        message = 'parameter shift cannot differentiate the state; use diff_method="adjoint"'
        fail(sim.ctx, ValueError, measurement.site, message)
    replay(sim, sim.bra, position, measurement.position)
    result = k.stack(Ptr[float])
    result[0] = sim.arena.take(float, measurement.size)
    evaluate(sim, measurement, sim.bra, result)
    return result[0]


@kernel
def _add_result(data: Ptr, weight: Ptr[float], earliest: int) -> None:
    walk = k.cast(_Walk, data)
    sim, measurement, mark = walk.sim, walk.measurement, walk.sim.arena.mark()
    _branch_off(sim, measurement.origin, earliest)
    values = _measure_shifted(sim, measurement, earliest)
    for copy in range(1 << sim.order):
        for i in range(measurement.size if weight[copy] != 0 else 0):
            walk.result[copy][i] += weight[copy] * values[i]
    sim.arena.release(mark)


@inline
def measure_jet(sim: Register, measurement: Measurement, result: Jet) -> None:
    walk: Any = k.stack(_Walk)[0]
    walk.measurement, walk.result, walk.leaf = measurement, result, _add_result
    for copy in range(1 << sim.order):
        k.clear(result[copy], measurement.size)
    _start_walk(sim, walk, measurement.origin, measurement.position)


@inline
def _find_loss(sim: Register, measurement: Measurement, position: int, loss: Ptr[float]) -> None:
    """Pairs this measurement and the later ones of its branch with their cotangents."""
    origin = measurement.origin
    k.clear(loss, 1 << sim.order)
    while measurement and measurement.origin == origin:
        if measurement.cotangent:
            mark, size = sim.arena.mark(), measurement.size
            values = _measure_shifted(sim, measurement, position)
            for copy in range(1 << sim.order):
                total = 0.0
                for i in range(size):
                    total += measurement.cotangent[copy * size + i] * values[i]
                loss[copy] += total
            position = measurement.position
            sim.arena.release(mark)
        measurement = measurement.next


@kernel
def _add_gradients(data: Ptr, weight: Ptr[float], earliest: int) -> None:
    walk, loss = k.cast(_Walk, data), k.stack(float, _COMPONENTS)
    sim, knob = walk.sim, walk.knobs
    while knob:
        is_wanted = knob.slot != NO_SLOT and walk.start <= knob.position < walk.stop
        value, rule = knob.number[0], knob.rule
        for node in range(1, int(rule.count) if is_wanted else 0):
            _branch_off(sim, walk.measurement.origin, knob.position)
            _turn(sim, knob, value + knob.unit * rule.nodes[node])
            _find_loss(sim, walk.measurement, knob.position, loss)
            multiply_jets(1 << sim.order, loss, weight)
            factor = rule.series[node * _TERMS + 1] * knob.sign * knob.rate / knob.unit
            for copy in range(1 << sim.order):
                sim.gradients[copy * sim.slots + knob.slot] += factor * loss[copy]
        if is_wanted:
            _turn(sim, knob, value)
        knob = knob.next


@inline
def sweep(sim: Register, seeded: Measurement, start: int, stop: int) -> None:
    """Finds the derivatives of the steps from `start` to `stop`, which come before `seeded`."""
    walk: Any = k.stack(_Walk)[0]
    walk.measurement, walk.start, walk.stop, walk.leaf = seeded, start, stop, _add_gradients
    last = seeded
    while last.next and last.next.origin == seeded.origin:
        last = last.next
    _start_walk(sim, walk, seeded.origin, last.position)
