"""Seeded circuits for the methods to agree on."""

import numpy as np
import pennylane as qml
from scipy.stats import unitary_group

from qjit_runtime.gates import GATES, OPERATORS

CLIFFORDS = [
    "Hadamard",
    "S",
    "SX",
    "PauliX",
    "PauliY",
    "PauliZ",
    "CNOT",
    "CY",
    "CZ",
    "SWAP",
    "ISWAP",
    "ECR",
    "RX",
    "RY",
    "RZ",
    "Rot",
    "IsingXX",
    "IsingZZ",
    "MultiRZ",
    "PauliRot",
    "PhaseShift",
]


def _gate(rng, name, wires, angle):
    count = GATES[name].wires or int(rng.integers(1, 4))
    word = ["".join(rng.choice([*"IXYZ"], count))] if GATES[name].has_word else []
    angles = [angle() for _ in range(GATES[name].parameters)]
    op = getattr(qml, name)(*angles, *word, wires=wires[:count])
    return qml.adjoint(op) if rng.random() < 0.3 else op


def any_gates(seed, qubits, length, x):
    """Every kind of gate, with controls and matrices, whose angles are among `x`."""
    rng = np.random.default_rng(seed)
    for wire in range(qubits):
        qml.RY(0.3 + wire, wire)
    for name in np.roll([*OPERATORS, "matrix", "diagonal"], -seed * length)[:length]:
        wires = rng.permutation(qubits).tolist()
        if name == "matrix":
            turn = qml.matrix(qml.IsingXY(x[0], [0, 1]))
            op = qml.adjoint(
                qml.QubitUnitary(turn @ unitary_group.rvs(4, random_state=seed), wires[:2])
            )
        elif name == "diagonal":
            op = qml.DiagonalQubitUnitary(qml.math.exp(1j * x[1] * rng.random(8)), wires[:3])
        else:
            op = _gate(rng, name, wires, lambda: x[rng.integers(len(x))])
        if rng.random() < 0.3:
            qml.ctrl(op, wires[-1], control_values=int(rng.integers(2)))


def clifford_gates(seed, qubits, length, noise=0.0):
    rng = np.random.default_rng(seed)
    for name in rng.choice(CLIFFORDS, length):
        wires = rng.permutation(qubits).tolist()
        _gate(rng, name, wires, lambda: int(rng.integers(-4, 5)) * np.pi / 2)
        if noise and rng.random() < 0.2:
            qml.DepolarizingChannel(noise, wires[0])
            qml.PauliError("XZ", noise, wires[1:3])
