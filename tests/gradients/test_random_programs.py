"""First and second derivatives of random programs against JAX, with every free accounted for.

QJIT_TEST_PROGRAMS=2000 runs that many instead of the quick sample.
"""

import os

import jax
import numpy as np
import pytest

import qjit
from ownership import check_ownership
from qjit_frontend.capture import capture
from qjit_passes.pipeline import PASSES
from random_programs import SIZE, program

COUNT = int(os.environ.get("QJIT_TEST_PROGRAMS", 12))


def derivatives(f, grad, jvp, x, s, n, direction, second):
    """The gradient, a directional derivative, and one way to a Hessian-vector product."""

    def slope(x, s):
        return grad(lambda x, s: f(x, s, n), argnums=(0, 1))(x, s)

    def along(x, s):
        return jvp(lambda x, s: f(x, s, n), (x, s), (direction, 0.5))[1]

    products = [
        lambda: jvp(slope, (x, s), (direction, 0.5)),
        lambda: grad(lambda x, s: slope(x, s)[0] @ direction, argnums=(0, 1))(x, s),
        lambda: grad(along, argnums=(0, 1))(x, s),
        lambda: jvp(along, (x, s), (x, s)),
    ]
    return slope(x, s), products[second]()


@pytest.mark.parametrize("seed", range(COUNT))
def test_derivatives_match_jax(seed):
    x, direction = np.random.default_rng(seed).uniform(-1, 1, (2, SIZE))
    ours, theirs = program(seed, ours=True), program(seed, ours=False)
    compiled = qjit.qjit(lambda *xs: derivatives(ours, qjit.grad, qjit.jvp, *xs, seed % 4))
    reference = jax.jit(
        lambda *xs: derivatives(theirs, jax.grad, jax.jvp, *xs, seed % 4),
        compiler_options={"xla_backend_optimization_level": 0},
    )
    before = qjit.debug.memory_stats()
    for n in (1, 2, 4, 7):
        found, expected = (jax.tree.leaves(f(x, 0.3, n, direction)) for f in (compiled, reference))
        for actual, desired in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, desired, rtol=1e-8, atol=1e-9, equal_nan=False)
    after = qjit.debug.memory_stats()
    assert after.allocations - before.allocations == after.frees - before.frees


@pytest.mark.parametrize("seed", range(COUNT))
def test_every_path_frees_each_allocation_once(seed):
    gradient = qjit.grad(program(seed, ours=True), argnums=(0, 1))
    module = capture(gradient, [np.zeros(SIZE), 0.0, 0], "gradient").module
    for name, run in PASSES.items():
        run(module)
        if name in ("deallocate", "dedupe-frees"):
            check_ownership(module)
