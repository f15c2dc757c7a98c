"""Derivatives through QNodes, against differences of `default.qubit`'s results."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import scipy.stats
from pennylane import Z, math
from pennylane import numpy as pnp

import qjit
from agreement import assert_same, by_jax
from circuits import backprop, lightning, qnode, scramble, slopes
from qjit_runtime.gates import GATES, OPERATORS

ANGLES = np.array([0.3, -0.8, 1.1, 0.5])
BASIS = scipy.stats.unitary_group.rvs(4, random_state=0)
METHODS = {"adjoint": 1e-8, "parameter-shift": 1e-8, "finite-diff": 1e-6}


def every_gate(x):
    scramble(5)
    for k, (name, gate) in enumerate((name, GATES[name]) for name in OPERATORS):
        word = ["XYZ"] if name == "PauliRot" else []
        wires = np.roll(range(4), k)[: 3 if gate.wires is None else gate.wires].tolist()
        op = getattr(qml, name)(
            *(x[(k + i) % 4] for i in range(gate.parameters)), *word, wires=wires
        )
        op = qml.adjoint(op) if k % 2 else op
        if k % 3 == 1:
            qml.ctrl(op, 4)
    return qml.expval(qml.X(4) @ qml.Y(0)), qml.var(qml.Z(1) + 0.5 * qml.X(2)), qml.probs([3, 4])


def matrices_and_coefficients(x):
    vector = math.stack([x[0], 1j * x[1], x[2] * x[3], 0.4 + 0 * x[0]])
    qml.StatePrep(vector / math.linalg.norm(vector), [2, 0])
    scramble(3)
    qml.QubitUnitary((BASIS * math.exp(1j * x)) @ BASIS.T, [1, 2])
    qml.ctrl(qml.DiagonalQubitUnitary(math.exp(1j * x[:2]), 0), 1)
    qml.evolve(qml.X(0) + qml.Z(0) @ qml.Z(1), x[3])
    observable = qml.Hermitian(x[0] * (BASIS + BASIS.conj().T), [0, 1])
    hamiltonian = qml.Hamiltonian(x[1:], [qml.X(0), qml.Y(1) @ qml.Z(2), qml.Z(0)])
    return (
        qml.expval(hamiltonian),
        qml.var(hamiltonian),
        qml.expval(observable),
        qml.var(observable),
    )


def states(x):
    scramble(3)
    qml.IsingXY(x[0], [0, 1])
    qml.CRot(x[1], x[2], x[3], [2, 1])
    qml.GlobalPhase(x[0])
    return (
        qml.state(),
        qml.density_matrix([2, 0]),
        qml.purity([1]),
        qml.vn_entropy([0, 1]),
        qml.mutual_info([0], [1]),
    )


def control_flow(x):
    def ladder(angle):
        @qml.for_loop(1, 3)
        def rung(wire):
            qml.cond(angle * wire > 0.4, qml.RX, qml.RY)(angle * wire, wires=wire)
            qml.CNOT([wire, 3 - wire])

        rung()

    scramble(3)
    qml.ctrl(qml.adjoint(ladder), 0)(x[0])
    qml.adjoint(qml.ctrl(ladder, 0, control_values=0))(x[1] * x[2])
    qml.BasicEntanglerLayers(math.outer(x, x[:3]), range(3))
    return qml.expval(qml.Y(0) @ qml.X(2)), qml.probs(1)


@pytest.mark.parametrize("circuit", [every_gate, matrices_and_coefficients, control_flow, states])
def test_every_method_in_both_modes(circuit):
    wires = 5 if circuit is every_gate else 3
    expected = slopes(qnode(circuit, wires), ANGLES)
    for method, tolerance in METHODS.items() if circuit is not states else [("adjoint", 1e-8)]:
        f = qnode(circuit, wires, diff_method=method)

        def both(x, f=f):
            values, tangents = qjit.jvp(f, [x], [x**2])
            return tangents, qjit.vjp(f, [x], values)[1], values

        tangents, gradient, values = qjit.qjit(both)(ANGLES)
        products = map(lambda y, block: np.tensordot(y, block, np.ndim(y)).real, values, expected)
        assert_same(tangents, jax.tree.map(lambda block: block @ ANGLES**2, expected), tolerance)
        assert_same(jax.tree.leaves(gradient), [sum(products)], 10 * tolerance)


@pytest.mark.parametrize("method", ["adjoint", "parameter-shift"])
def test_hessian(method):
    def loss(circuit):
        return lambda x: circuit(x)[0] * circuit(x)[1][0]

    circuit = qnode(control_flow, 3, diff_method=method)
    gradient = qjit.qjit(qjit.grad(loss(circuit)))
    assert_same(gradient(ANGLES), slopes(loss(qnode(control_flow, 3)), ANGLES), 1e-8)
    assert_same(qjit.qjit(qjit.hessian(loss(circuit)))(ANGLES), slopes(gradient, ANGLES), 1e-7)


def rotation(x, y=0.0):
    qml.RX(x, 0)
    qml.RY(y, 0)
    return qml.expval(qml.Z(0))


def test_mixed_derivative_that_does_not_need_the_inner_gradient_of_the_circuit():
    circuit = qnode(rotation, 1)
    inner = qjit.grad(lambda x, y: circuit(x) * y**2, argnums=(0, 1))
    found = qjit.qjit(lambda x, y: qjit.jvp(lambda x: inner(x, y)[1], [x], [1.0])[1])(0.4, 3.0)
    assert_same(found, -6 * np.sin(0.4))


def test_jax_transforms_on_a_qnode():
    def all_of(f):
        def results(xs):
            return (
                jax.grad(f, (0, 1))(xs[0], xs[1]),
                jax.jacfwd(lambda x: f(*x))(xs[:2]),
                jax.hessian(lambda x: f(*x))(xs[:2]),
                jax.vmap(jax.value_and_grad(f), (0, None))(xs, 0.2),
                jax.jacobian(jax.vmap(f))(xs),
                jax.jit(f)(xs[2]),
            )

        return results

    expected = jax.jit(all_of(lambda x, y=0.0: jnp.cos(x) * jnp.cos(y)))(ANGLES)
    assert_same(qjit.qjit(all_of(qnode(rotation, 1)))(ANGLES), expected)


def test_gradient_with_shots_is_an_estimate():
    slope = qjit.qjit(qjit.grad(qnode(rotation, 1, shots=10**5)), seed=0)(0.7)
    assert 1e-9 < abs(slope + np.sin(0.7)) < 0.01


@pytest.mark.parametrize("device", ["default.qubit", "default.mixed"])
@pytest.mark.parametrize("result", [lambda: qml.sample(qml.Z(0)), qml.sample, qml.counts])
def test_samples_have_no_derivative(device, result):
    circuit = qnode(lambda x: (qml.RX(x, 0), result())[1], 1, device, shots=10)

    def loss(x):
        return jnp.mean(jax.tree.leaves(circuit(x))[-1])

    with pytest.raises(qjit.DifferentiableCompileError, match=r"derivatives.py:\d+: .*sample"):
        qjit.qjit(qjit.grad(loss))(0.3)


def test_gradient_of_a_shadow_estimate():
    def circuit(x):
        qml.RX(x, 0)
        return qml.shadow_expval(x * qml.Z(0))

    found = qjit.qjit(qjit.grad(qnode(circuit, 1, shots=10_000)), seed=0)(0.8)
    assert_same(found, np.cos(0.8) - 0.8 * np.sin(0.8), atol=0.08)


def test_parameter_shift_of_a_state_is_refused():
    circuit = qnode(lambda x: (qml.RX(x, 0), qml.state())[1], 1, diff_method="parameter-shift")
    with pytest.raises(qjit.DifferentiableCompileError, match="cannot differentiate a state"):
        qjit.qjit(qjit.jacobian(circuit))(0.3)


def test_samples_that_do_not_depend_on_the_argument_are_constants():
    circuit = qnode(lambda x: (qml.RX(x, 0), qml.sample())[1], 1, shots=10)
    slope = qjit.qjit(qjit.grad(lambda x: x * circuit(jax.lax.stop_gradient(x)).sum()))
    assert slope(np.pi) == 10


BATCH = np.array([0.3, -1.2, 4.0])


def after_scrambling(gates, result=qml.state):
    def circuit(*arguments):
        scramble(3)
        gates(*arguments)
        return result()

    return circuit


class InNumPy(qml.operation.Operation):
    num_params, grad_method = 1, "A"
    parameter_frequencies = ((1,),)

    @staticmethod
    def compute_matrix(t):
        return np.array([[np.cos(t / 2), -np.sin(t / 2)], [np.sin(t / 2), np.cos(t / 2)]])


class WithRecipe(InNumPy):
    grad_recipe = ([[0.7, 1, 0.4], [-0.2, 2, -0.1]],)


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
