"""The methods agree, and the choice between them is told and can be made by the user."""

import io

import jax
import numpy as np
import pennylane as qml
import pytest
from numpy.testing import assert_allclose

import qjit
from agreement import assert_same
from circuits import (
    assert_drawn_from,
    natively,
    qnode,
    slopes,
    uniform,
)
from random_circuits import any_gates, clifford_gates


def readouts():
    return (
        qml.expval(qml.X(0) @ qml.Y(3) + 0.3 * qml.Z(5) - qml.Z(1) @ qml.Z(2) + qml.I(0)),
        qml.probs([4, 1]),
        qml.density_matrix([3, 0]),
        qml.var(qml.Y(2)),
    )


def flat(results):
    joined = qml.math.hstack([qml.math.reshape(x + 0j, -1) for x in results])
    return qml.math.hstack([qml.math.real(joined), qml.math.imag(joined)])


@pytest.mark.parametrize("method", ["mps", "light_cones"])
@pytest.mark.parametrize("seed", range(3))
def test_any_gates_with_both_modes_of_derivative(method, seed):
    def circuit(x):
        any_gates(seed, 6, 16, x)
        return readouts()

    def values(x):
        return flat(qnode(circuit, 6)(x))

    def results(x):
        return values(x), jax.jacrev(values)(x), jax.jvp(values, (x,), (x,))[1]

    x = 2 * uniform(seed, 3)
    jacobian = slopes(values, x)
    assert_same(natively(results, x, method=method), (values(x), jacobian, jacobian @ x), 1e-8)


@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("method", ["stabiliser", "light_cones"])
@pytest.mark.parametrize("seed", range(3))
def test_clifford_gates(method, seed, noise):
    def circuit():
        clifford_gates(seed, 6, 14 + 10 * seed, noise)
        return *readouts(), qml.probs()

    mixed = qnode(circuit, 6, "default.mixed")
    assert_same(natively(mixed, method=method), mixed())


def steered(noise=0.0):
    clifford_gates(4, 4, 25, noise)
    first = qml.measure(1, reset=True)
    qml.cond(first, qml.Hadamard)(2)
    clifford_gates(5, 4, 10, noise)
    return first, qml.measure(0)


@pytest.mark.parametrize("method", ["stabiliser", "mps"])
def test_exact_averages_over_outcomes(method):
    def circuit():
        first, second = steered()
        return qml.probs(range(4)), qml.expval(first + 2 * second)

    assert_same(natively(qnode(circuit, 4), method=method), qnode(circuit, 6)())


@pytest.mark.parametrize(
    ("method", "noise"), [("stabiliser", 0.0), ("stabiliser", 0.1), ("mps", 0.0)]
)
def test_shots_after_outcomes(method, noise):
    def circuit():
        steered(noise)
        return qml.probs(range(4))

    def sampled():
        steered(noise)
        return qml.sample(wires=range(4))

    bits = natively(qnode(sampled, 4, "qjit.qubit", shots=4000), method=method, seed=1)
    assert_drawn_from(
        np.bincount(bits @ np.array([8, 4, 2, 1]), minlength=16),
        qnode(circuit, 6, "default.mixed")(),
    )


def chain(qubits, gate=qml.S, ending=lambda: qml.expval(qml.X(0))):
    def circuit():
        qml.Hadamard(0)
        for wire in range(1, qubits):
            qml.CNOT([wire - 1, wire])
        gate(qubits - 1)
        return ending()

    return circuit


@pytest.mark.parametrize(
    ("circuit", "method"),
    [
        (qnode(chain(4), 4), "state_vector"),
        (qnode(chain(30), 30), "stabiliser"),
        (qnode(chain(2), 2, "default.clifford"), "stabiliser"),
        (qnode(chain(2, qml.T), 2, "default.clifford"), "state_vector"),
        (
            qnode(chain(2, lambda w: qml.AmplitudeDamping(0.1, w)), 2, "default.mixed"),
            "density_matrix",
        ),
        (qnode(chain(20, qml.T), 20), "light_cones or state_vector"),
        (qnode(chain(60, qml.T), 60), "light_cones"),
        (qnode(chain(60, qml.T), 60, "default.tensor"), "light_cones or mps"),
    ],
)
def test_specs_and_the_report_name_the_method(circuit, method):
    specs, report = qjit.specs(circuit)(), io.StringIO()
    assert specs.method == method
    assert str(specs).endswith(f"Method: {method}")
    qjit.qjit(circuit, verbose=True, logfile=report)()
    assert f"by the method {method}\n" in report.getvalue()


def test_where_none_fits_each_says_why():
    def ending():
        return qml.expval(qml.prod(*map(qml.X, range(70))))

    reasons = r"(?s)state_vector: it needs.*T is not a Clifford gate \(.*test_choice.py:\d+\)"
    reasons += ".*default.tensor.*a light cone has 70 qubits"
    with pytest.raises(MemoryError, match=reasons):
        qjit.qjit(qnode(chain(70, qml.T, ending), 70))()
    assert_allclose(natively(qnode(chain(70, qml.T, ending), 70), method="mps"), np.sqrt(0.5))


def test_a_forced_method_that_cannot_run_is_refused():
    with pytest.raises(qjit.CompileError, match=r"'stabiliser' cannot .* T is not a Clifford"):
        qjit.qjit(qnode(chain(2, qml.T), 2), method="stabiliser")()
    with pytest.raises(qjit.CompileError, match=r"'stabiliser' cannot .* is not a Clifford"):
        qjit.qjit(qnode(chain(3, lambda _: qml.QFT(range(3))), 3), method="stabiliser")()


def test_a_tape_on_our_device_may_be_wide():
    assert (
        qnode(chain(80, ending=lambda: qml.expval(qml.Z(0) @ qml.Z(79))), 80, "qjit.qubit")() == 1
    )
