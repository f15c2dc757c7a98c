"""Calls back into Python, printing and assertions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from agreement import assert_agree


def test_pure_callbacks_take_and_return_pytrees():
    @qjit.pure_callback
    def count(x, mode="sum") -> int:
        return getattr(np, mode)(x > 0)

    def run(x):
        kinds = {"sorted": jax.ShapeDtypeStruct(x.shape, x.dtype), "top": float}
        summary = qjit.pure_callback(lambda t: {"sorted": np.sort(t[0]), "top": 2}, kinds)((x,))
        by_jax = jax.pure_callback(np.cumsum, x, x)
        return summary["sorted"], by_jax, count(x, mode="sum"), qjit.vmap(count)(jnp.stack([x, -x]))

    x = jnp.array([3.0, -1.0, 2.0])
    assert_agree(qjit.qjit(run)(x), run(x))


def test_a_callback_with_rules_is_differentiated_by_them():
    @qjit.pure_callback
    def sine(x) -> float:
        return np.sin(x)

    sine.fwd(lambda x: (sine(x), jnp.cos(x)))
    sine.bwd(lambda slope, cotangent: (10 * slope * cotangent,))
    for grad in (qjit.grad, jax.grad):
        np.testing.assert_allclose(qjit.qjit(grad(lambda x: sine(2 * x)))(0.3), 20 * np.cos(0.6))


def test_a_callback_without_rules_has_no_derivative():
    sine = qjit.pure_callback(np.sin, float)
    with pytest.raises(qjit.DifferentiableCompileError, match=r"test_callbacks.py:\d+.*'sin'"):
        qjit.qjit(qjit.grad(lambda x: sine(x)))(0.3)
    assert qjit.qjit(qjit.grad(lambda x, y: x * sine(y)))(0.3, 0.5) == np.sin(0.5)


@pytest.mark.parametrize("result", [np.ones(2), 1j, (1.0, 2.0), None])
def test_a_wrong_result_is_an_error(result):
    wrong = qjit.pure_callback(lambda x: result, float)
    with pytest.raises(TypeError, match=r"test_callbacks.py:\d+: The callback .* returned"):
        qjit.qjit(lambda x: wrong(x))(1.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: qjit.pure_callback(f, float)(x),
        lambda f, x: qjit.debug.callback(f)(x),
        lambda f, x: jax.pure_callback(f, x, x),
    ],
)
def test_an_exception_arrives_as_itself(call):
    error = KeyError("mine")

    def fail(x):
        raise error

    with pytest.raises(KeyError) as caught:
        qjit.qjit(lambda x: call(fail, x))(1.0)
    assert caught.value is error


def test_printing_is_in_program_order_and_happens_once_under_a_gradient(capsys):
    def run(x):
        qjit.debug.print("start {}")
        qjit.for_loop(2)(lambda i: qjit.debug.print("{0} {x:.1f} {s}", i, x=x, s="a"))()
        jax.debug.print("jax {}", x)
        qjit.debug.print(x * jnp.ones(2))
        return x * x

    compiled = qjit.qjit(qjit.grad(run))
    for _ in range(2):
        assert compiled(1.5) == 3
        assert capsys.readouterr().out == "start {}\n0 1.5 a\n1 1.5 a\njax 1.5\n[1.5 1.5]\n"


def test_assertions():
    def root(x):
        qjit.debug_assert(x >= 0, "x is negative")
        return jnp.sqrt(x)

    good, bad = jnp.array([1.0, 4.0]), jnp.array([1.0, -4.0])
    for function in (root, qjit.qjit(root), qjit.qjit(jax.vmap(root))):
        np.testing.assert_allclose(function(good), [1, 2])
        with pytest.raises(RuntimeError, match="x is negative"):
            function(bad)
    assert np.isnan(qjit.qjit(root, disable_assertions=True)(-1.0))


def test_accelerate_runs_a_function_and_its_derivatives_in_xla():
    def run(accelerate, x):
        return accelerate(lambda y, name: getattr(jnp, name)(y * x).sum())(x, "tanh")

    x = jnp.array([0.3, -0.8])
    on_cpu = qjit.accelerate(dev=jax.devices("cpu")[0])
    for ours, theirs in [(qjit.value_and_grad, jax.value_and_grad), (qjit.hessian, jax.hessian)]:
        compiled = qjit.qjit(ours(lambda x: run(on_cpu, x)))
        assert_agree(compiled(x), theirs(lambda x: run(lambda f: f, x))(x))
        assert "math.tanh" not in compiled.mlir
