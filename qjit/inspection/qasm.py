"""Writes a tape as OpenQASM 3, with the gates of `stdgates.inc` and the language's modifiers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.ops import Adjoint, Controlled, MidMeasure
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from qjit_frontend.quantum.measurements.bases import to_common_basis
from qjit_frontend.tracing.source import refusal
from qjit_passes.targets.openqasm.statements import STANDARD_GATES


class _Statement(NamedTuple):
    gate: str
    """With its modifiers."""
    angles: Sequence[Any]
    wires: Sequence[Any]


def _statements(op: Any) -> Iterator[_Statement]:
    if op.batch_size is not None:
        raise refusal(f"OpenQASM cannot express {op.name} with a batch of parameters", ValueError)
    if op.name in STANDARD_GATES:
        yield _Statement(STANDARD_GATES[op.name], op.data, op.wires)
    elif isinstance(op, qml.GlobalPhase):
        yield _Statement("gphase", [-op.data[0]], [])
    elif isinstance(op, Adjoint):
        for gate, angles, wires in reversed([*_statements(op.base)]):
            yield _Statement(f"inv @ {gate}", angles, wires)
    elif isinstance(op, Controlled):
        modifiers = "".join("ctrl @ " if value else "negctrl @ " for value in op.control_values)
        for gate, angles, wires in _statements(op.base):
            yield _Statement(modifiers + gate, angles, [*op.control_wires, *wires])
    elif op.has_decomposition:
        for part in op.decomposition():
            yield from _statements(part)
    elif op.has_matrix and not isinstance(op, qml.QubitUnitary):
        yield from _statements(qml.QubitUnitary(op.matrix(), op.wires))
    else:
        raise refusal(f"OpenQASM has no gate for {op.name}, which has no decomposition", ValueError)


def write(
    tape: QuantumScript,
    order: Sequence[Any],
    rotations: bool,
    measure_all: bool,
    precision: int | None,
) -> str:
    wires = Wires(order) + tape.wires
    turns = to_common_basis(tape.measurements) if rotations else []
    is_all = measure_all or not all(m.wires for m in tape.measurements)
    measured = wires if is_all else Wires.all_wires([m.wires for m in tape.measurements])
    if turns is None:
        measured = Wires([])

    def qubit(wire: Any) -> str:
        return f"q[{wires.index(wire)}]"

    def number(angle: Any) -> str:
        value = float(np.real(angle))
        if not np.isfinite(value):
            raise refusal(f"OpenQASM cannot express the angle {value}", ValueError)
        return repr(value) if precision is None else f"{value:.{precision}g}"

    body, outcomes = [], 0
    for op in (*tape.operations, *(turns or ())):
        if isinstance(op, MidMeasure):
            note = "" if op.postselect is None else f"  // what follows is for {op.postselect}"
            body.append(f"m[{outcomes}] = measure {qubit(op.wires[0])};{note}")
            body += [f"reset {qubit(op.wires[0])};"] * op.reset
            outcomes += 1
            continue
        for gate, angles, targets in _statements(op):
            call = f"{gate}({', '.join(map(number, angles))})" if angles else gate
            body.append(f"{call} {', '.join(map(qubit, targets))}".rstrip() + ";")
    body += [f"c[{k}] = measure {qubit(wire)};" for k, wire in enumerate(measured)]
    if turns is None:
        body.append("// The observables have no basis in common, so nothing is measured.")

    sizes = {"qubit[{}] q;": len(wires), "bit[{}] c;": len(measured), "bit[{}] m;": outcomes}
    declarations = [form.format(size) for form, size in sizes.items() if size]
    return "\n".join(["OPENQASM 3.0;", 'include "stdgates.inc";', *declarations, *body, ""])
