"""Every pass, alone and among others, keeps the results of circuits with loops and branches."""

import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import qnode, slopes
from for_hardware import PASSES, random_block, with_passes

X = np.array([0.4, 1.1])


def names_for(seed, count, without=()):
    names = [name for name in PASSES if name not in without]
    chosen = [*np.random.default_rng(seed).choice(names, count - 1), names[seed % len(names)]]
    if "gridsynth" in chosen:  # hundreds of gadgets for each angle would take long
        chosen = [name for name in chosen if name != "gridsynth"] + ["gridsynth"]
    return chosen


def assert_keeps_the_state(seed, count):
    circuit = qnode(
        lambda x, n: (random_block(seed, [0, 1, 2], x, n, length=10), qml.state())[1], 3
    )
    names = names_for(seed, count)
    compiled = qjit.qjit(with_passes(circuit, *map(PASSES.get, names)))
    for n in (0, 3):
        assert_same(compiled(X, n), circuit(X, n), 1e-7 if "gridsynth" in names else 1e-11)


def assert_keeps_the_gradient(seed):
    def gates(x, n):
        random_block(seed, [0, 1, 2], x, n, length=8)
        return qml.expval(qml.X(0) @ qml.Y(1) + 0.5 * qml.Z(2))

    circuit = qnode(gates, 3, diff_method=["adjoint", "parameter-shift"][seed % 2])
    changed = with_passes(circuit, *map(PASSES.get, names_for(seed, 3, ["gridsynth"])))
    assert_same(qjit.qjit(qjit.grad(changed))(X, 2), slopes(lambda x: circuit(x, 2), X), 1e-8)


def assert_keeps_the_average(seed):
    def gates(x):
        random_block(seed, [0, 1, 2], x, 2, depth=1)
        first = qml.measure(seed % 3, reset=seed % 2 == 0)
        random_block(seed + 1, [0, 1, 2], x, 2, depth=0)
        second = qml.measure(1)
        qml.cond(first, qml.RY)(0.9, 2)
        random_block(seed + 2, [0, 1, 2], x, 2, depth=0)
        return qml.probs(op=[first, second]), qml.expval(qml.Y(2))

    circuit = qnode(gates, 5)
    assert_same(
        qjit.qjit(with_passes(circuit, *map(PASSES.get, names_for(seed, 3))))(X), circuit(X), 1e-7
    )


@pytest.mark.parametrize("seed", range(len(PASSES)))
def test_passes_keep_the_state_with_its_phase(seed):
    assert_keeps_the_state(seed, 1 + seed % 3)


@pytest.mark.parametrize("seed", range(0, len(PASSES), 4))
def test_passes_keep_gradients(seed):
    assert_keeps_the_gradient(seed)


@pytest.mark.parametrize("seed", range(1, len(PASSES), 4))
def test_passes_keep_averages_over_outcomes(seed):
    assert_keeps_the_average(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 100 + 3 * len(PASSES)))
def test_many_more(seed):
    assert_keeps_the_state(seed, 1)
    assert_keeps_the_state(seed + 1000, 4)
    assert_keeps_the_gradient(seed)
    assert_keeps_the_average(seed)
