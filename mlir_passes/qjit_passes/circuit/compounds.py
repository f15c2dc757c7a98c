"""Spells out the ops that no back end has: measurements of Pauli words, and preparations."""

from xdsl.ir import Operation

from qjit_passes.circuit.gates import Gate, X, build_gate, gather_parity, inverses
from qjit_passes.circuit.steps import Circuit, read_measurement
from qjit_passes.dialects.quantum import PREPARATIONS
from qjit_passes.ir.attributes import attribute, set_attributes
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.module import Functions, erase, replace, walk
from qjit_passes.ir.types import I64
from qjit_passes.ops import Quantum
from qjit_runtime.backends.interface import KEEPS_WEIGHT


def spell_out(b: Builder, op: Operation) -> None:
    """Leaves any other op as it is."""
    if op.name == Quantum.PREPARE:
        with b.before(op):
            for name in PREPARATIONS[attribute(op, "state")]:
                build_gate(b, op.operands[0], Gate(name, (), (op.operands[1],)))
        erase(op)
    elif op.name == Quantum.PAULI_MEASURE:
        register, (_, word, wires, is_negated, resets) = op.operands[0], read_measurement(op)
        gates = gather_parity(dict(zip(wires, word, strict=True))) + [X(wires[-1])] * is_negated
        options = {key: op.attributes.get(key) for key in ("reset", "postselect", "corrected")}
        with b.before(op):
            for gate in gates:
                build_gate(b, register, gate)
            outcome = b.value(Quantum.MEASURE, [register, b.i64(wires[-1])], I64, **options)
            for gate in [] if resets else inverses(gates):
                build_gate(b, register, gate)
        replace(op, [outcome])


def prepare_for_back_ends(functions: Functions) -> None:
    ops = walk(functions.module.body.block)
    marked = (Quantum.END, Quantum.RECORD, Quantum.PREPARE, Quantum.PAULI_MEASURE)
    if not any(op.name in marked or "corrected" in op.attributes for op in ops):
        return
    for alloc in [op for op in ops if op.name == Quantum.ALLOC]:
        circuit = Circuit(alloc, functions)
        for op in [use.operation for name in circuit.names for use in name.uses]:
            # A walk over all the branches need follow only one, where they all end alike.
            if "corrected" in op.attributes and circuit.is_split:
                set_attributes(op, postselect=KEEPS_WEIGHT)
    for function in functions:
        b = Builder(function)
        for op in walk(function.body.block):
            if op.name in (Quantum.END, Quantum.RECORD):
                erase(op)
            else:
                spell_out(b, op)
