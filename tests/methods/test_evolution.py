"""Exponentials of Pauli sums and pulses, which need no matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import qjit
from circuits import (
    differences,
    natively,
    qnode,
    scramble,
    uniform,
)


def test_piecewise_constant_drive_and_its_gradient():
    drift = 0.4 * qml.Z(0) @ qml.Z(1) + 0.2 * qml.X(1)
    hamiltonian = drift + qml.pulse.pwc((0, 3)) * qml.X(0)

    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit(heights):
        qml.evolve(hamiltonian)([heights], t=3.0)
        return qml.expval(qml.Z(0))

    def exact(heights):
        state = jnp.eye(4)[0] + 0j
        drive, z = (qml.matrix(op, [0, 1]) for op in (qml.X(0), qml.Z(0)))
        for height in heights:
            generator = qml.matrix(drift, [0, 1]) + height * drive
            state = jax.scipy.linalg.expm(-0.5j * generator) @ state
        return jnp.real(state.conj() @ z @ state)

    heights = jnp.asarray(uniform(5, 6))
    value, slope = natively(lambda h: qjit.value_and_grad(circuit)(h), heights)
    assert_allclose(value, exact(heights), atol=1e-5)
    assert_allclose(slope, jax.grad(exact)(heights), atol=1e-4)


def test_sixteen_atoms_need_no_matrix():
    n = 16
    hamiltonian = qml.pulse.constant * qml.sum(*(qml.X(i) for i in range(n)))
    hamiltonian += (lambda p, t: p * t) * qml.prod(*(qml.X(i) for i in range(n)))

    @qml.qnode(qml.device("default.qubit", wires=n))
    def circuit(p):
        qml.evolve(hamiltonian)([p[0], p[1]], t=1.0)
        return qml.expval(qml.Z(3))

    value, slope = natively(lambda p: qjit.value_and_grad(circuit)(p), jnp.array([0.2, 0.5]))

    def exact(p):
        return jnp.cos(2 * p[0]) * jnp.cos(p[1])

    assert_allclose(value, exact([0.2, 0.5]), atol=1e-5)
    assert_allclose(slope, jax.grad(exact)([0.2, 0.5]), atol=1e-4)


def test_exact_evolution_on_more_wires_than_a_matrix_allows():
    n = 16
    hops = [p(i) @ p(i + 1) for i in range(n - 1) for p in (qml.X, qml.Y)]

    @qml.qnode(qml.device("default.qubit", wires=n))
    def circuit(time):
        qml.X(5)
        qml.evolve(qml.dot([0.5] * len(hops), hops), time)
        return [qml.expval(qml.Z(i)) for i in range(n)]

    one_particle = scipy.linalg.expm(-1.3j * (np.eye(n, k=1) + np.eye(n, k=-1)))[:, 5]
    assert_allclose(natively(circuit, 1.3), 1 - 2 * abs(one_particle) ** 2, atol=1e-9)


def hamiltonian(x):
    words = [qml.X(0) @ qml.Y(1), qml.Z(1) @ qml.Z(2), qml.Y(2) @ qml.X(3), qml.Y(0), qml.I(3)]
    return qml.dot([x[0], 0.8, x[1], -0.5, 0.3], words)


EXPONENTIALS = {
    "real time": lambda x: qml.evolve(hamiltonian(x), 9 * x[2]),
    "imaginary time": lambda x: qml.exp(hamiltonian(x), -3 * x[2]),
    "complex": lambda x: qml.exp(hamiltonian([x[0] + 0.2j, 1j * x[1]]), x[2] - 1.5j),
    "controlled": lambda x: qml.ctrl(qml.adjoint(qml.evolve(hamiltonian(x), x[2])), [4, 5], [1, 0]),
    "projectors": lambda x: qml.evolve(hamiltonian(x) + qml.Projector([1], 4) @ qml.X(0), x[2]),
}


@pytest.mark.parametrize("name", EXPONENTIALS)
@pytest.mark.parametrize("method", ["state_vector", "density_matrix"])
def test_exponentials_with_first_and_second_derivatives(name, method):
    def circuit(x):
        scramble(6)
        EXPONENTIALS[name](x)
        return qml.expval(qml.X(0) @ qml.Z(3) + qml.Y(4))

    def exact(x):
        state = qml.matrix(lambda: (scramble(6), EXPONENTIALS[name](x)), range(6))()[:, 0]
        return np.real(state.conj() @ qml.matrix(qml.X(0) @ qml.Z(3) + qml.Y(4), range(6)) @ state)

    node, x = qnode(circuit, 6), np.array([0.4, -0.7, 0.6])
    compiled = qjit.qjit(
        lambda x: (node(x), qjit.grad(node)(x), qjit.hessian(node)(x)), method=method
    )
    value, slope, curvature = compiled(x)
    assert "quantum.evolve" in compiled.mlir
    assert_allclose(value, exact(x), rtol=1e-10, atol=1e-11)
    assert_allclose(slope, differences(exact, x), rtol=1e-6, atol=1e-7)
    assert_allclose(curvature, differences(lambda x: compiled(x)[1], x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("options", [{"diff_method": "parameter-shift"}, {"shots": 100}])
def test_shifted_circuits_differentiate_an_evolution(options):
    def circuit(x):
        EXPONENTIALS["real time"](x)
        return qml.expval(qml.Z(2))

    x = np.array([0.4, -0.7, 0.2])
    assert_allclose(
        natively(qjit.grad(qnode(circuit, 4, **options)), x),
        differences(qnode(circuit, 4, "qjit.qubit"), x),
        atol=1e-6,
    )


def gaussian(p, t):
    return p[0] * jnp.exp(-((t - p[1]) ** 2))


PULSES = {
    "smooth": lambda x: (
        x[0] * qml.Z(0) @ qml.Z(1) + gaussian * qml.X(0) + jnp.polyval * qml.Y(1),
        [x[1:3], x[:2]],
    ),
    "window": lambda x: (
        qml.Z(0) @ qml.X(1) + qml.pulse.rect(gaussian, (0.3, 1.1)) * qml.X(0),
        [x[:2]],
    ),
    "pieces": lambda x: (qml.Z(0) @ qml.X(1) + qml.pulse.pwc((0.2, 1.7)) * qml.Y(0), [x[:3]]),
    "rydberg": lambda x: (
        qml.pulse.rydberg_interaction([[0, 0], [0, 9]])
        + qml.pulse.rydberg_drive(gaussian, 0.3, qml.pulse.constant, [0, 1]),
        [x[:2], x[2]],
    ),
    "transmon": lambda x: (
        qml.pulse.transmon_interaction([0.5, 0.6], [(0, 1)], 0.05, [0, 1])
        + qml.pulse.transmon_drive(qml.pulse.pwc(2.0), qml.pulse.constant, 0.5, 0),
        [x[:2], x[2]],
    ),
}


def integrated(hamiltonian, parameters, times):
    """The states at some times, by SciPy."""
    fixed = qml.matrix(hamiltonian.H_fixed(), [0, 1])
    matrices = np.array([qml.matrix(op, [0, 1]) for op in hamiltonian.ops_parametrized])
    functions = hamiltonian.coeffs_parametrized
    parameters = getattr(hamiltonian, "reorder_fn", lambda x, _: x)(parameters, functions)
    envelopes = jax.jit(
        lambda t: jnp.array([f(p, t) for f, p in zip(functions, parameters, strict=True)])
    )

    def change(t, state):
        return -1j * (fixed + np.tensordot(np.asarray(envelopes(t)), matrices, 1)) @ state

    span, start = (times[0], times[-1]), np.full(4, 0.5 + 0j)
    return scipy.integrate.solve_ivp(
        change, span, start, "DOP853", times, rtol=1e-11, atol=1e-11
    ).y.T


@pytest.mark.parametrize("name", PULSES)
def test_pulses_with_derivatives_by_parameters_and_by_time(name):
    def circuit(x):
        qml.H(0), qml.H(1)
        hamiltonian, parameters = PULSES[name](x)
        qml.evolve(hamiltonian)(parameters, [0.1, x[3]])
        return qml.probs()

    def exact(x):
        return abs(integrated(*PULSES[name](x), [0.1, x[3]])[-1]) ** 2

    # Equal heights hide the jumps from the value, but not from the derivative.
    node, x, direction = (
        qnode(circuit, 2),
        np.array([0.6, 0.6, 0.6, 1.5]),
        np.array([1, -2, 0.5, 3]),
    )
    value, slope = natively(lambda x: qjit.value_and_grad(lambda x: node(x)[1])(x), x)
    assert_allclose(value, exact(x)[1], atol=1e-6)
    expected = (exact(x + 1e-4 * direction) - exact(x - 1e-4 * direction))[1] / 2e-4
    assert_allclose(slope @ direction, expected, atol=2e-5)


@pytest.mark.parametrize("name", ["smooth", "pieces"])
def test_intermediate_times(name):
    x, times = np.array([0.4, -0.7, 0.6]), np.array([0.0, 0.4, 1.0, 2.0])

    def circuit(x, complementary):
        qml.H(0), qml.H(1)
        hamiltonian, parameters = PULSES[name](x)
        qml.evolve(hamiltonian)(parameters, times, True, complementary)
        return qml.state()

    forward, rest = natively(lambda x: [qnode(circuit, 2)(x, flag) for flag in (False, True)], x)
    assert_allclose(forward, integrated(*PULSES[name](x), times), atol=1e-6)
    assert_allclose(rest[1], integrated(*PULSES[name](x), times[1:])[-1], atol=1e-6)


@pytest.mark.parametrize(
    ("envelope", "options"),
    [(lambda p, t: p / (t - 0.5) ** 2, {"mxstep": 2000}), (lambda p, t: jnp.sqrt(p - t), {})],
)
def test_an_integration_that_does_not_converge(envelope, options):
    def circuit(p):
        qml.evolve(qml.Z(0) + envelope * qml.X(0))([p], 1.0, **options)
        return qml.probs()

    with pytest.raises(
        RuntimeError, match=r"test_evolution.py:\d+: .*ParametrizedEvolution does not converge"
    ):
        natively(qnode(circuit, 1), 0.5)
