"""What does not run or does not vary adds nothing to a derivative, even if its own is infinite."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import qjit
from agreement import assert_same


def guarded_by_its_own_value(x, _):
    def length():
        return jnp.sqrt(x @ x)

    return jnp.sum(lax.cond(length() > 0, lambda: x / length(), lambda: x))


def invariant_in_a_loop(x, count):
    def step(_, total):
        return total + jnp.sqrt(x[0]) + total * jnp.sum(jnp.log(x))

    return lax.fori_loop(0, count, step, jnp.sum(x))


def invariant_in_a_while_loop(x, _):
    return lax.while_loop(lambda total: total > 1, lambda total: total / x[0], jnp.sum(x))


def test_an_infinity_in_code_that_does_not_run():
    functions = guarded_by_its_own_value, invariant_in_a_loop, invariant_in_a_while_loop

    @qjit.qjit
    def derivatives(*arguments):
        return [(qjit.grad(f)(*arguments), qjit.hessian(f)(*arguments)) for f in functions]

    assert_same(derivatives(np.zeros(3), 0), [(np.ones(3), np.zeros((3, 3)))] * len(functions))


def test_the_curvature_of_a_negative_number_to_a_run_time_power():
    def power(x, exponents):
        return x ** exponents[0] + x ** exponents[1].astype(int)

    assert_same(qjit.qjit(qjit.hessian(power))(-0.5, np.array([2.0, 3.0])), 2 - 3.0)


def test_data_that_passes_through_a_subroutine_does_not_vary():
    squares = qjit.subroutine(lambda x, data: (x * x, data * data))
    opaque = qjit.pure_callback(np.cos, jax.ShapeDtypeStruct((2,), float))

    def f(x, data):
        x, data = squares(x, data)
        return x @ (jnp.sqrt(data) + opaque(data))

    @qjit.qjit
    def slopes(x, data):
        return qjit.jvp(f, [x, data], [x])[1], qjit.grad(f)(x, data), qjit.hessian(f)(x, data)

    assert_same(slopes(np.ones(2), np.zeros(2)), (4.0, np.full(2, 2.0), 2 * np.eye(2)))


def test_one_tape_serves_derivatives_in_which_different_values_vary():
    def f(x, y):
        squares = y * y
        return jnp.sum(x * x * jnp.sqrt(squares)) * jnp.sum(squares + 1)

    def mixed(lib, x, y):
        slope = qjit.subroutine(qjit.grad(f)) if lib is qjit else jax.grad(f)
        return [
            lib.jvp(lambda x: slope(x, y), (x,), (x,))[1],
            lib.jvp(lambda y: slope(x, y), (y + 1,), (x,))[1],
        ]

    x, y = jnp.array([0.5, 2.0]), jnp.array([0.0, 3.0])
    assert_same(qjit.qjit(lambda *xs: mixed(qjit, *xs))(x, y), mixed(jax, x, y))
