"""Each fact in the table of gates agrees with PennyLane's matrix."""

import numpy as np
import pennylane as qml
import pytest

from qjit_runtime.gates import GATES, NAMES, OPERATORS, decode, encode


def matrix(name, angle, reverse=False):
    gate = GATES[name]
    wires = list(range(3 if gate.wires is None else gate.wires or 1))
    arguments = [angle] * gate.parameters + ["XYZ"] * gate.has_word
    return qml.matrix(getattr(qml, name)(*arguments, wires=wires[:: -1 if reverse else 1]), wires)


@pytest.mark.parametrize("name", OPERATORS)
def test_facts(name):
    gate, once = GATES[name], matrix(name, 0.3)
    assert gate.parameters == getattr(qml, name).num_params
    assert gate.is_own_inverse == np.allclose(once @ once, np.eye(len(once)))
    assert not gate.is_symmetric or np.allclose(once, matrix(name, 0.3, reverse=True))
    assert bool(gate.rate) == (gate.parameters == 1 and np.allclose(once @ once, matrix(name, 0.6)))
    if gate.rate:
        assert set(abs(np.angle(np.linalg.eigvals(once)) / 0.3).round(9)) - {0} == {gate.rate}


def test_the_codes_of_saved_ir_stay():
    assert [NAMES.index(name) for name in ("RX", "U3", "CRot", "PauliRot")] == [9, 15, 36, 44]


def test_a_header_is_read_back():
    header = encode("PauliRot", wires=3, controls=(False, True), adjoint=True, word="YIX")
    assert decode(header) == ((False, True), True, "YIX")
