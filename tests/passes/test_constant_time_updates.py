"""A loop that touches a few elements of an array does no work on the rest, in any derivative."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import qjit
from agreement import assert_agree, assert_same, by_jax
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


def metropolis(i, a, b):
    proposed = a.at[i].set(b[i] * a[i + 1]).at[i + 1].add(a[i])
    accept = proposed[i] * proposed[i + 2] > a[i] * a[i + 2]
    return jnp.where(accept, proposed, a), jnp.where(a[i] > 0, b, b.at[2:8:2].mul(a[i]))


def tried_in_a_branch(i, a, b):
    proposed = a.reshape(20, 10).at[i].mul(b[i]).ravel()
    kept = lax.cond(proposed[10 * i] > 0, lambda: a.at[i].mul(a[i + 1]), lambda: proposed)
    return kept, b.at[i].add(kept[i])


def three_ways(i, a, b):
    proposed = a.at[i].mul(a[2])
    way = (proposed[i] > 0).astype(int) + (proposed[i] > 0.1)
    return lax.switch(way, [lambda: proposed, lambda: a.at[3].add(b[i]), lambda: a]), b


def either_update(i, a, b):
    return jnp.where(b[i] > 0, a.at[i].mul(b[i]), a.at[i + 1].add(a[i])), b


def nested_choices(i, a, b):
    at = jnp.array([i, 3, i + 4])
    swapped = a.at[at].add(jnp.sin(a[at[::-1]]))
    return jnp.where(b[i] < 0.5, jnp.where(swapped[3] > 0.5, swapped, a), a), b


def many_chains(i, a, b):
    def step(chain, site):
        return jnp.where(chain[site] > 0, chain.at[site].mul(b[site]), chain)

    return jax.vmap(step)(a.reshape(4, 50), i * jnp.arange(4)).ravel(), b


def quotient(i, a, b):
    return a.at[i].divide(2 + b[i]), b.at[i + 1].power(2.0)


def several_records(i, a, b):
    at = jnp.array([i, 2, i, 300, 2 * i])
    return a.at[at].max(b[jnp.array([1, i, 1, 0, 4])]), b.at[at[:3]].min(
        jnp.array([a[i], b[2], 0.3])
    )


def barrier(step):
    """The step, inside two subroutines when it is ours."""
    outer = qjit.subroutine(lambda *values: inner(*values), inline=False)
    inner = qjit.subroutine(step)
    outer.__name__ = f"{step.__name__}_in_a_subroutine"
    return outer


@qjit.subroutine
def difference(first, second, i):
    return jnp.sum(jnp.sin(lax.dynamic_slice(first, [i], [3])) * second[i + 1])


def read_by_a_subroutine(i, a, b):
    return a.at[i + 1].set(difference(a, a, i)), b.at[i].mul(difference(a, b, 2 * i))


@qjit.subroutine
def passes_one_on(i, a, b):
    return a.reshape(20, 10).at[i, 3].mul(b[i]).ravel(), b


STEPS = [scatter, window, conditional, conditional_swap, proposal, record, scanned]
STEPS += [old_value_read_after_the_new, read_by_a_subroutine, passes_one_on]
STEPS += [metropolis, tried_in_a_branch, either_update, nested_choices, many_chains]
STEPS += [three_ways, quotient, several_records]
STEPS += map(barrier, [scatter, window, conditional, proposal, scanned, read_by_a_subroutine])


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


def most_touched(function):
    module = capture(function, [X], "function").module
    for run in PASSES.values():
        run(module)
    functions = Functions(module)
    return max(map(elements_touched, repeated_ops(functions, next(iter(functions)))))


@pytest.mark.parametrize("step", STEPS)
def test_no_iteration_touches_a_whole_array(step):
    assert most_touched(derivatives(qjit, step)) < X.size


def test_a_batch_of_branches():
    def step(i, a):
        return lax.cond(a[i] > 0, lambda: a.at[i + 1].add(a[i]), lambda: a)

    def chains(x):
        return jax.vmap(lambda a: lax.fori_loop(0, 9, step, a))(x.reshape(4, 50))

    assert most_touched(chains) < X.size
    assert_same(qjit.qjit(chains)(X), by_jax(chains, X))


def test_updates_of_the_touched_windows_are_those_of_jax():
    at, rows = jnp.array([7, -1, 7, 500, 199, 3]), jnp.array([4, 0, 4])
    values = jnp.array([2.0, 3.0, 0.5, 5.0, -1.0, 1.0])

    def extremes(x, y):
        matrix, tied = x.reshape(50, 4), x[at].at[2].set(x[7])
        batched = jax.vmap(lambda u, k: u.at[k].max(y[:3]))(x.reshape(2, -1), at.reshape(2, 3) % 9)
        return [
            x.at[at].max(tied),
            x.at[at].min(y - 2, mode="clip"),
            matrix.at[rows, 1:3].max(y.reshape(3, 2) / 3),
            matrix.T.at[:, rows].min(y[:3] - 2),
            batched,
        ]

    def everything(lib, x, y):
        slopes = lib.grad(lambda *xs: sum(jnp.sum(u**3) for u in extremes(*xs)), argnums=(0, 1))
        quotients = [x.at[at].divide(y), x.at[at].divide(y, mode="clip"), (-x).at[at].power(y)]
        return slopes(x, y), quotients, x.reshape(50, 4).at[rows].divide(y[:3, None])

    found = qjit.qjit(lambda *xs: everything(qjit, *xs))(X, values)
    assert_agree(found, by_jax(lambda *xs: everything(jax, *xs), X, values))


@pytest.mark.parametrize("step", STEPS)
def test_the_values_are_those_of_jax(step):
    assert_same(qjit.qjit(derivatives(qjit, step))(X), by_jax(derivatives(jax, step), X))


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
