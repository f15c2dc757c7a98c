"""`jax.random` gives JAX's bits, and its samples to rounding."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

import qjit
from agreement import assert_agree, by_jax


def draws(seed, key):
    keys = random.split(random.key(seed), (2, 3))
    return {
        "seeds": [random.PRNGKey(seed), random.key(seed.astype(np.int16)), random.key(-5)],
        "keys": [keys, keys[1, seed % 3], keys.T.at[0].set(key), random.fold_in(key, seed)],
        "equal": keys == keys[0, 1],
        "bits": [random.bits(key, (2, 5), f"uint{width}") for width in (8, 16, 32, 64)],
        "uniform": [random.uniform(key), random.uniform(key, (70,), np.float32)],
        "mapped": jax.vmap(jax.vmap(lambda k: random.uniform(k, (2,))))(keys),
        "integers": [random.randint(key, (9,), -3, 1000), random.permutation(key, 20)],
        "choices": [random.bernoulli(key, 0.3, (9,)), random.categorical(key, jnp.arange(4.0))],
    }


@pytest.mark.parametrize("partitionable", [True, False])
def test_bits_are_equal(partitionable):
    arguments = np.int64(2**40 + 7), random.key(3)
    with jax.threefry_partitionable(partitionable):
        assert_agree(qjit.qjit(draws)(*arguments), by_jax(draws, *arguments), ulps=0)


def assert_same_samples(function, *arguments, ulps=2000):
    """Against XLA with its optimiser, without which it would fuse no products."""
    compiled = qjit.qjit(function)
    assert_agree(compiled(*arguments), jax.jit(function)(*arguments), ulps)
    assert "XLA" not in compiled.mlir


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaled_uniforms_are_exact(dtype):
    def samples(key, x):
        # With arrays as bounds, XLA 0.12.2 itself rounds some elements once and others twice.
        bounds = [(-0.3, x), (-0.3, 2.1), (x, 5), (0, x)]
        draws = [random.uniform(key, (500, 3), dtype, *pair) for pair in bounds]
        return draws, [random.uniform(k, (), dtype, -0.3, x) for k in random.split(key, 20)]

    assert_same_samples(samples, random.key(1), dtype(1.7), ulps=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_samples_agree_to_rounding(dtype):
    def samples(keys, x):
        fresh, options = iter(keys), {"shape": (4000,), "dtype": dtype}
        return {
            "complex": random.normal(next(fresh), (4000,), np.result_type(dtype, 1j)),
            "scaled": random.uniform(next(fresh), minval=-0.3, maxval=x, **options),
            "by columns": random.uniform(
                keys[0], (500, 3), dtype, -x, x * jnp.arange(1, 4, dtype=dtype)
            ),
            "logistic": random.logistic(next(fresh), **options),
            "lognormal": random.lognormal(next(fresh), 0.7, **options),
            "truncated": random.truncated_normal(next(fresh), -0.7, x, **options),
            "weibull": random.weibull_min(next(fresh), 1.3, x, **options),
            "wald": random.wald(next(fresh), x, **options),
            "mapped": jax.vmap(partial(random.gumbel, dtype=dtype))(random.split(next(fresh), 99)),
            "looped": lax.map(partial(random.laplace, dtype=dtype), random.split(next(fresh), 99)),
        }

    assert_same_samples(samples, list(random.split(random.key(1), 11)), dtype(1.7))


def test_rejection_samplers_accept_the_same_proposals():
    def samples(keys, x, weights):
        return {
            "gamma": random.gamma(keys[0], x, (2000,), np.float32),  # many underflow
            "loggamma": random.loggamma(keys[1], 2.5, (2000,)),
            "poisson": random.poisson(keys[2], x * 1e3, (2000,)),
            "choice": random.choice(keys[3], weights.size, (20_000,), p=weights),
            "f": random.f(keys[4], 1.7, 3.0, (500,), np.float32),
        }

    weights = np.linspace(1, 2, 5000)
    assert_same_samples(samples, list(random.split(random.key(2), 5)), np.float32(0.02), weights)


def test_derivatives_pass_through_samplers():
    def loss(x):
        key = random.key(4)
        draws = random.weibull_min(key, x, x, (9,)) + random.truncated_normal(key, -x, x, (9,))
        more = random.multivariate_normal(key, draws[:2], x * jnp.eye(2))
        return jnp.sum(draws * random.pareto(key, x, (9,))) + more.prod()

    found = qjit.qjit(lambda x: (qjit.grad(loss)(x), qjit.hessian(loss)(x)))(1.7)
    assert_agree(found, by_jax(lambda x: (jax.grad(loss)(x), jax.hessian(loss)(x)), 1.7))


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg", "philox2x32", "philox4x32", "threefry4x32"])
def test_other_generators(impl):
    # As floats, the halves of these keys would be NaNs and zeros of both signs.
    words = np.array([[1, 0x7FF00000, 0, 1 << 31], [2, 0x7FF00000, 0, 0]], np.uint32)
    size = random.key_data(random.key(0, impl=impl)).size
    known = random.wrap_key_data(words[:, :size], impl=impl)

    def samples(seed, given):
        made = random.split(random.key(seed, impl=impl), 3)
        return {
            "keys": [made, known[0], known[1], given[seed % 2], given == known[0]],
            "folded": jax.vmap(random.fold_in, (0, None))(given, 5),
            "bits": jax.vmap(lambda key: random.bits(key, (3,), np.uint64))(made),
        }

    compiled, arguments = qjit.qjit(samples), (np.int64(2**40 + 7), known)
    found = compiled(*arguments)
    assert found["folded"].dtype == known.dtype
    assert_agree(found, by_jax(samples, *arguments))
    assert "XLA" not in compiled.mlir


def test_xla_s_own_generators():
    def samples(state):
        threefry = lax.RandomAlgorithm.RNG_THREE_FRY
        return lax.rng_bit_generator(state, (9,), "u1"), lax.rng_bit_generator(
            state, (3, 5), "u4", threefry
        )

    state = np.array([5, 2**64 - 2], np.uint64)  # the counter carries
    assert_agree(qjit.qjit(samples)(state), by_jax(samples, state))


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="older samplers draw one stream")
def test_several_streams_of_bits():
    def samples(key):
        kinds = [("u1", 2), ("u4", 4), ("u8", 2)]
        draws = [partial(jax.random.bits, shape=(5,), dtype=t, num_streams=n) for t, n in kinds]
        return [jax.vmap(draw)(jax.random.split(key, 2)) for draw in draws]

    compiled, key = qjit.qjit(samples), jax.random.key(3)
    assert_agree(compiled(key), by_jax(samples, key))
    assert "XLA" not in compiled.mlir
