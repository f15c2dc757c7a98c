"""Where PennyLane's meaning is not the obvious one: roots, recipes, allocation and batches."""

from collections import OrderedDict

import numpy as np
import pennylane as qml
import pytest
from pennylane import X, Y, Z
from pennylane import numpy as pnp

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, loop, qnode, scramble

BATCH = np.array([0.3, -1.2, 4.0])
HAMILTONIAN = qml.dot([0.3, 0.7], [X(0) @ Z(1), Y(0)])


def after_scrambling(gates, result=qml.state):
    def circuit(*arguments):
        scramble(3)
        gates(*arguments)
        return result()

    return circuit


def test_fractional_powers_are_principal_roots():
    def gates(t, z):
        bases = [
            *(qml.PhaseShift(t, 0), qml.CRX(t, [0, 1]), qml.adjoint(qml.RY(t, 2))),
            *(qml.IsingXY(t, [0, 2]), qml.FermionicSWAP(t, [1, 2]), qml.PCPhase(t, 1, [0, 1])),
            *(qml.evolve(HAMILTONIAN, t), qml.pow(qml.RX(t, 0), 2), qml.Rot(t, 0.3, t, 1)),
            *(qml.H(0), qml.adjoint(Z(1)), qml.GlobalPhase(t, 0)),
        ]
        for base in bases:
            qml.pow(base, z)
        qml.pow(qml.PhaseShift(t, 0), 0.5)
        qml.pow(qml.evolve(HAMILTONIAN, t), 2)

    assert_compiles_unchanged(after_scrambling(gates), 3, 7.9, -0.3)


def test_a_trainable_angle_is_scaled_instead():
    circuit = qnode(after_scrambling(lambda t: qml.RX(t, 0) ** 0.3, lambda: qml.probs(0)), 3)
    angle = pnp.array(7.9)
    assert_same(qjit.qjit(circuit)(angle), circuit(angle))
    assert_same(qjit.qjit(qjit.jacobian(circuit))(7.9), qml.jacobian(circuit)(angle))


def test_the_wires_of_a_global_phase_count():
    circuit = after_scrambling(lambda t: qml.GlobalPhase(t, wires=3))
    assert_compiles_unchanged(circuit, None, 0.3)
    with pytest.raises(qml.exceptions.WireError, match="GlobalPhase acts on wire 3"):
        qjit.qjit(qnode(circuit, 3))(0.3)


class Decomposed(qml.operation.Operation):
    @staticmethod
    def compute_decomposition(t, wires):
        return [qml.RX(t, wires[0]), qml.CRY(2 * t, wires)]


class InNumPy(qml.operation.Operation):
    num_params, grad_method = 1, "A"
    parameter_frequencies = ((1,),)

    @staticmethod
    def compute_matrix(t):
        return np.array([[np.cos(t / 2), -np.sin(t / 2)], [np.sin(t / 2), np.cos(t / 2)]])


class WithRecipe(InNumPy):
    grad_recipe = ([[0.7, 1, 0.4], [-0.2, 2, -0.1]],)


@pytest.mark.parametrize(
    "gates",
    [
        lambda t: qml.TrotterProduct(HAMILTONIAN, t, n=2, order=2),
        lambda t: qml.QDrift(HAMILTONIAN, t, n=2, seed=3),
        lambda t: Decomposed(t, wires=[0, 1]),
        qjit.subroutine(lambda t: (qml.RX(t, 0), qml.IsingXX(2 * t, [0, 1]))),
    ],
)
def test_broadcasting_in_decompositions_and_subroutines(gates):
    assert_compiles_unchanged(after_scrambling(gates), 3, BATCH)


@pytest.mark.parametrize("kind", [InNumPy, WithRecipe])
def test_operators_in_numpy_and_their_recipes(kind):
    def gates(t):
        kind(2 * t[0], 0)
        qml.RX(t[0] * t[1], 0)
        kind(t[2], 1)

    function = after_scrambling(gates, lambda: qml.probs([0, 1]))
    circuit = qnode(function, 3, diff_method="parameter-shift")
    found = qjit.qjit(lambda t: (circuit(t), qjit.jacobian(circuit)(t)))(BATCH)
    assert_same(found, (circuit(BATCH), qml.jacobian(circuit)(pnp.array(BATCH))))


def test_without_a_diff_method_the_derivative_is_exact():
    circuit = qnode(after_scrambling(lambda t: qml.RX(t, 0), lambda: qml.expval(Z(0))), 3)
    found = qjit.qjit(qjit.grad(circuit.update(diff_method=None)))(0.3)
    assert_same(found, qml.grad(circuit)(pnp.array(0.3)))


def leak(angle):
    with qml.allocate(1) as (spare,):
        qml.CRY(angle, [0, spare])
        qml.CZ([spare, 1])


def test_wires_that_are_not_restored():
    looped = after_scrambling(
        lambda t, n: loop(n, lambda i: leak(t + i)), lambda: qml.density_matrix([0, 1])
    )
    assert_compiles_unchanged(looped, 6, 0.4, 3)
    for wires in (5, None):
        assert_compiles_unchanged(after_scrambling(leak, qml.probs), wires, 0.4)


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


def test_a_tracker_is_told_that_it_sees_nothing():
    circuit = qnode(qml.state, 1)
    with qml.Tracker(circuit.device), pytest.warns(UserWarning, match="Tracker does not see"):
        qjit.qjit(circuit)()


def test_branches_that_return_different_measurements():
    def early(t, n):
        scramble(2)
        if n == 0:
            return qml.expval(t * X(0) + Z(1)), qml.probs(0)
        qml.RX(t, 0)
        if n == 1:
            return qml.var(Y(0)), qml.probs(1)
        return qml.expval(t**2 * Z(0)), qml.probs(op=X(1))

    def by_cond(t, n):
        qml.RX(t, 0)
        return qml.cond(n == 1, lambda: qml.expval(t * Z(0)), lambda: qml.expval(Y(0)))()

    for function, autograph in ((early, True), (by_cond, False)):
        circuit = qnode(function, 2)
        compiled = qjit.qjit(circuit, autograph=autograph)
        for n in range(3):
            assert_same(compiled(0.7, n), circuit(0.7, n))
    assert_same(qjit.qjit(qjit.grad(circuit))(0.7, 1), np.cos(0.7) - 0.7 * np.sin(0.7))
    with pytest.raises(TypeError, match="must have one shape"):
        qjit.qjit(qnode(lambda n: qml.cond(n == 1, qml.probs, qml.density_matrix)([0]), 1))(1)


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


def test_integers_that_an_operator_cannot_trace_are_compiled_in():
    def gates(t, k, order, wire):
        qml.Adder(k + 1, [0, 1, 2])
        qml.Permute(order, [0, 1, 2])
        qml.RX(t, wires=wire)

    circuit = qnode(after_scrambling(gates), 3)
    compiled = qjit.qjit(circuit)
    for arguments in [(0.3, 2, [2, 0, 1], 0), (0.4, 2, [2, 0, 1], 1), (0.3, 4, [1, 0, 2], 2)]:
        assert_same(compiled(*arguments), circuit(*arguments))
    assert len(compiled._executables) == 2


def test_a_traced_projector_is_checked():
    circuit = qnode(lambda bits: qml.expval(2 * qml.Projector(bits, [0, 1])), 2)
    with pytest.raises(RuntimeError, match="Projector needs a state of zeros and ones"):
        qjit.qjit(circuit)(np.array([2, 0]))


def test_a_measurement_that_a_loop_returns():
    def circuit(t, n, rounds):
        scramble(2)
        for i in range(rounds):
            qml.RX(t, 0)
            if i == n:
                return qml.expval((i + t) * Z(0))
            if i == 2 * n - 5:
                return qml.var(X(1))
            qml.CNOT([0, 1])
        return qml.expval(Y(1))

    compiled = qjit.qjit(qnode(circuit, 2), autograph=True)
    for n in (0, 2, 3, 7):
        assert_same(compiled(0.4, n, 4), qnode(circuit, 2)(0.4, n, 4))


def test_averaged_outcomes_cannot_choose_the_measurement():
    def circuit(measure):
        qml.X(0)
        return qml.cond(measure(0), lambda: qml.expval(Z(0)), lambda: qml.expval(X(0)))()

    assert qjit.qjit(qnode(lambda: circuit(qjit.measure), 1))() == -1
    with pytest.raises(qjit.CompileError, match="cannot decide which measurement"):
        qjit.qjit(qnode(lambda: circuit(qml.measure), 1))()


def test_a_seed_covers_what_pennylane_draws_in_python():
    def drifting(t):
        qml.QDrift(HAMILTONIAN, t, n=20)
        qml.RandomLayers(np.ones((2, 3)), [0, 1], seed=None)
        return qml.probs()

    def sampled(t):
        qml.RX(t, 0)
        return qml.sample()

    noisy = qml.set_shots(qml.QNode(sampled, qml.device("default.mixed", wires=1)), 100)

    def program(t):
        return qnode(drifting, 2)(t), noisy(t), noisy(t)

    compiled = qjit.qjit(program, seed=3)
    first, other = compiled(1.5), qjit.qjit(program, seed=4)(1.5)
    assert_same([compiled(1.5), qjit.qjit(program, seed=3)(1.5)], [first, first])
    assert (first[0] != other[0]).any() and (first[1] != other[1]).any()
    assert (first[1] != first[2]).any()
