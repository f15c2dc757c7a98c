"""Code that does not run adds nothing to a derivative, even where its own would be infinite."""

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
