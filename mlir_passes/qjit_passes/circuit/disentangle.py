"""Replaces CNOTs and SWAPs on qubits whose state is known, as in arXiv:2012.07711.

A qubit is followed from state 0, or from a reset, for as long as it is in a known state of its own.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qjit_passes.circuit.gates import CNOT, Gate, H, S, X, Z, inverse, inverses, with_controls_shown
from qjit_passes.circuit.steps import Measurement, Place, Step, made_from
from qjit_passes.circuit.wires import axes_of
from qjit_runtime.gates import GATES, PAULI_MATRICES, matrix_of

_ZERO = np.array([1, 0], complex)
_PREPARATIONS = {"+Z": [], "-Z": [X], "+X": [H], "-X": [X, H], "+Y": [H, S], "-Y": [X, H, S]}
"""By the Pauli operator of which a state is an eigenstate, with the eigenvalue 1."""


def _label(state: Any) -> str:
    """A key of `_PREPARATIONS`, or ""."""
    for axis in "" if state is None else "XYZ":
        image = PAULI_MATRICES[axis] @ state
        for sign, factor in (("+", 1), ("-", -1)):
            if abs(image - factor * state).max() < 1e-13:
                return sign + axis
    return ""


def _prepare(label: str, wire: int) -> list[Gate]:
    return [gate(wire) for gate in _PREPARATIONS[label]]


def _cnot(control: int, target: int, first: str, second: str) -> list[Gate] | None:
    if first == "+Z" or second == "+X":
        return []
    return [X(target)] if first == "-Z" else [Z(control)] if second == "-X" else None


def _swap(a: int, b: int, first: str, second: str) -> list[Gate] | None:
    if first and second:
        undo, do = inverses(_prepare(first, a)), _prepare(second, a)
        while undo and do and undo[-1] == inverse(do[0]):
            undo, do = undo[:-1], do[1:]
        return [*undo, *do, *inverses(gate._replace(wires=(b,)) for gate in undo + do)]
    if not first:
        return _swap(b, a, second, first) if second else None
    return [*inverses(_prepare(first, a)), CNOT(b, a), CNOT(a, b), *_prepare(first, b)]


_RULES = {"CNOT": _cnot, "SWAP": _swap}


class _States:
    """The vectors of the qubits that have one, up to a phase."""

    def __init__(self, qubits: int) -> None:
        self.known: dict[int, Any] = dict.fromkeys(range(qubits), _ZERO)

    def simpler(self, gate: Gate) -> list[Gate] | None:
        if gate.name not in _RULES or gate.controls or not gate.has_fixed_wires:
            return None
        return _RULES[gate.name](*gate.wires, *(_label(self.known.get(x)) for x in gate.wires))

    def follow(self, step: Any) -> None:
        known, is_gate = self.known, type(step) is Gate
        if step.wires is None or not {int}.issuperset(map(type, step.wires)):
            known.clear()
        elif type(step) is Measurement and step.resets:
            known[step.wires[0]] = _ZERO
        elif known.keys().isdisjoint(step.wires):
            return
        elif is_gate and step.name == "SWAP" and not step.controls:
            moved = {
                new: known.pop(old)
                for old, new in zip(step.wires, step.wires[::-1], strict=True)
                if old in known
            }
            known.update(moved)
        elif is_gate and (parts := self.simpler(step)) is not None:
            for part in parts:
                self.follow(part)
        elif is_gate and _is_constant_on_one_wire(step):
            matrix = matrix_of(step.name, step.parameters)
            known[step.wires[0]] = (matrix.conj().T if step.adjoint else matrix) @ known[
                step.wires[0]
            ]
        elif not (is_gate and self._is_switched_off(with_controls_shown(step))):
            for wire, axis in axes_of(step).items():
                if not axis or _label(known.get(wire))[1:] != axis:
                    known.pop(wire, None)

    def _is_switched_off(self, gate: Gate) -> bool:
        pairs = zip(gate.wires, gate.controls, strict=False)
        return any(_label(self.known.get(wire)) == ("+Z" if on else "-Z") for wire, on in pairs)


def _is_constant_on_one_wire(gate: Gate) -> bool:
    is_constant = all(type(x) is float and math.isfinite(x) for x in gate.parameters)
    return is_constant and GATES[gate.name].wires == len(gate.wires) == 1


def _disentangle(name: str, steps: Sequence[Step], place: Place) -> list[Step]:
    states = _States(place.qubits * place.is_start)
    kept: list[Step] = []
    for step in steps:
        parts = states.simpler(step) if type(step) is Gate and step.name == name else None
        kept += [step] if parts is None else made_from(step, parts)  # type: ignore[arg-type]
        states.follow(step)
    return kept


disentangle_cnot = partial(_disentangle, "CNOT")
disentangle_swap = partial(_disentangle, "SWAP")
