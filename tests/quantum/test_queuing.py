"""An operator leaves the place where it was made exactly when it does in plain PennyLane."""

import numpy as np
import pennylane as qml
import pytest
from jax import lax

import qjit
from agreement import assert_same
from circuits import loop, qnode, scramble, slopes


def in_a_branch(x, n):
    op = qml.RX(x, 0)
    qml.CNOT([0, 1])
    if n > 1:
        qml.adjoint(op)


def in_a_loop(x, n):
    op = qml.RY(2 * x, 0)
    for _ in range(n):
        qml.ctrl(op, 1)


def in_either_of_two_bodies(x, n):
    first, second = qml.RX(x, 0), qml.CRY(x, [0, 1])
    while n > 2:
        first @ second
        n = n - 2
    if n == 1:
        qml.pow(first, 3)


def in_a_branch_of_a_loop(x, n):
    op, total = qml.RX(x, 0), 0
    for i in range(n):
        total = total + i
        qml.H(1)
        if total == 3:
            qml.adjoint(op)


def made_in_a_loop(x, n):
    for i in range(3):
        op = qml.RX(x * i, 0)
        qml.CNOT([0, 1])
        if i == n:
            qml.adjoint(op)


def under_a_modifier(x, n):
    op = qml.RX(x, 0)
    qml.adjoint(lambda: (qml.pow(op, 2), qml.S(0)))()
    qml.ctrl(lambda: qml.adjoint(op), 1)()


def after_a_measurement(x, n):
    op = qml.RX(x, 0)
    qml.cond(qml.measure(1), lambda: qml.pow(op, 2))()


def circuit_of(gates):
    def circuit(x, n):
        scramble(2)
        gates(x, n)
        return qml.probs([0, 1])

    return qnode(circuit, 3)


@pytest.mark.parametrize(
    "gates",
    [
        *(in_a_branch, in_a_loop, in_either_of_two_bodies, in_a_branch_of_a_loop),
        *(made_in_a_loop, under_a_modifier, after_a_measurement),
    ],
)
def test_an_operator_that_a_body_wraps(gates):
    circuit = circuit_of(gates)
    compiled = qjit.qjit(circuit, autograph=True)
    for n in range(4):
        assert_same(compiled(0.7, n), circuit(0.7, n))


def test_its_derivative():
    circuit = circuit_of(in_a_branch_of_a_loop)
    compiled = qjit.qjit(qjit.jacobian(circuit), autograph=True)
    for n in (2, 3):
        expected = slopes(lambda x, n=n: circuit(x[0], n), np.array([0.7]))
        assert_same(compiled(0.7, n), expected[:, 0], atol=1e-8)


def test_in_control_flow_of_jax():
    def gates(x, n):
        op = qml.RX(x, 0)
        lax.fori_loop(0, 2, lambda i, _: lax.cond(i == n, wrap(op), lambda: None), None)

    def wrap(op):
        return lambda: (qml.adjoint(op), None)[1]

    compiled, plain = qjit.qjit(circuit_of(gates)), circuit_of(lambda x, n: qml.RX(x, 0))
    assert_same([compiled(0.7, 1), compiled(0.7, 2)], [plain(-0.7, 0), plain(0.7, 0)])


def test_a_loop_that_outcomes_steer_cannot_decide():
    def gates(x, n):
        op = qml.RX(x, 0)
        loop(qml.measure(1) + 0, lambda _: qml.adjoint(op))

    with pytest.raises(qjit.CompileError, match=r"queuing.py:\d+: RX is applied here only if"):
        qjit.qjit(circuit_of(gates))(0.7, 0)
