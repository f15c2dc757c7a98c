"""The ways in which numbers reach a gate."""

import jax.numpy as jnp
import numpy as np
import pennylane as qml

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, backprop, qnode, scramble, slopes

ANGLES = np.random.default_rng(0).uniform(-1, 1, (5, 4, 3))


def test_every_way_of_indexing_parameters():
    def circuit(weights, wires):
        for layer in weights:
            for wire, row in enumerate(layer):
                qml.Rot(*row, wire)
            qml.CNOT([wires[0], wires[-1]])
        for k in range(5):
            qml.RX(weights[k][-1][np.int64(1)], 0)
            qml.CRY(weights[..., -k, 2, 0] * 2, [1, 0])
            qml.RZ(weights[1:, 0][2, 1], 1)
            qml.IsingXX(jnp.sin(weights[k])[1, 1], [2, 3])
            qml.RY(0.1 * k, 2)
        return qml.state()

    assert_compiles_unchanged(circuit, 4, ANGLES, np.array([3, 1], np.int32))


def test_arithmetic_on_many_elements_is_vectorised():
    def circuit(x, gamma):
        total = gamma
        for k, row in enumerate(x.reshape(-1, 3)):
            total = total + row[0]
            qml.RX(2 * row[0] - 0.1 * k, 0)
            qml.RY(1 / (3 - row[1]) * -gamma, 1)
            qml.CRZ(np.float64(0.5) + row[2] / 4 if k % 7 else row[0] * row[1], [0, 1])
        qml.RX(total, 1)
        words = [qml.X(0), qml.Y(1), qml.Z(0) @ qml.Z(1)] * 20
        return qml.expval(qml.dot([gamma * weight for weight in x.reshape(-1)], words))

    plain = qnode(circuit, 2)
    compiled = qjit.qjit(qjit.value_and_grad(plain, argnums=1))
    assert_same(compiled(ANGLES, 0.4), (plain(ANGLES, 0.4), backprop(plain, 1)(ANGLES, 0.4)))
    assert qjit.debug.get_compilation_stage(compiled, "simplify").count("arith.divf") <= 2


def test_parameters_in_python_lists():
    def circuit(x, weights):
        qml.AngleEmbedding(x, [0, 1])
        qml.BasicEntanglerLayers(weights=weights, wires=[0, 1])
        qml.AmplitudeEmbedding([x[0], 1.0], 2, normalize=True)
        return qml.probs()

    assert_compiles_unchanged(circuit, 3, [0.1, 0.2], [[0.3, 0.4], [0.5, 0.6]])


def test_python_may_branch_on_constant_jax_arrays():
    def circuit(x):
        for wire, bit in enumerate(jnp.array([1, 0])):
            if bit:
                qml.RX(x, wire)
        return qml.probs()

    assert_compiles_unchanged(circuit, 2, 0.3)


def test_a_long_circuit_is_a_table():
    def circuit(weights):
        for k in range(200):
            qml.RX(weights[k % 5, k % 4, k % 3], k % 3)
            qml.CRZ(0.01 * k, [k % 3, (k + 1) % 3])
            qml.RY(weights[0, 0, 0] / 2 if k == 7 else 0.3, 1)
        return qml.expval(qml.Z(0))

    plain = qnode(circuit, 3)
    compiled = qjit.qjit(qjit.value_and_grad(plain))
    value, gradient = compiled(ANGLES)
    assert_same(value, plain(ANGLES))
    assert_same(np.sum(gradient * ANGLES), slopes(lambda t: plain(t * ANGLES), np.ones(1))[0], 1e-6)
    assert qjit.debug.get_compilation_stage(compiled, "simplify").count("\n") < 80


def after_scrambling(gates, result=qml.state):
    def circuit(*arguments):
        scramble(3)
        gates(*arguments)
        return result()

    return circuit


def test_integers_that_an_operator_cannot_trace_are_compiled_in():
    def gates(t, k, order, wire):
        qml.Adder(k + 1, [0, 1, 2])
        qml.Permute(order, [0, 1, 2])
        qml.RX(t, wires=wire)

    circuit = qnode(after_scrambling(gates), 3)
    compiled = qjit.qjit(circuit)
    for arguments in [(0.3, 2, [2, 0, 1], 0), (0.4, 2, [2, 0, 1], 1), (0.3, 4, [1, 0, 2], 2)]:
        assert_same(compiled(*arguments), circuit(*arguments))
    assert len(compiled._executables) == 2
