"""Parameters with a batch axis."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from pennylane import X, Y, Z

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, lightning, loop, qnode, scramble

ANGLES = np.random.default_rng(0).uniform(-1, 1, (5, 4, 3))


def test_broadcasting():
    def circuit(xs, weights):
        qml.AmplitudeEmbedding(xs, [0, 1], pad_with=0.1, normalize=True)
        qml.AngleEmbedding(xs, range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        qml.ctrl(qml.RY(np.arange(4.0), 0), 2)
        qml.adjoint(qml.IQPEmbedding(xs, range(3)))
        loop(2, lambda i: qml.Rot(xs[:, i], 0.3, xs[:, 2], i))
        qml.QubitUnitary(qml.RX.compute_matrix(xs[:, 0]), 1)
        return qml.expval(qml.Z(0)), qml.probs([2, 1]), qml.state()

    assert_compiles_unchanged(
        circuit, 3, ANGLES[0], ANGLES[1:].reshape(4, -1)[:, :9].reshape(4, 1, 3, 3)
    )


def test_broadcasting_prepares_the_batch_once():
    def circuit(xs):
        qml.RX(jnp.cumsum(jnp.tanh(xs)), 0)
        return qml.expval(qml.Z(0))

    compiled, xs = qjit.qjit(qnode(circuit, 1)), ANGLES.ravel()
    assert_same(compiled(xs), np.cos(np.cumsum(np.tanh(xs))))
    per_row = [text for text in compiled.mlir.split("func.func") if '"quantum.gate"' in text]
    assert per_row and not any("tanh" in text for text in per_row)


BATCH = np.array([0.3, -1.2, 4.0])


HAMILTONIAN = qml.dot([0.3, 0.7], [X(0) @ Z(1), Y(0)])


def after_scrambling(gates, result=qml.state):
    def circuit(*arguments):
        scramble(3)
        gates(*arguments)
        return result()

    return circuit


class Decomposed(qml.operation.Operation):
    @staticmethod
    def compute_decomposition(t, wires):
        return [qml.RX(t, wires[0]), qml.CRY(2 * t, wires)]


@pytest.mark.parametrize(
    "gates",
    [
        lambda t: qml.TrotterProduct(HAMILTONIAN, t, n=2, order=2),
        lambda t: qml.QDrift(HAMILTONIAN, t, n=2, seed=3),
        lambda t: Decomposed(t, wires=[0, 1]),
        qjit.subroutine(lambda t: (qml.RX(t, 0), qml.IsingXX(2 * t, [0, 1]))),
    ],
)
def test_broadcasting_in_decompositions_and_subroutines(gates):
    assert_compiles_unchanged(after_scrambling(gates), 3, BATCH)


def test_grad_of_batched_circuit_with_data_argument():
    """A squared-error loss over a vmapped circuit that takes shared weights and batched data."""

    def body(weights, feature):
        qml.RY(feature, 0)
        qml.RY(weights[0], 0)
        qml.RX(weights[1], 0)
        return qml.expval(qml.Z(0))

    model = qjit.vmap(lightning(body, 1), in_axes=(None, 0))
    weights, features = jnp.array([0.4, -0.9]), jnp.linspace(-1.0, 1.5, 5)

    def loss(w, xs):
        return jnp.mean((model(w, xs) - xs) ** 2)

    def closed_form(w):
        return jnp.mean((jnp.cos(features + w[0]) * jnp.cos(w[1]) - features) ** 2)

    assert_same(qjit.qjit(qjit.grad(loss))(weights, features), jax.grad(closed_form)(weights))


def test_jacobian_of_batched_circuit_is_diagonal():
    """Each element of a vmapped circuit depends on its own angle only."""

    def body(angle):
        qml.RY(2 * angle, 0)
        return qml.expval(qml.X(0))

    angles = jnp.array([0.25, -0.6, 1.1, 0.05])
    jacobian = qjit.qjit(qjit.jacobian(qjit.vmap(lightning(body, 1))))(angles)
    assert_same(jacobian, np.diag(2 * np.cos(2 * angles)))
