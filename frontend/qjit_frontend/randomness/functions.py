"""The elementary functions of XLA's CPU backend, rounded at each step as they are there.

Each formula says where a product and a sum are fused, so that nothing is left to LLVM's choice.
XLA flushes subnormal numbers to zero, so none arrives here.
"""

import math
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jaxlib
import numpy as np

from qjit_frontend.lowering.conversion import bitcast, cast
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, dtype_of
from qjit_runtime.llvm import host_features

XLA_VERSION = tuple(map(int, re.findall(r"\d+", jaxlib.__version__)[:3]))
IS_RECENT = XLA_VERSION >= (0, 12, 1)
"""That version brought new logarithms and a better `rsqrt`, and divides where others multiply."""
REASSOCIATES = XLA_VERSION < (0, 12)
"""Whether XLA merges the constants of a sum or a product."""
MERGES_QUOTIENTS = XLA_VERSION < (0, 12, 2)
"""Whether XLA makes one division of nested ones."""
HAS_NEW_POWERS = XLA_VERSION >= (0, 12, 2)
"""That version brought its own `exp` and `pow`, in place of Cephes's and the C library's."""


def numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]


def fused(x: Scalar, y: Any, z: Any) -> Scalar:
    """x * y + z, rounded once."""
    return x.op("math.fma", y, z)


def plus(x: Scalar, y: Any) -> Scalar:
    """A sum that is never fused with a product before it."""
    return fused(x, 1, y)


def horner(x: Scalar, coefficients: Sequence[Any]) -> Scalar:
    """A polynomial, from its highest coefficient down."""
    return reduce(lambda total, c: fused(total, x, c), coefficients[1:], x.like(coefficients[0]))


def horner_in_halves(x: Scalar, coefficients: Sequence[Any]) -> Scalar:
    """The same polynomial, as its odd and its even terms: two chains half as long."""
    square, first = x * x, len(coefficients) % 2
    odd, even = coefficients[first::2], coefficients[1 - first :: 2]
    return fused(x, horner(square, odd), horner(square, even))


def flushed(x: Scalar) -> Scalar:
    return (x.op("math.absf") < float(np.finfo(dtype_of(x.type)).tiny)).select(0, x)


def libm(name: str, x: Scalar, *others: Scalar) -> Scalar:
    return x.op("runtime.math", *others, symbol=name + "f" * (x.type != F64))


# Published with Moshier's Cephes library: logf, and log1p near 0.
_LOG = numbers("""
    7.0376836292e-2 -1.1514610310e-1 1.1676998740e-1 -1.2420140846e-1 1.4249322787e-1
    -1.6668057665e-1 2.0000714765e-1 -2.4999993993e-1 3.3333331174e-1""")
_LOG1P = (
    numbers("""
        4.5270000862445199635215e-5 4.9854102823193375972212e-1 6.5787325942061044846969
        29.911919328553073277375 60.949667980987787057556 57.112963590585538103336
        20.039553499201281259648"""),
    numbers("""
        1 15.062909083469192043167 83.047565967967209469434 221.76239823732856465394
        309.09872225312059774938 216.42788614495947685003 60.118660497603843919306"""),
)
# By the size of the float: (log(1 + f) - f) / f**2 as a quotient of polynomials.
_LOG_QUOTIENT = {
    4: (
        numbers("0.00109759613 -0.00868221093 -0.284526885 -0.37500003"),
        numbers("0.355070919 1.06905341 0.75"),
    ),
    8: (
        numbers("""
            -0.0021273053265907175 -0.04368664266506768 -0.26144796114439556 -0.6434513667907894
            -0.6923120527836293 -0.2699999999999999"""),
        numbers("""
            0.0021709964712179584 0.05248507746719703 0.3951685366405143 1.3199075165893273
            2.179985470626362 1.744624105567259 0.54"""),
    ),
}
# erf(x) / x in single precision, as a quotient of polynomials in x**2.
_ERF = (
    numbers("0.00022905065861 0.0034082910107 0.050955695062 0.18520832240 1.1283791435"),
    numbers("""
        -1.1791602954e-7 2.3547966471e-5 0.0010179625279 0.014070470171 0.11098505178
        0.49746925111 1"""),
)


def parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """The e and m for which a positive x is 2**e * m, with m from sqrt(1/2) to sqrt(2)."""
    dtype = dtype_of(x.type)
    info, integer = np.finfo(dtype), f"i{dtype.itemsize}"
    bits, bias = bitcast(x, integer), int(info.maxexp) - 1
    mantissa = bitcast((bits & (1 << int(info.nmant)) - 1) | bias << int(info.nmant), dtype)
    exponent = cast(
        cast(bits.op("arith.shrui", int(info.nmant)), integer, "i4") - bias, "i4", dtype
    )
    is_low = mantissa <= math.sqrt(2) if IS_RECENT else mantissa < math.sqrt(2)
    return is_low.select(exponent, exponent + 1), is_low.select(mantissa, mantissa * 0.5)


def _log_at_edges(x: Scalar, regular: Scalar) -> Scalar:
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(regular, special)


def _log_by_quotient(exponent: Scalar, f: Scalar) -> Scalar:
    above, below = (horner_in_halves(f, row) for row in _LOG_QUOTIENT[dtype_of(f.type).itemsize])
    return fused(exponent, math.log(2), fused(above / below, f * f, f))


def log(x: Scalar) -> Scalar:
    if x.type == F64 and not IS_RECENT:
        return libm("log", x)
    exponent, mantissa = parts(x)
    f = mantissa - 1
    if IS_RECENT:
        return _log_at_edges(x, _log_by_quotient(exponent, f))
    square = f * f
    thirds = [horner(f, _LOG[k : k + 3]) for k in (0, 3, 6)]
    tail = horner(square * f, [*thirds, exponent * -2.12194440e-4])
    return _log_at_edges(x, fused(exponent, 0.693359375, fused(square, -0.5, f) + tail))


def log1p(x: Scalar) -> Scalar:
    rounded = plus(x, 1)
    if not IS_RECENT:
        square, ratio = x * x, horner(x, _LOG1P[0]) / horner(x, _LOG1P[1])
        near = plus(x, fused(square, -0.5, x * square * ratio))
        return (x.op("math.absf") < math.sqrt(2) - 1).select(near, log(rounded))
    exponent, mantissa = parts(rounded)
    f = exponent.equals(-1).select(fused(x, 2, 1), mantissa - 1)
    f = exponent.equals(0).select(x, exponent.equals(1).select(fused(x, 0.5, -0.5), f))
    return _log_at_edges(rounded, _log_by_quotient(exponent, f).apply("copysign", x))


def erf(x: Scalar) -> Scalar:
    if x.type == F64:
        return libm("erf", x)
    ratio = x * horner(x * x, _ERF[0]) / horner(x * x, _ERF[1])
    return (x.op("math.absf") >= 3.8325068).select(x.like(1).apply("copysign", x), ratio)


def rsqrt(x: Scalar) -> Scalar:
    """Newton's method from the CPU's own estimate, where it has one."""
    if ("avx512f" if x.type == F64 else "avx") not in host_features():
        return 1 / x.apply("sqrt")
    y = x.op("runtime.estimate_rsqrt")
    for _ in range(2 if IS_RECENT or x.type == F64 else 1):
        y = fused(y * -0.5, fused(x * y, y, -1), y)
    return ((x > 0) & (x < math.inf)).select(y, 1 / x.apply("sqrt"))
