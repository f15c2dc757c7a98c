"""Small circuits of the kinds that hybrid compilers have been known to get wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

import qjit
from agreement import assert_same, by_jax
from circuits import backprop, lightning, qnode


def test_grad_of_batched_circuit_with_data_argument():
    """A squared-error loss over a vmapped circuit that takes shared weights and batched data."""

    def body(weights, feature):
        qml.RY(feature, 0)
        qml.RY(weights[0], 0)
        qml.RX(weights[1], 0)
        return qml.expval(qml.Z(0))

    model = qjit.vmap(lightning(body, 1), in_axes=(None, 0))
    weights, features = jnp.array([0.4, -0.9]), jnp.linspace(-1.0, 1.5, 5)

    def loss(w, xs):
        return jnp.mean((model(w, xs) - xs) ** 2)

    def closed_form(w):
        return jnp.mean((jnp.cos(features + w[0]) * jnp.cos(w[1]) - features) ** 2)

    assert_same(qjit.qjit(qjit.grad(loss))(weights, features), jax.grad(closed_form)(weights))


def test_jacobian_of_batched_circuit_is_diagonal():
    """Each element of a vmapped circuit depends on its own angle only."""

    def body(angle):
        qml.RY(2 * angle, 0)
        return qml.expval(qml.X(0))

    angles = jnp.array([0.25, -0.6, 1.1, 0.05])
    jacobian = qjit.qjit(qjit.jacobian(qjit.vmap(lightning(body, 1))))(angles)
    assert_same(jacobian, np.diag(2 * np.cos(2 * angles)))


def test_grad_past_circuit_without_parameters():
    """A circuit with only fixed gates acts as a constant factor in a gradient."""

    def body(_):
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        return qml.probs(wires=[0, 1])

    circuit = lightning(body, 2)
    assert_same(qjit.qjit(qjit.grad(lambda t: t**3 * circuit(t)[3]))(0.8), 1.5 * 0.8**2)


def test_grad_after_fixed_state_preparation():
    """Gates that follow a constant StatePrep can be differentiated."""
    amplitudes = np.array([1.0, 2.0j, -2.0, 4.0]) / 5

    def body(angles):
        qml.StatePrep(amplitudes, wires=[0, 1])
        qml.RX(angles[0], 1)
        qml.IsingXX(angles[1], [0, 1])
        return qml.expval(qml.Z(1))

    angles = jnp.array([0.7, -0.35])
    gradient = qjit.qjit(qjit.grad(lightning(body, 2)))(angles)
    assert_same(gradient, backprop(qnode(body, 2))(angles))


def test_adjoint_grad_of_loss_over_several_expvals():
    """A loss built on an already compiled adjoint-mode circuit that returns one value per wire."""

    def body(angles, offsets):
        for wire in range(3):
            qml.RX(offsets[wire], wire)
            qml.RY(angles[wire], wire)
        qml.CNOT([0, 2])
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    def loss_of(circuit):
        return lambda a, b: jnp.sum(jnp.stack(circuit(a, b)) ** 2 * jnp.arange(1, 4))

    angles, offsets = jnp.array([0.3, 1.2, -0.7]), jnp.array([0.9, 0.1, 0.5])
    inner = qjit.qjit(lightning(body, 3, diff_method="adjoint"))
    gradient = qjit.qjit(qjit.grad(loss_of(inner)))(angles, offsets)
    assert_same(gradient, by_jax(jax.grad(loss_of(qnode(body, 3))), angles, offsets))


def test_parameter_shift_of_excitation_gates():
    """Parameter-shift is right for gates whose generators have more than two eigenvalues."""

    def body(angles):
        qml.BasisState(np.array([1, 1, 0, 0]), wires=range(4))
        qml.SingleExcitation(angles[0], [1, 3])
        qml.DoubleExcitation(angles[1], [0, 1, 2, 3])
        return qml.expval(qml.X(1) @ qml.X(3))

    angles = jnp.array([0.6, 1.3])
    gradient = qjit.qjit(qjit.grad(lightning(body, 4, diff_method="parameter-shift")))(angles)
    assert_same(gradient, backprop(qnode(body, 4))(angles))


def test_hessian_of_circuit():
    """The Jacobian of a circuit's gradient is its Hessian."""

    def body(angles):
        qml.RY(angles[0], 0)
        qml.RZ(angles[1], 0)
        return qml.expval(qml.Y(0))

    circuit = lightning(body, 1, diff_method="parameter-shift", max_diff=2)
    angles = jnp.array([0.8, 0.45])
    expected = jax.hessian(lambda a: jnp.sin(a[0]) * jnp.sin(a[1]))(angles)
    assert_same(qjit.qjit(qjit.jacobian(qjit.grad(circuit)))(angles), expected)


def test_two_circuits_prepare_states_on_one_device():
    """Two QNodes that share a device each start from their own prepared state."""
    device = qml.device("lightning.qubit", wires=2)
    states = np.array([[0.6, 0, 0, 0.8j], [0.5, -0.5, 0.5j, 0.5]])

    def preparing(amplitudes, wire):
        @qml.qnode(device)
        def circuit():
            qml.StatePrep(amplitudes, wires=[0, 1])
            qml.X(wire)
            return qml.state()

        return circuit

    first, second = preparing(states[0], 0), preparing(states[1], 1)
    both = qjit.qjit(lambda: (first(), second()))
    for _ in range(3):
        a, b = both()
        assert_same(a, states[0][[2, 3, 0, 1]])
        assert_same(b, states[1][[1, 0, 3, 2]])


def test_basis_state_followed_by_controlled_evolution():
    """A Hadamard test on a register set by BasisState keeps the ancilla in superposition."""
    hamiltonian = qml.dot([0.7, -0.4], [qml.X(0) @ qml.Y(1), qml.Z(0)])

    def body(duration):
        qml.BasisState(np.array([0, 1]), wires=[0, 1])
        qml.Hadamard(2)
        qml.ctrl(qml.adjoint(qml.TrotterProduct(hamiltonian, duration, n=2)), control=2)
        return qml.state()

    assert_same(qjit.qjit(lightning(body, 3))(0.9), qnode(body, 3)(0.9))


def test_wires_from_a_32_bit_array():
    """Run-time wire numbers may be int32."""

    def body(targets):
        qml.X(targets[0])
        qml.CNOT([targets[0], targets[1]])
        return qml.probs(wires=[0, 1, 2])

    probabilities = qjit.qjit(lightning(body, 3))(jnp.array([2, 0], dtype=jnp.int32))
    assert_same(probabilities, np.eye(8)[0b101])


def test_density_matrix_of_one_wire():
    """density_matrix traces out the wires that are not asked for."""

    def body(angle):
        qml.RX(angle, 0)
        qml.CRY(2 * angle, [0, 1])
        qml.RX(0.3, 1)
        return qml.density_matrix(wires=[1])

    assert_same(qjit.qjit(lightning(body, 2))(0.7), qnode(body, 2)(0.7))


def test_trotter_product_with_run_time_coefficients():
    """Ten second-order Trotter steps over six traced coefficients."""
    terms = [qml.X(0) @ qml.X(1), qml.Y(1) @ qml.Y(2), qml.Z(0) @ qml.Z(2)]
    terms += [qml.Z(0), qml.X(1), qml.Y(2)]

    def body(coefficients):
        qml.TrotterProduct(qml.dot(coefficients, terms), 1.0, n=10, order=2, check_hermitian=False)
        return qml.probs(wires=[0, 1, 2])

    coefficients = np.linspace(-0.8, 1.1, 6)
    probabilities = qjit.qjit(lightning(body, 3))(coefficients)
    assert_same(probabilities, qnode(body, 3)(coefficients))
