"""Programs written with `pennylane.numpy` and its `requires_grad`, or with NumPy in a QNode."""

import jax
import numpy as np
import pennylane as qml
import pytest
from pennylane import numpy as pnp

import qjit
from agreement import assert_same
from circuits import qnode

DATA, WEIGHTS = np.array([0.3, 0.5]), np.array([0.7, 1.1])


def fixed(values):
    return pnp.array(values, requires_grad=False)


@qml.qnode(qml.device("default.qubit", wires=2))
def model(x, w):
    qml.AngleEmbedding(x, [0, 1])
    qml.CRY(w[0], [0, 1])
    qml.RX(2 * w[1], 1)
    return qml.expval(qml.Z(1))


@pytest.mark.parametrize("derive", [qml.grad, qml.jacobian, qml.gradients.param_shift])
def test_derivatives_follow_requires_grad(derive):
    compiled = qjit.qjit(derive(model))
    for data, weights in [(fixed, pnp.array), (pnp.array, pnp.array), (pnp.array, fixed)]:
        arguments = data(DATA), weights(WEIGHTS)
        assert_same(compiled(*arguments), derive(model)(*arguments))
    assert_same(compiled(DATA, WEIGHTS), derive(model)(pnp.array(DATA), WEIGHTS))


def test_the_flag_follows_computations_loops_and_results():
    def train(x, w):
        return qml.for_loop(2)(lambda _, w: w - qml.grad(model)(2 * x, w))(w)

    compiled, start = qjit.qjit(train), pnp.array(WEIGHTS)
    assert_same(compiled(DATA, compiled(DATA, start)), train(DATA, train(DATA, start)))


def test_where_the_flag_is_lost_or_absent():
    with pytest.warns(UserWarning, match="no trainable parameters"):
        assert qjit.qjit(qml.grad(model))(fixed(DATA), WEIGHTS) == ()
    with pytest.warns(UserWarning, match="give its derivative argnums"):
        qjit.qjit(qjit.subroutine(qml.grad(model)))(DATA, pnp.array(WEIGHTS))


def test_a_cost_function_in_pennylanes_numpy():
    def cost(x, w):
        predictions = pnp.array([model(pnp.sin(x), w), model(x, pnp.tanh(w))])
        return pnp.mean((predictions - pnp.array([1.0, 0.0])) ** 2) + pnp.linalg.norm(w)

    arguments = fixed(DATA), pnp.array(WEIGHTS)
    assert_same(qjit.qjit(qml.grad(cost))(*arguments), qml.grad(cost)(*arguments))


def test_numpy_in_a_qnode():
    def circuit(x):
        total = np.ones(2)
        total += x
        qml.RY(np.arcsin(x[0]) + np.float64(2) * x[1] + np.dot(x, x), 0)
        qml.RZ(np.linalg.norm(total) + (fixed(WEIGHTS) * x)[0] + np.prod(np.pi - x), 0)
        qml.RX(np.concatenate([x, x])[2] + np.where(2 * x < WEIGHTS, 1.0, x)[0], 0)
        return qml.state()

    assert_same(qjit.qjit(qnode(circuit, 1))(DATA), qnode(circuit, 1)(DATA))


def test_plain_jax_and_pennylane_are_as_they_were():
    for function in (np.sin, pnp.sin):
        with pytest.raises(jax.errors.TracerArrayConversionError):
            jax.jit(lambda x, f=function: f(x))(DATA)
    assert_same(jax.jit(lambda x: fixed(WEIGHTS) * x + DATA * x)(DATA), (WEIGHTS + DATA) * DATA)
    assert not (2 * pnp.sin(fixed(DATA))).requires_grad
    with pytest.raises(ValueError, match="0s and 1s"):
        qml.BasisState(np.array([0.5]), 0)
