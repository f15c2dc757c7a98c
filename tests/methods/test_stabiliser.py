"""Clifford circuits, on tableaux and Pauli frames."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pennylane as qml
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

import qjit
from agreement import assert_same
from circuits import (
    assert_drawn_from,
    loop,
    natively,
    qnode,
)
from random_circuits import clifford_gates


@pytest.mark.parametrize("device", ["default.clifford", "lightning.qubit"])
def test_teleports_along_a_thousand_qubits(device):
    @qml.qnode(qml.device(device, wires=1001))
    def circuit():
        qml.Hadamard(0)
        qml.S(0)

        @qjit.for_loop(0, 1000, 2)
        def hop(i):
            qml.Hadamard(i + 1)
            qml.CNOT([i + 1, i + 2])
            qml.CNOT([i, i + 1])
            qml.Hadamard(i)
            qjit.cond(qjit.measure(i + 1))(lambda: qml.X(i + 2) and None)()
            qjit.cond(qjit.measure(i))(lambda: qml.Z(i + 2) and None)()

        hop()
        return qml.expval(qml.Y(1000)), qml.expval(qml.X(1000))

    assert_allclose(natively(circuit), [1, 0], atol=1e-12)


def test_decoder_in_the_loop_corrects_each_shot():
    """A majority vote over 31 data qubits, computed by JAX between the gates."""
    n, p, shots = 31, 0.4, 20_000

    @qml.set_shots(shots)
    @qml.qnode(qml.device("default.clifford", wires=n + 1))
    def memory():
        checks = []
        for wire in range(n):
            qml.BitFlip(p, wire)
        for wire in range(1, n):
            qml.CNOT([0, n])
            qml.CNOT([wire, n])
            checks.append(qjit.measure(n, reset=True))
        qjit.cond(jnp.sum(jnp.array(checks)) > n // 2)(lambda: qml.X(0) and None)()
        return qml.sample(wires=0)

    failures = np.mean(natively(memory, seed=2))
    assert abs(failures - scipy.stats.binom.sf(n // 2, n, p)) < 0.01


def test_stabilisers_of_a_graph_state():
    graph = nx.random_regular_graph(4, 150, seed=3)

    @qml.qnode(qml.device("default.clifford", wires=150))
    def circuit():
        for node in graph:
            qml.Hadamard(node)
        for edge in graph.edges:
            qml.CZ(edge)
        checks = [qml.prod(qml.X(v), *map(qml.Z, graph[v])) for v in graph]
        return qml.expval(qml.sum(*checks)), qml.expval(qml.Z(0)), qml.probs([0, 1])

    total, z, probs = natively(circuit)
    assert_allclose([total, z, *probs], [150, 0, 0.25, 0.25, 0.25, 0.25], atol=1e-12)


def rounds(steers):
    outcomes = []
    for seed in range(3):
        clifford_gates(seed, 3, 8, 0.15)
        outcomes.append(qml.measure(seed, reset=seed == 1))
    if steers:
        qml.cond(outcomes[0], qml.Identity)(0)
    return outcomes


@pytest.mark.parametrize("steers", [False, True])
def test_outcomes_and_final_samples_are_of_the_same_shots(steers):
    def exact():
        outcomes = rounds(steers)
        for spare, outcome in enumerate(outcomes, 3):
            qml.cond(outcome, qml.X)(spare)
        return qml.probs(range(6))

    @qml.qnode(qml.device("default.clifford", wires=3), shots=6000)
    def sampled():
        m = rounds(steers)
        return (
            qml.sample(),
            qml.sample(m),
            qml.counts(m[1]),
            qml.expval(m[0] + m[2]),
            qml.probs(op=m[:2]),
        )

    compiled = qjit.qjit(sampled, seed=3)
    final, outcomes, (_, counts), mean, chances = compiled()
    assert ('"frames"' in compiled.mlir) != steers
    joint = np.hstack([final, outcomes]) @ 2 ** np.arange(6)[::-1]
    assert_drawn_from(np.bincount(joint, minlength=64), qnode(exact, 9, "default.mixed")())
    assert_allclose(counts, np.bincount(outcomes[:, 1], minlength=2))
    assert_allclose(mean, np.mean(outcomes[:, 0] + outcomes[:, 2]))
    assert_allclose(chances * 6000, np.bincount(2 * outcomes[:, 0] + outcomes[:, 1], minlength=4))


@pytest.mark.parametrize("device", ["default.clifford", "default.tensor"])
@pytest.mark.parametrize("measures", [False, True])
def test_samples_of_more_wires_than_a_word_has_bits(device, measures):
    flipped = [3, 61, 62, 129]

    @qml.set_shots(300)
    @qml.qnode(qml.device(device, wires=130))
    def circuit():
        qml.Hadamard(0) if device == "default.clifford" else qml.RY(1.5, 0)
        loop(129, lambda i: qml.CNOT([i, i + 1]))
        for wire in flipped:
            qml.X(wire)
        if measures:
            qml.cond(qml.measure(7), qml.Z)(8)
        return qml.sample(), qml.sample(qml.Z(0) @ qml.Z(129)), qml.probs([1, 62])

    bits, parities, chances = natively(circuit, seed=1)
    assert np.array_equal(bits ^ bits[:, :1], np.tile(np.isin(range(130), flipped), (300, 1)))
    assert 90 < bits[:, 0].sum() < 200
    assert set(parities.tolist()) == {-1}
    assert_allclose(chances, [0, 1 - bits[:, 0].mean(), bits[:, 0].mean(), 0])


def test_run_time_angles_must_be_quarter_turns():
    @qjit.qjit
    @qml.qnode(qml.device("default.clifford", wires=50))
    def circuit(angle):
        loop(50, lambda i: qml.RX(angle, i))
        qml.measure(3)
        return qml.expval(qml.Y(7))

    assert circuit(np.pi / 2) == -1
    with pytest.raises(ValueError, match=r"test_stabiliser.py:\d+: .*no multiple of pi/2"):
        circuit(0.3)


def test_a_rate_that_is_differentiated_takes_another_method():
    @qml.qnode(qml.device("default.clifford", wires=2))
    def circuit(p):
        qml.BitFlip(p, 0)
        qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    assert_allclose(natively(circuit, 0.2), 0.6)
    assert_allclose(natively(qjit.grad(circuit), 0.2), -2)
    assert_allclose(jax.grad(qjit.qjit(circuit))(0.2), -2)


def test_the_device_itself_gives_a_wide_entropy():
    @qml.qnode(qml.device("default.clifford", wires=40))
    def bell():
        qml.Hadamard(0)
        qml.CNOT([0, 39])
        return qml.vn_entropy(range(20))

    assert_same(qjit.qjit(bell)(), bell())
