"""What a QNode may return, and from where."""

import numpy as np
import pennylane as qml
import pytest
from pennylane import X, Y, Z

import qjit
from agreement import assert_same
from circuits import qnode, scramble


def test_measurements_returned_in_an_array():
    def circuit(x):
        qml.RX(x, 0)
        return np.array([qml.expval(qml.Z(0)), qml.expval(qml.Y(0))])

    assert_same(qjit.qjit(qnode(circuit, 1))(0.3), np.array([np.cos(0.3), -np.sin(0.3)]))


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
