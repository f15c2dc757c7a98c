"""The distributions that are primitives of JAX's: rejection samplers, written with other ones."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.lowering.random import for_each_key, shared
from qjit_passes.ir.builder import Values


def _gamma_sample(key: Any, alpha: Any, log_space: bool) -> Any:
    """Marsaglia and Tsang's rejection method (2000), splitting the key just as JAX does."""
    dtype = alpha.dtype
    is_large = alpha >= 1  # a smaller one is raised by 1, and its sample scaled down afterwards
    d = jnp.where(is_large, alpha, alpha + 1) - 1 / 3
    c = (1 / 3) / jnp.sqrt(d)

    def normal(state: Any) -> Any:
        key, own = jax.random.split(state[0])
        return key, jax.random.normal(own, (), dtype)

    def propose(state: Any) -> Any:
        key, for_normal, for_test = jax.random.split(state[0], 3)
        _, x = lax.while_loop(
            lambda s: 1 + s[1] * c <= 0, normal, (for_normal, dtype.type(-np.inf))
        )
        v, u, square = (1 + x * c) ** 3, jax.random.uniform(for_test, (), dtype), x * x
        is_doubtful = u >= 1 - 0.0331 * (square * square)
        return key, v, is_doubtful & (jnp.log(u) >= square * 0.5 + d * (1 - v + jnp.log(v)))

    key, for_scale = jax.random.split(key)
    _, v, _ = lax.while_loop(lambda state: state[2], propose, (key, dtype.type(1), True))
    u = jax.random.uniform(for_scale, (), dtype)
    if log_space:
        scale = jnp.where(is_large | (u == 0), 0, jnp.log1p(-u) * (1 / alpha))
        return jnp.log(d) + jnp.log(v) + scale
    return d * v * jnp.where(is_large, 1, (1 - u) ** (1 / alpha))


@rule("random_gamma")
@rules_from_jax
@shared
def _gamma(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    def sample(keys: Any, alphas: Any) -> Any:
        each = jax.vmap(partial(jax.random.split, num=alphas.size // keys.size))(keys.ravel())
        one = partial(_gamma_sample, log_space=equation.params["log_space"])
        return lax.map(lambda pair: one(*pair), (each.ravel(), alphas.ravel())).reshape(
            alphas.shape
        )

    return scope.inline(sample, [atom.aval for atom in equation.invars], operands)


def _poisson_by_waiting(key: Any, mean: Any) -> Any:
    """Knuth's method: counts the arrivals within a unit of time."""

    def arrive(state: Any) -> Any:
        key, own = jax.random.split(state[0])
        count, clock = state[1:]
        wait = jnp.log(jax.random.uniform(own, mean.shape, mean.dtype))
        return key, count + (clock > -mean), clock + wait

    start = key, jnp.full(mean.shape, -1), jnp.zeros_like(mean)
    return lax.while_loop(lambda state: jnp.any(state[2] > -mean), arrive, start)[1]


def _poisson_by_rejection(key: Any, mean: Any) -> Any:
    """Hörmann's transformed rejection (1993), for means of 10 and more."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a = -0.059 + 0.02483 * b

    def propose(state: Any) -> Any:
        key, *own = jax.random.split(state[0], 3)
        u, v = (jax.random.uniform(k, mean.shape, mean.dtype) for k in own)
        edge = 0.5 - abs(u - 0.5)
        k = jnp.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        is_central = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_outside = (k < 0) | ((edge < 0.013) & (v > edge))
        height = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
        is_below = height <= -mean + k * jnp.log(mean) - lax.lgamma(k + 1)
        return key, jnp.where((state[1] < 0) & (is_central | (~is_outside & is_below)), k, state[1])

    start = key, jnp.full_like(mean, -1)
    return lax.while_loop(lambda state: jnp.any(state[1] < 0), propose, start)[1]


@rule("random_poisson")
@shared
def _poisson(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    def sample(key: Any, mean: Any) -> Any:
        is_large = jnp.isfinite(mean) & (mean >= 10)
        small = _poisson_by_waiting(key, jnp.where(mean < 10, mean, 0))
        large = _poisson_by_rejection(key, jnp.where(is_large, mean, 1e5)).astype(small.dtype)
        counts = jnp.where(mean == 0, 0, jnp.where(is_large, large, small))
        return counts.astype(equation.params["dtype"])

    avals = [atom.aval for atom in equation.invars]
    return scope.inline(for_each_key(sample, avals[0]), avals, operands)
