"""`jax.random` gives JAX's bits."""

import platform
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random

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


def test_normal_samples_are_rounded_as_xla_rounds_them():
    def samples(key):
        return [random.normal(key, (20_000,), dtype) for dtype in (np.float32, np.float64)]

    is_exact = platform.machine() == "x86_64" and not hasattr(jax.config, "jax_accurate_erf_inv")
    key = random.key(1)
    assert_agree(qjit.qjit(samples)(key), jax.jit(samples)(key), ulps=0 if is_exact else 8)


def test_another_generator_is_refused_by_name():
    with pytest.raises(qjit.CompileError, match=r"test_random.py:\d+: .*key<rbg>"):
        qjit.qjit(lambda seed: random.uniform(random.key(seed, impl="rbg")))(1)


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="older samplers draw one stream")
def test_several_streams_of_bits():
    def samples(key):
        kinds = [("u1", 2), ("u4", 4), ("u8", 2)]
        draws = [partial(jax.random.bits, shape=(5,), dtype=t, num_streams=n) for t, n in kinds]
        return [jax.vmap(draw)(jax.random.split(key, 2)) for draw in draws]

    compiled, key = qjit.qjit(samples), jax.random.key(3)
    assert_agree(compiled(key), by_jax(samples, key))
    assert "XLA" not in compiled.mlir
