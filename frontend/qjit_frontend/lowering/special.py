"""Special functions: from the C library, from SciPy's native code, or by a formula.

None of these is a guide to its own derivative, so they take JAX's.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import special_function
from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.arrays import mapped
from qjit_frontend.lowering.conversion import cast
from qjit_frontend.lowering.elementwise import Formula, by_formula
from qjit_frontend.lowering.engine import RULES, Equation, Scope, rule
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import I32
from qjit_passes.ops import Math, Runtime


def _libm(symbol: str) -> Formula:
    return lambda x, *others: x.op(Runtime.MATH, *others, symbol=symbol)


def _scipy(name: str) -> Formula:
    def formula(x: Scalar, *others: Scalar) -> Scalar:
        skip_dispatch = x.builder.constant(0, I32)  # Cython's hidden last argument
        return x.op(Runtime.MATH, *others, skip_dispatch, symbol=f"scipy_special_{name}")

    return formula


def _is_even(x: Scalar) -> Scalar:
    return (x * 0.5).equals((x * 0.5).apply("floor"))


def _is_pole(x: Scalar) -> Scalar:
    """Whether it is 0 or a negative integer."""
    return (x <= 0) & x.equals(x.apply("floor"))


_DIRECT_TERMS = 12
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _zeta(s: Scalar, q: Scalar) -> Scalar:
    """Hurwitz's zeta function, by the Euler-Maclaurin formula (DLMF 25.11.5)."""
    total = q.apply("pow", -s)
    for k in range(1, _DIRECT_TERMS):
        total += (q + k).apply("pow", -s)
    edge = q + _DIRECT_TERMS
    tail, factor = edge / (s - 1) + 0.5, s / edge
    for k, number in enumerate(_BERNOULLI, 1):
        tail += factor * (number / math.factorial(2 * k))
        factor *= (s + (2 * k - 1)) * (s + 2 * k) / (edge * edge)
    total += edge.equals(math.inf).select(0, tail * edge.apply("pow", -s))
    is_whole = s.equals(s.apply("floor"))
    total = ((s < 1) | ((q <= 0) & ~is_whole)).select(math.nan, total)
    total = _is_pole(q).select(_is_even(s).select(q.like(math.inf), math.nan), total)
    return s.equals(1).select(math.inf, total)


def _polygamma(n: Scalar, x: Scalar) -> Scalar:
    sign = _is_even(n).select(n.like(-1), 1)
    higher = sign * _libm("tgamma")(n + 1) * _zeta(n + 1, x)
    is_order = (n >= 0) & n.equals(n.apply("floor"))
    return is_order.select(n.equals(0).select(_scipy("psi")(x), higher), math.nan)


def _sin_pi(x: Scalar) -> Scalar:
    """sin(pi x), exactly zero at the integers."""
    nearest = x.apply("roundeven")
    sine = ((x - nearest) * math.pi).apply("sin")
    sine = _is_even(nearest).select(sine, -sine)
    return sine.equals(0).select(x * 0, sine)


def _cos_pi(x: Scalar) -> Scalar:
    nearest = x.apply("roundeven")
    cosine = ((0.5 - (x - nearest).op(Math.ABSF)) * math.pi).apply("sin")
    return _is_even(nearest).select(cosine, 0 - cosine)


def _in_double_precision(formula: Formula) -> Callable[..., SSAValue | Values]:
    @rules_from_jax
    def lower(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
        dtype = equation.outvars[0].aval.dtype

        def widened(*values: Scalar) -> Scalar:
            return cast(formula(*(cast(x, dtype, float) for x in values)), float, dtype)

        return mapped(scope.b, widened, *operands)

    return lower


_FUNCTIONS: dict[str, Formula] = {
    "sinpi": _sin_pi,
    "cospi": _cos_pi,
    "tanpi": lambda x: _sin_pi(x) / _cos_pi(x),
    "fma": _libm("fma"),
    "erfc": _libm("erfc"),
    "lgamma": _libm("lgamma"),
    "digamma": _scipy("psi"),
    "polygamma": _polygamma,
    "zeta": _zeta,
    "igamma": _scipy("gammainc"),
    "igammac": _scipy("gammaincc"),
    "regularized_incomplete_beta": _scipy("betainc"),
    "bessel_i0e": _scipy("i0e"),
    "bessel_i1e": _scipy("i1e"),
}
NAMES = tuple(_FUNCTIONS)
RULES.update({name: _in_double_precision(formula) for name, formula in _FUNCTIONS.items()})


@rule("igamma_grad_a")
@rules_from_jax
def _gamma_by_shape(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    """SciPy lacks this derivative. JAX defines it by a series in other primitives."""
    series = special_function("igamma_grad_a")
    dtype = equation.outvars[0].aval.dtype
    avals = [atom.aval for atom in equation.invars]
    return scope.inline(
        lambda *xs: series(*jnp.broadcast_arrays(*xs), dtype=dtype), avals, operands
    )


@rule("rem")
def _remainder(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
    is_float = equation.outvars[0].aval.dtype.kind == "f"
    lower = _in_double_precision(_libm("fmod")) if is_float else by_formula
    return lower(scope, equation, *operands)
