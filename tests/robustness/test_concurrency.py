"""Threads, forked processes and calls within calls."""

import gc
import io
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit


def rotations(count=1, wires=2, device="lightning.qubit"):
    """A QNode whose value is cos(count * angle)."""

    @qml.qnode(qml.device(device, wires=wires))
    def circuit(angle):
        for _ in range(count):
            qml.RX(angle, 0)
        for wire in range(1, wires):
            qml.CNOT([wire - 1, wire])
        return qml.expval(qml.Z(wires - 1))

    return circuit


def in_threads(work, count=8):
    """The results of `work(index)` from threads that start together and switch often."""
    barrier, usual = threading.Barrier(count), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda index: (barrier.wait(), work(index))[1], range(count)))
    finally:
        sys.setswitchinterval(usual)


def test_threads_compile_different_functions_with_their_own_options():
    logs = [io.StringIO() for _ in range(8)]

    def work(index):
        def checked(angle):
            qjit.debug_assert(angle < 0, "must be negative")
            return rotations(10 + index)(angle)

        options = {"verbose": index < 4, "logfile": logs[index], "disable_assertions": index % 2}
        compiled = qjit.qjit(checked, **options)
        if index % 2 == 0:
            with pytest.raises(RuntimeError, match="must be negative"):
                compiled(0.1)
        return compiled(0.1 if index % 2 else -0.1)

    np.testing.assert_allclose(in_threads(work), np.cos(0.1 * np.arange(10, 18)))
    assert [log.getvalue().count("capture") for log in logs] == [1] * 4 + [0] * 4
    assert gc.isenabled()


@pytest.mark.parametrize(("wires", "calls"), [(2, 200), (17, 4)])
def test_threads_compile_one_function_once_and_call_it_together(wires, calls):
    traces = []

    @qjit.qjit
    def slope(angle):
        traces.append(angle)
        time.sleep(0.02)
        return qjit.grad(rotations(3, wires))(angle)

    angles = np.linspace(0.0, 3.0, 8 * calls).reshape(8, calls)
    results = in_threads(lambda index: [slope(angle) for angle in angles[index]])
    np.testing.assert_allclose(results, -3 * np.sin(3 * angles), atol=1e-12)
    assert len(traces) == 1


def test_tracing_beside_plain_pennylane_disturbs_neither():
    def work(index):
        wrap = qjit.qjit if index % 2 else lambda circuit: circuit
        return [wrap(rotations(n, device="default.qubit"))(0.1) for n in range(20, 25)]

    np.testing.assert_allclose(in_threads(work, 4), [np.cos(0.1 * np.arange(20, 25))] * 4)


def test_a_callback_may_compile_and_call_even_the_running_function():
    @qjit.qjit
    def power(n):
        rest = qjit.pure_callback(lambda n: power(n - 1) * qjit.qjit(rotations())(0.3), float)
        return qjit.cond(n > 0)(lambda: rest(n)).otherwise(lambda: 1.0)()

    assert power(3) == pytest.approx(np.cos(0.3) ** 3)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_calls_compiles_and_draws_its_own_shots():
    wide, context = qjit.qjit(rotations(1, 18)), multiprocessing.get_context("fork")

    @qjit.qjit
    @qml.set_shots(100)
    @qml.qnode(qml.device("lightning.qubit", wires=1))
    def coins():
        qml.H(0)
        return qml.sample()

    def work():
        values = float(wide(0.7)), float(qjit.qjit(lambda x: jnp.cos(x) * 0.123)(0.0))
        return values, np.asarray(coins()).tolist()

    wide(0.0), coins()
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()), daemon=True)
    child.start()
    assert receiver.poll(60)
    theirs, ours = receiver.recv(), work()
    child.join()
    assert theirs[0] == ours[0] == pytest.approx((np.cos(0.7), 0.123))
    assert theirs[1] != ours[1]


def test_nothing_is_forked_on_macos(monkeypatch):
    double = qjit.qjit(lambda x: 2.015625 * x, verbose=True)  # which no cache serves
    monkeypatch.setattr("qjit.compilation.workers.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.delattr("os.fork")
    qjit.compile_all([(double, (0.0,))], workers=2)
    assert double.jaxpr is not None and double(2.0) == 4.03125
