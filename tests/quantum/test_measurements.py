"""Every form of observable and measurement, exact and with shots."""

from collections import OrderedDict

import jax
import numpy as np
import pennylane as qml
import pytest
import scipy.sparse
from pennylane import X, Y, Z
from pennylane import numpy as pnp

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, lightning, qnode, scramble

WEIGHTS = np.array([0.8, -0.5, 0.3, 0.6])


def hermitian(size):
    matrix = np.random.default_rng(size).normal(size=(size, size, 2)) @ [1, 1j]
    return (matrix + matrix.conj().T) / (2 * size**0.5)


OBSERVABLES = {
    "letter": lambda c: Y(1),
    "identity": lambda c: qml.I(2),
    "hadamard": lambda c: qml.H(0),
    "word": lambda c: X(2) @ qml.I(1) @ Y(0),
    "scaled first factor": lambda c: 0.8 * X(0) @ X(1),
    "traced scale": lambda c: c[1] * (Z(0) @ Y(2)),
    "overlapping factors": lambda c: X(0) @ Y(0) @ X(0) @ Z(1),
    "sum": lambda c: 0.7 * Z(0) @ Z(1) - 0.4 * X(0) @ X(1) + 0.2 * Y(0) + 0.5,
    "hamiltonian": lambda c: qml.Hamiltonian(c, [X(0) @ Y(1), Z(1), Y(0), Z(2) @ X(0)]),
    "repeated word": lambda c: qml.Hamiltonian(c[:3], [X(0), Z(1), X(0)]),
    "product of sums": lambda c: (X(0) + c[0] * Z(0)) @ (Y(1) - Z(2)),
    "power": lambda c: (X(0) + Z(1)) ** 2,
    "hermitian": lambda c: qml.Hermitian(hermitian(4), [2, 0]),
    "traced hermitian": lambda c: qml.Hermitian(c[0] * hermitian(2), 1),
    "basis projector": lambda c: qml.Projector([1, 0], [2, 1]),
    "state projector": lambda c: qml.Projector(np.array([0.6, 0, 0, 0.8j]), [0, 2]),
    "mixed product": lambda c: qml.Hermitian(hermitian(2), 0) @ X(2) @ qml.Projector([1], 1),
    "mixed sum": lambda c: c[0] * qml.Hermitian(hermitian(2), 0) + Z(0) @ X(1) - qml.H(2),
    "sparse": lambda c: qml.SparseHamiltonian(scipy.sparse.csr_matrix(hermitian(8)), [1, 2, 0]),
}


def state_of(wires):
    return qnode(lambda: (scramble(wires), qml.state())[1], wires)()


def mean_and_variance(observable, wires):
    state = state_of(wires)
    image = qml.matrix(observable, wire_order=range(wires)) @ state
    mean = np.vdot(state, image).real
    return mean, np.vdot(image, image).real - mean**2


def measuring(observables, wires, *kinds, shots=None):
    def circuit(c):
        scramble(wires)
        return {name: tuple(kind(make(c)) for kind in kinds) for name, make in observables.items()}

    return qjit.qjit(qnode(circuit, wires, shots=shots), seed=1)(WEIGHTS)


def test_every_observable_exactly():
    expected = {name: mean_and_variance(make(WEIGHTS), 3) for name, make in OBSERVABLES.items()}
    assert_same(measuring(OBSERVABLES, 3, qml.expval, qml.var), expected)


def test_every_observable_with_shots():
    expected = {name: mean_and_variance(make(WEIGHTS), 3) for name, make in OBSERVABLES.items()}
    found = measuring(OBSERVABLES, 3, qml.expval, qml.var, shots=10**6)
    assert_same(found, expected, atol=0.02)
    assert abs(found["word"][0] - expected["word"][0]) > 1e-9


def test_samples_of_every_observable_are_its_eigenvalues():
    for name, (values,) in measuring(OBSERVABLES, 3, qml.sample, shots=20_000).items():
        observable = OBSERVABLES[name](WEIGHTS)
        mean, variance = mean_and_variance(observable, 3)
        spectrum = np.linalg.eigvalsh(qml.matrix(observable))
        assert np.abs(np.unique(values)[:, None] - spectrum).min(axis=1).max() < 1e-9, name
        assert abs(values.mean() - mean) <= 5 * np.sqrt(abs(variance) / 20_000) + 1e-12, name


def test_observables_too_wide_for_a_matrix():
    letters = np.random.default_rng(0).choice(list("IXYZ"), (70, 7))
    words = [qml.pauli.string_to_pauli_word("".join(row)) for row in letters]
    wide = {
        "long sum": lambda c: qml.Hamiltonian(np.linspace(-1, 1, 70), words),
        "product": lambda c: words[0] @ qml.I(range(7)) + c[0] * qml.Projector([1, 0], [6, 2]),
        "dense": lambda c: qml.Hermitian(hermitian(4), [5, 1]) @ X(0) @ Y(2) @ Z(3) @ qml.H(6),
        "state": lambda c: qml.Projector(state_of(6), [3, 1, 0, 6, 5, 4]),
        "sparse": lambda c: qml.SparseHamiltonian(
            scipy.sparse.csr_matrix(np.triu(np.tril(hermitian(64), 2), -2)), [6, 0, 1, 2, 5, 4]
        ),
    }
    expected = {name: mean_and_variance(make(WEIGHTS), 7) for name, make in wide.items()}
    assert_same(measuring(wide, 7, qml.expval, qml.var), expected)


@pytest.mark.parametrize("wires", [4, None, ["d", 7, "a", 0]])
def test_measurements_of_the_state_in_a_pytree(wires):
    a, b, c, d = wires if isinstance(wires, list) else (2, 0, 3, 1)

    def circuit():
        scramble([a, b, c, d])
        return {
            "all": [qml.probs(), qml.state()],
            "probs": (qml.probs([c, a]), qml.probs(op=X(d) @ Y(a)), qml.probs(op=qml.H(b))),
            "reduced": {
                "density": qml.density_matrix([d, b]),
                "entropy": qml.vn_entropy([a, c], log_base=2),
                "mutual": qml.mutual_info([b], [d, a]),
                "purity": qml.purity([c]),
            },
        }

    assert_compiles_unchanged(circuit, wires)


def test_classical_values_beside_measurements():
    def circuit(x):
        qml.RX(x, 0)
        return 2 * x, {"z": qml.expval(Z(0)), "n": 3}

    assert_same(qjit.qjit(qnode(circuit, 1))(0.4), (0.8, {"z": np.cos(0.4), "n": 3}))


def test_observables_on_run_time_wires():
    def circuit(i, j):
        scramble(3)
        return qml.expval(X(i) @ Y(j)), qml.var(Z(j) + X(i)), qml.probs([j, i])

    assert_compiles_unchanged(circuit, 3, 2, 0)


def test_measurements_in_one_basis_share_their_shots():
    def bell(*measurements):
        qml.H(0)
        qml.CNOT([0, 1])
        return [measurement() for measurement in measurements]

    def run(*measurements):
        return qjit.qjit(qnode(lambda: bell(*measurements), 2, shots=101), seed=3)()

    bits, (outcomes, counts), z, chances, first, second, (signs, times) = run(
        qml.sample,
        qml.counts,
        lambda: qml.expval(Z(1)),
        lambda: qml.probs(0),
        lambda: qml.sample(X(0)),
        lambda: qml.sample(X(1)),
        lambda: qml.counts(X(1)),
    )
    ones = int(bits[:, 0].sum())
    assert bits.shape == (101, 2) and bits.dtype == np.int64 and 25 < ones < 75
    assert_same((outcomes, counts), (np.arange(4), np.array([101 - ones, 0, 0, ones])))
    assert_same((z, chances), (1 - 2 * ones / 101, np.array([101 - ones, ones]) / 101))
    assert_same(first, second)
    assert_same((signs, times), (np.array([-1.0, 1]), np.array([sum(first < 0), sum(first > 0)])))

    left, right, spread = run(
        lambda: qml.expval(Z(0)), lambda: qml.expval(Z(1)), lambda: qml.var(Z(0))
    )
    assert_same((right, spread), (left, 1 - left**2))


def test_shot_vector():
    def circuit(x):
        qml.RX(x, 0)
        return qml.sample(wires=0), qml.expval(Z(0))

    plain = qml.set_shots(qnode(circuit, 1), [5, (200, 2)])
    found = qjit.qjit(plain, seed=0)(1.5)
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, plain(1.5))
    assert not np.array_equal(found[1][0], found[2][0])
    assert_same([z for _, z in found], [1 - 2 * bits.mean() for bits, _ in found])


def test_number_of_shots_known_at_run_time():
    circuit = qnode(lambda: (qml.H(0), qml.probs(0))[1], 1)
    compiled = qjit.qjit(lambda shots: qml.set_shots(circuit, shots)() * shots)
    for shots in (7, 1001):
        counts = compiled(shots)
        assert_same(counts, np.round(counts), atol=1e-9)
        assert round(counts.sum()) == shots


def test_classical_shadows():
    observables = [X(0) @ Y(1), 0.5 * Z(1) - Y(0)]

    def circuit():
        scramble(2)
        return qml.classical_shadow([0, 1], seed=5), qml.shadow_expval(observables, k=3, seed=6)

    plain = qnode(circuit, 2, shots=20_000)
    (bits, recipes), estimates = qjit.qjit(plain, seed=0)()
    expected = np.array([mean_and_variance(observable, 2)[0] for observable in observables])
    assert_same(recipes, plain()[0][1])
    assert_same(estimates, expected, atol=0.1)
    shadow = qml.ClassicalShadow(np.array(bits), np.array(recipes))
    assert_same(shadow.expval(observables), expected, atol=0.1)


def test_the_seed_covers_the_bases_of_shadows():
    def circuit():
        scramble(2)
        return qml.classical_shadow([0, 1]), qml.shadow_expval(X(0) @ Y(1))

    plain = qnode(circuit, 2, shots=20_000)
    first, second, unseeded = (
        qjit.qjit(plain, seed=1)(),
        qjit.qjit(plain, seed=1)(),
        qjit.qjit(plain),
    )
    assert_same(first, second)
    assert_same(first[1], mean_and_variance(X(0) @ Y(1), 2)[0], atol=0.1)
    assert_same(np.bincount(first[0][1].ravel()) / 40_000, np.full(3, 1 / 3), atol=0.02)
    assert np.any(unseeded()[0][1] != unseeded()[0][1])
    assert type(qml.classical_shadow([0]).seed) is int and qml.shadow_expval(X(0), 2, 5).seed == 5


def test_snapshots():
    def circuit(x):
        qml.RX(x, 0)
        qml.Snapshot("early")
        qml.CNOT([0, 1])
        qml.Snapshot("late", qml.expval(Z(1)))
        return qml.probs()

    assert_compiles_unchanged(circuit, 2, 0.7)
    watched = qml.snapshots(qnode(circuit, 2))
    assert_same(qjit.qjit(watched)(0.7), watched(0.7))


def test_probs_of_traced_observables_come_in_pennylanes_order():
    def circuit(c, matrix, vector):
        scramble(3)
        observables = [
            Z(1) @ qml.Hermitian(matrix, 0),
            qml.Projector(vector, 2),
            qml.prod(c * Z(2), X(0)),
            c * Y(1) + Z(0) + c * X(1),
        ]
        return [qml.probs(op=op) for op in observables]

    assert_compiles_unchanged(circuit, 3, -0.3, hermitian(2), np.array([0.6, 0.8j]))


def after_scrambling(gates, result=qml.state):
    def circuit(*arguments):
        scramble(3)
        gates(*arguments)
        return result()

    return circuit


def test_entropies_of_many_wires():
    def circuit(t):
        qml.RY(t, 0)
        for wire in range(15):
            qml.CNOT([wire, wire + 1])
        many = range(15)
        return qml.purity(many), qml.vn_entropy(many), qml.mutual_info(many, [15])

    chances = np.array([np.cos(0.4), np.sin(0.4)]) ** 2
    entropy = -chances @ np.log(chances)
    assert_same(qjit.qjit(qnode(circuit, 16))(0.8), (chances @ chances, entropy, 2 * entropy))


def test_snapshots_without_tags_and_with_one_tag_twice():
    def gates(t):
        qml.Snapshot()
        qml.Snapshot("z", qml.expval(Z(0)))
        qml.RX(t, 0)
        qml.Snapshot("z", qml.expval(Z(0)))

    snapshots = qml.snapshots(qnode(after_scrambling(gates), 3))
    assert_same(qjit.qjit(snapshots)(0.3), OrderedDict(snapshots(0.3)))


class Overlap(qml.measurements.StateMeasurement):
    def process_state(self, state, wire_order):
        return qml.math.abs(state[1] + state[2]) ** 2


class Ones(qml.measurements.SampleMeasurement):
    def process_samples(self, samples, wire_order, shot_range=None, bin_size=None):
        return float(qml.counts(wires=self.wires).process_samples(samples, wire_order).get("1", 0))

    def process_counts(self, counts, wire_order):
        raise NotImplementedError


def test_measurements_that_users_define():
    circuit = qnode(after_scrambling(lambda t: qml.RX(t, 2), lambda: Overlap(wires=[0])), 3)
    found = qjit.qjit(qjit.value_and_grad(circuit))(0.3)
    assert_same(found, (circuit(0.3), qml.grad(circuit)(pnp.array(0.3))))
    sampled = qnode(
        after_scrambling(lambda: None, lambda: (Ones(wires=[1]), qml.sample(wires=1))), 3, shots=50
    )
    ones, samples = qjit.qjit(sampled)()
    assert ones == samples.sum()


def test_a_traced_projector_is_checked():
    circuit = qnode(lambda bits: qml.expval(2 * qml.Projector(bits, [0, 1])), 2)
    with pytest.raises(RuntimeError, match="Projector needs a state of zeros and ones"):
        qjit.qjit(circuit)(np.array([2, 0]))


def test_density_matrix_of_one_wire():
    """density_matrix traces out the wires that are not asked for."""

    def body(angle):
        qml.RX(angle, 0)
        qml.CRY(2 * angle, [0, 1])
        qml.RX(0.3, 1)
        return qml.density_matrix(wires=[1])

    assert_same(qjit.qjit(lightning(body, 2))(0.7), qnode(body, 2)(0.7))
