"""Which of the gates are Clifford gates at which angles, and what they do to Pauli words.

One on at most two qubits is an integer, with a field for each of X0, Z0, X1 and Z1: the word
U^dagger P U, as a bit for each of those in that order and then a power of i. The same for its
inverse follows. All of it is worked out from the table of gates.
"""

import functools
import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from qjit_runtime.gates import BY_PARITY, GATES, matrix_of

FIELD, HALF = 6, 24
NOT_CLIFFORD = 0
QUARTER_TURN, TOLERANCE = math.pi / 2, 1e-12
CONTROLLED = {"PauliX": "CNOT", "PauliY": "CY", "PauliZ": "CZ"}
"""What a gate becomes with one control."""

_X, _Z, _I = np.array([[0, 1], [1, 0]]), np.diag([1, -1]), np.eye(2)
_GENERATORS = [np.kron(_X, _I), np.kron(_Z, _I), np.kron(_I, _X), np.kron(_I, _Z)]
_WORDS = np.array(
    [
        functools.reduce(
            np.matmul, [g for j, g in enumerate(_GENERATORS) if bits >> j & 1], np.eye(4)
        )
        for bits in range(16)
    ]
)


def _fields(unitary: np.ndarray) -> int:
    packed = 0
    for j, generator in enumerate(_GENERATORS):
        weights = np.tensordot(_WORDS, unitary.conj().T @ generator @ unitary, 2) / 4
        bits = int(abs(weights).argmax())
        if abs(weights[bits]) < 1 - 1e-9:
            return NOT_CLIFFORD
        packed |= (bits | round(np.angle(weights[bits]) / QUARTER_TURN) % 4 << 4) << FIELD * j
    return packed


def period(name: str) -> int:
    """After how many quarter turns of each parameter the table repeats; 0 if it has no entries."""
    gate = GATES[name]
    if gate.wires not in (1, 2) or gate.wires * gate.parameters > 3:
        return 0
    return 4 if gate.wires == 1 else 8


@functools.cache
def clifford(name: str, turns: tuple[int, ...] = ()) -> int:
    matrix = matrix_of(name, [turn * QUARTER_TURN for turn in turns])
    matrix = np.kron(matrix, _I) if len(matrix) == 2 else matrix
    return _fields(matrix) and _fields(matrix) | _fields(matrix.conj().T) << HALF


def table_of(name: str) -> list[int]:
    """For each combination of turns, with the last parameter's counting fastest."""
    turns = product(range(period(name)), repeat=GATES[name].parameters) if period(name) else ()
    return [clifford(name, each) for each in turns]


def is_about_a_word(name: str) -> bool:
    return GATES[name].has_word or any(row.placement == BY_PARITY for row in GATES[name].factors)


def is_clifford(name: str, parameters: Sequence[float], controls: int) -> bool:
    """Whether the stabiliser back end takes a gate."""
    if controls:
        return name == "Identity" or (controls == 1 and name in CONTROLLED)
    if name in ("Identity", "GlobalPhase"):
        return True
    turns = [x / QUARTER_TURN for x in parameters]
    if not all(math.isfinite(x) and abs(x - round(x)) <= TOLERANCE * max(abs(x), 1) for x in turns):
        return False
    if is_about_a_word(name) or not period(name):
        return is_about_a_word(name)
    return clifford(name, tuple(round(x) % period(name) for x in turns)) != NOT_CLIFFORD
