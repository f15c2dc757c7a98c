"""Transcendental functions. Scalars go to the C library; the common ones have vector forms.

Each vector form reduces its argument to a small interval, where a Taylor series converges to
within a few units in the last place, and treats infinities, NaN and subnormals as C does.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, cheb2poly
from scipy.special import erfcx

from qjit_passes.targets.llvm import access, flow
from qjit_passes.targets.llvm.code import Code
from qjit_passes.targets.llvm.terms import BYTES, Term, literal, vector_type

_PURE = "nounwind willreturn memory(none)"
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LARGEST_ANGLE = 1e5  # beyond it, three pieces of pi/2 are too few


class _Format(NamedTuple):
    integer: str
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"double": _Format("i64", 52, 1023, 13, 10), "float": _Format("i32", 23, 127, 7, 4)}


def _helper(stem: str, result: str, arguments: Sequence[Term], body: Callable[..., Term]) -> Term:
    """Calls `body` as a function of its own, which all its users share."""
    caller = arguments[0].code
    unit, lanes = caller.unit, arguments[0].lanes
    type, key = vector_type(result, lanes), (stem, arguments[0].type, lanes)
    if key not in unit.made:
        code = Code(unit)
        parameters = [Term(code, a.type, code.fresh(), lanes) for a in arguments]
        code.line(f"ret {body(*parameters)}")
        unit.made[key] = unit.define(stem, type, code.definition([*map(str, parameters)], _PURE))
    text = caller.assign(f"call {type} {unit.made[key]}({', '.join(map(str, arguments))})")
    return Term(caller, result, text, lanes)


def call_pure(symbol: str, result: str, *arguments: Term) -> Term:
    """A C function of scalars that has no effects, applied to each lane."""
    code, lanes = arguments[0].code, max(argument.lanes for argument in arguments)
    if lanes == 1:
        code.unit.declare(symbol, result, [a.type for a in arguments], _PURE)
        text = code.assign(f"call {result} @{symbol}({', '.join(map(str, arguments))})")
        return Term(code, result, text)

    def each_lane(*vectors: Term) -> Term:
        inner = vectors[0].code
        everywhere = literal(inner, "i64", 0).ramp(lanes, 1)
        types = [*(vector.type for vector in vectors), result]
        *inputs, output = (Term(inner, "ptr", inner.alloca(BYTES[t] * lanes)) for t in types)
        for vector, place in zip(vectors, inputs, strict=True):
            access.store(vector, place, everywhere)

        def one(lane: Term) -> flow.Values:
            scalars = [access.load_term(p, t, lane) for p, t in zip(inputs, types, strict=False)]
            access.store(call_pure(symbol, result, *scalars), output, lane)
            return ()

        flow.counted(inner, lanes, (), one)
        return access.load_term(output, result, everywhere)

    return _helper(
        f"each.{symbol}", result, [argument.widen(lanes) for argument in arguments], each_lane
    )


def _libm(name: str, x: Term, *others: Term) -> Term:
    return call_pure(name + "f" * (x.type == "float"), x.type, x, *others)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to a constant. All but the last are short: their multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
        pieces.append(float(constant // unit * unit))
        constant %= unit
    return [*pieces, float(constant)]


def _bits(x: Term) -> Term:
    return x.cast("bitcast", _FORMATS[x.type].integer)


def _reduce(x: Term, period: Fraction, count: int) -> tuple[Term, Term]:
    """The integer k and the small r for which x = k * period + r."""
    mantissa = _FORMATS[x.type].mantissa
    magic = x.like(1.5 * 2.0**mantissa)  # adding it rounds, and leaves the integer in the low bits
    shifted = x * float(1 / period) + magic
    multiple = shifted - magic
    for piece in _pieces(period, mantissa * 5 // 8, count):
        x -= multiple * piece
    return _bits(shifted) - _bits(magic), x


def _power_of_two(k: Term, type: str) -> Term:
    return ((k + _FORMATS[type].bias) << _FORMATS[type].mantissa).cast("bitcast", type)


def _exponential(x: Term, lowest: float, highest: float) -> tuple[Term, Term]:
    """The k and p for which exp(x) = 2**k * (1 + p), after clamping x. NaN passes through."""
    x = (x < lowest).select(lowest, x)
    k, r = _reduce((x > highest).select(highest, x), _LN2, 2)
    series = [1 / math.factorial(n) for n in range(2, _FORMATS[x.type].exp_terms + 1)]
    return k, r * r * _polynomial(r, series) + r


def _exp(x: Term, halvings: int = 0) -> Term:
    form = _FORMATS[x.type]
    limit = (form.bias + form.mantissa + 2) * math.log(2)
    k, p = _exponential(x, -limit, limit)
    k -= halvings
    half = k >> 1  # in two steps, which overflow and underflow as they should
    return (p + 1) * _power_of_two(half, x.type) * _power_of_two(k - half, x.type)


def _expm1(x: Term) -> Term:
    k, p = _exponential(x, -40, (_FORMATS[x.type].bias + 1.25) * math.log(2))
    half = _power_of_two(k - 1, x.type)
    return (abs(x) < 1e-20).select(x, (half * p + (half - 0.5)) * 2)


def _tanh(x: Term) -> Term:
    k, p = _exponential(abs(x) * 2, 0, 40)
    scale = _power_of_two(k, x.type)
    grown = scale * p + (scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _cosh(x: Term) -> Term:
    half = _exp(abs(x), halvings=1)
    return half + 0.25 / half


def _sinh(x: Term) -> Term:
    half = _exp(abs(x), halvings=1)
    series = [1 / math.factorial(2 * n + 3) for n in range(_FORMATS[x.type].log_terms)]
    small = abs(x) * (x * x * _polynomial(x * x, series)) + abs(x)
    return (abs(x) < 1).select(small, half - 0.25 / half).intrinsic("copysign", x)


def _fitted(
    function: Callable[[float], float], low: float, high: float, degree: int, x: Term
) -> Term:
    points = (low + high) / 2 + (high - low) / 2 * np.cos(np.linspace(0, np.pi, 500))
    values = np.array([*map(function, points)])
    fit = Chebyshev.fit(points, values, degree)
    fit += Chebyshev.fit(points, values - fit(points), degree)  # its own rounding errors
    offset, scale = fit.mapparms()
    return _polynomial(x * float(scale) + float(offset), [*cheb2poly(fit.coef)])


def _erfc_of_size(size: Term) -> Term:
    """Times exp(x**2) (x + 3), it is a smooth function of 1 / (x + 3)."""
    size = (size > 28).select(28, size)
    inverse, degree = 1 / (size + 3), 22 if size.type == "double" else 10
    smooth = _fitted(lambda t: erfcx(1 / t - 3) / t, 1 / 31, 1 / 3, degree, inverse)
    square = size * size
    lost = size.intrinsic("fma", size, -square)  # in rounding, which exp would magnify
    return _exp(-square) * ((1 - lost) * smooth * inverse)


def _erfc(x: Term) -> Term:
    tail = _erfc_of_size(abs(x))
    return x.equals(0).select(1, (x < 0).select(2 - tail, tail))


def _erf(x: Term) -> Term:
    series = [
        2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))
        for n in range(21 if x.type == "double" else 11)
    ]
    small = abs(x) * _polynomial(x * x, series)
    return (abs(x) < 1).select(small, 1 - _erfc_of_size(abs(x))).intrinsic("copysign", x)


def _log(x: Term) -> Term:
    form = _FORMATS[x.type]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = _bits(subnormal.select(x * 2.0**form.mantissa, x))
    k = (bits - _bits(x.like(math.sqrt(0.5)))) >> form.mantissa
    f = (bits - (k << form.mantissa)).cast("bitcast", x.type) - 1
    exponent = k.cast("trunc", "i32").cast("sitofp", x.type)
    exponent = subnormal.select(exponent - form.mantissa, exponent)
    s = f / (f + 2)  # log(1 + f) = 2 atanh(s), and 2s = f - sf
    square = s * s
    rest = square * _polynomial(square, [2 / (2 * n + 3) for n in range(form.log_terms)])
    high, low = _pieces(_LN2, form.mantissa * 5 // 8, 2)
    result = exponent * high + (exponent * low - s * (f - rest) + f)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def _log1p(x: Term) -> Term:
    rounded = x + 1
    result = _log(rounded)
    corrected = result + (x - (rounded - 1)) / rounded
    return x.equals(0).select(x, (abs(result) < math.inf).select(corrected, result))


def _angle(y: Term, x: Term) -> Term:
    """That of a point with no negative coordinate, from an angle of at most pi/8."""
    is_steep = y > x
    low, high = is_steep.select(x, y), is_steep.select(y, x)
    ratio = low.equals(high).select(low.equals(0).select(low, 1), low / high)
    is_far = ratio > math.sqrt(2) - 1
    t = is_far.select((ratio - 1) / (ratio + 1), ratio)
    terms = 22 if x.type == "double" else 9
    small = (
        t * (t * t * _polynomial(t * t, [(-1) ** (n + 1) / (2 * n + 3) for n in range(terms)])) + t
    )
    angle = is_far.select(small + math.pi / 4, small)
    return is_steep.select(math.pi / 2 - angle, angle)


def _atan2(y: Term, x: Term) -> Term:
    angle = _angle(abs(y), abs(x))
    return (_bits(x) < 0).select(math.pi - angle, angle).intrinsic("copysign", y)


def _other_leg(x: Term) -> Term:
    return ((1 - x) * (x + 1)).intrinsic("sqrt")


def _beyond_squares(size: Term, excess: Term) -> Term:
    """log(1 + excess), which is log(2 size) where the square of that would be lost."""
    is_large = size > 2.0 ** (_FORMATS[size.type].mantissa // 2 + 2)
    return _log1p(is_large.select(size - 1, excess)) + is_large.select(size.like(math.log(2)), 0)


def _asinh(x: Term) -> Term:
    excess = abs(x) + x * x / ((x * x + 1).intrinsic("sqrt") + 1)
    return _beyond_squares(abs(x), excess).intrinsic("copysign", x)


def _acosh(x: Term) -> Term:
    result = _beyond_squares(x, (x - 1) + ((x - 1) * (x + 1)).intrinsic("sqrt"))
    return (x < 1).select(math.nan, result)


def _atanh(x: Term) -> Term:
    result = _log1p(abs(x) * 2 / (1 - abs(x))) * 0.5
    return (abs(x) > 1).select(math.nan, result).intrinsic("copysign", x)


def _circular(name: str, x: Term) -> Term:
    wide = x.cast("fpext", "double")

    def series() -> flow.Values:
        k, r = _reduce(wide, _HALF_PI, 3)
        quadrant, square = k + int(name == "cos"), r * r
        count = 8 if x.type == "double" else 5
        odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(count + 1)]
        even = [(-1) ** n / math.factorial(2 * n) for n in range(count + 1)]
        sine, cosine = r * _polynomial(square, odd), _polynomial(square, even)
        is_even = (quadrant & 1).equals(0)
        chosen = is_even.select(sine, cosine)
        if name == "tan":
            return [chosen / is_even.select(cosine, -sine)]
        return [(quadrant & 2).equals(0).select(chosen, -chosen)]

    far = x.code.assign(f"call i1 @llvm.vector.reduce.or({abs(wide) > _LARGEST_ANGLE})")
    (result,) = flow.branch(Term(x.code, "i1", far), lambda: [_libm(name, wide)], series)
    assert isinstance(result, Term)
    return result.cast("fptrunc", x.type)


VECTOR_FORMS: dict[str, Callable[..., Term]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
    "log1p": _log1p,
    "sin": lambda x: _circular("sin", x),
    "tan": lambda x: _circular("tan", x),
    "sinh": _sinh,
    "cosh": _cosh,
    "erf": _erf,
    "cos": lambda x: _circular("cos", x),
    "erfc": _erfc,
    "atan": lambda x: _atan2(x, x.like(1).widen(x.lanes)),
    "atan2": _atan2,
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "acos": lambda x: _atan2(_other_leg(x), x),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}


def apply(name: str, *arguments: Term) -> Term:
    """The function that C calls `name`."""
    given, type = max(x.lanes for x in arguments), arguments[0].type
    if given == 1 or name not in VECTOR_FORMS:
        return _libm(name, *arguments)
    # A short vector is filled up, so that one copy of the function serves every length.
    lanes = given + -given % (arguments[0].code.unit.vector_bytes // BYTES[type])
    picks, vectors = (
        [min(lane, given - 1) for lane in range(lanes)],
        [x.widen(given) for x in arguments],
    )
    full = [x.shuffle(x, picks) if lanes > given else x for x in vectors]
    result = _helper(name, type, full, VECTOR_FORMS[name])
    return result.shuffle(result, range(given)) if lanes > given else result
