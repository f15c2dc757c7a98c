"""Turns gates into Pauli product rotations."""

import math
from collections.abc import Sequence
from typing import Any

from qjit_passes.circuit.angles import eighths_in
from qjit_passes.circuit.decomposition.passes import refuse_matrices
from qjit_passes.circuit.decomposition.rules import as_pauli_rotations
from qjit_passes.circuit.decomposition.search import GateSet
from qjit_passes.circuit.gates import PHASE, Gate, inverses, pauli_rotation
from qjit_passes.circuit.peephole import combine_global_phases
from qjit_passes.circuit.steps import Place, Step, for_each_gate, made_from

_EIGHTH = math.pi / 4
_PARTS = {0: (), 1: (1,), 2: (2,), 3: (2, 1), 4: (4,), 5: (-2, -1), 6: (-2,), 7: (-1,)}
"""An angle in eighths of a turn, as a Clifford rotation and one like T."""
_DENOMINATORS = {1: 8, 2: 4, 4: 2}
_EASY = ("PauliRot", "Hadamard", "PauliX", "PauliY", "PauliZ", "S", "Adjoint(S)", "CNOT", "CZ")
_COSTS = {
    **dict.fromkeys(_EASY, 1.0),
    "PauliRot": 100.0,
    "Toffoli": 70.0,
    "T": 10.0,
    "Adjoint(T)": 10.0,
}


def denominator(gate: Gate) -> int | None:
    """2 for a Pauli operator, 4 for another Clifford gate, 8 for one like T, or else None."""
    return _DENOMINATORS.get(abs(eighths_in(gate.parameters[0]) or 0))


def is_rotation(step: Step) -> bool:
    return type(step) is Gate and step.name == "PauliRot" and not step.controls


def is_clifford(step: Any) -> bool:
    return is_rotation(step) and denominator(step) in (2, 4)


def in_standard_form(gate: Gate) -> list[Gate]:
    """A `PauliRot` with no I in its word, and with no special angle but those of `_PARTS`."""
    (angle,), word = gate.parameters, gate.word.replace("I", "")
    wires = [wire for wire, letter in zip(gate.wires, gate.word, strict=True) if letter != "I"]
    if not word:
        return made_from(gate, [PHASE(angle / 2)])
    if (count := eighths_in(angle)) is None:
        return made_from(gate, [pauli_rotation(angle, word, wires)])
    parts = _PARTS[count % 8]
    sign = [PHASE(math.pi)] * ((count - sum(parts)) // 8 % 2)
    return made_from(gate, [*(pauli_rotation(x * _EIGHTH, word, wires) for x in parts), *sign])


def _rotations(gate: Gate) -> list[Gate]:
    """For a `normal` gate with one of the names in `_COSTS`."""
    if gate.name in ("PauliRot", "GlobalPhase"):
        return [gate]
    if gate.name == "Hadamard":
        return [*(pauli_rotation(math.pi / 2, x, gate.wires) for x in "ZXZ"), PHASE(-math.pi / 2)]
    parts = as_pauli_rotations(gate._replace(adjoint=False))
    return inverses(parts) if gate.adjoint else parts


def to_ppr(steps: Sequence[Step], place: Place) -> list[Step]:
    refuse_matrices(steps)
    gates = place.memory.setdefault(to_ppr, GateSet(_COSTS))

    def convert(gate: Gate) -> list[Gate]:
        if is_rotation(gate) and not gate.adjoint and "I" not in gate.word and denominator(gate):
            return [gate]
        parts = made_from(
            gate, [x for y in gates.decompose(gate, place.qubits) for x in _rotations(y)]
        )
        return [
            x for part in parts for x in (in_standard_form(part) if is_rotation(part) else [part])
        ]

    return combine_global_phases(for_each_gate(steps, convert), place)
