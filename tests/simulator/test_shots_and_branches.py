"""Sampling, estimates from shots, and mid-circuit measurement, against closed forms."""

import numpy as np
import pytest
import scipy.stats

from qjit_runtime import gates, memory
from simulator.driver import SITE, Jet, run

SHOTS = 20_000
ANY = -1


def probs(native, sim, wires, shots=0, components=1):
    result = np.zeros((components, 2 ** len(wires)))
    native.probs(sim, len(wires), wires, shots, Jet(result), SITE)
    return result if components > 1 else result[0]


def product_state(native, angles, **options):
    sim = native.register(len(angles), **options)
    for wire, angle in enumerate(angles):
        native.gate(sim, "RY", [wire], angle)
    return sim


def chances(angles):
    result = np.ones(1)
    for angle in angles:
        result = np.kron(result, [np.cos(angle / 2) ** 2, np.sin(angle / 2) ** 2])
    return result


def assert_drawn_from(counts, expected):
    assert not counts[expected == 0].any()
    counts, expected = counts[expected > 0], expected[expected > 0]
    assert scipy.stats.chisquare(counts, expected * counts.sum()).pvalue > 1e-4


@pytest.mark.parametrize(("qubits", "tile_bits"), [(3, None), (9, None), (9, 7)])
def test_samples_and_estimates_follow_the_state(qubits, tile_bits):
    angles, wires = np.array([0.0, *np.linspace(1, 2, qubits - 1)]), [qubits - 1, 0, 1]

    def script(native):
        sim, samples, words = product_state(native, angles), np.zeros(SHOTS, np.int64), np.zeros(2)
        native.sample(sim, 3, wires, SHOTS, samples, SITE)
        frequencies = probs(native, sim, wires, SHOTS)
        table = [gates.encode_word(word) for word in ("ZII", "IZI")]
        native.paulis(sim, 3, wires, 2, table, SHOTS, Jet([words]), SITE)
        native.free(sim)
        return samples, frequencies, words

    samples, frequencies, (noisy, certain) = run(script, tile_bits=tile_bits)
    assert_drawn_from(np.bincount(samples, minlength=8), chances(angles[wires]))
    assert_drawn_from(np.round(frequencies * SHOTS), chances(angles[wires]))
    assert 0 < abs(noisy - np.cos(2)) < 5 / SHOTS**0.5
    assert certain == pytest.approx(1, abs=1e-12)
    np.testing.assert_array_equal(run(script, tile_bits=tile_bits)[0], samples)
    assert (run(script, tile_bits=tile_bits, seed=2)[0] != samples).any()


def test_shifted_circuits_take_shots_of_their_own():
    def script(native):
        sim, slopes = native.register(1, "parameter-shift", recorded=True), np.zeros((2, 1))
        native.gates(sim, 1, gates.encode("RX", wires=1), [0], Jet([np.array([0.8])]), 1)
        native.paulis(sim, 1, [0], 1, gates.encode_word("Z"), SHOTS, None, SITE)
        for slope in slopes:
            native.reverse(sim)
            native.seed(sim, Jet([np.ones(1)]))
            native.gradient(sim, 1, Jet([slope]))
        native.free(sim)
        return slopes

    slopes = run(script)
    np.testing.assert_allclose(slopes, -np.sin(0.8), atol=5 / SHOTS**0.5)
    assert slopes[0] != slopes[1]


def walk(native, sim, shots, body):
    """Each branch's weight and what `body` gives on it."""
    native.split(sim, shots, 0)
    leaves = []
    while True:
        result = body()
        leaves.append((native.weight(sim), result))
        if not native.next(sim):
            return leaves


@pytest.mark.parametrize("shots", [0, SHOTS])
@pytest.mark.parametrize(("qubits", "tile_bits"), [(4, None), (12, None), (9, 7)])
def test_branches_have_their_weights_and_states(shots, qubits, tile_bits):
    angles = [0.9, 0.0, 2.0]

    def script(native):
        def body():
            outcomes = []
            for wire, angle in enumerate(angles):
                native.gate(sim, "RY", [wire], angle)
                native.gate(sim, "CRY", [wire, qubits - 1], 0.3 * (wire + 1))
                outcomes.append(native.measure(sim, wire, wire == 0, ANY, SITE))
            return outcomes, probs(native, sim, [0, 2, qubits - 1])

        sim = native.register(qubits)
        leaves = walk(native, sim, shots, body)
        native.free(sim)
        return leaves

    weights = np.zeros(8)
    for weight, (outcomes, final) in run(script, tile_bits=tile_bits):
        weights[np.dot(outcomes, [4, 2, 1])] += weight
        expected = chances([0, np.pi * outcomes[2], np.dot(outcomes, [0.3, 0.6, 0.9])])
        np.testing.assert_allclose(final, expected, atol=1e-12)
    if shots:
        assert weights.sum() == shots
        assert_drawn_from(weights, chances(angles))
    else:
        np.testing.assert_allclose(weights, chances(angles), atol=1e-12)


@pytest.mark.parametrize(
    ("angle", "shots", "postselect", "expected"),
    [(1.0, 0, 1, 1), (0.0, 0, 1, 0), (1.0, 99, 3, 99), (0.0, 99, 1, 0)],
)
def test_postselection_drops_or_keeps_weight(angle, shots, postselect, expected):
    def script(native):
        def body():
            native.gate(sim, "RY", [0], angle)
            return native.measure(sim, 0, 0, postselect, SITE), probs(native, sim, [0])

        sim = native.register(1)
        leaves = walk(native, sim, shots, body)
        native.free(sim)
        return leaves

    ((weight, (outcome, final)),) = run(script)
    assert (weight, outcome) == (pytest.approx(expected), 1)
    np.testing.assert_allclose(final, [0, expected > 0], atol=1e-12)


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
@pytest.mark.parametrize("angle", [0.0, 0.7])
def test_an_exact_average_has_exact_derivatives(method, angle):
    """P(wire 1 = 1) is sin^2(angle / 2), even where the branch that sets it has probability 0."""

    def script(native):
        def body():
            native.gates(sim, 1, gates.encode("RY", wires=1), [0], Jet(np.array([[angle], [1]])), 1)
            if native.measure(sim, 0, 1, ANY, SITE):
                native.gate(sim, "PauliX", [1])
            return probs(native, sim, [1], components=2)[:, 1]

        sim = native.register(2, method, order=1, recorded=True)
        leaves, gradients = walk(native, sim, 0, body), []
        native.reverse(sim)
        for weight, _ in reversed(leaves):
            gradients.append(np.zeros((2, 1)))
            native.seed(sim, Jet(np.array([[0, weight], [0, 0]])))
            native.gradient(sim, 1, Jet(gradients[-1]))
        native.free(sim)
        return [*sum(weight * jet for weight, jet in leaves), *sum(gradients).ravel()]

    expected = [np.sin(angle / 2) ** 2, np.sin(angle) / 2, np.sin(angle) / 2, np.cos(angle) / 2]
    np.testing.assert_allclose(run(script), expected, atol=1e-12)


def test_a_trajectory_draws_its_outcomes():
    def script(native):
        sim, outcomes = native.register(1), []
        for _ in range(1000):
            native.gate(sim, "RY", [0], 1.2)
            outcomes.append(native.measure(sim, 0, 1, ANY, SITE))
        native.free(sim)
        return outcomes

    assert_drawn_from(np.bincount(run(script)), chances([1.2]))


def test_parked_registers_give_up_their_states_and_run_again():
    qubits, angles = 20, [0.3, 0.5, 0.7, 0.9, 1.1]

    def script(native):
        registers, slopes = [], np.zeros((len(angles), 1))
        for angle in angles:
            registers.append(sim := native.register(qubits, recorded=True))
            native.gates(sim, 1, gates.encode("RX", wires=1), [0], Jet([np.array([angle])]), 1)
            probs(native, sim, [0])
            native.park(sim)
        held = memory.memory_stats().live_bytes
        for sim, slope in zip(registers, slopes, strict=True):
            native.reverse(sim)
            native.seed(sim, Jet([np.array([1.0, -1.0])]))
            native.gradient(sim, 1, Jet([slope]))
            native.free(sim)
        return held, slopes.ravel()

    before = memory.memory_stats().live_bytes
    held, slopes = run(script)
    assert 1 < (held - before) / (16 * 2**qubits) < 3
    np.testing.assert_allclose(slopes, -np.sin(angles), atol=1e-12)
