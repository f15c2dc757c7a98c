"""A loop that touches a few elements of an array does no work on the rest, in any derivative."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import qjit
from agreement import assert_same, by_jax
from qjit_frontend.capture import capture
from qjit_passes.ir.control import LOOPS, enclosing
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.module import Functions, is_call, walk
from qjit_passes.ir.types import size_of
from qjit_passes.pipeline import PASSES

X = np.sin(np.arange(1.0, 201.0))


def scatter(i, a, b):
    return a.at[jnp.array([i, 2 * i, 5])].add(jnp.sin(b[jnp.array([i + 1, 3, i])])), b


def window(i, a, b):
    return lax.dynamic_update_slice(a, jnp.sin(lax.dynamic_slice(a, [i], [4])) * a[:4], [i + 1]), b


def conditional(i, a, b):
    return lax.cond(a[i] > 0, lambda: a.at[i].set(a[i + 1] * b[i]), lambda: a), b.at[i].mul(a[i])


def conditional_swap(i, a, b):
    return lax.cond(a[i] > 0, lambda: (b, a.at[i].set(b[i] * a[i + 1])), lambda: (a, b))


def old_value_read_after_the_new(i, a, b):
    new = a.at[i].set(jnp.sin(a[i + 1]))
    new = new.at[i + 1].set(new[2 * i] * a[i])
    return new, b.at[i].add(new[3 * i] * a[i + 1])


def proposal(i, a, b):
    proposed = a.at[i].set(b[i] * a[i + 1]).at[i + 1].set(a[i])
    return lax.cond(b[i] > a[i], lambda: proposed, lambda: a), b.at[i].add(a[i + 2])


def record(i, a, b):
    return a.at[i % 2].max(b[i]), b.at[i + 1].min(b[i + i % 2])


def scanned(i, a, b):
    a, outputs = lax.scan(lambda a, j: (a.at[j].mul(b[i]), a[j + 1] ** 2), a, jnp.arange(3))
    return a, b.at[:3].add(outputs)


STEPS = [scatter, window, conditional, conditional_swap, proposal, record, scanned]
STEPS += [old_value_read_after_the_new]


def derivatives(lib, step):
    def loss(x):
        return jnp.dot(*lax.fori_loop(0, 7, lambda i, pair: step(i, *pair), (x, jnp.cos(x))))

    return lambda x: lib.jvp(lib.value_and_grad(loss), (x,), (x,))


def elements_touched(op):
    if op.name == "linalg.generic":
        return Generic(op).work
    return size_of(op.operands[-1]) if op.name in ("memref.copy", "tape.copy") else 0


def repeated_ops(functions, function, is_repeated=False):
    for op in walk(function.body.block):
        repeats = is_repeated or any(outer.name in LOOPS for outer in enclosing(op))
        if is_call(op):
            yield from repeated_ops(functions, functions.callee(op), repeats)
        elif repeats:
            yield op


@pytest.mark.parametrize("step", STEPS)
def test_no_iteration_touches_a_whole_array(step):
    module = capture(derivatives(qjit, step), [X], "derivatives").module
    for run in PASSES.values():
        run(module)
    functions = Functions(module)
    assert max(map(elements_touched, repeated_ops(functions, next(iter(functions))))) < X.size


def test_the_values_are_those_of_jax():
    def all_of(lib):
        return lambda x: [derivatives(lib, step)(x) for step in STEPS]

    assert_same(qjit.qjit(all_of(qjit))(X), by_jax(all_of(jax), X))


def test_a_chain_of_branches_hands_each_allocation_to_the_tape_once():
    def loss(x):
        for i in range(20):
            x = lax.cond(x[i] > 0, lambda v: v * v, lambda v: v, x)
        return x @ x

    module = capture(qjit.grad(loss), [X], "gradient").module
    for name in list(PASSES)[:-1]:
        PASSES[name](module)
    kept = [op.operands[1] for op in walk(module.body.block) if op.name == "tape.keep"]
    assert len(kept) == len(set(kept)) == 20
