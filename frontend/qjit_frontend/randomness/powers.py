"""`exp` and `pow` as XLA's CPU backend rounds them. Both changed in its version 0.12.2."""

import math
from decimal import Decimal, localcontext

import numpy as np

from qjit_frontend.lowering.conversion import bitcast, cast
from qjit_frontend.randomness.functions import (
    HAS_NEW_POWERS,
    IS_RECENT,
    flushed,
    fused,
    horner,
    horner_in_halves,
    libm,
    numbers,
    parts,
    plus,
)
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, dtype_of

Pair = tuple[Scalar, Scalar]
"""A number in twice the precision: its rounded value, and what the rounding left out."""

# Published with Moshier's Cephes library: expf and exp.
_EXP_SINGLE = numbers("1.98756915e-4 1.3981999507e-3 8.3334519073e-3 4.1665795894e-2 0.16666665459")
_EXP_DOUBLE = (
    numbers("1.2617719307481058e-4 0.030299440770744195 1"),
    numbers("3.0019850513866446e-6 0.002524483403496841 0.22726554820815503 2"),
)
# The other tables go by the size of the float.
_EXP_RANGE = {4: (-88.02969, 88.72284), 8: (-709.0895657128241, 709.7827128933841)}
# log(2) in two terms, the first so short that its multiples are exact.
_LOG_2_TERMS = {4: (0.69314575, 1.4286068e-06), 8: (0.6931471803691238, 1.9082149292705877e-10)}
# (exp(r) - 1 - r) / r**2
_EXP_TAIL = {
    4: numbers("0.00019979433 0.0013926026 0.008333169 0.041666556 0.16666667 0.5"),
    8: numbers("""
        2.0883157039501836e-09 2.5109126137293576e-08 2.755737370931683e-07 2.755724391307656e-06
        2.480158721302027e-05 0.0001984126988647339 0.0013888888888935922 0.008333333333321464
        0.04166666666666659 0.16666666666666677 0.5"""),
}
# What log2((1 + s) / (1 - s)) has beyond its cubic term, over s**5, in s**2.
_LOG2_TAIL = {
    4: numbers("0.27584845 0.32034704 0.41220006 0.57707804"),
    8: numbers("""
        0.15526704458257393 0.15085312670504314 0.16975921991934467 0.19235880810769976
        0.22195308864344374 0.26230818922137755 0.3205988979754147 0.4121985831111323
        0.5770780163555853"""),
}
# (2**r - 1 - r * log(2)) / r**2
_EXP2_TAIL = {
    4: numbers("0.00015444883 0.0013381302 0.0096181035 0.05550381 0.2402265"),
    8: numbers("""
        4.45410341058704e-10 7.070977866508138e-09 1.0178067267449427e-07 1.3215451633221434e-06
        1.5252733820795803e-05 0.00015403530424776529 0.0013333558146423213 0.009618129107618665
        0.05550410866482158 0.24022650695910075"""),
}
with localcontext(prec=40):
    _LOG_2 = Decimal(2).ln()
    _LINEAR, _CUBIC = 2 / _LOG_2, 2 / (3 * _LOG_2)


def _size(x: Scalar) -> int:
    return dtype_of(x.type).itemsize


def _clamped(x: Scalar, low: float, high: float) -> Scalar:
    return (x < low).select(low, (x > high).select(high, x))


def _power_of_two(n: Scalar) -> Scalar:
    dtype = dtype_of(n.type)
    info = np.finfo(dtype)
    biased = cast(cast(n, dtype, "i4") + (int(info.maxexp) - 1), "i4", f"i{dtype.itemsize}")
    return bitcast(biased.op("arith.shli", int(info.nmant)), dtype)


def _scaled(x: Scalar, n: Scalar) -> Scalar:
    """x * 2**n, even if 2**n itself is out of range."""
    half = (n * 0.5).apply("floor")
    return flushed(x * _power_of_two(half) * _power_of_two(n - half))


def _cephes_exp(x: Scalar) -> Scalar:
    low, high = (-708.3964185322641, 709.782712893384) if x.type == F64 else (-87.8, 88.8)
    clamped = _clamped(x, low, high)
    n = fused(clamped, 1 / math.log(2), 0.5).apply("floor")
    if x.type != F64:
        n = n if IS_RECENT else (n > 127).select(127, n)
        first, second = _LOG_2_TERMS[4] if IS_RECENT else (0.693359375, -2.12194440e-4)
        r = fused(n, -second, fused(n, -first, clamped))
        return _scaled(fused(horner(r, [*_EXP_SINGLE, 0.5]), r * r, r) + 1, n)
    r = fused(n, -1.4286068203094173e-6, fused(n, -0.693145751953125, clamped))
    odd, even = horner(r * r, _EXP_DOUBLE[0]) * r, horner(r * r, _EXP_DOUBLE[1])
    result = _scaled(fused(odd / plus(even, -odd), 2, 1), n)
    return (x < low).select(0, (x > high).select(math.inf, result))


def exp(x: Scalar) -> Scalar:
    if not HAS_NEW_POWERS:
        return _cephes_exp(x)
    r = _clamped(x, *_EXP_RANGE[_size(x)])
    n = (r * (1 / math.log(2))).apply("roundeven")
    for term in _LOG_2_TERMS[_size(x)]:
        r = fused(n, -term, r)
    return _scaled(fused(r * r, horner_in_halves(r, _EXP_TAIL[_size(x)]), r) + 1, n)


def _times(x: Scalar, y: Scalar | float) -> Scalar:
    """A product that is never fused with a sum after it."""
    return fused(x, y, -0.0)


def _exact_product(x: Scalar, y: Scalar | float) -> Pair:
    product = _times(x, y)
    return product, fused(x, y, -product)


def _exact_sum(larger: Scalar, smaller: Scalar) -> Pair:
    """Dekker's (1971)."""
    total = larger + smaller
    return total, smaller + (larger - total)


def _split(number: Decimal, like: Scalar) -> tuple[float, float]:
    rounded = float(dtype_of(like.type).type(number))
    return rounded, float(number - Decimal(rounded))


def _log2_of_mantissa(m: Scalar) -> Pair:
    """By the odd series in s = (m - 1) / (m + 1), whose first terms need the extra precision."""
    above, (below, below_low) = m - 1, _exact_sum(m.like(1), m)
    inverse = 1 / below
    guess = _times(above, inverse)
    back, back_low = _exact_product(guess, below)
    remainder = above - back - back_low - _times(guess, below_low)
    s, s_low = _exact_sum(guess, _times(inverse, remainder))

    s2, s2_low = _exact_product(s, s)
    s3, s3_low = _exact_product(s2, s)
    s3_low = fused(s2, s_low * 3, fused(s2_low, s, s3_low))
    (c1, c1_low), (c3, c3_low) = _split(_LINEAR, m), _split(_CUBIC, m)
    linear, linear_low = _exact_product(s, c1)
    linear_low += fused(s_low, c1, s * c1_low)
    rest, rest_low = _exact_product(s3, c3)
    rest_low += _times(s3_low, c3)
    series = horner(s2, _LOG2_TAIL[_size(m)])
    if m.type != F64:
        total, error = _exact_sum(linear, rest)
        rest_low += fused(series, s2 * s3, s3 * c3_low)
        return _exact_sum(total, error + (linear_low + rest_low))

    s5, s5_low = _exact_product(s2, s3)
    s5_low = _times(s3, s2_low) + s5_low + _times(s2, s3_low)
    tail, tail_low = _exact_product(s5, series)
    tail_low = _times(s3, c3_low) + (_times(s5_low, series) + tail_low)
    rest, error = _exact_sum(rest, tail)
    rest_low = tail_low + (rest_low + error)
    total, error = _exact_sum(linear, rest)
    return _exact_sum(total, rest_low + (linear_low + error))


def _exp2(z: Scalar, z_low: Scalar) -> Scalar:
    info = np.finfo(dtype_of(z.type))
    clamped = _clamped(z, int(info.minexp) - 2, int(info.maxexp) + 1)
    z_low = clamped.equals(z).select(z_low, 0)
    n = clamped.apply("roundeven")
    fraction, (c, c_low) = clamped - n, _split(_LOG_2, z)
    r = fraction + z_low
    linear, rest = _exact_product(fraction, c)
    rest = _times(z_low, c) + (_times(fraction, c_low) + rest)
    rest += _times(r * r, horner(r, _EXP2_TAIL[_size(z)]))
    total, error = _exact_sum(z.like(1), linear) if z.type == F64 else (z.like(1), linear)
    return _scaled(total + (error + rest), n)


def power(x: Scalar, y: Scalar) -> Scalar:
    by_libm = flushed(libm("pow", x, y))
    if not HAS_NEW_POWERS:
        return by_libm
    exponent, mantissa = parts(x)
    log, log_low = _log2_of_mantissa(mantissa)
    log, error = _exact_sum(exponent, log)
    log, log_low = _exact_sum(log, log_low + error)
    z, z_low = _exact_product(y, log)
    result = _exp2(*_exact_sum(z, fused(y, log_low, z_low)))
    # A sampler's other powers are 0, 1, infinite or NaN, on which all libraries agree.
    is_regular = (x > 0) & (x < math.inf) & (z.op("math.absf") < math.inf)
    return is_regular.select(result, by_libm)
