"""Passes that join two gates of one kind, also over gates that commute and the turns of a loop."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xdsl.ir import Operation, SSAValue

from qjit_passes.circuit import euler
from qjit_passes.circuit.angles import Angle, angle_of, multiple_of, total
from qjit_passes.circuit.gates import (
    PHASE,
    Element,
    Gate,
    angles_of,
    build_gate,
    inverse,
    scalar_of,
    signed_angle,
    with_controls_shown,
)
from qjit_passes.circuit.steps import Other, Place, Step, reads_state
from qjit_passes.circuit.timeline import Timeline
from qjit_passes.ir.control import (
    LOOPS,
    argument_for,
    block_of,
    enclosing,
    set_yield,
    trip_count,
    widen,
)
from qjit_passes.ir.module import terminator
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64
from qjit_passes.ops import Quantum
from qjit_runtime.gates import GATES

_MOST_TERMS = 8  # a longer sum is computed at once, so that a merge takes constant time

Rule = Callable[[Place, Gate, Gate], list[Gate] | None]
"""What replaces two gates with one signature, or None to keep them."""


def _cancel(place: Place, first: Gate, second: Gate) -> list[Gate] | None:
    is_opposite = first.adjoint != second.adjoint and first.parameters == second.parameters
    return [] if is_opposite or GATES[first.name].is_own_inverse else None


def _merge_general(place: Place, first: Gate, second: Gate) -> list[Gate] | None:
    rows = [angles_of(gate) for gate in (first, second)]
    rows = [
        tuple(-x for x in reversed(row)) if gate.adjoint else row
        for gate, row in zip((first, second), rows, strict=True)
    ]
    is_constant = all(type(x) is float and math.isfinite(x) for row in rows for x in row)
    if place.is_differentiated and not is_constant:
        return None  # Euler angles have no derivative where the middle one is 0 or pi
    b = place.builder
    with b.before(second.origin):
        if not is_constant:
            rows = [tuple(Scalar(b, scalar_of(b, x)) for x in row) for row in rows]
        angles = euler.to_euler(euler.product(*(euler.from_euler(*row) for row in rows[::-1])))
    parameters = angles if is_constant else tuple(x.value for x in angles)
    is_identity = is_constant and all(multiple_of(x, 4 * math.pi) is not None for x in angles)
    return [] if is_identity else [second._replace(parameters=parameters, adjoint=False)]


def _merge(place: Place, first: Gate, second: Gate) -> list[Gate] | None:
    if with_controls_shown(first).name == "Rot":
        return _merge_general(place, first, second)
    if not (rate := GATES[first.name].rate):
        return None
    angle = total(map(signed_angle, (first, second)))
    if isinstance(angle, Angle) and len(angle.terms) > _MOST_TERMS:
        with place.builder.before(second.origin):
            angle = Angle({scalar_of(place.builder, angle): 1.0})
    is_identity = multiple_of(angle, 2 * math.pi / rate) is not None
    return [] if is_identity else [second._replace(parameters=(angle,), adjoint=False)]


def _is_outside(value: Any, loop: Operation) -> bool:
    """Whether a wire, an angle or a register is the same in every turn."""
    if isinstance(value, Angle):
        return all(_is_outside(term, loop) for term in value.terms)
    value = value.array if isinstance(value, Element) else value
    return not isinstance(value, SSAValue) or loop not in enclosing(terminator(block_of(value)))


def _carry(place: Place, loop: Operation, first: Gate, last: Gate) -> tuple[Gate, Gate]:
    """Leaves a turn's last rotation to the next turn. Gives that, and the one after the loop."""
    b, body = place.builder, last.origin.parent
    left = widen(loop, b.constant(0.0, F64))
    with b.before(terminator(body)):
        set_yield(body, left, scalar_of(b, signed_angle(last)))
    angle = signed_angle(first) + angle_of(argument_for(left))
    return (
        first._replace(parameters=(angle,), adjoint=False),
        last._replace(parameters=(left,), adjoint=False),
    )


def _across_turns(rule: Rule, place: Place, loop: Operation, body: Timeline) -> None:
    """Joins a gate that can start a turn with another that can end it.

    With the body A M, the loop equals A, then the loop of M A, and then the inverse of A.
    """
    passed, before, after = Timeline(), [], []
    is_short = trip_count(loop) in (0, 1, 2)
    for position, first in enumerate(body.steps):
        is_movable = type(first) is Gate and all(
            _is_outside(x, loop) for x in (first.origin.operands[0], *first.wires)
        )
        found = body.partner(first) if is_movable else None
        if found is not None and found > position and passed.can_pass(first):
            last, lifted = body.steps[found], first._replace(parameters=angles_of(first))
            if all(_is_outside(x, loop) for x in lifted.parameters):
                joined = rule(place, last, first._replace(origin=last.origin))
                if joined is not None and not (joined and is_short):
                    body.steps[position] = first = None
                    if joined:
                        body.steps[found] = joined[0]
                    else:
                        body.remove(found)
                    before.append(lifted)
                    after.append(inverse(lifted))
            elif rule is _merge and GATES[first.name].rate:
                first, left = _carry(place, loop, first, last)
                body.remove(found)
                body.steps[position] = first
                after.append(left)
        if first is not None:
            passed.append(first)
    b = place.builder
    for where, gates in ((b.before, before), (b.after, after[::-1])):
        with where(loop):
            for gate in gates:
                b.location = gate.origin.location
                build_gate(b, gate.origin.operands[0], gate)


def _join(rule: Rule, steps: Sequence[Step], place: Place) -> list[Step]:
    line = Timeline()
    for step in steps:
        found = line.partner(step) if type(step) is Gate else None
        joined = None if found is None else rule(place, line.steps[found], step)  # type: ignore[arg-type]
        if found is not None and joined is not None:
            line.remove(found)
        for each in [step] if joined is None else joined:
            line.append(each)
    assert place.circuit is not None and place.block is not None
    owner = place.block.parent_op()
    if owner is not None and owner.name in LOOPS and place.block is not place.circuit.top:
        _across_turns(rule, place, owner, line)
    return line.remaining()


cancel_inverses = partial(_join, _cancel)
merge_rotations = partial(_join, _merge)


def is_global_phase(step: Step) -> bool:
    return type(step) is Gate and step.name == "GlobalPhase" and not step.controls


def combine_global_phases(steps: Sequence[Step], place: Place) -> list[Step]:
    """Each scope keeps its own, since under a control a phase is not global."""
    kept: list[Step] = []
    scopes: list[list[Gate]] = [[]]

    def flush() -> None:
        phases, scopes[-1] = scopes[-1], []
        angle = total(map(signed_angle, phases))
        if multiple_of(angle, 2 * math.pi) is None:
            kept.append(PHASE(angle)._replace(origin=phases[-1].origin))

    for step in steps:
        name = getattr(step.op, "name", "") if type(step) is Other else ""
        if is_global_phase(step):
            scopes[-1].append(step)  # type: ignore[arg-type]
            continue
        if name in (Quantum.END_CONTROL, Quantum.END_ADJOINT) or reads_state(step):
            flush()
        kept.append(step)
        if name in (Quantum.CONTROL, Quantum.ADJOINT):
            scopes.append([])
        elif name in (Quantum.END_CONTROL, Quantum.END_ADJOINT):
            scopes.pop()
    flush()
    return kept
