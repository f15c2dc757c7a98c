"""A compiled function in a script that is otherwise plain PennyLane."""

import numpy as np
import pennylane as qml
from pennylane import numpy as pnp

from qjit import qjit


def layer(x):
    qml.RX(x[0], 0)
    qml.CRY(x[1], [0, 1])


def on_device(function):
    return qml.QNode(function, qml.device("default.qubit", wires=2))


@on_device
def probs(x):
    layer(x)
    return qml.probs()


X = pnp.array([0.3, 0.8], requires_grad=True)


def test_pennylanes_optimisers_train_it():
    def train(circuit):
        optimiser, x = qml.AdamOptimizer(0.1), X
        for _ in range(3):
            x, cost = optimiser.step_and_cost(lambda x: pnp.sum((circuit(x) - 0.25) ** 2), x)
        return [*x, cost]

    np.testing.assert_allclose(train(qjit(probs)), train(probs))


def test_autograd_differentiates_it_twice():
    found, expected = (qml.jacobian(qml.jacobian(f))(X) for f in (qjit(probs), probs))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_autograd_passes_through_pytrees_integers_and_complex_results():
    def parts(n, p):
        return {"count": n + 1, "wave": qml.math.exp(1j * n * p["x"]) * p["y"]}

    def gradients(function):
        def loss(x, y):
            result = function(2, {"x": x, "y": y})
            return pnp.sum(pnp.imag(result["wave"]) ** 2)

        return np.hstack(qml.grad(loss)(X, pnp.array(1.5, requires_grad=True)))

    np.testing.assert_allclose(gradients(qjit(parts)), gradients(parts))


def test_its_gates_reach_a_qnode_that_is_not_compiled():
    compiled = qjit(layer)
    compiled(X)
    circuit = on_device(lambda x: (compiled(x), qml.probs())[1])
    np.testing.assert_allclose(circuit(X), probs(X))
    np.testing.assert_allclose(qml.jacobian(circuit)(X), qml.jacobian(probs)(X))
    np.testing.assert_allclose(on_device(qjit(probs.func))(X), probs(X))  # decorators swapped


def test_one_without_gates_stays_compiled_there():
    runs = []
    inner = qjit(lambda x: (runs.append(x), probs(x)[:2])[1])
    circuit = on_device(lambda x: probs.func(inner(x)))
    np.testing.assert_allclose(circuit(X), probs(probs(X)[:2]))
    before = len(runs)
    circuit(X)
    assert len(runs) == before
