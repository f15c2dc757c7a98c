"""Times classical programs under `qjit` and under `jax.jit`.

python benchmarks/classical.py [NAME...]
"""

import os
import sys
import time

os.environ["QJIT_CACHE_MB"] = "0"

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import qjit

WORKLOADS = {}


def workload(function):
    """`function(api)` gives a program and its arguments; `api.grad` is ours or JAX's."""
    WORKLOADS[function.__name__] = function
    return function


def uniform(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape)


@workload
def mlp_grad(api):
    def loss(params, xs):
        return jnp.mean(jax.nn.sigmoid(jnp.tanh(xs @ params[0]) @ params[1]) ** 2)

    return api.grad(loss), ([0.1 * uniform(128, 256), 0.1 * uniform(256, 16)], uniform(256, 128))


@workload
def attention_grad(api):
    def loss(q, k, v):
        weights = jax.nn.softmax(jnp.einsum("hid,hjd->hij", q, k) / 6)
        mixed = jax.nn.gelu(weights @ v)
        return jnp.sum(jax.nn.standardize(mixed) * v)

    return api.grad(loss), (uniform(4, 128, 32), uniform(4, 128, 32) ** 2, -uniform(4, 128, 32))


@workload
def elementwise(api):
    return (lambda x: jnp.sin(x) * jnp.exp(-(x**2)) + jnp.log1p(jnp.abs(x))), (uniform(10**6),)


@workload
def row_statistics(api):
    def program(x):
        return x.var(0), jax.nn.logsumexp(x, 1), x.argmax(1), x.T.cumsum(0)[-1]

    return program, (uniform(1000, 500),)


@workload
def n_body_grad(api):
    def energy(x):
        squares = jnp.sum((x[:, None] - x[None]) ** 2, -1) + jnp.eye(len(x))
        return jnp.sum(1 / jnp.sqrt(squares))

    return api.grad(energy), (uniform(400, 3),)


@workload
def heat_equation(api):
    def step(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u.at[1:-1, 1:-1].set(0.6 * u[1:-1, 1:-1] + 0.1 * around)

    return (lambda u: lax.fori_loop(0, 100, step, u)), (uniform(128, 128),)


@workload
def lorenz_grad(api):
    def slope(s, p):
        x, y, z = s
        return jnp.array([p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z])

    def final(p):
        def step(s, _):
            return s + 1e-4 * slope(s + 5e-5 * slope(s, p), p), None

        return lax.scan(step, jnp.ones(3), length=10_000)[0].sum()

    return api.grad(final), (np.array([10, 28, 8 / 3]),)


@workload
def recurrent_grad(api):
    def loss(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(w @ h + x), None), xs[0], xs)[0].sum()

    return api.grad(loss), (0.2 * uniform(32, 32), uniform(500, 32))


@workload
def logistic_training(api):
    def loss(w, xs, ys):
        return jnp.mean(jnp.logaddexp(0, -ys * (xs @ w))) + 1e-3 * w @ w

    def train(xs, ys):
        return lax.fori_loop(0, 200, lambda _, w: w - api.grad(loss)(w, xs, ys), xs[0])

    return train, (uniform(1000, 20), np.sign(uniform(1000)))


@workload
def gaussian_process_grad(api):
    def evidence(scale, x, y):
        kernel = jnp.exp(-((x[:, None] - x) ** 2) / scale) + 0.1 * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(kernel)
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()

    return api.grad(evidence), (0.5, uniform(200), uniform(200) ** 2)


@workload
def complex_evolution(api):
    def evolve(u, psi):
        def step(_, psi):
            return (u @ psi) * jnp.exp(0.1j * jnp.abs(psi) ** 2)

        return lax.fori_loop(0, 500, step, psi)

    return evolve, (np.linalg.qr(uniform(16, 16) + 1j * uniform(16, 16).T)[0], uniform(16) + 0j)


@workload
def monte_carlo(api):
    def price(key):
        paths = jnp.exp(0.02 * jax.random.normal(key, (2000, 50)).cumsum(1))
        return jnp.maximum(paths.mean(1) - 1, 0).mean()

    return price, (jax.random.PRNGKey(0),)


@workload
def scalar_loop(api):
    def orbit(x):
        return lax.fori_loop(0, 10**6, lambda _, y: 3.2 * y * (1 - y), x)

    return orbit, (0.3,)


def measure(function, arguments):
    """The result, and the seconds of the first call and of the fastest later one."""
    times = []
    while len(times) < 5 or sum(times[1:]) < 0.3:
        start = time.perf_counter()
        result = jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return result, times[0], min(times[1:])


def main(names):
    for compiler in (qjit.qjit, jax.jit):
        compiler(lambda x: x @ x)(uniform(64, 64))
    print(f"{'ms':24}{'first':>9}{'jax.jit':>9}{'steady':>9}{'jax.jit':>9}{'ratio':>7}")
    for name in names or WORKLOADS:
        rows = []
        for api, compiler in ((qjit, qjit.qjit), (jax, jax.jit)):
            program, arguments = WORKLOADS[name](api)
            rows.append(measure(compiler(program), jax.device_put(arguments)))
        (found, first, steady), (expected, their_first, their_steady) = rows
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6, 1e-9), found, expected)
        firsts = f"{1e3 * first:9.0f}{1e3 * their_first:9.0f}"
        steadies = f"{1e3 * steady:9.3f}{1e3 * their_steady:9.3f}{steady / their_steady:7.2f}"
        print(f"{name:24}{firsts}{steadies}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
