"""Differentiated programs that use memory in all the ways there are, for tests of its safety."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

import qjit
from qjit_runtime.memory import failing_allocation


def kept_or_replaced():
    def step(i, v, x):
        return jax.lax.cond(jnp.sum(v) > 10 * i, lambda: jnp.sin(v) * jnp.sum(v * x), lambda: v)

    def loss(x):
        return jnp.sum(jax.lax.fori_loop(0, 6, lambda i, v: step(i, v, x), x) * x)

    return qjit.grad(loss), np.linspace(0.01, 0.05, 700)


def updates_and_calls():
    @qjit.subroutine(inline=False)
    def smooth(v):
        return jnp.tanh(v + jnp.roll(v, 1))

    def loss(x):
        updated = qjit.for_loop(0, 300, 1)(lambda i, v: v.at[i].mul(v[i + 1]))(smooth(x))
        return qjit.while_loop(lambda v: v @ v > 1)(lambda v: smooth(v) / 4)(updated) @ x

    return qjit.value_and_grad(loss), np.linspace(0.1, 1, 600)


def second_derivative():
    def loss(x):
        return jnp.sum(
            jax.lax.fori_loop(0, 3, lambda i, m: jnp.sin(m @ m), jnp.outer(*[wave(x)] * 2))
        )

    def wave(x):
        return jnp.sin(x[0] * jnp.arange(20) + x[1])

    return qjit.hessian(loss), np.array([0.3, 0.7])


def _hybrid(wires, **options):
    @qml.qnode(qml.device("lightning.qubit", wires=wires), **options)
    def circuit(angles):
        @qjit.for_loop(0, 2 * wires, 1)
        def gates(i):
            qml.RY(angles[i % 2], i % wires)
            qml.CRZ(angles[0] * i, [i % wires, (i + 1) % wires])

        gates()
        return qml.probs(wires=[0, 1])

    return lambda x: jnp.cos(circuit(circuit(jnp.sin(x))[:2]))


def adjoint_circuit():
    return qjit.jacobian(_hybrid(7, diff_method="adjoint")), np.array([0.4, 1.1])


def shifted_circuit():
    return qjit.jacobian(_hybrid(2, diff_method="parameter-shift")), np.array([0.4, 1.1])


def circuit_hessian():
    circuit = _hybrid(3)
    return qjit.hessian(lambda x: circuit(x)[0]), np.array([0.4, 1.1])


def batch_of_circuits():
    batch = qjit.vmap(_hybrid(2))
    return qjit.grad(lambda xs: jnp.sum(batch(xs) ** 2)), np.arange(8.0).reshape(4, 2)


PROGRAMS = {
    program.__name__: program
    for program in (
        kept_or_replaced,
        updates_and_calls,
        second_derivative,
        adjoint_circuit,
        shifted_circuit,
        circuit_hessian,
        batch_of_circuits,
    )
}


def fail_each_allocation(compiled, argument):
    """Makes each allocation of a call fail in turn, and gives their number."""
    expected = compiled(argument)
    start = qjit.debug.memory_stats()
    compiled(argument)
    count = qjit.debug.memory_stats().allocations - start.allocations
    for number in range(1, count + 1):
        try:
            with failing_allocation(number):
                compiled(argument)
        except MemoryError:
            now = qjit.debug.memory_stats()
            assert now.allocations - start.allocations == now.frees - start.frees
            assert now.live_bytes == start.live_bytes
        else:
            raise AssertionError(f"allocation {number} of {count} failed unnoticed")
    jax.tree.map(np.testing.assert_array_equal, compiled(argument), expected)
    return count
