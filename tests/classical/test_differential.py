"""Random programs of arrays, loops and branches give what `jax.jit` gives.

A program is a list of steps. Each takes some of the values made so far and adds one, so any list
is a valid program and a failing one shrinks well. Values are small dyadic numbers and most steps
are exact, so that rounding never decides a comparison. Set QJIT_TEST_EXAMPLES for a longer run.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jax import lax

import qjit
from agreement import assert_agree, by_jax

DTYPES = ["bool", "int8", "uint8", "int32", "uint32", "int64", "float32", "float64", "complex128"]


def number(x):
    return x.astype(np.int32) if x.dtype == bool else x


def real(x):
    return number(jnp.real(x))


def tame(x):
    """Keeps floats small multiples of 1/4."""
    if x.dtype.kind == "c":
        return lax.complex(tame(x.real), tame(x.imag))
    return jnp.clip(jnp.floor(x * 4) / 4, -9, 9) if x.dtype.kind == "f" else x


def like(x, y):
    """x with the shape and dtype of y."""
    return jnp.resize(x if y.dtype.kind == "c" else jnp.real(x), y.shape).astype(y.dtype)


def index(x):
    return real(jnp.resize(x, (3,))).astype(np.int8) % 9 - 3


def matrix(x):
    return x.reshape(-1, x.shape[-1]) if x.ndim else x.reshape(1, 1)


def axis(x, k):
    return k % x.ndim if x.ndim else None


STEPS = {
    "add": lambda x, y, k: x + jnp.resize(y, x.shape),
    "multiply": lambda x, y, k: x * jnp.resize(y, x.shape[-1:]),
    "weak": lambda x, y, k: x * (k / 2 if k % 2 else k) + 1,
    "divide": lambda x, y, k: real(x).astype(int) // like(y, real(x)).astype(int),
    "remainder": lambda x, y, k: real(x) % (k + 1),
    "shift": lambda x, y, k: real(x).astype(np.int16) << like(y, real(x)).astype(np.int16),
    "compare": lambda x, y, k: x >= like(y, x),
    "where": lambda x, y, k: jnp.where(like(y, x) != 0, x, k),
    "maximum": lambda x, y, k: jnp.maximum(real(x), real(y).min(initial=1)),
    "convert": lambda x, y, k: real(x).astype(DTYPES[k]),
    "transpose": lambda x, y, k: x.T,
    "flatten": lambda x, y, k: x.ravel()[:12],
    "outer": lambda x, y, k: jnp.outer(x.ravel()[:3], y.ravel()[:4]),
    "slice": lambda x, y, k: matrix(x)[k % 2 :, :: [-2, -1, 2][k % 3]],
    "join": lambda x, y, k: jnp.concatenate([x.ravel()[:5], y.ravel()[:4]]),
    "stack": lambda x, y, k: jnp.stack([matrix(x)[:3], like(y, matrix(x)[:3])], k % 3),
    "pad": lambda x, y, k: jnp.pad(matrix(x)[:3, :3], [(k % 2, 1), (0, k % 3)]),
    "roll": lambda x, y, k: jnp.roll(x, index(y)[0]),
    "gather": lambda x, y, k: matrix(x).at[index(y)].get(mode="fill", fill_value=1),
    "element": lambda x, y, k: jnp.append(x, x.dtype.type(1))[index(y)[1]],
    "set": lambda x, y, k: matrix(x).at[index(y)[0]].set(like(y, jnp.zeros((), x.dtype))),
    "scatter": lambda x, y, k: number(matrix(x)).at[:, index(y)].add(k),
    "sum": lambda x, y, k: x.sum(axis(x, k)),
    "argmax": lambda x, y, k: jnp.append(real(x), 0).argmax(),
    "cumsum": lambda x, y, k: jnp.cumsum(x, axis(x, k)),
    "sort": lambda x, y, k: jnp.sort(matrix(x), k % 2),
    "argsort": lambda x, y, k: jnp.argsort(matrix(x), k % 2),
    "matmul": lambda x, y, k: matrix(x) @ jnp.resize(y, (matrix(x).shape[1], 2)),
    "random": lambda x, y, k: jax.random.randint(jax.random.key(index(y)[0]), x.shape, -4, 5),
}
BLOCKS = ["for", "while", "cond", "scan", "vmap", "call"]


def run(steps, values, ours):
    values = list(values)
    for name, first, second, k, inner in steps:
        x, y = values[-1 - first % len(values)], values[-1 - second % len(values)]
        x, y = (v if v.size else jnp.ones(2, v.dtype) for v in (x, y))
        result = STEPS[name](x, y, k) if name in STEPS else block(name, inner, x, y, ours)
        values.append(tame(result))
    return values


def block(name, steps, x, y, ours):
    """Control flow around more steps: this compiler's own if `ours`, else JAX's."""

    def body(v, *more):
        return like(run(steps, [y, *map(jnp.asarray, more), v], ours)[-1].ravel()[:9], v)

    n = index(y)[0].astype(int)
    if name == "for" and ours:
        return qjit.for_loop(-1, n, 1)(lambda i, v: body(v, i + np.int64(0)))(x)
    if name == "for":
        return lax.fori_loop(-1, n, lambda i, v: body(v, i + np.int64(0)), x)
    if name == "while":
        test, step = (lambda s: s[0] < 3), (lambda s: (s[0] + 2, body(s[1])))
        return (
            qjit.while_loop(test)(step)((n, x)) if ours else lax.while_loop(test, step, (n, x))
        )[1]
    if name == "cond" and ours:
        return qjit.cond(n > 0)(body).otherwise(lambda v: v)(x)
    if name == "cond":
        return lax.cond(n > 0, body, lambda v: v, x)
    if name == "scan":
        return lax.scan(lambda v, row: (body(v, row), v), x, matrix(y))[1][-2:]
    if name == "vmap":
        return (qjit.vmap if ours else jax.vmap)(body)(matrix(x))
    return (qjit.subroutine if ours else jax.jit)(body)(x)


def programs(depth):
    choice, k = st.integers(0, 3), st.integers(0, len(DTYPES) - 1)
    step = st.tuples(st.sampled_from(list(STEPS)), choice, choice, k, st.none())
    if depth:
        step |= st.tuples(st.sampled_from(BLOCKS), choice, choice, k, programs(depth - 1))
    return st.lists(step, min_size=2, max_size=3 + 2 * depth)


@st.composite
def arrays(draw):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    shape = draw(st.sampled_from([(), (1,), (5,), (2, 3), (3, 1, 2), (40,)]))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    whole = rng.integers(-9, 10, shape)
    parts = {"f": whole / 4, "c": whole / 4 + 1j * rng.integers(-2, 3, shape), "b": whole > 0}
    return np.asarray(parts.get(dtype.kind, whole)).astype(dtype)


@settings(
    max_examples=int(os.environ.get("QJIT_TEST_EXAMPLES", 12)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(programs(2), arrays(), arrays())
def test_random_programs_agree_with_jax(steps, x, y):
    actual = qjit.qjit(lambda *values: run(steps, values, True))(x, y)
    assert_agree(actual, by_jax(lambda *values: run(steps, values, False), x, y))
