"""Density matrices and trajectories, against `default.mixed`."""

from functools import partial

import jax
import numpy as np
import pennylane as qml
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import qjit
from agreement import assert_same
from circuits import (
    assert_drawn_from,
    differences,
    loop,
    natively,
    qnode,
    scramble,
)


def test_every_channel_with_derivatives_by_its_rate():
    swap = qml.matrix(qml.SWAP([0, 1]))

    @qml.qnode(qml.device("default.mixed", wires=["a", "b", "c"]))
    def circuit(x):
        for wire in "abc":
            qml.Rot(x[0], 2 * x[1], 0.3, wire)
        qml.CNOT(["c", "a"])
        qml.AmplitudeDamping(x[2], "a")
        qml.GeneralizedAmplitudeDamping(x[2], x[3], "b")
        qml.PhaseDamping(x[3], "c")
        qml.CRY(x[0], ["a", "b"])
        qml.DepolarizingChannel(x[2], "b")
        qml.BitFlip(x[3], "a")
        qml.PhaseFlip(x[2], "c")
        qml.ResetError(x[2], x[3], "c")
        qml.PauliError("XY", x[3], ["c", "a"])
        qml.ThermalRelaxationError(0.1, 2.0, 3.0, 0.4, "b")
        qml.QubitChannel([0.8 * np.eye(4), 0.6 * swap], ["b", "c"])
        return qml.probs(["c", "a"])

    x = np.array([0.7, -0.4, 0.11, 0.23])
    value, slope = natively(lambda x: (circuit(x), qjit.jacobian(circuit)(x)), x)
    assert_allclose(value, circuit(x), atol=1e-10)
    assert_allclose(slope, differences(circuit, x), atol=1e-7)


def test_measurements_of_a_mixed_state():
    start = np.array([[0.7, 0.2j], [-0.2j, 0.3]])

    @qml.qnode(qml.device("default.mixed", wires=3))
    def circuit(x):
        qml.QubitDensityMatrix(start, 1)
        qml.IsingXX(x, [0, 1])
        qml.CRX(x, [1, 2])
        qml.AmplitudeDamping(0.3, 2)
        linear = qml.state(), qml.density_matrix([2, 0]), qml.var(qml.Y(0) @ qml.X(1))
        return *linear, qml.purity([0, 2]), qml.vn_entropy([1]), qml.mutual_info([0], [2])

    for got, want in zip(natively(circuit, 0.9), circuit(0.9), strict=True):
        assert_allclose(got, want, atol=1e-9)


def test_hessian_of_a_decay_whose_length_is_an_argument():
    @qml.qnode(qml.device("default.mixed", wires=1))
    def excited(rate, steps):
        qml.X(0)
        qjit.for_loop(0, steps, 1)(lambda _: qml.AmplitudeDamping(rate, 0) and None)()
        return qml.expval(qml.Projector([1], 0))

    curvature = natively(lambda r, n: qjit.hessian(excited)(r, n), 0.1, 7)
    assert_allclose(curvature, 7 * 6 * 0.9**5)


def test_derivative_of_damping_at_rate_zero():
    """The Kraus operators hold sqrt(rate), but the channel is smooth there."""

    @qml.qnode(qml.device("default.mixed", wires=1))
    def circuit(rate):
        qml.X(0)
        qml.AmplitudeDamping(rate, 0)
        qml.DepolarizingChannel(rate, 0)
        return qml.expval(qml.Z(0))

    assert_allclose(natively(lambda r: qjit.grad(circuit)(r), 0.0), 2 + 4 / 3, atol=1e-6)


def test_noise_model_reaches_gates_in_a_run_time_loop():
    after_rx = qml.noise.partial_wires(qml.DepolarizingChannel, 0.03)
    model = qml.NoiseModel({qml.noise.op_eq(qml.RX): after_rx})

    @qml.qnode(qml.device("default.mixed", wires=1))
    def circuit(angle, steps):
        qjit.for_loop(0, steps, 1)(lambda _: qml.RX(angle, 0) and None)()
        return qml.expval(qml.Z(0))

    assert_allclose(natively(qml.add_noise(circuit, model), 0.2, 9), 0.96**9 * np.cos(1.8))


def test_correction_by_feed_forward_under_noise():
    @qml.qnode(qml.device("default.mixed", wires=5))
    def logical_z(p):
        for wire in range(3):
            qml.BitFlip(p, wire)
        for pair in [0, 3], [1, 3], [1, 4], [2, 4]:
            qml.CNOT(pair)
        left, right = qml.measure(3), qml.measure(4)
        qml.cond(left & ~right, qml.X)(0)
        return qml.expval(qml.Z(0))

    p = 0.1
    value, slope = natively(lambda p: qjit.value_and_grad(logical_z)(p), p)
    assert_allclose([value, slope], [1 - 6 * p**2 + 4 * p**3, -12 * p + 12 * p**2])


def test_shots_of_a_circuit_too_wide_for_a_density_matrix():
    n, angle, rate = 18, 2.0, 0.25

    @qml.set_shots(400)
    @qml.qnode(qml.device("default.mixed", wires=n))
    def circuit(angle):
        qml.RY(angle, 0)
        for wire in range(1, n):
            qml.CNOT([wire - 1, wire])
        for wire in range(n):
            qml.AmplitudeDamping(rate, wire)
        return qml.sample()

    ones = np.sum(natively(circuit, angle, seed=1), axis=1)
    assert abs(np.mean(ones > 0) - np.sin(angle / 2) ** 2) < 0.1
    assert abs(np.mean(ones[ones > 0]) / n - (1 - rate)) < 0.03


def test_rate_above_one_is_an_error_at_run_time():
    @qml.qnode(qml.device("default.mixed", wires=1))
    def circuit(rate):
        qml.BitFlip(rate, 0)
        return qml.expval(qml.Z(0))

    with pytest.raises(ValueError, match="BitFlip"):
        natively(circuit, 1.5)


def mixed(function, wires, **options):
    return qnode(function, wires, "default.mixed", **options)


def random_channel(rng, count, terms=3):
    stacked = scipy.linalg.orth(rng.normal(size=(terms << count, 1 << count, 2)) @ [1, 1j])
    return [*stacked.reshape(terms, 1 << count, -1)]


def noisy_circuit(seed, wires, x):
    """`x` has two angles and two rates."""
    rng = np.random.default_rng(seed)
    kinds = [
        lambda w: qml.Rot(x[0], 0.4, x[1], w[0]),
        lambda w: qml.CRX(x[1], w[:2]),
        lambda w: qml.IsingXY(x[0], w[:2]),
        lambda w: qml.PauliRot(x[1], "YZX", w[:3]),
        lambda w: qml.adjoint(qml.SX(w[0])),
        lambda w: qml.ctrl(qml.GlobalPhase(x[0]), w[0]),
        lambda w: qml.QubitUnitary(
            qml.IsingYY.compute_matrix(x[0]) @ qml.ECR.compute_matrix(), w[:2]
        ),
        lambda w: qml.AmplitudeDamping(x[2], w[0]),
        lambda w: qml.GeneralizedAmplitudeDamping(0.2, x[3], w[0]),
        lambda w: qml.DepolarizingChannel(0.1, w[0]),
        lambda w: qml.PhaseDamping(x[2], w[0]),
        lambda w: qml.ResetError(0.1, x[3], w[0]),
        lambda w: qml.ThermalRelaxationError(0.2, 2.0, 1.5, x[2], w[0]),
        lambda w: qml.PauliError("YXZY"[:wires], x[3], w[:4]),
        lambda w: qml.QubitChannel(random_channel(rng, 2), w[:2]),
    ]
    scramble(wires, seed)
    for kind in rng.permutation(len(kinds))[:10]:
        kinds[kind](rng.permutation(wires).tolist())


X = np.array([0.7, -0.4, 0.11, 0.23])


@pytest.mark.parametrize(("seed", "wires"), [(0, 3), (1, 4), (2, 5), (3, 7)])
def test_random_circuits_with_first_and_second_derivatives(seed, wires):
    def circuit(x):
        noisy_circuit(seed, wires, x)
        return (
            qml.expval(qml.X(0) @ qml.Y(2) + 0.4 * qml.Z(1)),
            qml.probs([2, 0]),
            qml.purity([1, 2]),
        )

    def flat(x):
        return qml.math.hstack(mixed(circuit, wires)(x))

    def total(x):
        return flat(x) @ np.arange(1.0, 7.0)

    compiled = qjit.qjit(lambda x: (flat(x), qjit.grad(total)(x), qjit.hessian(total)(x)))
    value, slope, curvature = compiled(X)
    assert_allclose(value, flat(X), atol=1e-10)
    assert_allclose(slope, differences(total, X), atol=1e-7)
    assert_allclose(curvature, differences(lambda x: compiled(x)[1], X), atol=1e-6)


@pytest.mark.parametrize("method", ["density_matrix", "trajectories"])
@pytest.mark.parametrize(("seed", "shots"), [(4, 20_000), (5, 5)])
def test_shots_have_the_statistics_of_the_density_matrix(method, seed, shots):
    def circuit(x, measure):
        noisy_circuit(seed, 3, x)
        qml.cond(qml.measure(1), qml.RX)(x[0], 0)
        return measure(wires=[0, 2]), qml.expval(qml.Y(0) @ qml.X(2) + qml.Y(0))

    chances, mean = mixed(circuit, 4)(X, qml.probs)
    batch = qjit.vmap(lambda x: mixed(circuit, 3, shots=shots)(x, qml.counts))
    (_, counts), means = natively(batch, np.tile(X, (20_000 // shots, 1)), method=method, seed=1)
    assert_drawn_from(counts.sum(axis=0), chances)
    assert abs(means.mean() - mean) < 0.05


@pytest.mark.parametrize("method", ["density_matrix", "trajectories"])
def test_gradients_with_shots(method):
    def circuit(x):
        noisy_circuit(1, 4, x)
        return qml.expval(qml.Z(0) + qml.X(1) @ qml.Y(3))

    found = natively(qjit.grad(mixed(circuit, 4, shots=10**7)), X, method=method, seed=1)
    assert_allclose(found, differences(mixed(circuit, 4), X), atol=5e-3)


def test_derivatives_at_rate_one():
    def circuit(rate):
        qml.RY(0.8, 0)
        qml.AmplitudeDamping(rate, 0)
        qml.PhaseDamping(rate, 0)
        qml.BitFlip(rate, 0)
        return qml.expval(qml.Z(0) + qml.X(0))

    def exact(rate):
        return (1 - 2 * rate) * (rate + (1 - rate) * np.cos(0.8)) + (1 - rate) * np.sin(0.8)

    assert_allclose(natively(qjit.grad(mixed(circuit, 1)), 1.0), jax.grad(exact)(1.0), atol=1e-9)


def test_a_density_matrix_takes_the_place_of_wires_in_use():
    def circuit(x):
        scramble(3)
        qml.QubitDensityMatrix(
            x[2] * np.eye(2) / 2 + (1 - x[2]) * np.array([[1, -1j], [1j, 1]]) / 2, 1
        )
        qml.CRY(x[0], [1, 2])
        return qml.probs(op=qml.Y(1) @ qml.X(2))

    assert_allclose(
        natively(qjit.jacobian(mixed(circuit, 3)), X), differences(mixed(circuit, 3), X), atol=1e-8
    )


def test_the_plain_device_takes_channels():
    def circuit(x):
        noisy_circuit(0, 3, x)
        return qml.state()

    assert_allclose(qnode(circuit, 3, "qjit.qubit")(X), mixed(circuit, 3)(X), atol=1e-10)


def by_wire(op, **_):
    qml.AmplitudeDamping([0.1, 0.2, 0.1][op.wires[0]], op.wires[0])


MODEL = qml.NoiseModel(
    {
        qml.noise.op_eq(qml.RY): by_wire,
        qml.noise.op_eq(qml.CNOT) & qml.noise.wires_in([1, 2]): qml.noise.partial_wires(
            qml.BitFlip, 0.1
        ),
    },
    {qml.noise.meas_eq(qml.expval): qml.noise.partial_wires(qml.BitFlip, 0.05)},
)
NOISES = {
    "model": lambda node: qml.add_noise(node, MODEL),
    "insert": lambda node: qml.noise.insert(node, qml.AmplitudeDamping, 0.05),
}


def ring(x, steps, count=3):
    def step(i):
        qml.RY(x, i % 3)
        qml.adjoint(qml.S)(i % 3)
        qml.CNOT([i % 3, (i + 1) % 3])

    loop(qml.math.cast(steps, int), step)
    first = qml.expval(qml.Z(0) @ qml.Z(1))
    return first if count == 1 else (first, qml.probs(2), qml.expval(qml.Z(2)))


@pytest.mark.parametrize("noise", NOISES)
def test_noise_reaches_run_time_wires_and_measurements(noise):
    noisy = NOISES[noise](mixed(ring, 3))
    assert_same(natively(noisy, 0.7, 5.0), noisy(0.7, 5))


@pytest.mark.parametrize("folding", ["global", "local-all"])
def test_folding_reaches_a_loop_of_run_time_length(folding):
    noisy = NOISES["insert"](mixed(partial(ring, count=1), 3))
    mitigated = qjit.mitigate_with_zne(noisy, scale_factors=[1, 3], folding=folding)
    on_a_tape = qjit.qjit(lambda x: mitigated(x, 4))(0.7)
    assert_same(natively(mitigated, 0.7, 4.0), on_a_tape)
    assert abs(on_a_tape - noisy(0.7, 4)) > 0.01


def test_a_measurement_in_a_loop_has_its_noise():
    def circuit(rounds):
        loop(rounds.astype(int), lambda _: qml.measure(0))
        return qml.expval(qml.Z(0))

    assert_same(natively(qml.noise.insert(mixed(circuit, 1), qml.BitFlip, 0.1), 3.0), 0.8**3)


def test_noise_inside_another_operator():
    class Noisy(qml.operation.Operation):
        def decomposition(self):
            return [qml.BitFlip(0.1, self.wires)]

    assert_same(natively(mixed(lambda: (Noisy(wires=0), qml.expval(qml.Z(0)))[1], 1)), 0.8)


def test_channels_are_drawn_and_counted_by_name():
    def circuit(rate, steps):
        loop(steps.astype(int), lambda i: (qml.H(i), qml.AmplitudeDamping(rate, i)))
        return qml.probs(0)

    node = qjit.qjit(mixed(circuit, 2))
    assert qjit.specs(node)(0.1, 2.0).resources.gate_types == {"Hadamard": 2, "AmplitudeDamping": 2}
    assert "1: ──H──AmplitudeDamping(0.10)─┤" in qjit.draw(node)(0.1, 2.0)


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        (lambda x: qml.ResetError(x / 2, x / 2, 0), "ResetError needs rates from 0 to 1"),
        (lambda x: qml.ThermalRelaxationError(0.1, 0.5, x, 1.0, 0), "needs 0 < t2 <= 2"),
        (lambda x: qml.QubitChannel([x * np.eye(2)], 0), "QubitChannel must preserve the trace"),
    ],
)
def test_bad_noise_is_refused_with_its_name_and_line(noise, message):
    with pytest.raises(ValueError, match=rf"test_noise.py:\d+: .*{message}"):
        natively(mixed(lambda x: (noise(x), qml.probs())[1], 1), 1.5)


def test_a_channel_has_no_inverse():
    def circuit():
        qml.adjoint(lambda: (qml.H(0), qml.BitFlip(0.1, 0)))()
        return qml.probs()

    with pytest.raises(qml.exceptions.DeviceError, match="BitFlip is not unitary"):
        natively(mixed(circuit, 1))


def test_a_state_that_cannot_fit_is_refused_with_the_advice_to_take_shots():
    def circuit(x):
        scramble(22)
        qml.AmplitudeDamping(x, 0)
        qml.cond(qml.measure(3), qml.X)(0)
        return qml.expval(qml.Z(0))

    with pytest.raises(MemoryError, match=r"(?s).py:\d+: .*need shots.*256 TiB"):
        natively(mixed(circuit, 22), 0.1)
