"""Batches of small circuits, with one in each lane."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose

import qjit
from agreement import assert_same
from circuits import (
    loop,
    natively,
    qnode,
    uniform,
)


def model(weights, x):
    loop(5, lambda i: qml.RX(x * weights[i % 3], i))
    qml.ctrl(qml.adjoint(lambda: loop(2, lambda i: qml.Rot(*weights, i))), 4)()
    qml.FermionicDoubleExcitation(x, wires1=[0, 3, 1], wires2=[2, 4])
    qml.Hadamard(2)
    qml.PauliRot(weights[0], "YZX", [4, 0, 2])
    qml.MultiRZ(x, [1, 3, 4])
    qml.IsingXY(0.3, [3, 0])
    qml.CY([2, 1])
    return qml.expval(qml.Y(0) @ qml.X(2) + 0.5 * qml.Y(1) @ qml.Y(4)), qml.probs([3, 1])


@pytest.mark.parametrize("vmap", [qjit.vmap, jax.vmap])
def test_values_and_both_modes_of_derivative(vmap):
    circuit, weights, xs = qnode(model, 5), 2 * uniform(0, 3), 2 * uniform(1, 19)

    def batch(weights, xs):
        return vmap(circuit, in_axes=(None, 0))(weights, xs)

    def results(weights, xs):
        loss = jax.grad(lambda *a: sum(jnp.sum(y**2) for y in batch(*a)), (0, 1))
        return (
            batch(weights, xs),
            loss(weights, xs),
            jax.jvp(batch, (weights, xs), (weights, xs))[1],
        )

    compiled = qjit.qjit(results)
    found = compiled(weights, xs)
    assert '"lanes"' in compiled.mlir
    assert_same(found, qjit.qjit(results, method="density_matrix")(weights, xs))
    assert_same([y[18] for y in found[0]], [*circuit(weights, xs[18])])


def test_a_hessian_and_circuits_that_differ_take_the_threads():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit(x, steered):
        qml.RX(x, (x > 0).astype(int) if steered else 0)
        return qml.expval(qml.Z(0))

    xs = uniform(2, 20)
    assert_allclose(
        natively(jax.vmap(lambda x: circuit(x, True)), xs), np.where(xs > 0, 1, np.cos(xs))
    )
    total = qjit.qjit(lambda xs: jax.vmap(lambda x: circuit(x, False))(xs).sum())
    assert_allclose(jax.hessian(total)(xs), np.diag(-np.cos(xs)), atol=1e-12)
