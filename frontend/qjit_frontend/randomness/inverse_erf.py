"""The inverse error function, by JAX's polynomials: normal samples come from it."""

import math
from itertools import zip_longest

import jax
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import special_function
from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.arrays import mapped
from qjit_frontend.lowering.elementwise import polynomial
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import dtype_of
from qjit_passes.ops import Math


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]


# M. Giles, "Approximating the erfinv function" (2010).
# By the size of the float: the end of each range of w, its centre, and its polynomial.
# fmt: off
_ERF_INV = {
    4: [
        (5.0, 2.5, numbers("""
            2.81022636e-08 3.43273939e-07 -3.5233877e-06 -4.39150654e-06 0.00021858087
            -0.00125372503 -0.00417768164 0.246640727 1.50140941""")),
        (math.inf, 3.0, numbers("""
            -0.000200214257 0.000100950558 0.00134934322 -0.00367342844 0.00573950773 -0.0076224613
            0.00943887047 1.00167406 2.83297682""")),
    ],
    8: [
        (6.25, 3.125, numbers("""
            -3.64441206401782e-21 -1.6850591381820166e-19 1.28584807152564e-18
            1.1157877678025181e-17 -1.333171662854621e-16 2.0972767875968562e-17
            6.637638134358324e-15 -4.054566272975207e-14 -8.151934197605472e-14
            2.6335093153082323e-12 -1.2975133253453532e-11 -5.415412054294628e-11
            1.0512122733215323e-09 -4.112633980346984e-09 -2.9070369957882005e-08
            4.2347877827932404e-07 -1.3654692000834679e-06 -1.3882523362786469e-05
            0.00018673420803405714 -0.000740702534166267 -0.006033670871430149 0.24015818242558962
            1.6536545626831027""")),
        (16.0, 3.25, numbers("""
            2.2137376921775787e-09 9.075656193888539e-08 -2.7517406297064545e-07
            1.8239629214389228e-08 1.5027403968909828e-06 -4.013867526981546e-06
            2.9234449089955446e-06 1.2475304481671779e-05 -4.7318229009055734e-05
            6.828485145957318e-05 2.4031110387097894e-05 -0.0003550375203628475
            0.0009532893797373805 -0.0016882755560235047 0.002491442096107851 -0.003751208507569241
            0.005370914553590064 1.0052589676941592 3.0838856104922208""")),
        (math.inf, 5.0, numbers("""
            -2.7109920616438573e-11 -2.555641816996525e-10 1.5076572693500548e-09
            -3.789465440126737e-09 7.61570120807834e-09 -1.496002662714924e-08 2.914795345090108e-08
            -6.771199775845234e-08 2.2900482228026655e-07 -9.9298272942317e-07 4.526062597223154e-06
            -1.968177810553167e-05 7.599527703001776e-05 -0.00021503011930044477
            -0.00013871931833623122 1.0103004648645344 4.849906401408584""")),
    ],
}
# fmt: on


def _erf_inv(x: Scalar) -> Scalar:
    ends, centres, polynomials = zip(*_ERF_INV[dtype_of(x.type).itemsize], strict=True)
    w = -(x * -x).apply("log1p")
    tests = [w < end for end in ends[:-1]]

    def by_range(*choices: float) -> Scalar:
        chosen = x.like(choices[-1])
        for test, choice in zip(reversed(tests), reversed(choices[:-1]), strict=True):
            chosen = test.select(choice, chosen)
        return chosen

    t = tests[0].select(w, w.apply("sqrt")) - by_range(*centres)
    rising = zip_longest(*map(reversed, polynomials), fillvalue=0.0)
    total = polynomial(t, *(by_range(*coefficients) for coefficients in rising))
    return x * x.op(Math.ABSF).equals(1).select(math.inf, total)


@rule("erf_inv")
@rules_from_jax
def _inverse_error_function(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    if getattr(jax.config, "jax_accurate_erf_inv", False):  # JAX 0.12 has a formula of its own
        formula = special_function("erf_inv")
        return scope.inline(formula, [equation.invars[0].aval], [array])[0]
    return mapped(scope.b, _erf_inv, array)
