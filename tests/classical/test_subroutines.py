"""A subroutine is traced once and is one function, whatever is done to it."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit


def definitions(text, name):
    return len(re.findall(rf"func\.func .*@{name}", text))


def test_one_trace_for_each_signature():
    traced = []

    def plain(x, power):
        return jnp.sin(x) ** power

    @qjit.subroutine(static_argnums=1, inline=False)
    def squash(x, power):
        traced.append((x.shape, power))
        return plain(x, power)

    def loss(f, x):
        return sum(f(x + k, 2).sum() for k in range(20)) + f(x, 3).sum() + f(x[:2], power=2).sum()

    x = jnp.array([0.1, 0.7, -0.4])
    gradient = qjit.qjit(qjit.grad(lambda x: loss(squash, x)))
    np.testing.assert_allclose(gradient(x), jax.grad(lambda x: loss(plain, x))(x), atol=1e-12)
    assert sorted(traced) == [((2,), 2), ((3,), 2), ((3,), 3)]
    assert definitions(gradient.mlir, "squash") == 3


def repeated(count, wrap=lambda f: f, **options):
    @qjit.subroutine(**options)
    def squash(x):
        return jnp.tanh(x) + 0.1

    def chain(x):
        for _ in range(count):
            x = squash(x)
        return x

    return wrap(chain)


def test_the_ir_grows_by_the_calls_alone():
    few, many = (qjit.qjit(repeated(count, inline=False)) for count in (1, 200))
    for compiled in (few, many):
        compiled(jnp.ones((2, 3)))
    assert many.mlir.count("\n") - few.mlir.count("\n") == 199
    assert (
        len(re.findall(r"call .*squash", qjit.debug.get_compilation_stage(many, "llvm-opt"))) >= 200
    )


@pytest.mark.parametrize(
    "wrap",
    [qjit.vmap, jax.vmap, lambda f: jax.grad(lambda x: f(x).sum())],
    ids=["vmap", "jax.vmap", "jax.grad"],
)
def test_a_transformation_makes_one_function(wrap):
    x = jnp.array([0.3, -0.8])
    few, many = (qjit.qjit(repeated(count, wrap)) for count in (2, 9))
    np.testing.assert_allclose(few(x), repeated(2, wrap)(x))
    np.testing.assert_allclose(many(x), repeated(9, wrap)(x))
    assert definitions(few.mlir, "") == definitions(many.mlir, "")


def test_closures_are_never_stale():
    def run(x):
        @qjit.subroutine
        def scaled(y):
            return factor * y + offset

        results = []
        for factor, offset in [(x, 0), (2 * x, 0), (x, 1)]:  # noqa: B007
            results.append(qjit.for_loop(3)(lambda i, y: scaled(y))(scaled(1.0)))
        return results

    assert qjit.qjit(run)(1.5) == run(1.5)


def test_gates_under_adjoint_and_control_and_on_two_devices():
    @qjit.subroutine(static_argnames="wires")
    def layer(x, wires):
        qml.RX(x, wires[0])
        qml.CRY(2 * x, wires)

    def gates(x):
        qml.Hadamard("c")
        for k in range(3):
            layer(x + k, ["a", "b"])
            qml.adjoint(layer)(x / 2, ["a", "b"])
            qml.ctrl(layer, "c")(x * k, ["a", "b"])
        return qml.probs()

    circuits = [qml.QNode(gates, qml.device("default.qubit", wires=[*w])) for w in ("abc", "cba")]

    def both(x):
        return jnp.stack([circuit(x) for circuit in circuits])

    compiled = qjit.qjit(lambda x: (both(x), qjit.jacobian(both)(x)))
    np.testing.assert_allclose(compiled(0.4), (both(0.4), jax.jacobian(both)(0.4)), atol=1e-12)
    assert definitions(compiled.mlir, "layer") <= 4


def test_an_observable_as_an_argument_is_not_applied_as_a_gate():
    @qjit.subroutine
    def evolve(hamiltonian, time):
        qml.evolve(hamiltonian, time)

    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit(x):
        for k in (1, 2):
            evolve(x * (qml.X(0) @ qml.Y(1)), 0.3 * k)
        return qml.state()

    np.testing.assert_allclose(qjit.qjit(circuit)(0.7), circuit(0.7), atol=1e-12)


def test_bad_static_arguments():
    with pytest.raises(ValueError, match="no argument number 2"):
        qjit.subroutine(lambda x: x, static_argnums=2)
    with pytest.raises(qjit.CompileError, match=r"test_subroutines.py:\d+: A static argument"):
        qjit.qjit(lambda x: qjit.subroutine(lambda y: y, static_argnums=0)(x))(1.0)
