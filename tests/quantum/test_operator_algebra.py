"""Sums, products and functions of operators on run-time wires, which may turn out to be one."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import scipy.sparse
from pennylane import X, Y, Z

import qjit

HERMITIAN = np.array([[1.0, 2 - 1j], [2 + 1j, -0.5]])


def stirred(rest, device="default.qubit"):
    @qml.qnode(qml.device(device, wires=3))
    def circuit(a, b):
        for w in range(3):
            qml.Rot(0.3 + w, 0.8 + 0.4 * w, -0.5 * w, w)
        qml.CRY(0.9, [0, 1])
        qml.CRY(1.9, [1, 2])
        return rest(a, b)

    return circuit


def assert_agree_on(pairs, rest, device="default.qubit"):
    """The wires come from floats, so that no program can be compiled for their values."""
    circuit = stirred(rest, device)
    compiled = qjit.qjit(lambda x: circuit(*x.astype(int)))
    for pair in pairs:
        np.testing.assert_allclose(compiled(np.array(pair, float)), circuit(*pair), atol=1e-10)


def gate(make):
    return lambda a, b: (make(a, b), qml.state())[1]


CIRCUITS = {
    "product that cancels": gate(lambda a, b: qml.simplify(X(a) @ Z(b) @ X(a))),
    "product of rotations": gate(lambda a, b: qml.simplify(qml.RX(1, a) @ Z(b) @ qml.RX(2, a))),
    "exponential of a sum": gate(lambda a, b: qml.exp(X(a) + Z(b) + Y(0), 0.3j)),
    "exponential of a word": gate(lambda a, b: qml.evolve(Z(a) @ Z(b), 0.3)),
    "expval that cancels": lambda a, b: qml.expval(X(a) @ Z(b) @ X(a)),
    "long word": lambda a, b: qml.expval(X(0) @ (Y(a) @ X(b) @ Y(1)) + Y(1) @ X(b) @ Y(a) @ X(0)),
    "projector": lambda a, b: qml.expval(qml.Projector([1], [a]) @ Z(b) + X(b)),
    "commutator": lambda a, b: qml.expval(1j * qml.commutator(X(a), Z(b))),
    "both orders": lambda a, b: qml.expval(qml.simplify(1j * (X(a) @ Z(b) - Z(b) @ X(a)))),
    "variance": lambda a, b: qml.var(X(a) + 0.5 * Z(b)),
    "variance of a matrix": lambda a, b: qml.var(qml.Hermitian(HERMITIAN, a) + Y(b)),
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_wires_may_differ_or_be_the_same(name):
    assert_agree_on(itertools.product(range(3), repeat=2), CIRCUITS[name])


@pytest.mark.parametrize("name", ["expval that cancels", "variance", "commutator"])
def test_on_a_device_that_is_called_through_python(name):
    assert_agree_on([(0, 1), (1, 1)], CIRCUITS[name], "default.mixed")


def test_probabilities_in_the_basis_of_an_operator():
    def rest(a, b):
        return qml.probs(op=qml.Hermitian(HERMITIAN, a) @ Y(b))

    assert_agree_on([(0, 1), (2, 0)], rest)
    with pytest.raises(ValueError, match=r"test_operator_algebra.py:\d+.*twice"):
        qjit.qjit(stirred(rest))(1, 1)


def test_whether_operators_commute_is_found_or_refused():
    def count(a):
        return sum(qml.is_commuting(op(a), Z(1)) for op in (X, Z, qml.Hadamard))

    assert [qjit.qjit(count)(a) for a in (0, 1)] == [3, 1]
    with pytest.raises(qjit.CompileError, match=r"algebra.py:\d+: Whether they commute"):
        qjit.qjit(lambda x: count(x.astype(int)))(1.0)


@pytest.mark.parametrize("factor", [1.0, -1j, 0.5 + 1j])
def test_wide_exponential_with_any_coefficient_and_its_derivative(factor):
    @qml.qnode(qml.device("default.qubit", wires=3))
    def state(t):
        qml.RY(0.7, 1)
        qml.exp(X(0) @ Y(1) @ Z(2) + 0.5 * Z(2) + 0.2 * qml.Identity(0), factor * t)
        return qml.state()

    def loss(t):
        return jnp.sum(jnp.abs(state(t) + 0.3 + 0.1j) ** 4)

    for t in (0.0, 0.4):
        found = qjit.qjit(qjit.value_and_grad(loss))(t)
        np.testing.assert_allclose(found, jax.value_and_grad(loss)(t), atol=1e-10)


def test_sparse_hamiltonian_scaled_at_run_time():
    @qjit.qjit
    @qml.qnode(qml.device("default.qubit", wires=1))
    def energy(c):
        qml.Hadamard(0)
        return qml.expval(c * qml.SparseHamiltonian(scipy.sparse.csr_matrix([[0, 1], [1, 0]]), [0]))

    assert np.isclose(energy(0.7), 0.7)
