"""Turns the qubits so that a circuit's measurements all read Z."""

import copy
from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from itertools import combinations
from typing import Any

import pennylane as qml
from jax.core import Tracer
from pennylane.operation import Operator
from pennylane.ops import CompositeOp, LinearCombination, SProd
from pennylane.tape import QuantumScript

from qjit_frontend.quantum.primitives import check
from qjit_frontend.tracing.source import current_line, refusal

BASE_OBSERVABLES = ("PauliX", "PauliY", "PauliZ", "Hadamard", "Identity")


def to_common_basis(measurements: Sequence[Any]) -> list[Any] | None:
    """The gates after which all the observables are diagonal, if they have such a basis."""
    bases: dict[Any, set[Any]] = defaultdict(set)  # for each wire, Pauli letters or observables
    rotations: dict[Any, list[Any]] = {}
    for observable in (m.obs for m in measurements if m.obs is not None):
        if observable.pauli_rep is not None:
            for wire, letter in (item for word in observable.pauli_rep for item in word.items()):
                bases[wire].add(letter)
                rotations[wire, letter] = getattr(qml, letter)(wire).diagonalizing_gates()
            continue
        gates = rotations[observable] = observable.diagonalizing_gates()
        for wire in observable.wires:
            bases[wire].add(observable if any(wire in gate.wires for gate in gates) else "Z")
    for wire in [w for m in measurements if m.obs is None for w in m.wires or bases]:
        bases[wire].add("Z")
    if any(len(needed) > 1 for needed in bases.values()):
        return None
    return [gate for gates in rotations.values() for gate in gates]


def _factors(observable: Any) -> list[Any]:
    if isinstance(observable, CompositeOp):
        return [factor for operand in observable.operands for factor in _factors(operand)]
    return _factors(observable.base) if isinstance(observable, SProd) else [observable]


def _with_z(observable: Any, turned: Set[Any]) -> Any:
    if turned.isdisjoint(observable.wires) or observable.name == "Identity":
        return observable
    if isinstance(observable, LinearCombination):
        return LinearCombination(observable.coeffs, [_with_z(x, turned) for x in observable.ops])
    if isinstance(observable, CompositeOp):
        return type(observable)(*(_with_z(x, turned) for x in observable.operands))
    if isinstance(observable, SProd):
        return SProd(observable.scalar, _with_z(observable.base, turned))
    return qml.Z(observable.wires)


@qml.QueuingManager.stop_recording()
def diagonalised(tape: QuantumScript, supported: Collection[str]) -> QuantumScript:
    """X, Y and Hadamard become Z, unless they are `supported`. Other observables stay."""
    needed: dict[Any, dict[str, Any]] = defaultdict(dict)
    measured = [
        m
        for m in tape.measurements
        if m.mv is None and (m.obs is None or isinstance(m.obs, Operator))
    ]
    for factor in (x for m in measured if m.obs is not None for x in _factors(m.obs)):
        for wire in factor.wires if factor.name != "Identity" else ():
            needed[wire][factor.name] = factor
    for wire in [w for m in measured if m.obs is None for w in m.wires or needed]:
        needed[wire]["PauliZ"] = None
    turned = {
        wire: factor
        for wire, factors in needed.items()
        for name, factor in factors.items()
        if name in ("PauliX", "PauliY", "Hadamard") and name not in supported
    }
    for wire in (wire for wire in turned if len(needed[wire]) > 1):
        names = " and ".join(needed[wire])
        raise refusal(f"The measurements cannot be diagonalised: one wire has {names}")
    for pair in combinations(needed, 2) if any(isinstance(w, Tracer) for w in needed) else ():
        if any(isinstance(w, Tracer) for w in pair) and not turned.keys().isdisjoint(pair):
            message = "The measurements cannot be diagonalised: two of their wires are the same"
            check(pair[0] != pair[1], message, current_line())

    def changed(m: Any) -> Any:
        if not any(m is x for x in measured) or m.obs is None:
            return m
        m = copy.copy(m)
        m.obs = _with_z(m.obs, turned.keys())
        return m

    gates = [gate for factor in turned.values() for gate in factor.diagonalizing_gates()]
    return tape.copy(
        operations=[*tape.operations, *gates], measurements=[*map(changed, tape.measurements)]
    )
