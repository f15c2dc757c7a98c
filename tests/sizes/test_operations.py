"""Arrays whose sizes are known only at run time, against JAX on each size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import qjit
from traces import assert_one_program

SIZES = (3, 1, 0, 150)


def grid(n):
    return jnp.sin(jnp.arange(3 * n) * 0.7).reshape(n, 3)


def filled(n):
    return qjit.for_loop(0, n, 1)(lambda i, x: x.at[i].set(i**2))(jnp.zeros(n))


FROM_A_NUMBER = {
    "creation": lambda n: (jnp.zeros(n), jnp.ones((2, n), int), jnp.full((n, n), 2j), jnp.empty(n)),
    "eye": lambda n: (jnp.eye(n), jnp.identity(n), jnp.tri(n)),
    "arange": lambda n: (jnp.arange(n), jnp.arange(2, n), jnp.arange(n, 0, -2), jnp.arange(n - 4)),
    "linspace": lambda n: (jnp.linspace(0, 1, n), jnp.linspace(2, 3.0, n, False)),
    "sums of sizes": lambda n: jnp.append(jnp.ones(n), 2.0) * jnp.arange(n + 1),
    "other sizes": lambda n: (jnp.ones(n // 2) + jnp.ones(n // 2), jnp.ones(2 ** (n % 5))),
    "outer": lambda n: jnp.arange(n)[:, None] * jnp.arange(n + 2),
    "reshape": lambda n: (grid(n).T.ravel(), grid(n).reshape(-1), jnp.ones(2 * n).reshape(2, -1)),
    "broadcast_to": lambda n: jnp.broadcast_to(1.0, (n, 2)),
    "prefix": lambda n: (jnp.arange(40.0)[:n], jnp.arange(40.0)[n:], jnp.arange(9)[n - 2 :]),
    "suffix": lambda n: jnp.arange(40.0)[-n:],
    "slice update": lambda n: jnp.zeros(40).at[:n].set(1.0),
    "loop": filled,
    "one_hot": lambda n: jax.nn.one_hot(jnp.array([0, 2]), n),
}

ON_ROWS = {
    "elementwise": lambda x: jnp.where(x > 0, jnp.exp(x), x**2) / (2 + jnp.cos(x)),
    "broadcast": lambda x: x * x[:, :1] + jnp.arange(3) - x.sum(0),
    "activations": lambda x: (
        jax.nn.relu(x) + jax.nn.softmax(x) + jax.nn.gelu(x) + jax.nn.softplus(x)
    ),
    "special": lambda x: jax.scipy.special.erf(x) + jnp.arctan2(x, 2.0) + x % 0.3,
    "sums": lambda x: jnp.concatenate([x.sum(0), x.sum(1), x.sum()[None]]),
    "product": lambda x: x.prod(1),
    "row maxima": lambda x: x.max(1) - x.min(1) + x.argmax(1),
    "norm": lambda x: jnp.linalg.norm(x + 2, axis=1),
    "products": lambda x: x @ (x.T @ x) + (x @ x.T) @ x,
    "einsum": lambda x: jnp.einsum("ni,nj->nij", x, x),
    "differences": lambda x: x[1:] - x[:-1],
    "diff": lambda x: jnp.diff(x, axis=0),
    "strides": lambda x: jnp.concatenate([x[::2], x[1::3], x[::-1], x[-2:], x[:2]]),
    "halves": lambda x: x[: x.shape[0] // 2],
    "update": lambda x: x.at[1:, 0].set(x[:-1, 1]).at[:, 2].add(x[:, 0]),
    "take": lambda x: x[jnp.arange(x.shape[0]) // 2],
    "scatter": lambda x: jnp.zeros((2, 3)).at[jnp.arange(x.shape[0]) % 2].add(x),
    "joins": lambda x: jnp.vstack([jnp.hstack([x, x]), jnp.ones((1, 6))]),
    "stack": lambda x: jnp.stack([x, 2 * x], axis=1),
    "pad": lambda x: jnp.pad(x, 1),
    "flip": jnp.flip,
    "cumsum": lambda x: jnp.cumsum(x, 0) + jnp.cumsum(x, 1) + jnp.cumsum(x).reshape(x.shape),
    "cumprod": lambda x: jnp.cumprod(x, 0),
    "sort": lambda x: jnp.sort(x, 0) + jnp.sort(x, 1) + jnp.argsort(x[:, 0])[:, None],
    "size as a number": lambda x: x.sum(0) / (x.shape[0] + 1) + x.size,
    "jax.vmap": lambda x: jax.vmap(lambda row: row @ row)(x),
    "vmap": lambda x: qjit.vmap(lambda row: jnp.sin(row).sum())(x),
    "scan": lambda x: lax.scan(lambda total, row: (jnp.tanh(total + row),) * 2, jnp.ones(3), x)[1],
    "lax.cond": lambda x: lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
    "cond": lambda x: qjit.cond(x.sum() > 0)(lambda: x * x).otherwise(lambda: -x)(),
    "for_loop": lambda x: qjit.for_loop(0, x.shape[0], 1)(lambda i, y: y.at[i].multiply(x[i]))(x),
    "carried": lambda x: qjit.for_loop(0, 3, 1)(lambda i, y: jnp.sin(y * x))(x),
    "subroutine": lambda x: qjit.subroutine(lambda y: jnp.concatenate([y, y * y]))(x[1:]),
    "checkpoint": lambda x: jax.checkpoint(lambda y: jnp.sin(jnp.sin(y)))(x),
    "complex": lambda x: jnp.abs(jnp.exp(1j * x).sum(0) + 5),
}
ON_SOME_ROWS = {
    "statistics": lambda x: x.mean(0) + x.var(0) + x.max(0) + x.argmin(0),
    "logsumexp": lambda x: jax.nn.logsumexp(x, 0) + jax.nn.softmax(x, 0),
    "ends": lambda x: x[0] * x[-1] + x.at[0, 0].set(x[-1, 1]),
    "column products": lambda x: (1 + x / 9).prod(0),
}


def rows(n):
    return np.random.default_rng(n).normal(size=(n, 3))


def cases(name):
    function = ON_ROWS.get(name) or ON_SOME_ROWS[name]
    return function, [rows(n) for n in SIZES if n or name in ON_ROWS]


@pytest.mark.parametrize("name", FROM_A_NUMBER)
def test_a_size_from_an_argument(name):
    assert_one_program(FROM_A_NUMBER[name], FROM_A_NUMBER[name], SIZES)


@pytest.mark.parametrize("name", ON_ROWS | ON_SOME_ROWS)
def test_an_abstracted_axis(name):
    function, inputs = cases(name)
    assert_one_program(function, lambda x: function(jnp.asarray(x)), inputs, abstracted_axes=("n",))


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_ROWS | ON_SOME_ROWS)
def test_both_modes_of_differentiation(name):
    function, inputs = cases(name)

    def loss(x):
        return jnp.sin(function(x)).sum()

    def ours(x):
        return qjit.grad(loss)(x), qjit.jvp(function, [x], [jnp.cos(x)])[1]

    def theirs(x):
        return jax.grad(loss)(x), jax.jvp(function, [x], [jnp.cos(x)])[1]

    assert_one_program(ours, theirs, map(jnp.asarray, inputs), abstracted_axes={0: "n"})
