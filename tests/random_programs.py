"""Random differentiable programs with branches, loops, aliases, updates, calls and circuits.

A program is built twice from one seed: with this compiler's constructs, and with JAX's alone as the
reference. Its integer steers all control flow, so the reference can run under `jax.disable_jit`.
"""

import random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pennylane as qml

import qjit

SIZE = 40  # large enough that the tape keeps buffers instead of copying them


class State(NamedTuple):
    a: jax.Array
    b: jax.Array
    c: jax.Array
    s: jax.Array
    n: jax.Array


def _circuit(x, y):
    qml.RX(x, 0)
    qml.CRY(y, [0, 1])
    qml.RY(x * y, 1)
    return qml.expval(qml.Z(1) + 0.5 * qml.X(0) @ qml.X(1))


def _circuit_by_hand(x, y):
    """The same, with matrices."""

    def ry(t):
        return jnp.array([[jnp.cos(t / 2), -jnp.sin(t / 2)], [jnp.sin(t / 2), jnp.cos(t / 2)]])

    low = ry(x * y)[:, 0] * jnp.cos(x / 2)
    high = -1j * (ry(x * y) @ ry(y))[:, 0] * jnp.sin(x / 2)
    z = jnp.sum((jnp.abs(low) ** 2 + (high * high.conj()).real) * jnp.array([1, -1]))
    return z + jnp.vdot(low, high[::-1]).real


def _simple(rng):
    """One step without control flow, as a function of the state and of the one around it."""
    p, q, r = (rng.choice("abc") for _ in range(3))
    k, w = rng.randrange(SIZE), rng.uniform(-1, 1)

    def at(t, shift=0):
        return (t.n + k + shift) % SIZE

    def swap(v, i, j):
        return v.at[i].set(v[j]).at[j].set(v[i])

    def accept(t, proposed, v):
        return jax.lax.cond((t.n + k) % 2, lambda: proposed, lambda: v)

    def tried(t, proposed, v):
        return jnp.where(proposed[at(t)] > v[k] + w, proposed, v)

    def few(t):
        return jnp.array([at(t), k, at(t, t.n % 2)])

    def exchange(t, _):
        kept, swapped = (t.a.at[at(t)].set(t.s), t.b), (t.b, getattr(t, p))
        a, b = jax.lax.cond((t.n + k) % 2, lambda: kept, lambda: swapped)
        return t._replace(a=a, b=b.at[k].multiply(jnp.cos(a[k] + t.a[at(t)])))

    if rng.random() < 0.1:
        return exchange
    vectors = [
        lambda t, x, y, z: y,
        lambda t, x, y, z: z,
        lambda t, x, y, z: jnp.full(x.shape, w),
        lambda t, x, y, z: jnp.sin(y) * x + w,
        lambda t, x, y, z: jnp.tanh(y * t.s + z),
        lambda t, x, y, z: jnp.where(y > w, x, jnp.cos(z)),
        lambda t, x, y, z: x.at[at(t)].set(t.s * y[at(t, 1)]),
        lambda t, x, y, z: x.at[at(t)].multiply(jnp.cos(x[at(t, 3)])),
        lambda t, x, y, z: x.at[k].add(w * t.s),
        lambda t, x, y, z: accept(t, x.at[at(t)].set(y[k]), x),
        lambda t, x, y, z: swap(x, at(t), at(t, 7)),
        lambda t, x, y, z: tried(t, swap(x, at(t), at(t, 2)).at[k].multiply(t.s), x),
        lambda t, x, y, z: jax.nn.relu(x + w) * jax.nn.softplus(y) / 2,
        lambda t, x, y, z: x * jax.lax.stop_gradient(jnp.cos(y)),
    ]
    of_one_size = [
        lambda t, x, y, z: jnp.where(y > w, x.at[k].add(t.s), x.at[few(t)].add(y[:3])),
        lambda t, x, y, z: x.at[few(t)].max(y[:3] + w).at[at(t)].divide(2 + jnp.cos(z[k])),
        lambda t, x, y, z: x.reshape(5, -1).at[t.n % 5].set(jnp.sin(y[3:11])).reshape(-1),
        lambda t, x, y, z: x.at[2:5].set(jnp.sin(jax.lax.dynamic_slice(x, [at(t)], [3])) * t.s),
        lambda t, x, y, z: jnp.roll(x, k) * jnp.cos(y[::-1]),
        lambda t, x, y, z: jnp.sin(x.reshape(5, 8) @ y.reshape(8, 5) @ z.reshape(5, 8) / 9).ravel(),
        lambda t, x, y, z: jnp.cos(jnp.outer(x[:5], x[5:13])).ravel(),
    ]
    vectors += [] if rng.is_open else of_one_size
    scalars = [
        lambda t, x, y, z: jnp.sin(t.s + jnp.dot(x, y) / SIZE),
        lambda t, x, y, z: jnp.mean(x * jnp.cos(z)) + w * t.s,
        lambda t, x, y, z: jnp.cos(t.s * x[at(t)]),
    ]
    target, step = (p, rng.choice(vectors)) if rng.random() < 0.75 else ("s", rng.choice(scalars))
    return lambda t, outer: t._replace(
        **{target: step(t, getattr(t, p), getattr(t, q), getattr(outer, r))}
    )


def _statement(rng, depth, ours):
    kind = rng.choice(
        ["simple"] * 5 + ["if", "if", "for", "for", "while", "call", "again", "qnode"]
    )
    if kind == "qnode":
        method, name = rng.choice(["adjoint", "parameter-shift"]), rng.choice("abc")
        device = qml.device("lightning.qubit", wires=2)
        run = qml.QNode(_circuit, device, diff_method=method) if ours else _circuit_by_hand
        return lambda t, _: t._replace(s=run(t.s, getattr(t, name)[t.n % SIZE]))
    if kind == "simple" or not depth:
        return _simple(rng)
    body, other = (_block(rng, depth - 1, ours) for _ in range(2))
    count, bit = rng.randrange(4), rng.randrange(3)

    def counted(t, outer):
        return body(t, outer)._replace(n=t.n + 1)

    def branch(t, _):
        return jax.lax.cond(t.n >> bit & 1, lambda: body(t, t), lambda: other(t, t))

    def loop(t, _):
        return jax.lax.fori_loop(0, count, lambda _, u: counted(u, t), t)

    def while_loop(t, _):
        return jax.lax.while_loop(lambda u: u.n < t.n + t.n % 3, lambda u: counted(u, t), t)

    def call(t, outer):
        function = qjit.subroutine(body, inline=False) if ours else body
        return function(function(t, outer), t)

    def again(t, outer):
        return (jax.checkpoint(body) if ours else body)(t, outer)

    return {"if": branch, "for": loop, "while": while_loop, "call": call, "again": again}[kind]


def _block(rng, depth, ours):
    statements = [_statement(rng, depth, ours) for _ in range(rng.randrange(4))]

    def run(state, outer):
        for statement in statements:
            state = statement(state, outer)
        return state

    return run


def program(seed, ours, is_open=False):
    """A scalar function of (vector, scalar, integer). If it `is_open`, the vector may be longer."""
    rng = random.Random(seed)
    rng.is_open = is_open
    blocks = [_block(rng, rng.choice([1, 2, 2, 3]), ours) for _ in range(2)]

    def function(x, s, n):
        state = start = State(x, jnp.cos(x), x, s * jnp.ones(()), n + jnp.zeros((), int))
        for block in blocks:
            state = block(state, start)
        return jnp.sum(jnp.sin(state.a) * state.b) + jnp.dot(state.c, x) * state.s

    return function
