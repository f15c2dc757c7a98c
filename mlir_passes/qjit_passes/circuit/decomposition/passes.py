"""The passes that leave only the gates of a set."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from qjit_passes.circuit import euler
from qjit_passes.circuit.angles import multiple_of
from qjit_passes.circuit.decomposition.search import GateSet, OwnRule
from qjit_passes.circuit.gates import PHASE, RX, RY, Gate, read_gate, scalar_of
from qjit_passes.circuit.peephole import combine_global_phases, is_global_phase
from qjit_passes.circuit.steps import (
    Other,
    Place,
    Step,
    for_each_gate,
    for_each_run,
    function_of,
    made_from,
)
from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.types import I64
from qjit_passes.ops import Quantum
from qjit_runtime.gates import matrix_of

_ION_GATES = {"RX": 1.0, "RY": 1.0, "MS": 20.0}


def refuse_matrices(steps: Sequence[Step]) -> None:
    for step in steps:
        if type(step) is Other and getattr(step.op, "name", "") in (Quantum.MATRIX, Quantum.EVOLVE):
            what = attribute(step.op, "what")
            raise error_at(step.op, f"{what} has no decomposition into gates that can be used here")


def in_gate_set(steps: Sequence[Step], place: Place, gates: GateSet) -> list[Step]:
    refuse_matrices(steps)
    gates = place.memory.setdefault(GateSet, gates)
    return combine_global_phases(
        for_each_gate(steps, partial(gates.decompose, qubits=place.qubits)), place
    )


def rule_from(function: FuncOp, gate: Gate) -> list[Gate]:
    """The gates of a function that takes the register, a gate's parameters, and its wires."""
    block = function.body.block
    names = dict(zip(block.args[1:], (*gate.parameters, *gate.wires), strict=True))
    *ops, _ = block.ops
    if gate.origin is not None:  # else only their kinds are wanted
        b = Builder(function_of(gate.origin.parent))
        with b.before(gate.origin):
            values: dict[Any, Any] = {x: scalar_of(b, y) for x, y in names.items() if x.type != I64}
            for op in ops:
                if op.name != Quantum.GATE:
                    b.clone(op, values)
        names |= values
    parts = [read_gate(op) for op in ops if op.name == Quantum.GATE]
    return [
        part._replace(
            parameters=tuple(names.get(x, x) for x in part.parameters),
            wires=tuple(names[x] for x in part.wires),
        )
        for part in parts
    ]


def graph_decomposition(
    steps: Sequence[Step],
    place: Place,
    *,
    gate_set: Mapping[str, float],
    rules: Sequence[OwnRule] = (),
) -> list[Step]:
    """Global phases go, unless the set has them."""
    made = in_gate_set(steps, place, GateSet(gate_set, rules))
    return made if "GlobalPhase" in gate_set else [x for x in made if not is_global_phase(x)]


def _fused(gates: Sequence[Gate]) -> Sequence[Gate]:
    """Constant rotations of one wire as at most three: about X, Y and X."""
    if len(gates) < 2:
        return gates
    matrix = reduce(np.matmul, [matrix_of(gate.name, gate.parameters) for gate in reversed(gates)])
    w, x, y, z = matrix[0, 0].real, -matrix[0, 1].imag, -matrix[0, 1].real, -matrix[0, 0].imag
    first, middle, last = euler.to_euler([*map(float, (w, -z, y, x))])  # with X in the place of Z
    ways = [(first, middle, last), (first + math.pi, -middle, last - math.pi)]

    def rotations(angles: Sequence[float]) -> list[Gate]:
        every = [
            make(angle, *gates[0].wires) for make, angle in zip((RX, RY, RX), angles, strict=True)
        ]
        turns = [multiple_of(angle, 2 * math.pi) for angle in angles]
        kept = [gate for gate, count in zip(every, turns, strict=True) if count is None]
        return [*kept, PHASE(math.pi * sum(filter(None, turns)))]

    best = min(map(rotations, ways), key=len)
    return made_from(gates[-1], best) if len(best) <= len(gates) else gates


def _fuse_rotations(gates: Sequence[Gate]) -> list[Gate]:
    kept: list[Gate] = []
    waiting: dict[Any, list[Gate]] = {}
    for gate in gates:
        is_constant = type(gate.parameters[0]) is float and math.isfinite(gate.parameters[0])
        if gate.name in ("RX", "RY") and is_constant and gate.has_fixed_wires:
            waiting.setdefault(gate.wires[0], []).append(gate)
            continue
        for wire in gate.wires if gate.has_fixed_wires else [*waiting]:
            kept += _fused(waiting.pop(wire, ()))
        kept.append(gate)
    return kept + [gate for each in waiting.values() for gate in _fused(each)]


def ions_decomposition(steps: Sequence[Step], place: Place) -> list[Step]:
    made = in_gate_set(steps, place, GateSet(_ION_GATES))
    return combine_global_phases(for_each_run(made, _fuse_rotations), place)
