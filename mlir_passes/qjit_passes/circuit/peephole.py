"""Passes that are a rule for two gates of one kind which follow each other on the same wires."""

from collections.abc import Callable
from functools import partial

from xdsl.ir import Operation, SSAValue

from qjit_passes.circuit.gates import Gate, read_gate, scalar_of
from qjit_passes.circuit.wires import Wires
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.scalar import Scalar
from qjit_runtime.gates import GATES

Rule = Callable[[Builder, Gate, Gate], list[Gate] | None]
"""The gates that replace two of one kind on the same wires, or None to keep them."""


def _cancel_inverses(b: Builder, first: Gate, second: Gate) -> list[Gate] | None:
    opposite = first.adjoint != second.adjoint and first.parameters == second.parameters
    return [] if opposite or GATES[first.name].is_own_inverse else None


def _merge_rotations(b: Builder, first: Gate, second: Gate) -> list[Gate] | None:
    if not GATES[first.name].rate:
        return None
    x, y = first.parameters[0], second.parameters[0]
    if isinstance(x, SSAValue) or isinstance(y, SSAValue):
        x, y = Scalar(b, scalar_of(b, x)), Scalar(b, scalar_of(b, y))
    angle = x + y if first.adjoint == second.adjoint else x - y
    if isinstance(angle, Scalar):
        return [first._replace(parameters=(angle.value,))]
    return [first._replace(parameters=(angle,))] if angle else []


def _signature(gate: Gate) -> tuple[object, ...]:
    count = len(gate.controls)
    targets = gate.wires[count:]
    controls = frozenset(zip(gate.wires[:count], gate.controls, strict=True))
    placed = set(targets) if GATES[gate.name].is_symmetric else targets
    return gate.name, gate.word, controls, placed


def _apply(rule: Rule, wires: Wires, run: list[Operation]) -> None:
    for op in run:
        gate, replacement = read_gate(op), None
        last = wires.before(gate)
        if last is not None and _signature(last.gate) == _signature(gate):
            with wires.b.before(op):
                replacement = rule(wires.b, last.gate, gate)
        if last is None or replacement is None:
            wires.append(op)
        else:
            wires.replace(last, op, replacement)


cancel_inverses = partial(_apply, _cancel_inverses)
merge_rotations = partial(_apply, _merge_rotations)
