"""Matrix product states."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose

import qjit
from agreement import assert_same
from circuits import (
    differences,
    ising_chain,
    natively,
    qnode,
    scramble,
    slopes,
    uniform,
)


def test_matrix_product_state_with_gradient():
    """A staircase has every qubit in its light cone, and bonds of 2."""

    @qml.qnode(qml.device("default.tensor", wires=80, method="mps", max_bond_dim=8))
    def parity(angles):
        @qjit.for_loop(0, 79, 1)
        def step(i):
            qml.RY(angles[i], i)
            qml.CNOT([i, i + 1])

        step()
        return qml.expval(qml.Z(79))

    angles = jnp.asarray(0.3 * uniform(5, 79))

    def exact(angles):
        return jnp.prod(jnp.cos(angles))

    value, slope = natively(lambda a: qjit.value_and_grad(parity)(a), angles)
    assert_allclose(value, exact(angles), atol=1e-10)
    assert_allclose(slope, jax.grad(exact)(angles), atol=1e-9)


def test_matrix_product_state_with_distant_gates():
    def circuit(x):
        qml.StronglyEntanglingLayers(x, range(9), ranges=[1, 4])
        qml.DoubleExcitation(x[0, 0, 0], [8, 0, 5, 2])
        return qml.expval(qml.X(0) @ qml.Y(4) + 0.3 * qml.Z(8))

    chain = qml.QNode(circuit, qml.device("default.tensor", wires=9, method="mps"))
    vector = qml.QNode(circuit, qml.device("default.qubit", wires=9))
    x = 2 * uniform(5, 2, 9, 3)
    value, slope = natively(lambda x: qjit.value_and_grad(chain)(x), x)
    assert_allclose(value, vector(x), atol=1e-10)
    assert_allclose(slope.ravel(), differences(vector, x), atol=1e-7)


def layers(x, qubits=8):
    for row in x:
        for wire in range(qubits):
            qml.RY(row[0] * (1 + wire), wire)
        for wire in range(qubits - 1):
            qml.IsingXX(row[1], [wire, wire + 1])
    return qml.expval(ising_chain(qubits, 0.7) + qml.Y(2) @ qml.X(3))


def on_chain(function, qubits=8, **options):
    return qml.QNode(function, qml.device("default.tensor", wires=qubits, **options))


@pytest.mark.parametrize("angle", [0.0, np.pi / 2])
def test_gradient_where_singular_values_are_zero_or_equal(angle):
    x = np.full((3, 2), angle)
    slope = natively(qjit.grad(on_chain(layers)), x, method="mps")
    assert_allclose(slope.ravel(), differences(qnode(layers, 8), x), atol=1e-7)


@pytest.mark.parametrize("options", [{"max_bond_dim": 2}, {"cutoff": 1e-3}])
def test_truncation_warns_with_its_weight(options):
    x, compiled = uniform(2, 4, 2), qjit.qjit(on_chain(layers, **options))
    with pytest.warns(UserWarning, match=r"discarded a weight of 0\.\d"):
        assert 1e-6 < abs(compiled(x) - qnode(layers, 8)(x)) < 1
    with warnings.catch_warnings(action="error"):
        with pytest.raises(UserWarning, match="discarded a weight"):
            compiled(x)
        assert_allclose(compiled(0 * x), -7)


def test_gradient_through_a_state_and_outcomes():
    def circuit(x):
        qml.StatePrep(qml.math.stack([qml.math.cos(x[0]), 0.0, 0.0, qml.math.sin(x[0])]), [3, 1])
        scramble(4)
        qml.RX(x[1], 1)
        qml.cond(qml.measure(1, reset=True), qml.CRY)(x[2], [0, 3])
        qml.measure(2, postselect=1)
        return qml.expval(qml.X(3) @ qml.Z(0))

    x, plain = uniform(3, 3), qnode(circuit, 6)
    assert_same(
        natively(jax.value_and_grad(plain), x, method="mps"), (plain(x), slopes(plain, x)), 1e-8
    )


@pytest.mark.slow
def test_the_device_itself_gives_what_the_chain_cannot():
    def circuit(x):
        qml.RY(x, 0)
        qml.CNOT([0, 3])
        return qml.expval(qml.Z(3))

    def state():
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        return qml.state()

    chain = on_chain(circuit, 4, max_bond_dim=2, cutoff=1e-8)
    assert_allclose(qjit.qjit(jax.hessian(chain))(0.4), -np.cos(0.4))
    assert_allclose(jax.hessian(qjit.qjit(chain))(0.4), -np.cos(0.4))
    assert_same(qjit.qjit(on_chain(state, 2))(), on_chain(state, 2)())
