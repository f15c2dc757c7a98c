"""The distributions that are primitives of JAX's: rejection samplers, written with other ones."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.arrays import stop_gradient
from qjit_frontend.lowering.engine import SAMPLER_RULES, Equation, Scope, rule
from qjit_frontend.randomness.algebra import Algebra, Node
from qjit_frontend.randomness.functions import XLA_VERSION, numbers
from qjit_frontend.randomness.keys import for_each_key
from qjit_passes.ir.builder import Values, types_of
from qjit_passes.ir.types import shape_of


def _sample(
    scope: Scope, equation: Equation, keys: SSAValue, parameter: SSAValue, draw: Callable[..., Any]
) -> Values:
    """Calls `draw(keys, parameter)` as a function that knows a constant parameter, as XLA does."""
    avals = [atom.aval for atom in equation.invars]
    node = Algebra(scope, avals[1].shape).node(parameter)
    known = None if node.constant is None else np.asarray(node.constant, avals[1].dtype)
    operands = [keys] if known is not None else [keys, node.value]
    given = avals[1].update(shape=shape_of(node.value), weak_type=False)

    def body(inner: Scope, keys: SSAValue, *values: SSAValue) -> Values:
        values = values if known is None else (inner.numbers(known),)
        return inner.inline(draw, [avals[0], given], [keys, *values])

    name = equation.primitive.name
    key = (
        name,
        *avals,
        given,
        *equation.params.items(),
        None if known is None else known.tobytes(),
    )
    function = replace(scope, is_sampler=True).define(name, types_of(operands), body, key, order=0)
    return scope.b.call(function, operands)


def _gamma_sample(key: Any, c: Any, alpha: Any, d: Any, log_d: Any, log_space: bool) -> Any:
    """Marsaglia and Tsang's rejection method (2000), splitting the key just as JAX does."""
    dtype = alpha.dtype
    is_large = alpha >= 1  # a smaller one is raised by 1, and its sample scaled down afterwards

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
        return log_d + jnp.log(v) + scale
    return d * v * jnp.where(is_large, 1, (1 - u) ** (1 / alpha))


@rule("random_gamma")
@rules_from_jax
def _gamma(scope: Scope, equation: Equation, keys: SSAValue, alphas: SSAValue) -> Values:
    aval = equation.outvars[0].aval
    one = partial(_gamma_sample, log_space=equation.params["log_space"])

    def draw(keys: Any, alphas: Any) -> Any:
        each = jax.vmap(partial(jax.random.split, num=aval.size // keys.size))(keys.ravel()).ravel()
        d = jnp.where(alphas >= 1, alphas, alphas + 1) - 1 / 3
        # XLA divides only if it knows d early, which it does for one constant in many draws.
        is_early = aval.size > 1 and not alphas.ndim
        c = (1 / 3) / jnp.sqrt(d) if is_early else lax.rsqrt(d) * (1 / 3)
        given = c, alphas, d, jnp.log(d)
        if aval.size == 1:
            return one(*(x.reshape(()) for x in (each, *given))).reshape(aval.shape)
        count = 1 if is_early else len(given)
        rows = [jnp.broadcast_to(x, aval.shape).ravel() for x in given[:count]]
        return lax.map(lambda row: one(*row, *given[count:]), (each, *rows)).reshape(aval.shape)

    (samples,) = _sample(scope, equation, keys, alphas, draw)
    return [Algebra(scope, aval.shape).result(Node(samples, fades=True))]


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
        shape = equation.outvars[0].aval.shape
        if means.ndim:
            return for_each_key(one, keys)(keys, jnp.broadcast_to(means, shape))
        return for_each_key(lambda key: one(key, jnp.full(shape[keys.ndim :], means)), keys)(keys)

    return _sample(scope, equation, keys, stop_gradient(scope, means), draw)


# Lanczos's approximation with g = 7, in Godfrey's coefficients.
_LANCZOS = numbers("""
    676.5203681218851 -1259.1392167224028 771.32342877765313 -176.61502916214059
    12.507343278686905 -0.13857109526572012 9.9843695780195716e-6 1.5056327351493116e-7""")


def _log_gamma(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    """As XLA computes it from 1 on, for Poisson's factorials. No sampler needs it below 0."""

    def formula(x: Any) -> Any:
        z = jnp.where(x < 1, x, x - 1)
        series = sum((c / (z + k) for k, c in enumerate(_LANCZOS, 1)), 1.0)
        log_t = math.log(7.5) + jnp.log1p(z / 7.5)
        main = (z + 0.5 - (z + 7.5) / log_t) * log_t + math.log(2 * math.pi) / 2
        return main + jnp.log(series) - jnp.log(jnp.minimum(x, 1))

    return scope.inline(formula, [equation.invars[0].aval], [array])


if XLA_VERSION < (0, 12):  # since then JAX's is as accurate as ours
    SAMPLER_RULES["lgamma"] = _log_gamma
