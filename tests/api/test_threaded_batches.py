"""A batch of small circuits shares the threads, with the results of running them in turn."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same, by_jax
from qjit_runtime import threads

WEIGHTS, DATA = np.array([0.3, -0.7]), np.linspace(-1, 1, 14).reshape(7, 2)


@pytest.fixture(autouse=True)
def as_if_there_were_threads(monkeypatch):
    monkeypatch.setattr("qjit_frontend.lowering.parallel.configured_threads", lambda: 2)


@qml.qnode(qml.device("lightning.qubit", wires=2))
def circuit(weights, scale, x):
    for wire in range(2):
        qml.RY(scale * x[wire] + weights[wire], wire)
    return qml.expval(qml.Z(0) @ qml.Z(1)), qml.probs(wires=0)


def closed_form(weights, scale, x):
    z = jnp.cos(scale * x + weights)
    return z[0] * z[1], jnp.array([1 + z[0], 1 - z[0]]) / 2


def derivatives(q, circuit):
    batch = q.vmap(circuit, in_axes=(None, None, 0))

    def loss(weights, scale, data):
        parity, probabilities = batch(weights, scale, data)
        return jnp.sum(parity**2 * probabilities[:, 0])

    def each(weights):
        return q.vmap(q.grad(lambda x: circuit(weights, 0.5, x)[0]))(DATA)

    return lambda *args: (
        batch(*args),
        q.grad(loss, argnums=(0, 1, 2))(*args),
        q.jacobian(lambda scale: batch(args[0], scale, args[2])[1])(args[1]),
        q.hessian(loss)(*args),
        q.grad(lambda weights: jnp.sum(each(weights) ** 2))(args[0]),
        q.vmap(lambda scale: batch(args[0], scale, args[2])[0])(jnp.arange(4.0)),
    )


def test_values_and_derivatives():
    compiled = qjit.qjit(derivatives(qjit, circuit))
    expected = by_jax(derivatives(jax, closed_form), WEIGHTS, 0.9, DATA)
    assert_same(compiled(WEIGHTS, 0.9, DATA), expected)
    assert "parallel.map" in compiled.mlir and "scf.for" not in compiled.mlir


@qml.qnode(qml.device("lightning.qubit", wires=3))
def flip(wire):
    qml.X(wire)
    return qml.expval(qml.Z(0))


def test_the_first_item_to_fail_is_the_one_reported():
    compiled, wires = qjit.qjit(lambda wires: jax.lax.map(flip, wires)), np.arange(400) % 3
    before = qjit.debug.memory_stats()
    for _ in range(20):
        with pytest.raises(ValueError, match=r"test_threaded_batches.py:\d+: .*\b250\b"):
            compiled(np.where(np.arange(400) < 250, wires, np.arange(400)))
    assert np.array_equal(compiled(wires), np.where(wires == 0, -1, 1))
    allocations, frees, live_bytes = np.subtract(qjit.debug.memory_stats(), before)
    assert allocations == frees > 0 == live_bytes


def test_callbacks_stay_in_order():
    seen = []

    def noisy(wire):
        qjit.debug.callback(seen.append)(wire)
        return flip(wire % 3)

    qjit.qjit(lambda wires: jax.lax.map(noisy, wires))(np.arange(50))
    assert seen == list(range(50))


def test_shots_are_independent_and_the_same_on_any_number_of_threads(monkeypatch):
    @qml.set_shots(64)
    @qml.qnode(qml.device("lightning.qubit", wires=1))
    def coins(angle):
        qml.RX(angle, 0)
        return qml.sample()

    compiled, angles = qjit.qjit(qjit.vmap(coins), seed=5), np.full(300, np.pi / 2)
    samples = np.asarray(compiled(angles))
    assert len(np.unique(samples, axis=0)) == 300 and abs(samples.mean() - 0.5) < 0.02
    count = ctypes.c_int64.from_address(threads.LIBRARY.addresses["qjit_thread_count"])
    monkeypatch.setattr(count, "value", 1)
    assert np.array_equal(compiled(angles), samples)
