"""Special functions: from the C library, from SciPy's native code, or by a formula.

None of these is a guide to its own derivative, so they take JAX's.
"""

import math
from collections.abc import Callable
from functools import reduce
from itertools import zip_longest

from jax.extend.core import JaxprEqn
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.arrays import mapped
from qjit_frontend.lowering.conversion import cast
from qjit_frontend.lowering.elementwise import Formula, by_formula
from qjit_frontend.lowering.engine import RULES, Scope, rule
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, I32, dtype_of


def _libm(symbol: str) -> Formula:
    return lambda x, *others: x.op("runtime.math", *others, symbol=symbol)


def _scipy(name: str) -> Formula:
    def formula(x: Scalar, *others: Scalar) -> Scalar:
        skip_dispatch = x.builder.constant(0, I32)  # Cython's hidden last argument
        return x.op("runtime.math", *others, skip_dispatch, symbol=f"scipy_special_{name}")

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
    cosine = ((0.5 - (x - nearest).op("math.absf")) * math.pi).apply("sin")
    return _is_even(nearest).select(cosine, 0 - cosine)


def _in_double_precision(formula: Formula) -> Callable[..., SSAValue | Values]:
    @rules_from_jax
    def lower(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> SSAValue:
        dtype = equation.outvars[0].aval.dtype

        def widened(*values: Scalar) -> Scalar:
            return cast(formula(*(cast(x, dtype, float) for x in values)), float, dtype)

        return mapped(scope.b, widened, *operands)

    return lower


_FUNCTIONS = {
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
RULES.update({name: _in_double_precision(formula) for name, formula in _FUNCTIONS.items()})


@rule("rem")
def _remainder(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> SSAValue | Values:
    is_float = equation.outvars[0].aval.dtype.kind == "f"
    lower = _in_double_precision(_libm("fmod")) if is_float else by_formula
    return lower(scope, equation, *operands)


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]


# M. Giles, "Approximating the erfinv function" (2010), which XLA uses too: normal samples must be
# JAX's. By the size of the float: the end of each range of w, its centre, and its polynomial.
# fmt: off
_ERF_INV = {
    4: [
        (5.0, 2.5, _numbers("""
            2.81022636e-08 3.43273939e-07 -3.5233877e-06 -4.39150654e-06 0.00021858087
            -0.00125372503 -0.00417768164 0.246640727 1.50140941""")),
        (math.inf, 3.0, _numbers("""
            -0.000200214257 0.000100950558 0.00134934322 -0.00367342844 0.00573950773 -0.0076224613
            0.00943887047 1.00167406 2.83297682""")),
    ],
    8: [
        (6.25, 3.125, _numbers("""
            -3.64441206401782e-21 -1.6850591381820166e-19 1.28584807152564e-18
            1.1157877678025181e-17 -1.333171662854621e-16 2.0972767875968562e-17
            6.637638134358324e-15 -4.054566272975207e-14 -8.151934197605472e-14
            2.6335093153082323e-12 -1.2975133253453532e-11 -5.415412054294628e-11
            1.0512122733215323e-09 -4.112633980346984e-09 -2.9070369957882005e-08
            4.2347877827932404e-07 -1.3654692000834679e-06 -1.3882523362786469e-05
            0.00018673420803405714 -0.000740702534166267 -0.006033670871430149 0.24015818242558962
            1.6536545626831027""")),
        (16.0, 3.25, _numbers("""
            2.2137376921775787e-09 9.075656193888539e-08 -2.7517406297064545e-07
            1.8239629214389228e-08 1.5027403968909828e-06 -4.013867526981546e-06
            2.9234449089955446e-06 1.2475304481671779e-05 -4.7318229009055734e-05
            6.828485145957318e-05 2.4031110387097894e-05 -0.0003550375203628475
            0.0009532893797373805 -0.0016882755560235047 0.002491442096107851 -0.003751208507569241
            0.005370914553590064 1.0052589676941592 3.0838856104922208""")),
        (math.inf, 5.0, _numbers("""
            -2.7109920616438573e-11 -2.555641816996525e-10 1.5076572693500548e-09
            -3.789465440126737e-09 7.61570120807834e-09 -1.496002662714924e-08 2.914795345090108e-08
            -6.771199775845234e-08 2.2900482228026655e-07 -9.9298272942317e-07 4.526062597223154e-06
            -1.968177810553167e-05 7.599527703001776e-05 -0.00021503011930044477
            -0.00013871931833623122 1.0103004648645344 4.849906401408584""")),
    ],
}
# Cephes's rational approximation of log1p near 0: numerator and denominator.
_LOG1P = (
    _numbers("""
        4.5270000862445199635215e-5 4.9854102823193375972212e-1 6.5787325942061044846969
        29.911919328553073277375 60.949667980987787057556 57.112963590585538103336
        20.039553499201281259648"""),
    _numbers("""
        1 15.062909083469192043167 83.047565967967209469434 221.76239823732856465394
        309.09872225312059774938 216.42788614495947685003 60.118660497603843919306"""),
)
# fmt: on


def _log1p_of_xla(x: Scalar) -> Scalar:
    """Rounds as XLA's does, which the C library's own would not."""
    if x.type != F64:
        return x.apply("log1p")
    above, below = (reduce(lambda p, c: p * x + c, row[1:], x.like(row[0])) for row in _LOG1P)
    square = x * x
    near = x + (x * square * (above / below) + -0.5 * square)
    return (x.op("math.absf") < math.sqrt(2) - 1).select(near, _libm("log")(x + 1))


def _erf_inv(x: Scalar) -> Scalar:
    ends, centres, polynomials = zip(*_ERF_INV[dtype_of(x.type).itemsize], strict=True)
    w = -_log1p_of_xla(x * -x)
    tests = [w < end for end in ends[:-1]]

    def by_range(*choices: float) -> Scalar:
        chosen = x.like(choices[-1])
        for test, choice in zip(reversed(tests), reversed(choices[:-1]), strict=True):
            chosen = test.select(choice, chosen)
        return chosen

    t = tests[0].select(w, w.apply("sqrt")) - by_range(*centres)
    highest, *rest = reversed(list(zip_longest(*map(reversed, polynomials), fillvalue=0.0)))
    total = by_range(*highest)
    for coefficients in rest:
        total = by_range(*coefficients) + total * t
    return x * x.op("math.absf").equals(1).select(math.inf, total)


@rule("erf_inv")
@rules_from_jax
def _inverse_error_function(scope: Scope, equation: JaxprEqn, array: SSAValue) -> SSAValue:
    return mapped(scope.b, _erf_inv, array)
