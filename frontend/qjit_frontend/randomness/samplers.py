"""The distributions that need more than their equations' ordinary rules."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.arrays import mapped, stop_gradient
from qjit_frontend.lowering.control import LIBRARY_FUNCTIONS
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.randomness.generators import shared
from qjit_frontend.randomness.keys import for_each_key
from qjit_frontend.tracing.functions import Function
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Math

_fma_p = Primitive("fma")


@rule("fma")
def _fma(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
    return mapped(scope.b, lambda x, y, z: x.op(Math.FMA, y, z), *operands)


def _scaled_in_one_rounding(uniform: Function) -> Function:
    """XLA fuses the product and the sum that scale a uniform number, and so rounds only once."""
    products = {id(e.outvars[0]): e.invars for e in uniform.jaxpr.eqns if e.primitive is lax.mul_p}

    def fused(equation: Equation) -> Equation:
        if equation.primitive is not lax.add_p or id(equation.invars[0]) not in products:
            return equation
        product, offset = equation.invars
        return equation.replace(primitive=_fma_p, invars=[*products[id(product)], offset])

    return replace(uniform, jaxpr=uniform.jaxpr.replace(eqns=[*map(fused, uniform.jaxpr.eqns)]))


LIBRARY_FUNCTIONS["_uniform"] = _scaled_in_one_rounding


def _gamma_sample(key: Any, alpha: Any, log_space: bool) -> Any:
    """Marsaglia and Tsang's rejection method (2000), splitting the key just as JAX does."""
    dtype = alpha.dtype
    is_large = alpha >= 1  # a smaller one is raised by 1, and its sample scaled down afterwards
    d = jnp.where(is_large, alpha, alpha + 1) - 1 / 3
    c = (1 / 3) / jnp.sqrt(d)

    def normal(state: Any) -> Any:
        key, own = jax.random.split(state[0])
        x = jax.random.normal(own, (), dtype)
        return key, x, 1 + x * c

    def propose(state: Any) -> Any:
        key, for_normal, for_test = jax.random.split(state[0], 3)
        start = for_normal, dtype.type(0), dtype.type(0)
        _, x, root = lax.while_loop(lambda state: state[2] <= 0, normal, start)
        v, u, square = root * root * root, jax.random.uniform(for_test, (), dtype), x * x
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
    aval = equation.outvars[0].aval

    def draw(keys: Any, alphas: Any) -> Any:
        each = jax.vmap(partial(jax.random.split, num=aval.size // keys.size))(keys.ravel()).ravel()
        rows = each, jnp.broadcast_to(alphas, aval.shape).ravel()
        samples = lax.map(
            lambda row: _gamma_sample(row[0], row[1], equation.params["log_space"]), rows
        )
        return samples.reshape(aval.shape)

    return scope.inline(draw, [atom.aval for atom in equation.invars], operands)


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
def _poisson(scope: Scope, equation: Equation, keys: SSAValue, means: SSAValue) -> Values:
    def one(key: Any, mean: Any) -> Any:
        is_large = jnp.isfinite(mean) & (mean >= 10)
        small = _poisson_by_waiting(key, jnp.where(mean < 10, mean, 0))
        large = _poisson_by_rejection(key, jnp.where(is_large, mean, 1e5)).astype(small.dtype)
        counts = jnp.where(mean == 0, 0, jnp.where(is_large, large, small))
        return counts.astype(equation.params["dtype"])

    def draw(keys: Any, means: Any) -> Any:
        means = jnp.broadcast_to(means, equation.outvars[0].aval.shape)
        return for_each_key(one, keys)(keys, means)

    avals, operands = [atom.aval for atom in equation.invars], [keys, stop_gradient(scope, means)]
    return replace(scope, order=0).inline(draw, avals, operands)
