"""A call that fails or is interrupted frees what it held, and the next call is right."""

import itertools
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from differentiated import PROGRAMS, fail_each_allocation


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = qjit.debug.memory_stats()
    yield
    allocations, frees, live_bytes = np.subtract(qjit.debug.memory_stats(), before)
    assert (allocations, live_bytes) == (frees, 0)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_failure_at_every_allocation(name):
    function, argument = PROGRAMS[name]()
    assert fail_each_allocation(qjit.qjit(function), argument) > 3


def test_failures_in_the_forward_and_the_reverse_sweep():
    countdown = itertools.count()

    def fragile(x):
        if next(countdown) == 0:
            raise LookupError("now")
        return x

    identity = qjit.pure_callback(fragile, jax.ShapeDtypeStruct((500,), float))
    identity.fwd(lambda x: (identity(x), None))
    identity.bwd(lambda _, cotangent: (identity(cotangent),))

    def loss(x):
        def step(i, v):
            qjit.debug_assert(v[0] > 0, "must be positive")
            return identity(v * v) - 1

        return jnp.sum(qjit.for_loop(0, 2, 1)(step)(x))

    gradient = qjit.qjit(qjit.grad(loss))
    for calls_before in range(4):
        countdown = itertools.count(-calls_before)
        with pytest.raises(LookupError, match="now"):
            gradient(np.full(500, 2.0))
    with pytest.raises(RuntimeError, match=r"test_failures.py:\d+: must be positive"):
        gradient(np.full(500, 0.5))
    assert set(gradient(np.full(500, 2.0)).tolist()) == {24}


def test_bad_wires_at_run_time():
    @qjit.qjit
    @qml.qnode(qml.device("lightning.qubit", wires=3))
    def circuit(control, target):
        qml.X(0)
        qml.CNOT([control, target])
        return qml.probs(wires=[0, 1, 2])

    for pair in [(0, 3), (64, 0), (0, 2**32 + 1), (0, -1), (0, 0), (2, 2)]:
        with pytest.raises(ValueError, match=r"test_failures.py:\d+: CNOT"):
            circuit(*pair)
        np.testing.assert_allclose(circuit(0, 2), np.eye(8)[0b101])


def test_odd_angles():
    @qml.qnode(qml.device("lightning.qubit", wires=2))
    def circuit(angle):
        qml.RX(angle, 0)
        return qml.expval(qml.Z(0))

    both = qjit.qjit(qjit.value_and_grad(circuit))
    assert np.isnan(both(np.nan)).all() and np.isnan(both(np.inf)).all()
    np.testing.assert_allclose(both(0.3), [np.cos(0.3), -np.sin(0.3)])
    for angle in (np.float32(0.5), 2, True):
        assert qjit.qjit(circuit)(angle) == pytest.approx(np.cos(float(angle)), abs=1e-6)


def test_sampling_a_nan_state_does_not_spoil_the_next_call():
    @qjit.qjit
    @qml.set_shots(20)
    @qml.qnode(qml.device("lightning.qubit", wires=2))
    def circuit(angle):
        qml.RX(angle, 0)
        return qml.sample(wires=[0, 1])

    with pytest.raises(ValueError, match="NaN"):
        circuit(np.nan)
    assert circuit(np.pi).tolist() == [[1, 0]] * 20


def while_loop(n):
    return qjit.while_loop(lambda x: x > 1.6 - n)(jnp.cos)(1.0)


def taped_loop(n):
    def loss(x):
        def step(i, v):
            return jax.lax.fori_loop(0, 1000, lambda j, s: s + jnp.sin(j * 0.5), v * v) * 1e-3

        return qjit.for_loop(0, n, 1)(step)(x)

    return qjit.grad(loss)(0.5)


def fused_reduction(n):
    x = jnp.arange(1e6) * n
    return qjit.cond(n > 1)(lambda: jnp.sum(jnp.sin(x[:, None] * x))).otherwise(lambda: 0.0)()


@qml.qnode(qml.device("lightning.qubit", wires=20))
def long_circuit(n):
    @qjit.for_loop(0, jnp.minimum(n, 20_000), 1)
    def gates(i):
        qml.RX(0.1, i % 20)
        qml.CNOT([i % 20, (i + 7) % 20])

    gates()
    return qml.expval(qml.Z(0))


def batch_with_one_long_item(n):
    @qml.qnode(qml.device("lightning.qubit", wires=1))
    def circuit(turns):
        qml.RX(qjit.for_loop(0, turns, 1)(lambda i, x: jnp.cos(x))(1.0), 0)
        return qml.expval(qml.Z(0))

    return jnp.sum(qjit.vmap(circuit)(jnp.array([50_000, n, 1, 1])))


@pytest.mark.parametrize(
    "function", [while_loop, taped_loop, fused_reduction, long_circuit, batch_with_one_long_item]
)
def test_ctrl_c_stops_a_long_call(function, interruptible):
    compiled = qjit.qjit(function)
    expected = compiled(1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        compiled(2**60)
    assert compiled(1) == expected
