"""QNodes on other devices, and `qjit.qubit` without the decorator."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from pennylane import X, Y, Z

import qjit
from agreement import assert_same
from circuits import backprop, qnode, slopes

ANGLES = np.array([0.3, -0.8, 0.2])


def noisy(x):
    qml.RX(x[0], 0)
    qml.CRY(x[1] * 2, [0, 1])
    qml.DepolarizingChannel(x[2], 1)
    return {"z": qml.expval(qml.Z(1)), "p": qml.probs([1, 0])}


def test_noisy_circuit_and_its_derivatives():
    circuit = qnode(noisy, 2, "default.mixed")
    found = qjit.qjit(lambda x: (circuit(x), qjit.jacobian(circuit)(x)))(ANGLES)
    assert_same(found, (circuit(ANGLES), slopes(circuit, ANGLES)), 1e-8)


class Recording(qml.devices.Device):
    """Stands for hardware: it keeps the batches that it is given."""

    def __init__(self, wires):
        super().__init__(wires)
        self.batches = []

    def execute(self, circuits, execution_config=None):
        self.batches.append(circuits)
        return qml.device("default.qubit").execute(circuits)


def rotations(x):
    qml.RX(x[0], 0)
    qml.RY(x[1], 0)
    return qml.expval(qml.Z(0))


def test_shifted_circuits_go_to_the_device_in_one_batch():
    device = Recording(1)
    slope = qjit.qjit(qjit.grad(qml.QNode(rotations, device)))
    for x in (ANGLES[:2], ANGLES[1:]):
        device.batches.clear()
        assert_same(slope(x), -np.sin(x) * np.cos(x[::-1]))
        assert max(map(len, device.batches)) >= 4


def test_hessian_and_vmap_on_another_device():
    circuit = qml.QNode(rotations, Recording(1))
    found = qjit.qjit(lambda x: (qjit.hessian(circuit)(x[0]), jax.vmap(circuit)(x)))
    x = np.stack([ANGLES[:2], ANGLES[1:]])
    assert_same(found(x), (jax.hessian(lambda x: jnp.cos(x).prod())(x[0]), np.cos(x).prod(axis=1)))


def test_loops_branches_and_wires_known_at_run_time():
    def layers(x, n):
        @qjit.for_loop(0, n, 1)
        def layer(i, angle):
            qjit.cond(angle > 0)(lambda: qml.RX(angle, i % 2))()
            qml.CNOT([0, 1])
            return angle + x[1]

        qml.RY(layer(x[0] + 1), 0)

    def circuit(x, n):
        qml.Hadamard(2)
        qjit.ctrl(qjit.adjoint(layers), 2)(x, n)
        qml.AmplitudeDamping(x[2], 0)
        return qml.expval(qml.Y(0) @ qml.X(2)), qml.probs(n - 2)

    plain = qnode(circuit, 3, "default.mixed")
    found = qjit.qjit(lambda x, n: (plain(x, n), qjit.jacobian(plain)(x, n)))(ANGLES, 3)
    assert_same(found, (plain(ANGLES, 3), slopes(lambda x: plain(x, 3), ANGLES)), 1e-6)


def test_shots_and_mid_circuit_measurement_on_another_device():
    def circuit(x):
        qml.RX(x, 0)
        qml.cond(qml.measure(0), qml.X)(1)
        return qml.sample(wires=1), qml.counts(wires=[0, 1])

    plain = qnode(circuit, 3, "default.mixed", shots=300)
    (bits, (outcomes, counts)), (again, _) = qjit.qjit(lambda x: (plain(x), plain(x)))(1.5)
    assert bits.shape == (300, 1) and not np.array_equal(bits, again)
    assert_same((outcomes, counts), (np.arange(4), np.array([300 - bits.sum(), 0, 0, bits.sum()])))


def test_states_of_other_devices_have_their_own_shapes():
    mixed = qnode(lambda x: (qml.BitFlip(x, 0), qml.state())[1], 2, "default.mixed")
    qutrit = qnode(lambda x: (qml.TRX(x, 0), qml.probs())[1], 1, "default.qutrit")
    assert_same(qjit.qjit(lambda x: (mixed(x), qutrit(x)))(0.3), (mixed(0.3), qutrit(0.3)))


def test_a_transformed_simulator_is_not_replaced():
    device = qml.noise.insert(qml.device("default.qubit", wires=1), qml.RX, 0.1)
    circuit = qml.QNode(rotations, device)
    assert_same(qjit.qjit(circuit)(ANGLES), circuit(ANGLES))


def test_what_another_device_cannot_do_is_refused_by_name():
    def circuit():
        qjit.while_loop(lambda failed: failed)(lambda _: qjit.measure(0) == 1)(jnp.any(jnp.ones(1)))
        return qml.probs(0)

    with pytest.raises(qjit.CompileError, match=r"default.mixed cannot make a mid-circuit meas"):
        qjit.qjit(qnode(circuit, 1, "foreign"))()


def layered(weights, x):
    qml.AngleEmbedding(x, [0, 1])
    qml.StronglyEntanglingLayers(weights, [0, 1])
    return qml.expval(qml.Z(0) @ qml.X(1))


def test_our_device_without_the_decorator():
    ours, theirs = qnode(layered, 2, "qjit.qubit"), qnode(layered, 2)
    weights = qml.numpy.array(np.linspace(-1, 1, 12).reshape(2, 2, 3), requires_grad=True)
    for x in (ANGLES[:2], ANGLES[1:]):
        assert_same(ours(weights, x), theirs(weights, x))
    assert_same(qml.grad(ours)(weights, x), qml.grad(theirs)(weights, x))
    assert_same(jax.grad(ours)(jnp.array(weights), x), np.asarray(qml.grad(theirs)(weights, x)))
    assert_same(qjit.qjit(ours)(weights, x), theirs(weights, x))


def test_our_device_does_not_keep_the_parameters_of_an_earlier_call():
    def circuit(x):
        qml.Hadamard(1)
        qml.ControlledSequence(qml.RX(x[0], 0), [1])
        qml.TrotterProduct(qml.X(0) + qml.Z(1), x[2])
        return qml.expval(qml.Hamiltonian(x[:2], [qml.Z(0), qml.X(1)]))

    ours, theirs = qnode(circuit, 2, "qjit.qubit"), qnode(circuit, 2)
    for x in (ANGLES, 2 * ANGLES):
        assert_same(ours(x), theirs(x))
    assert_same(backprop(ours)(ANGLES), slopes(theirs, ANGLES), 1e-7)


def test_our_device_with_shots_and_a_seed():
    def circuit():
        qml.Hadamard(0)
        qml.cond(qml.measure(0), qml.X)(1)
        return qml.counts()

    def twice():
        bell = qml.QNode(circuit, qml.device("qjit.qubit", wires=2, seed=1), shots=10_000)
        return bell(), bell()

    first, second = twice()
    assert first.keys() == {"00", "11"} and sum(first.values()) == 10_000
    assert first != second and twice() == (first, second)


HAMILTONIAN = qml.dot([0.3, 0.7], [X(0) @ Z(1), Y(0)])


def test_a_tracker_is_told_that_it_sees_nothing():
    circuit = qnode(qml.state, 1)
    with qml.Tracker(circuit.device), pytest.warns(UserWarning, match="Tracker does not see"):
        qjit.qjit(circuit)()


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
