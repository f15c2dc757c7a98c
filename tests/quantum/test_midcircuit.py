"""Mid-circuit measurement: exact averages, single trajectories and shots."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same, by_jax
from circuits import assert_compiles_unchanged, qnode, scramble, slopes

ANGLES = np.array([0.9, -0.6, 1.7])


def feed_forward(x, postselect=None):
    scramble(3)
    qml.RX(x[0], 0)
    first = qml.measure(0, reset=True)
    qml.cond(first, qml.RY, qml.RZ)(x[1], wires=1)
    qml.CRX(x[2], [1, 2])
    second = qml.measure(1)
    qml.cond(first + second == 2, qml.Hadamard)(wires=2)
    qml.cond(~second, qml.RX)(x[0], wires=0)
    third = qml.measure(2, postselect=postselect)
    qml.RY(x[1], 2)
    return first, second, third


def statistics(x, postselect=None):
    first, second, third = feed_forward(x, postselect)
    return (
        qml.expval(qml.X(2) + 0.5 * qml.Y(0)),
        qml.var(qml.Z(2)),
        qml.probs([2, 0]),
        qml.expval(first + second - 2 * third),
        qml.var(first * second),
        qml.probs(op=[second, first]),
        qml.probs(op=first),
    )


def exact(postselect):
    return qnode(lambda x: statistics(x, postselect), None)


@pytest.mark.parametrize("postselect", [None, 1])
def test_exact_average_and_its_derivatives(postselect):
    expected = exact(postselect)(ANGLES), slopes(exact(postselect), ANGLES)
    for method in ("adjoint", "parameter-shift"):
        circuit = qnode(lambda x: statistics(x, postselect), 3, diff_method=method)
        found = qjit.qjit(lambda x, f=circuit: (f(x), qjit.jacobian(f)(x)))(ANGLES)
        assert_same(found, expected)


def test_hessian_where_a_branch_has_no_probability():
    def circuit(x):
        qml.RX(x, 0)
        qml.cond(qml.measure(0), qml.X)(1)
        return qml.expval(qml.Z(1))

    assert_same(qjit.qjit(qjit.hessian(qnode(circuit, 2)))(0.0), -1.0)


def test_entropy_is_that_of_the_mixture():
    def circuit(x):
        feed_forward(x)
        return qml.density_matrix([0, 2]), qml.purity([1]), qml.vn_entropy([2])

    assert_compiles_unchanged(circuit, None, ANGLES)


@pytest.mark.parametrize(
    ("method", "mode"),
    [(None, None), ("one-shot", "hw-like"), ("deferred", "fill-shots"), ("tree-traversal", None)],
)
def test_shots_agree_with_the_exact_average(method, mode):
    options = {"shots": 10**6, "mcm_method": method, "postselect_mode": mode}
    circuit = qnode(lambda x: statistics(x, 1), 3, **options)
    assert_same(qjit.qjit(circuit, seed=2)(ANGLES), exact(1)(ANGLES), atol=0.01)


def test_gradient_with_shots():
    circuit = qnode(lambda x: statistics(x, 1)[:4], 3, shots=10**7)
    expected = slopes(exact(1), ANGLES)[:4]
    assert_same(qjit.qjit(qjit.jacobian(circuit), seed=2)(ANGLES), expected, atol=0.01)


def test_samples_keep_their_correlations_and_come_in_random_order():
    def circuit():
        qml.H(0)
        qml.CNOT([0, 1])
        bit = qjit.measure(0, reset=True)
        return qml.sample(bit), qml.sample(wires=[0, 1]), qml.counts([bit, bit]), 2 * bit

    bits, wires, (_, counts), doubled = qjit.qjit(qnode(circuit, 2, shots=1000), seed=1)()
    assert_same((wires, doubled), (np.stack([0 * bits, bits], axis=1), 2 * bits))
    assert_same(counts, np.array([1000 - bits.sum(), 0, 0, bits.sum()]))
    assert 400 < np.count_nonzero(np.diff(bits)) < 600


@pytest.mark.parametrize("mode", ["hw-like", "fill-shots"])
def test_postselection_conditions_earlier_outcomes(mode):
    def circuit():
        qml.H(0)
        qml.CNOT([0, 1])
        first = qml.measure(0)
        qml.measure(1, postselect=1)
        return qml.sample(first), qml.counts(first)

    circuit = qnode(circuit, 2, shots=400, postselect_mode=mode)
    bits, (_, counts) = qjit.qjit(circuit, seed=1)()
    kept = int(counts[1])
    assert counts[0] == 0 and (kept == 400 if mode == "fill-shots" else 150 < kept < 250)
    assert_same(bits, np.repeat([1, np.iinfo(np.int32).min], [kept, 400 - kept]))


@pytest.mark.parametrize(
    ("measure", "options"),
    [(qjit.measure, {}), (qml.measure, {"mcm_method": "single-branch-statistics"})],
)
def test_one_trajectory(measure, options):
    def circuit(x):
        qml.RY(x, 0)
        qml.CNOT([0, 1])
        measure(0)
        return qml.expval(qml.Z(1))

    values = qjit.qjit(qjit.vmap(qnode(circuit, 2, **options)), seed=0)(np.full(2000, 1.0))
    assert_same(np.abs(values), np.ones(2000))
    assert abs(values.mean() - np.cos(1.0)) < 0.1


def test_postselected_state_and_gradient_are_normalised():
    def circuit(x, result):
        qml.RY(x, 0)
        qml.CRY(0.8, [0, 1])
        qjit.measure(1, postselect=0)
        return result()

    def amplitudes(x):
        vector = jnp.array([jnp.cos(x / 2), 0, jnp.sin(x / 2) * np.cos(0.4), 0])
        return vector / jnp.linalg.norm(vector)

    def results(x):
        state = qnode(lambda x: circuit(x, qml.state), 2)
        return state(x), qjit.jacobian(qnode(lambda x: circuit(x, qml.probs), 2))(x)

    expected = amplitudes(1.1), jax.jacobian(lambda x: amplitudes(x) ** 2)(1.1)
    assert_same(qjit.qjit(results)(1.1), expected)


@pytest.mark.slow
def test_derivatives_through_many_collapses():
    rounds = 23

    def circuit(x):
        for turn in range(rounds):
            qml.RY(x[turn % 2] + turn, 0)
            qml.CRY(x[2], [0, 1])
            qjit.measure(1, postselect=int(turn == 9), reset=True)
        qml.RY(x[0], 0)
        return qml.expval(qml.Z(0))

    def by_hand(x):
        def turned(angle, vector):
            cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)
            return jnp.array([[cos, -sin], [sin, cos]]) @ vector

        vector, kept = jnp.array([1.0, 0.0]), [[1, jnp.cos(x[2] / 2)], [0, jnp.sin(x[2] / 2)]]
        for turn in range(rounds):
            vector = turned(x[turn % 2] + turn, vector) * jnp.array(kept[turn == 9])
        squares = turned(x[0], vector) ** 2
        return (squares[0] - squares[1]) / jnp.sum(squares)

    ours = qnode(circuit, 2)
    found = qjit.qjit(lambda x: (qjit.grad(ours)(x), qjit.hessian(ours)(x)))(ANGLES)
    assert_same(found, by_jax(lambda x: (jax.grad(by_hand)(x), jax.hessian(by_hand)(x)), ANGLES))


def test_repeat_until_success_is_averaged_exactly():
    def circuit(x):
        @qml.while_loop(lambda failed, tries: failed)
        def attempt(failed, tries):
            qml.RY(x, 0)
            return qml.measure(0, reset=True), tries + 1

        return qml.expval(attempt(True, 0)[1])

    assert_same(qjit.qjit(qnode(circuit, 1))(1.2), 1 / np.cos(0.6) ** 2)


def test_measurements_that_pass_through_a_transform():
    plain = qnode(lambda x: statistics(x, 1), None)
    transformed = qml.transforms.commute_controlled(plain)
    assert_same(qjit.qjit(transformed)(ANGLES), plain(ANGLES))


def test_deferred_measurements_and_projectors_as_gates():
    plain = qnode(lambda x: statistics(x, 1), None)
    assert_same(qjit.qjit(qml.defer_measurements(plain))(ANGLES), plain(ANGLES))

    def circuit():
        scramble(3)
        qml.Projector([1, 0], [2, 0])
        return qml.probs()

    assert_compiles_unchanged(circuit, 3)


def test_conditions_with_operators_as_arguments_and_inside_transformed_functions():
    @qml.transforms.cancel_inverses
    def correct(outcome):
        qml.cond(outcome, qml.X)(1)

    def circuit(x, finish):
        qml.RX(x, 0)
        outcome = qml.measure(0)
        qml.cond(outcome, qml.apply)(qml.RY(x, 1))
        finish(outcome)
        return qml.expval(qml.Z(1))

    def both(x):
        return [qnode(circuit, 2)(x, finish) for finish in (id, correct)]

    assert_same(qjit.qjit(both)(0.7), both(0.7))


def test_pauli_measurement():
    def circuit():
        scramble(2)
        return qml.expval(qml.pauli_measure("XY", [0, 1])), qml.expval(qml.Z(0) @ qml.Z(1))

    def unmeasured():
        scramble(2)
        return qml.expval(0.5 - 0.5 * qml.X(0) @ qml.Y(1)), qml.expval(qml.Z(0) @ qml.Z(1))

    assert_same(qjit.qjit(qnode(circuit, 2))(), qnode(unmeasured, 2)())


def test_logic_on_numbers_made_of_outcomes_is_not_bitwise():
    def circuit():
        scramble(3)
        a, b = qml.measure(0), qml.measure(1)
        qml.cond(~(a * b), qml.RX)(1.0, 2)
        values = ~(a + b), (a + b) & a, (a + b) | a, (2 * a) ^ b, (a > 0) + (b > 0), ~((a + b) % 2)
        return qml.expval(qml.Z(2)), *map(qml.expval, values)

    assert_compiles_unchanged(circuit, None)


def test_joint_probs_of_one_wire_measured_twice_on_another_device():
    def circuit(x):
        qml.RY(x, 0)
        first = qml.measure(0)
        qml.RY(x, 0)
        return qml.probs(op=[first, qml.measure(0)])

    assert_compiles_unchanged(circuit, 3, 1.7, device="default.mixed")
