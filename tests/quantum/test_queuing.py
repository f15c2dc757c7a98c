"""An operator leaves the place where it was made exactly when it does in plain PennyLane."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from jax import lax

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, loop, qnode, scramble, slopes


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


def test_pennylanes_own_entry_points_reach_the_compiler():
    def circuit(x, n):
        assert qml.compiler.active_compiler() == "qjit"
        qml.for_loop(0, n, 1)(lambda i: qml.RX(x, 0))()
        qml.while_loop(lambda k: k < n)(lambda k: (qml.RX(x, 0), k + 1)[1])(1)
        qml.cond(n > 2, qml.RX, qml.RY)(x, wires=0)
        return qml.expval(qml.Z(0))

    def f(x):
        return qnode(circuit, 1)(x, jnp.asarray(3))

    @qml.qjit(compiler="qjit")
    def results(x):
        products = qml.jvp(f, [x], [1.0])[1], qml.vjp(f, [x], [1.0])[1]
        return qml.grad(f)(x), qml.jacobian(f)(x), qml.value_and_grad(f)(x)[1], products

    assert_same(jax.tree.leaves(results(0.2)), [-6 * np.sin(1.2)] * 5)
    assert not qml.compiler.active()


def test_the_adjoint_of_a_function_with_one_gate_is_an_operator():
    def circuit(x):
        scramble(2)
        qml.ctrl(qml.adjoint(lambda: qml.RX(x, 0))(), 1)
        return qml.state()

    assert_compiles_unchanged(circuit, 2, 0.3)


@jax.jit
def jitted_gates(x):
    qml.RY(x, 0)
    qml.CNOT([0, 1])


def looped_gates(i, x):
    qml.RZ(x * i, 1)
    qml.Hadamard(1)
    return x


@qjit.subroutine
def shared_gates(x):
    qml.CRX(x, [1, 0])


def test_gates_keep_their_order_around_cached_traces():
    def circuit(x, helper, loop):
        observable = qml.X(0) @ qml.Y(1) + qml.Z(1)
        for _ in range(2):
            qml.RX(x, 0)
            shared_gates(x)
            qml.S(1)
            helper(x)
            qml.T(0)
            loop(x)
            qml.SX(1)
        return qml.expval(observable)

    def unrolled(x):
        return [looped_gates(i, x) for i in range(3)]

    def staged(x):
        return jax.lax.fori_loop(0, 3, looped_gates, x)

    jitted_gates(0.1)  # JAX now has a trace of it without gates
    expected = qnode(circuit, 2)(0.7, jitted_gates.__wrapped__, unrolled)
    both = qjit.qjit(lambda x: [qnode(circuit, w)(x, jitted_gates, staged) for w in (2, [1, 0])])
    assert_same(both(0.7), [expected] * 2)


def test_nested_scopes_around_loops_and_branches():
    def inner(x, n):
        @qjit.for_loop(0, n, 1)
        def step(i):
            qml.RX(x * i, i % 2)
            qjit.cond(i == 1)(lambda: qml.GlobalPhase(x))()
            qjit.adjoint(qml.QFT)([0, 1])

        step()

    def outer(x, n):
        qml.CY([2, 0])
        qjit.ctrl(qjit.adjoint(inner), 2, control_values=False)(x, n)
        inner(-x, n - 1)

    def circuit(x, n, control, value):
        scramble(5)
        qjit.adjoint(qjit.ctrl(outer, [control, 4], [value, 1]))(x, n)
        qjit.ctrl(qml.RY(x, 0), control, value)
        return qml.state()

    assert_compiles_unchanged(circuit, 5, 0.4, 3, 3, False)
