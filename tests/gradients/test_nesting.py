"""Derivatives of derivatives, in every order of the two modes, and with custom rules."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same

X = jnp.array([0.3, -0.7, 0.5])


def recurrence(x):
    def step(i, v):
        return jax.lax.cond(v[i] > 0, lambda: jnp.sin(v * x), lambda: v.at[i].multiply(v[2 - i]))

    return jnp.sum(jax.lax.fori_loop(0, 3, step, x) ** 2)


def forwards(lib, f):
    return lambda x: lib.jvp(f, (x,), (jnp.cos(x),))[1]


def backwards(lib, f):
    return lambda x: lib.grad(f)(x) @ jnp.sin(x)


@pytest.mark.parametrize("modes", [*itertools.product([forwards, backwards], repeat=3)])
def test_third_derivatives(modes):
    def nested(lib):
        f = recurrence
        for mode in modes:
            f = mode(lib, f)
        return f

    assert_same(qjit.qjit(nested(qjit))(X), jax.jit(nested(jax))(X))


def test_fifth_derivative():
    f = lambda x: jnp.exp(2 * x)  # noqa: E731
    for _ in range(5):
        f = qjit.grad(f)
    assert_same(qjit.qjit(f)(0.1), 32 * np.exp(0.2))


def test_an_inner_derivative_does_not_see_the_outer_perturbation():
    outer = qjit.grad(lambda x: x * qjit.grad(lambda y: x + y)(1.0))
    assert qjit.qjit(outer)(1.0) == 1.0


def test_hessians_and_gradients_of_jacobians():
    def field(x, y):
        return jnp.tanh(jnp.outer(x, x) * y).ravel()

    def all_of(lib, x):
        return (
            lib.hessian(recurrence)(x),
            lib.hessian(field, argnums=(0, 1))(x, 0.4),
            lib.grad(lambda x: jnp.sum(lib.jacobian(field, argnums=1)(x, x[0]) ** 2))(x),
            lib.grad(lambda x: jnp.sum(lib.jacobian(lambda u: field(u, x[1])[:2])(x) ** 2))(x),
            lib.grad(lambda x: jnp.trace(lib.hessian(recurrence)(x)))(x),
        )

    assert_same(qjit.qjit(lambda x: all_of(qjit, x))(X), jax.jit(lambda x: all_of(jax, x))(X))


def test_gradient_through_gradient_descent():
    def trained(lib, rate, x):
        def step(_, x):
            value, slope = lib.value_and_grad(lambda u: recurrence(u) + jnp.abs(1j * rate + u[0]))(
                x
            )
            return x - rate * value * slope

        return recurrence(jax.lax.fori_loop(0, 4, step, x))

    found = qjit.qjit(qjit.grad(lambda *xs: trained(qjit, *xs), argnums=(0, 1)))(0.1, X)
    assert_same(found, jax.jit(jax.grad(lambda *xs: trained(jax, *xs), (0, 1)))(0.1, X))


@jax.custom_jvp
def skewed(x, y):
    return x * y


skewed.defjvp(lambda xs, ts: (xs[0] * xs[1], 3 * xs[1] ** 2 * ts[0] + xs[0] * ts[1]))


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.tanh(g),))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.sum(jnp.sin(skewed(x, x[::-1])) * X),
        lambda x: jnp.sum(jnp.cumsum(clipped(x * x[0])) ** 3),
        lambda x: jax.nn.logsumexp(jax.nn.relu(x) * jax.nn.softplus(x[::-1])),
    ],
    ids=["custom_jvp", "custom_vjp", "library"],
)
def test_custom_rules_are_honoured_at_second_order(f):
    def all_of(lib, x):
        return lib.grad(f)(x), lib.grad(backwards(lib, f))(x), lib.jacobian(lib.grad(f))(x)

    assert_same(qjit.qjit(lambda x: all_of(qjit, x))(X), jax.jit(lambda x: all_of(jax, x))(X))


@pytest.mark.parametrize("symmetrize", [False, True])
def test_rules_that_assume_a_symmetric_matrix(symmetrize):
    def f(x):
        matrix = jnp.sin(jnp.outer(x, x[::-1] + 1)) + jnp.diag(3 + jnp.arange(3.0))
        factor = jnp.linalg.cholesky(matrix, symmetrize_input=symmetrize)
        values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=symmetrize)
        return jnp.sum(factor**3) + X @ vectors**2 @ values

    ours = qjit.qjit(qjit.grad(backwards(qjit, f)))
    assert_same(ours(X), jax.jit(jax.grad(backwards(jax, f)))(X))
    assert ("user_rule" in ours.mlir) != symmetrize


def test_a_checkpoint_differentiates_the_outcome_that_it_measured():
    @qml.qnode(qml.device("lightning.qubit", wires=1))
    def coin(x):
        qml.Hadamard(0)
        qjit.measure(0)
        qml.RY(x, 0)
        return qml.expval(qml.Z(0))

    toss = qjit.qjit(qjit.value_and_grad(jax.checkpoint(coin)))
    values, slopes = np.transpose([toss(0.4) for _ in range(30)])
    assert_same(slopes, -np.tan(0.4) * values)


def test_newtons_iteration_for_a_square_root():
    def root(a):
        close = lambda x: jnp.abs(x * x - a) > 1e-15  # noqa: E731
        return qjit.while_loop(close)(lambda x: (x + a / x) / 2)(a)

    slopes = qjit.qjit(lambda a: (qjit.grad(root)(a), qjit.grad(qjit.grad(root))(a)))
    assert_same(slopes(4.0), (0.25, -1 / 32), atol=1e-7)
