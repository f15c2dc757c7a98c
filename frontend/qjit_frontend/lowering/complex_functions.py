"""The complex functions that MLIR has no op for, in terms of those that it has.

The inverse functions follow W. Kahan, "Branch cuts for complex elementary functions" (1987), so
the sign of a zero chooses the side of a cut.
"""

import math
from typing import Any

from qjit_frontend.lowering.arrays import stopped
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import C64, C128, F32, real_type
from qjit_passes.ops import Complex


def create(real: Scalar, imag: Any) -> Scalar:
    return real.complex(imag, C64 if real.type == F32 else C128)


def _times_i(z: Scalar) -> Scalar:
    return create(-z.imag, z.real)


def _over_i(z: Scalar) -> Scalar:
    return create(z.imag, -z.real)


def sign(z: Scalar) -> Scalar:
    size = z.op(Complex.ABS, type=real_type(z.type))
    return size.equals(0).select(0, create(z.real / size, z.imag / size))


def expm1(z: Scalar) -> Scalar:
    grown, half_sine = z.real.apply("expm1"), (z.imag * 0.5).apply("sin")
    real = grown * z.imag.apply("cos") - 2 * half_sine * half_sine
    return create(real, z.real.apply("exp") * z.imag.apply("sin"))


def log1p(z: Scalar) -> Scalar:
    x, y = z.real, z.imag
    far = create(x + 1, y).apply("log")
    is_small = (x * x + y * y) < 0.25
    near = 0.5 * is_small.select(x * (2 + x) + y * y, 0).apply("log1p")
    return create(is_small.select(near, far.real), far.imag)


def exp2(z: Scalar) -> Scalar:
    return (z * math.log(2)).apply("exp")


def log2(z: Scalar) -> Scalar:
    natural = z.apply("log")
    return create(natural.real / math.log(2), natural.imag / math.log(2))


def rsqrt(z: Scalar) -> Scalar:
    return 1 / z.apply("sqrt")


def sinh(z: Scalar) -> Scalar:
    return _over_i(_times_i(z).apply("sin"))


def cosh(z: Scalar) -> Scalar:
    return _times_i(z).apply("cos")


def _root(real: Scalar, imag: Scalar) -> Scalar:
    """Unlike JAX's square root, this one is below the cut when the imaginary part is -0."""
    is_below = imag.like(1).apply("copysign", stopped(imag)) < 0
    root = create(real, is_below.select(-imag, imag)).apply("sqrt")
    return is_below.select(root.op(Complex.CONJ), root)


def _roots(z: Scalar) -> tuple[Scalar, Scalar]:
    """The square roots of 1 - z and 1 + z."""
    return _root(1 - z.real, -z.imag), _root(1 + z.real, z.imag)


def asin(z: Scalar) -> Scalar:
    m, p = _roots(z)
    real = z.real.apply("atan2", m.real * p.real - m.imag * p.imag)
    return create(real, (m.real * p.imag - m.imag * p.real).apply("asinh"))


def acos(z: Scalar) -> Scalar:
    m, p = _roots(z)
    real = 2 * m.real.apply("atan2", p.real)
    return create(real, (p.real * m.imag - p.imag * m.real).apply("asinh"))


def asinh(z: Scalar) -> Scalar:
    return _over_i(asin(_times_i(z)))


def acosh(z: Scalar) -> Scalar:
    m, p = (_root(z.real + shift, z.imag) for shift in (-1, 1))
    real = (m.real * p.real + m.imag * p.imag).apply("asinh")
    return create(real, 2 * m.imag.apply("atan2", p.real))


def atanh(z: Scalar) -> Scalar:
    difference = log1p(z) - log1p(-z)
    return create(difference.real * 0.5, difference.imag * 0.5)


def atan(z: Scalar) -> Scalar:
    return _over_i(atanh(_times_i(z)))


def atan2(y: Scalar, x: Scalar) -> Scalar:
    return _over_i(((x + _times_i(y)) / (x * x + y * y).apply("sqrt")).apply("log"))
