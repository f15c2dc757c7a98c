"""`for_loop`, `while_loop`, `cond`, `switch` and `vmap`."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
from jax import lax

import qjit
from agreement import assert_agree, normal


def test_for_loop_counts_as_range_does():
    def digits(start, stop, step):
        return qjit.for_loop(start, stop, step)(lambda i, n, k: (3 * n + i, k + 1))(0, 0)

    compiled = qjit.qjit(digits)
    for bounds in itertools.product([-4, 0, 7], [-5, 0, 7], [-3, -1, 1, 2, 100]):
        assert compiled(*bounds) == digits(*bounds)
    count = qjit.qjit(lambda *bounds: qjit.for_loop(*bounds)(lambda i, k: k + 1)(0))
    assert count(-(2**62), 2**62, 2**62) == 2
    assert count(np.uint64(2**63 - 1), np.uint64(2**63 + 3), 1) == 4
    assert count(np.uint64(2), -1, -1) == 3
    assert qjit.qjit(lambda n: digits(n, 1, -2))(np.uint8(50)) == digits(50, 1, -2)
    with pytest.raises(RuntimeError, match=r"test_control_flow.py:\d+: .*more than 64 bits"):
        compiled(200, 1, -2)
    with pytest.raises(RuntimeError, match=r"test_control_flow.py:\d+.*step.*zero"):
        compiled(0, 3, 0)


def test_carried_values_are_promoted_and_may_be_pytrees():
    def run(n):
        @qjit.for_loop(0, n, 1)
        def step(i, state):
            return {"x": state["x"] * 0.5 + 1j, "seen": state["seen"] + i, "name": "kept"}

        final = step({"x": jnp.arange(2), "seen": False, "name": "kept"})
        assert final.pop("name") == "kept"
        return final

    actual, expected = qjit.qjit(run)(3), run(3)
    np.testing.assert_allclose(actual["x"], expected["x"])
    assert actual["seen"] == 3


def test_bodies_that_need_python_are_unrolled():
    def run(x):
        x = qjit.for_loop(3)(lambda i, x: x * [2, 3, 5][i])(x)
        return qjit.while_loop(lambda v: len(v) < 4)(lambda v: jnp.append(v, v.sum()))(x)

    assert_agree(qjit.qjit(run)(jnp.ones(1)), run(jnp.ones(1)))


def test_cond_and_switch():
    def run(x, k):
        @qjit.cond(x > 2)
        def first(a, b=0):
            return a + b, 1

        first.else_if(False)(lambda a, b: 1 / 0)
        first.else_if(k)(lambda a, b: (a * b, 2))
        first.otherwise(lambda a, b: (0, True))
        second = qjit.switch(k)(lambda: -1.5)
        for case in (0, 7, -2):
            second.branch(case)(lambda case=case: case * x)
        return *first(x, b=3), second()

    compiled = qjit.qjit(run)
    for arguments in itertools.product([1.0, 3.0], [-2, 0, 1, 7]):
        assert compiled(*arguments) == run(*arguments)


def test_every_kind_of_body_may_hold_gates():
    def gates(x, n, compiled):
        def rotate(i, angle):
            qml.RY(angle, i % 2)
            qml.CNOT([0, 1])
            return angle * 0.7

        qjit.for_loop(n, 0, -1)(rotate)(x)
        qjit.while_loop(lambda angle: angle > 0.3)(lambda angle: rotate(1, angle))(x)
        qjit.cond(n > 1)(qml.RX)(x, wires=0)
        qjit.switch(n)(lambda: qml.S(0)).branch(3)(lambda: qml.T(1))()
        if compiled:
            lax.fori_loop(0, n, rotate, x)
            lax.scan(lambda angle, i: (rotate(i, angle), None), x, jnp.arange(2))
            lax.switch(n, [lambda: 0.0, lambda: rotate(0, x)])
        else:
            for count in (n, 2, min(n, 1)):
                qjit.for_loop(count)(rotate)(x)
        return qml.state()

    circuit = qml.QNode(gates, qml.device("default.qubit", wires=2))
    compiled = qjit.qjit(lambda x, n: circuit(x, n, True))
    for n in (0, 3):
        np.testing.assert_allclose(compiled(0.9, n), circuit(0.9, n, False), atol=1e-12)


def test_jax_transforms_our_control_flow():
    def power(x, n):
        y = qjit.for_loop(0, n, 1)(lambda i, y: y * x)(1.0)
        return qjit.cond(x > 0)(lambda: y).otherwise(lambda: -y)()

    slopes = qjit.qjit(jax.vmap(jax.grad(power)))(jnp.array([2.0, -3.0]), jnp.array([3, 2]))
    np.testing.assert_allclose(slopes, [12, 6])


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda n: qjit.for_loop(0, n / 2, 1)(lambda i: None)(), TypeError, "must be integers"),
        (lambda n: qjit.for_loop(0, n, 0)(lambda i: None)(), ValueError, "must not be zero"),
        (lambda n: qjit.for_loop(n)(lambda i, a, b: a)(1, 2), TypeError, "takes 2 values"),
        (lambda n: qjit.for_loop(n)(lambda i, a: jnp.ones(2))(1), TypeError, "one shape"),
        (lambda n: qjit.while_loop(lambda a: a > 0)(lambda a: [a])(n), TypeError, "but returns"),
        (lambda n: qjit.cond(n > 0)(lambda: 1)(), TypeError, "needs an `otherwise`"),
        (lambda n: qjit.cond(n > jnp.ones(2))(lambda: None)(), ValueError, "one value"),
        (lambda n: jnp.ones(2, jnp.float16) * n, qjit.CompileError, "float16 is not supported"),
    ],
)
def test_mistakes_are_named_with_their_line(function, kind, message):
    line = function.__code__.co_firstlineno
    with pytest.raises(kind, match=f"test_control_flow.py:{line}: .*{message}"):
        qjit.qjit(function)(3)


def test_vmap_follows_jax():
    def run(vmap, w, xs):
        def affine(params, x):
            return {"y": params["w"] @ x, "norm": params["w"].sum()}

        return [
            vmap(affine, in_axes=(None, 1), out_axes={"y": 1, "norm": 0})({"w": w}, xs),
            vmap(affine, in_axes=({"w": None}, -1), out_axes={"y": 0, "norm": None})({"w": w}, xs),
            vmap(vmap(jnp.dot, in_axes=(None, 1)), in_axes=(0, None))(w, xs),
            vmap(lambda: 1.5, axis_size=3)(),
            vmap(lambda a, b: a - b)(xs, b=xs[::-1]),
        ]

    arguments = normal(2, 3), normal(3, 4)
    assert_agree(qjit.qjit(lambda *a: run(qjit.vmap, *a))(*arguments), run(jax.vmap, *arguments))


def test_vmap_draws_shots_for_each_element():
    @qml.set_shots(64)
    @qml.qnode(qml.device("default.qubit", wires=1))
    def coin():
        qml.Hadamard(0)
        return qml.sample()

    samples = qjit.qjit(qjit.vmap(coin, axis_size=3), seed=1)()
    assert len({row.tobytes() for row in np.asarray(samples)}) == 3


def test_updating_one_element_in_a_loop_copies_nothing():
    @qjit.qjit
    def fill(x, n):
        @qjit.for_loop(1, n, 1)
        def step(i, x):
            x = x.at[i].add(x[i - 1])
            return qjit.cond(i % 2)(lambda: x.at[0].set(i)).otherwise(lambda: x)()

        return step(x)

    assert fill(np.ones(5000), 5000)[-1] == 5000
    text = qjit.debug.get_compilation_stage(fill, "bufferize")
    assert "memref.copy" not in text.partition("scf.for")[2]
