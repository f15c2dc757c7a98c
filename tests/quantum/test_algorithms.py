"""Whole algorithms, each checked against plain PennyLane or a closed form."""

import jax.numpy as jnp
import numpy as np
import pennylane as qml

import qjit
from agreement import assert_same
from circuits import lightning, qnode, ry_ladder, uniform


def test_kernel_ridge_regression():
    """Builds a fidelity kernel matrix with nested vmap and solves for the ridge coefficients."""

    def feature_map(x):
        qml.IQPEmbedding(x, wires=range(3), n_repeats=2)

    def overlap(x, y):
        feature_map(x)
        qjit.adjoint(feature_map)(y)
        return qml.probs(wires=range(3))

    def kernel(x, y):
        return lightning(overlap, 3)(x, y)[0]

    def embedded(x):
        feature_map(x)
        return qml.state()

    xs, targets = uniform(7, 5, 3), uniform(8, 5)
    states = np.array([qnode(embedded, 3)(x) for x in xs])
    gram = np.abs(states.conj() @ states.T) ** 2
    expected = gram, np.linalg.solve(gram + 0.1 * np.eye(5), targets)

    @qjit.qjit
    def fit(xs, targets):
        gram = qjit.vmap(qjit.vmap(kernel, in_axes=(None, 0)), in_axes=(0, None))(xs, xs)
        return gram, jnp.linalg.solve(gram + 0.1 * jnp.eye(len(xs)), targets)

    assert_same(fit(xs, targets), expected)


def test_grover_with_runtime_target_and_rounds():
    """Reuses one compiled Grover search for several marked items and numbers of rounds."""
    n = 5

    def flip_zero_bits(marked):
        @qjit.for_loop(0, n, 1)
        def flip(wire):
            @qjit.cond(((marked >> (n - 1 - wire)) & 1) == 0)
            def flip_one():
                qml.X(wire)

            flip_one()

        flip()

    @qjit.qjit
    @qml.qnode(qml.device("lightning.qubit", wires=n))
    def search(marked, rounds):
        for wire in range(n):
            qml.Hadamard(wire)

        @qjit.for_loop(0, rounds, 1)
        def amplify(_):
            flip_zero_bits(marked)
            qjit.ctrl(qml.Z, control=list(range(n - 1)))(n - 1)
            flip_zero_bits(marked)
            qml.GroverOperator(wires=range(n))

        amplify()
        return qml.probs()

    for marked, rounds in [(19, 4), (0, 2), (31, 0)]:
        success = np.sin((2 * rounds + 1) * np.arcsin(2 ** (-n / 2))) ** 2
        expected = np.full(2**n, (1 - success) / (2**n - 1))
        expected[marked] = success
        assert_same(search(marked, rounds), expected)


def test_phase_estimation_template():
    """Estimates a runtime phase with the QuantumPhaseEstimation template on four qubits."""

    @qjit.qjit
    @qml.qnode(qml.device("lightning.qubit", wires=5))
    def estimate(phase):
        qml.X(4)
        unitary = qml.PhaseShift(2 * jnp.pi * phase, wires=4)
        qml.QuantumPhaseEstimation(unitary, estimation_wires=range(4))
        return qml.probs(wires=range(4))

    k = np.arange(16)
    for phase in (0.3125, 0.71):
        amplitudes = np.exp(2j * np.pi * np.outer(phase - k / 16, k)).mean(axis=1)
        assert_same(estimate(phase), np.abs(amplitudes) ** 2)


def test_iterative_phase_estimation():
    """Reads a six-bit phase one bit at a time, reusing an ancilla and feeding results forward."""
    n_bits = 6

    @qjit.qjit
    @qml.qnode(qml.device("lightning.qubit", wires=2))
    def estimate(phase):
        qml.X(1)

        @qjit.for_loop(n_bits - 1, -1, -1)
        def read_bit(k, tail, bits):
            qml.Hadamard(0)
            qml.ControlledPhaseShift(2 * jnp.pi * phase * 2**k, wires=[0, 1])
            qml.PhaseShift(-jnp.pi * tail, wires=0)
            qml.Hadamard(0)
            bit = qjit.measure(0, reset=True)
            return (tail + bit) / 2, bits.at[k].set(bit)

        return read_bit(0.0, jnp.zeros(n_bits, dtype=int))

    for numerator in (45, 1, 62):
        bits = np.array([int(digit) for digit in f"{numerator:06b}"])
        assert_same(estimate(numerator / 64), (numerator / 64, bits))


def test_teleportation():
    """Teleports a qubit with measured corrections and reads its Bloch vector at the far end."""

    @qjit.qjit
    @qml.qnode(qml.device("lightning.qubit", wires=3))
    def teleport(polar, azimuth):
        qml.RY(polar, 0)
        qml.RZ(azimuth, 0)
        qml.Hadamard(1)
        qml.CNOT([1, 2])
        qml.CNOT([0, 1])
        qml.Hadamard(0)
        phase_bit, flip_bit = qjit.measure(0), qjit.measure(1)

        @qjit.cond(flip_bit)
        def undo_flip():
            qml.X(2)

        @qjit.cond(phase_bit)
        def undo_phase():
            qml.Z(2)

        undo_flip()
        undo_phase()
        return qml.expval(qml.X(2)), qml.expval(qml.Y(2)), qml.expval(qml.Z(2))

    for a, b in 3 * np.asarray(uniform(9, 16, 2)):
        assert_same(teleport(a, b), (np.sin(a) * np.cos(b), np.sin(a) * np.sin(b), np.cos(a)))


def test_repeat_until_success():
    """Retries a heralded rotation until it succeeds and collects the number of attempts."""
    angle, runs = 0.7, 400
    success = np.cos(angle) ** 4 + np.sin(angle) ** 4
    rotation = 2 * np.arctan(np.tan(angle) ** 2)

    @qml.qnode(qml.device("lightning.qubit", wires=2))
    def gearbox(angle):
        @qjit.while_loop(lambda failed, attempts: failed)
        def attempt(failed, attempts):
            qml.RY(2 * angle, 0)
            qjit.ctrl(qml.RY, control=0)(jnp.pi, wires=1)
            qml.RY(-2 * angle, 0)
            failed = qjit.measure(0, reset=True)

            @qjit.cond(failed)
            def repair():
                qml.RY(jnp.pi / 2, 1)

            repair()
            return failed, attempts + 1

        _, attempts = attempt(True, 0)
        return attempts, qml.expval(qml.X(1))

    @qjit.qjit(seed=11)
    def experiment(angles):
        return qjit.vmap(gearbox)(angles)

    attempts, x_values = experiment(jnp.full(runs, angle))
    assert_same(x_values, np.full(runs, np.sin(rotation)))
    assert np.min(attempts) == 1
    assert abs(np.mean(attempts) - 1 / success) < 5 * np.sqrt((1 - success) / runs) / success


def test_bit_flip_code_with_syndrome_feed_forward():
    """Measures the syndrome of a three-qubit repetition code and corrects the flagged qubit."""

    @qjit.qjit
    @qml.qnode(qml.device("lightning.qubit", wires=4))
    def protect(theta, error_wire):
        qml.RY(theta, 0)
        qml.CNOT([0, 1])
        qml.CNOT([0, 2])

        @qjit.cond(error_wire >= 0)
        def corrupt():
            qml.X(error_wire)

        corrupt()
        syndrome = []
        for pair in [(0, 1), (1, 2)]:
            for wire in pair:
                qml.CNOT([wire, 3])
            syndrome.append(qjit.measure(3, reset=True))
        left, right = syndrome

        @qjit.cond(left & right)
        def correct():
            qml.X(1)

        @correct.else_if(left)
        def correct():
            qml.X(0)

        @correct.else_if(right)
        def correct():
            qml.X(2)

        correct()
        logical_x = qml.X(0) @ qml.X(1) @ qml.X(2)
        return 2 * left + right, qml.probs(wires=range(3)), qml.expval(logical_x)

    theta = 1.1
    probs = np.zeros(8)
    probs[[0, 7]] = np.cos(theta / 2) ** 2, np.sin(theta / 2) ** 2
    for error_wire, syndrome in [(-1, 0), (0, 2), (1, 3), (2, 1)]:
        assert_same(protect(theta, error_wire), (syndrome, probs, np.sin(theta)))


def test_seeded_shots_on_a_tilted_ghz_state():
    """Draws samples, counts and a shot estimate from one state, reproducibly under a seed."""
    shots, theta = 4000, 1.2
    p_ones = np.sin(theta / 2) ** 2

    def run(seed):
        @qml.set_shots(shots)
        @qml.qnode(qml.device("lightning.qubit", wires=3))
        def circuit(theta):
            qml.RY(theta, 0)
            qml.CNOT([0, 1])
            qml.CNOT([1, 2])
            return qml.sample(), qml.counts(all_outcomes=True), qml.expval(qml.Z(2))

        return qjit.qjit(circuit, seed=seed)(theta)

    samples, (outcomes, counts), mean_z = run(5)
    margin = 5 * np.sqrt(p_ones * (1 - p_ones) / shots)
    assert samples.shape == (shots, 3)
    assert set(np.sum(np.asarray(samples), axis=1)) == {0, 3}
    assert abs(np.mean(samples) - p_ones) < margin
    np.testing.assert_array_equal(outcomes, np.arange(8))
    assert counts[0] + counts[7] == np.sum(counts) == shots
    assert abs(counts[7] / shots - p_ones) < margin
    assert abs(mean_z - np.cos(theta)) < 2 * margin
    np.testing.assert_array_equal(run(5)[0], samples)
    assert not np.array_equal(run(6)[0], samples)


def test_shot_estimate_of_a_handwritten_hamiltonian():
    """Estimates from shots the energy of a Hamiltonian typed as weighted Pauli products."""
    shots = 20000

    def circuit(weights):
        ry_ladder(weights)
        return qml.expval(0.7 * qml.Z(0) @ qml.Z(1) - 0.4 * qml.X(0) @ qml.X(1) + 0.2 * qml.Z(0))

    weights = jnp.array([[0.9, 0.4]])
    expected = qnode(circuit, 2)(weights)
    energy = qjit.qjit(qml.set_shots(lightning(circuit, 2), shots), seed=4)

    assert_same(energy(weights), expected, atol=5 / np.sqrt(shots))


def test_swap_test_on_named_wires():
    """Compares two qubits with a swap test on wires labelled by strings."""

    def circuit(a, b):
        qml.RY(a, "left")
        qml.RY(b, "right")
        qml.Hadamard("probe")
        qml.CSWAP(["probe", "left", "right"])
        qml.Hadamard("probe")
        return qml.expval(qml.Z("probe"))

    fidelity = qjit.qjit(lightning(circuit, ["probe", "left", "right"]))

    assert_same(fidelity(0.4, 1.5), np.cos((0.4 - 1.5) / 2) ** 2)


def test_parameter_broadcasting_over_a_dataset():
    """Feeds a whole dataset to a circuit at once through PennyLane's parameter broadcasting."""

    def circuit(xs, weights):
        qml.AngleEmbedding(xs, wires=range(2), rotation="Y")
        ry_ladder(weights)
        return qml.expval(qml.Z(1)), qml.probs(wires=[0, 1])

    args = uniform(16, 7, 2), uniform(17, 2, 2)
    expected = qnode(circuit, 2)(*args)

    assert_same(qjit.qjit(lightning(circuit, 2))(*args), expected)
