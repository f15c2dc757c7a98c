"""What fusion leaves of JAX programs, and that their values stay the same."""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import qjit
from qjit.debug import get_compilation_stage

X = np.random.default_rng(0).normal(size=(50, 50))


def stage(function, name="simplify"):
    compiled = qjit.qjit(function)
    np.testing.assert_allclose(compiled(X), function(jnp.asarray(X)), atol=1e-12)
    return get_compilation_stage(compiled, name)


def test_a_chain_with_shared_values_joins_its_reduction():
    def program(x):
        y = 2 * x.T + x[0][:, None]
        return jnp.sum(jnp.sin(y) * y)

    text = stage(program)
    assert text.count("linalg.generic") == 1
    assert text.count("arith.mulf") == 2


def test_nothing_is_computed_once_for_each_element_of_a_broadcast():
    text = stage(lambda x: jnp.exp(x[0]) + x)
    assert text.count("linalg.generic") == 2


def test_a_large_product_takes_in_transposes_only():
    text = stage(lambda x: jnp.sin(x).T @ x, "llvm")
    assert "dgemm" in text
    assert text.count("define internal void @kernel") == 1


def test_a_read_is_not_moved_past_an_update():
    def program(x):
        def swap(i, a):
            first, second = a[i], a[i + 1]
            return a.at[i].set(second).at[i + 1].set(2 * first)

        return lax.fori_loop(0, 49, swap, x)

    assert stage(program, "bufferize").count("memref.copy") == 1  # of the argument


def test_a_long_chain_is_cut_into_pieces():
    def program(x):
        for _ in range(400):
            x = jnp.sin(x)
        return x

    assert 2 < stage(program).count("linalg.generic") < 10


def step(np, rng, x, y):
    """One operation on two n x n arrays, in NumPy or in `jax.numpy`."""
    n = len(x)
    k = rng.randrange(1, n)
    return rng.choice(
        [
            lambda: np.sin(x) + y,
            lambda: x * np.tanh(y.T),
            lambda: np.where(x > y, x, 0.5),
            lambda: x[::-1] - y[:, ::-1],
            lambda: x[k][:, None] * np.cos(y[:, k]),
            lambda: x - y.mean(k % 2, keepdims=True),
            lambda: x / (1 + np.abs(y).max()),
            lambda: np.concatenate([np.cos(x)[k:], y[:k]]),
            lambda: np.roll(x, k, 1) + np.eye(n),
            lambda: np.tanh(x.T @ y / n),
            lambda: np.sin(x.reshape(-1)[::-1]).reshape(n, 1, n)[:, 0],
            lambda: np.exp(-(x * x))[np.arange(n) * k % n],
            lambda: np.cos(x)[k, 0] + np.full((n, n), y[1, k]),
            lambda: (x[:, None, :] * y[None]).sum(2) / (n + np.sum(y * y)),
        ]
    )()


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_keep_their_values(seed):
    def program(np, x):
        rng, values = random.Random(seed), [x, x + 1]
        for _ in range(14):
            values.append(step(np, rng, rng.choice(values[-2:]), rng.choice(values)))
        return values[-1], values[-4]

    x = X[: [3, 11, 50][seed % 3], : [3, 11, 50][seed % 3]]
    np.testing.assert_allclose(qjit.qjit(lambda x: program(jnp, x))(x), program(np, x), atol=1e-10)
