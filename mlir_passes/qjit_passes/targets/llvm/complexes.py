"""Rules for the `complex` dialect, in real arithmetic that neither overflows nor cancels early."""

import math

from qjit_passes.ops import Complex
from qjit_passes.targets.llvm.elementary import apply
from qjit_passes.targets.llvm.scalars import enter_formulas
from qjit_passes.targets.llvm.terms import Pair, Term


def _product(x: Term, y: Term) -> Term:
    return x.binary("fmul", y)


def _multiply(z: Pair, w: Pair) -> Pair:
    # Fusing one of the imaginary part's products would leave z * conj(z) not quite real.
    return Pair(z.re * w.re - z.im * w.im, _product(z.re, w.im) + _product(z.im, w.re))


def _is_zero(z: Pair) -> Term:
    return z.re.equals(0) & z.im.equals(0)


def _is_infinite(z: Pair) -> Term:
    return abs(z.re).equals(math.inf) | abs(z.im).equals(math.inf)


def _divide(z: Pair, w: Pair) -> Pair:
    """Smith's algorithm, with C's results for a zero or infinite divisor."""
    wide = abs(w.re) >= abs(w.im)
    large, small = wide.select(w, Pair(w.im, w.re))
    first, second = wide.select(z, Pair(z.im, z.re))
    ratio = _is_infinite(w).select(0, small / large)
    scale = small * ratio + large
    scale = _is_infinite(w).select(large, scale)
    imaginary = (second - _product(first, ratio)) / scale
    quotient = Pair((second * ratio + first) / scale, wide.select(imaginary, -imaginary))
    return _is_zero(w).select(Pair(z.re / w.re, z.im / w.re), quotient)


def _sides(z: Pair) -> tuple[Term, Term]:
    """The larger magnitude of the two parts, and the smaller one's ratio to it."""
    x, y = abs(z.re), abs(z.im)
    large, small = (x > y).select(Pair(x, y), Pair(y, x))
    return large, large.equals(small).select((large > 0).cast("uitofp", x.type), small / large)


def _modulus(z: Pair) -> Term:
    large, ratio = _sides(z)
    return _is_infinite(z).select(math.inf, large * (ratio * ratio + 1).intrinsic("sqrt"))


def _scaled(size: Term, factor: Term) -> Term:
    """A product in which an exact zero factor wins over an infinite size."""
    return factor.equals(0).select(factor, size * factor)


def _exp(z: Pair) -> Pair:
    size = apply("exp", z.re)
    return Pair(size * apply("cos", z.im), _scaled(size, apply("sin", z.im)))


def _log(z: Pair) -> Pair:
    large, ratio = _sides(z)
    size = apply("log", large) + apply("log1p", ratio * ratio) * 0.5
    return Pair(size, apply("atan2", z.im, z.re))


def _power(z: Pair, w: Pair) -> Pair:
    zero, one = z.re.like(0), z.re.like(1)
    result = _exp(_multiply(w, _log(z)))
    result = (_is_zero(z) & (w.re > 0) & w.im.equals(0)).select(Pair(zero, zero), result)
    return (_is_zero(w) | (z.re.equals(1) & z.im.equals(0))).select(Pair(one, zero), result)


def _sqrt(z: Pair) -> Pair:
    large = (abs(z.re) * 0.5 + _modulus(z) * 0.5).intrinsic("sqrt")
    small = _is_zero(z).select(0, abs(z.im) / (large * 2))
    small = abs(z.im).equals(math.inf).select(math.inf, small)
    re, im = (z.re >= 0).select(Pair(large, small), Pair(small, large))
    return Pair(re, (z.im < 0).select(-im, im))


def _sin(z: Pair) -> Pair:
    sine, cosine = apply("sin", z.re), apply("cos", z.re)
    return Pair(_scaled(apply("cosh", z.im), sine), apply("sinh", z.im) * cosine)


def _cos(z: Pair) -> Pair:
    sine, cosine = apply("sin", z.re), apply("cos", z.re)
    return Pair(apply("cosh", z.im) * cosine, _scaled(apply("sinh", z.im), -sine))


def _tanh(z: Pair) -> Pair:
    """The addition formula, arranged so that no part of it overflows."""
    h, t, c = apply("tanh", z.re), apply("tan", z.im), apply("cosh", z.re)
    scale = (h * t) * (h * t) + 1
    return Pair(h * (t * t + 1) / scale, t / c / c / scale)


def _tan(z: Pair) -> Pair:
    turned = _tanh(Pair(z.im, z.re))
    return Pair(turned.im, turned.re)


enter_formulas(
    {
        Complex.CREATE: Pair,
        Complex.RE: lambda z: z.re,
        Complex.IM: lambda z: z.im,
        Complex.CONJ: lambda z: Pair(z.re, -z.im),
        Complex.NEG: lambda z: Pair(-z.re, -z.im),
        Complex.ADD: lambda z, w: Pair(z.re + w.re, z.im + w.im),
        Complex.SUB: lambda z, w: Pair(z.re - w.re, z.im - w.im),
        Complex.MUL: _multiply,
        Complex.DIV: _divide,
        Complex.ABS: _modulus,
        Complex.EXP: _exp,
        Complex.LOG: _log,
        Complex.POW: _power,
        Complex.SQRT: _sqrt,
        Complex.SIN: _sin,
        Complex.COS: _cos,
        Complex.TAN: _tan,
        Complex.TANH: _tanh,
    }
)
