"""First and second derivatives of random programs against JAX, with every free accounted for.

With `-m ""`, QJIT_TEST_PROGRAMS=2000 runs that many instead of the quick sample.
"""

import os

import jax
import numpy as np
import pytest

import qjit
from agreement import assert_same
from ownership import check_ownership
from qjit_frontend.capture import capture
from qjit_frontend.tracing.dimensions import of_axis
from qjit_passes.pipeline import PASSES
from random_programs import SIZE, program
from traces import counted

COUNT = int(os.environ.get("QJIT_TEST_PROGRAMS", 16))


def seeds(count):
    return [pytest.param(k, marks=[pytest.mark.slow] * (2 * k >= count)) for k in range(count)]


def derivatives(f, lib, x, s, n, direction, second):
    """The gradient, a directional derivative, and one way to a Hessian-vector product."""
    grad, jvp = lib.grad, lib.jvp
    jacobian = qjit.jacobian if lib is qjit else jax.jacfwd

    def in_a_plane(u):
        return x + u[0] * direction, s * u[1]

    def tall(u):
        return f(*in_a_plane(u), n) * jax.numpy.arange(9)

    def slope(x, s):
        return grad(lambda x, s: f(x, s, n), argnums=(0, 1))(x, s)

    def along(x, s):
        return jvp(lambda x, s: f(x, s, n), (x, s), (direction, 0.5))[1]

    products = [
        lambda: jvp(slope, (x, s), (direction, 0.5)),
        lambda: grad(lambda x, s: slope(x, s)[0] @ direction, argnums=(0, 1))(x, s),
        lambda: grad(along, argnums=(0, 1))(x, s),
        lambda: jvp(along, (x, s), (x, s)),
        lambda: jacobian(lambda u: slope(*in_a_plane(u)))(x[:2]),
        lambda: jacobian(jacobian(tall))(x[:2]),
        lambda: jacobian(tall)(x[:2]),
        lambda: jvp(jacobian(tall), (x[:2],), (x[2:4],)),
    ]
    return slope(x, s), products[second % len(products)]()


@pytest.mark.parametrize("seed", seeds(COUNT))
def test_derivatives_match_jax(seed):
    x, direction = jax.numpy.asarray(np.random.default_rng(seed).uniform(-1, 1, (2, SIZE)))
    ours, theirs = program(seed, ours=True), program(seed, ours=False)
    compiled = qjit.qjit(lambda *xs: derivatives(ours, qjit, *xs, seed))
    before = qjit.debug.memory_stats()
    for n in (1, 6):  # opposite in each bit that a branch tests
        with jax.disable_jit():
            expected = derivatives(theirs, jax, x, 0.3, n, direction, seed)
        assert_same(compiled(x, 0.3, n, direction), expected, rtol=1e-8, atol=1e-9)
    after = qjit.debug.memory_stats()
    assert after.allocations - before.allocations == after.frees - before.frees


@pytest.mark.parametrize("seed", seeds(COUNT // 2))
def test_one_program_serves_all_sizes(seed):
    ours, theirs = program(seed, True, is_open=True), program(seed, False, is_open=True)
    traced = counted(lambda *xs: derivatives(ours, qjit, *xs, seed % 4))
    compiled = qjit.qjit(traced, abstracted_axes={0: "size"})
    for n in (1, 6):
        x, direction = jax.numpy.asarray(np.random.default_rng(seed).uniform(-1, 1, (2, SIZE + n)))
        with jax.disable_jit():
            expected = derivatives(theirs, jax, x, 0.3, n, direction, seed % 4)
        assert_same(compiled(x, 0.3, n, direction), expected, rtol=1e-8, atol=1e-9)
    assert traced.traces == 1


@pytest.mark.parametrize("seed", range(COUNT))
def test_every_path_frees_each_allocation_once(seed):
    is_open = seed % 4 == 0
    gradient = qjit.grad(program(seed, True, is_open), argnums=(0, 1))
    if seed % 2:
        gradient = qjit.jacobian(gradient)
    vector = jax.core.ShapedArray((of_axis("size") if is_open else SIZE,), float)
    module = capture(gradient, [vector, 0.0, 0], "gradient").module
    for name, run in PASSES.items():
        run(module)
        if name in ("deallocate", "dedupe-frees"):
            check_ownership(module)
