"""Folding by constants and by ranges must give what the machine gives, overflow included."""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import qjit

OPERATIONS = [
    *(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max),
    *(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_right_arithmetic),
    lambda x, y: lax.select(x < y, x, -y),
    lambda x, y: lax.select(x >= y, y, x + x),
    lambda x, y: lax.select(x == y, ~x, y),
    lambda x, y: x.astype(np.int8).astype(x.dtype) + y.astype(np.uint8).astype(x.dtype),
]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64])
def test_random_expressions_of_constants_and_a_loop_index(dtype):
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 7, 19, 100, info.max, info.min, info.max - 9, *[-1, -7] * (info.min < 0)]

    def expression(rng, index, depth):
        if not depth:
            return index if rng.random() < 0.4 else jnp.full_like(index, dtype(rng.choice(numbers)))
        return rng.choice(OPERATIONS)(*(expression(rng, index, depth - 1) for _ in range(2)))

    def row(i):
        rng = random.Random(0)
        return [expression(rng, i.astype(dtype), 1 + k % 3) for k in range(60)]

    def program(table):
        return lax.fori_loop(0, 20, lambda i, rows: rows.at[i].set(jnp.stack(row(i))), table)

    # One op at a time: under `jax.jit`, XLA's own constant folding dies of a division by zero.
    expected = np.transpose(row(jnp.arange(20)))
    np.testing.assert_array_equal(qjit.qjit(program)(np.zeros((20, 60), dtype)), expected)
