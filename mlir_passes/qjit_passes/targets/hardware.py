"""What the writers of OpenQASM and QIR share. Each takes the function that `specialise` leaves."""

import math
from collections.abc import Mapping
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.circuit.decomposition.passes import graph_decomposition
from qjit_passes.circuit.gates import read_gate
from qjit_passes.circuit.passes import CircuitPass, run_pass
from qjit_passes.circuit.steps import MEASUREMENTS, function_of, read_measurement
from qjit_passes.ir.attributes import attribute, constant_value, error_at
from qjit_passes.ir.module import Functions, maker, walk
from qjit_passes.ops import Arith, Quantum
from qjit_passes.simplify import tidy
from qjit_passes.simplify.arithmetic import predicate_of


def in_gates(functions: Functions, alloc: Operation, costs: Mapping[str, float]) -> FuncOp:
    """Leaves only gates of a set, and measurements of one wire."""
    function = function_of(alloc.parent)  # type: ignore[arg-type]
    for op in walk(function.body.block):
        if op.name in (Quantum.GATE, *MEASUREMENTS):
            _check(op, attribute(alloc, "qubits"))
    row = CircuitPass(partial(graph_decomposition, gate_set=costs), "gates")
    run_pass(alloc, functions, row, partial(tidy, functions=functions))
    tidy(function, functions)
    return function


def _check(op: Operation, qubits: int) -> None:
    """As a back end would when the program runs."""
    gate = read_gate(op) if op.name == Quantum.GATE else None
    what, wires = (gate.name, gate.wires) if gate else ("measure", read_measurement(op).wires)
    if wrong := [wire for wire in wires if type(wire) is int and not 0 <= wire < qubits]:
        message = f"{what}: wire {wrong[0]} is out of range for a device with {qubits} wires"
        raise error_at(op, message, ValueError)
    if len(set(wires)) < len(wires):
        raise error_at(op, f"{what} acts on one wire twice", ValueError)
    if gate and any(type(x) is float and not math.isfinite(x) for x in gate.parameters):
        raise error_at(op, f"{what} has an angle that is not finite", ValueError)


def outcome_behind(value: SSAValue) -> Operation | None:
    """The `quantum.measure` whose outcome a value is, as an integer or as a boolean."""
    if test := maker(value, Arith.CMPI):
        is_same = (predicate_of(test), constant_value(test.operands[1])) in (("ne", 0), ("eq", 1))
        return outcome_behind(test.operands[0]) if is_same else None
    widened = maker(value, Arith.EXTUI)
    return outcome_behind(widened.operands[0]) if widened else maker(value, Quantum.MEASURE)
