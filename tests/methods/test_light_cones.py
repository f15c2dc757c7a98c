"""Wide circuits whose results each depend on a few qubits."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose

import qjit
from circuits import (
    assert_drawn_from,
    loop,
    natively,
    qnode,
    uniform,
)


def test_qaoa_gradient_on_200_nodes():
    """Each term sees six qubits, although the energy sees them all."""
    graph = nx.convert_node_labels_to_integers(nx.circular_ladder_graph(100))

    @qml.qnode(qml.device("lightning.qubit", wires=200))
    def energy(x):
        for node in graph:
            qml.Hadamard(node)
        for edge in graph.edges:
            qml.IsingZZ(x[0], edge)
        for node in graph:
            qml.RX(x[1], node)
        return qml.expval(qml.sum(*(qml.Z(a) @ qml.Z(b) for a, b in graph.edges)))

    def exact(x):  # for a graph of degree 3 with no triangle
        return 300 * jnp.sin(2 * x[1]) * jnp.sin(x[0]) * jnp.cos(x[0]) ** 2

    x = jnp.array([0.5, -0.3])
    value, slope = natively(lambda x: qjit.value_and_grad(energy)(x), x)
    assert_allclose([value, *slope], [exact(x), *jax.grad(exact)(x)])


def brickwork(x, qubits, noise=0.0):
    for layer in range(2):
        loop(qubits, lambda i, layer=layer: qml.RY(x[layer] * (1 + i % 2), i))
        for wire in range(layer, qubits - 1, 2):
            qml.CRX(x[2], [wire, wire + 1])
            if noise:
                qml.AmplitudeDamping(noise * x[0] ** 2, wire)


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_hessian_of_a_product_of_independent_parts(noise):
    def wide(x):
        brickwork(x, 64, noise)
        return qml.expval(qml.Z(3) @ qml.Z(43))

    def narrow(x):
        brickwork(x, 6, noise)
        return qml.expval(qml.Z(3))

    x, part = uniform(1, 3), qnode(narrow, 6, "default.mixed")
    hessian = natively(jax.hessian(qnode(wide, 64, "qjit.qubit")), x)
    assert_allclose(hessian, qjit.qjit(jax.hessian(lambda x: part(x) ** 2))(x), atol=1e-10)


def test_samples_of_independent_parts():
    @qml.qnode(qml.device("default.qubit", wires=100), shots=2000)
    def pairs(x):
        for wire in range(50):
            qml.RY(x, wire)
            qml.CNOT([wire, 99 - wire])
        return qml.sample()

    bits = natively(pairs, 1.0, seed=1)
    assert np.array_equal(bits, bits[:, ::-1])
    chances = np.array([np.cos(0.5), np.sin(0.5)]) ** 2
    assert_drawn_from(np.bincount(2 * bits[:, 0] + bits[:, 1]), np.kron(chances, chances))


def test_a_long_circuit_is_passed_on_as_it_comes():
    @qml.qnode(qml.device("default.qubit", wires=16))
    def circuit(x):
        loop(300_000, lambda i: qml.RX(x, i % 16))
        return qml.expval(qml.Z(5)), qml.probs(6)

    assert_allclose(natively(circuit, 1e-4)[0], np.cos(1e-4 * 300_000 / 16))
