"""The derivatives of scalar ops, for both modes.

A row has a formula for each operand, which multiplies a tangent or an adjoint `t` by the partial
derivative. Under JAX's convention for complex numbers the same formula serves both directions,
unless the op changes type or is not holomorphic; those have a `Linear` pair. At ties and kinks the
results are JAX's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ops import Arith, Complex, Gradient, Math


class Point:
    """An op's operands and result. Only those that a formula asks for have to be taped."""

    def __init__(self, b: Builder, op: Operation, primal: Callable[[SSAValue], SSAValue]) -> None:
        self.op = op
        self._scalar = lambda value: Scalar(b, primal(value))

    @property
    def x(self) -> Scalar:
        return self._scalar(self.op.operands[0])

    @property
    def y(self) -> Scalar:
        return self._scalar(self.op.operands[1])

    @property
    def out(self) -> Scalar:
        return self._scalar(self.op.results[0])


Formula = Callable[[Scalar, Point], Scalar]


class Linear(NamedTuple):
    push: Formula
    pull: Formula


def _same(t: Scalar, _: Point) -> Scalar:
    return t


def _negated(t: Scalar, _: Point) -> Scalar:
    return -t


def _square(x: Scalar) -> Scalar:
    return x * x


def _nonzero(x: Scalar) -> Scalar:
    return x.equals(0).select(1, x)


def _share(mine: Scalar, other: Scalar, out: Scalar) -> Scalar:
    """How much of a minimum or maximum is due to one operand; a tie is split."""
    return mine.equals(out).select(other.equals(out).select(out.like(0.5), 1), 0)


def _sign(x: Scalar) -> Scalar:
    return x.like(1).apply("copysign", x)


def _direction(p: Point) -> Scalar:
    """The derivative of a complex number's modulus."""
    length = _nonzero(p.out)
    return (p.x.real / length).complex(-p.x.imag / length, p.x.type)


def _cast(push: str, pull: str) -> Linear:
    return Linear(
        lambda t, p: t.op(push, type=p.op.results[0].type),
        lambda t, p: t.op(pull, type=p.op.operands[0].type),
    )


_EXTREMUM: tuple[Formula, ...] = (
    lambda t, p: t * _share(p.x, p.y, p.out),
    lambda t, p: t * _share(p.y, p.x, p.out),
)

_ROWS: dict[str, tuple[Formula | Linear | None, ...]] = {
    "arith.addf complex.add": (_same, _same),
    "arith.subf complex.sub": (_same, _negated),
    "arith.negf complex.neg": (_negated,),
    "arith.mulf complex.mul": (lambda t, p: t * p.y, lambda t, p: t * p.x),
    Math.FMA: (lambda t, p: t * p.y, lambda t, p: t * p.x, _same),
    "arith.divf complex.div": (lambda t, p: t / p.y, lambda t, p: -t * p.out / p.y),
    "arith.minimumf arith.maximumf": _EXTREMUM,
    Arith.SELECT: (None, lambda t, p: p.x.select(t, 0), lambda t, p: p.x.select(0, t)),
    Arith.EXTF: (_cast(Arith.EXTF, Arith.TRUNCF),),
    Arith.TRUNCF: (_cast(Arith.TRUNCF, Arith.EXTF),),
    Math.ABSF: (lambda t, p: (p.x >= 0).select(t, -t),),
    Math.COPYSIGN: (lambda t, p: t * _sign(p.x) * _sign(p.y), None),
    "math.sqrt complex.sqrt": (lambda t, p: t * (0.5 / p.out),),
    Math.RSQRT: (lambda t, p: t * (-0.5 * p.out / p.x),),
    Math.CBRT: (lambda t, p: t / (3 * _square(p.out)),),
    "math.powf complex.pow": (
        lambda t, p: t * (p.y * p.x.apply("pow", p.y - 1)),
        lambda t, p: t * (_nonzero(p.x).apply("log") * p.out),
    ),
    "math.exp complex.exp": (lambda t, p: t * p.out,),
    Math.EXP2: (lambda t, p: t * p.out * math.log(2),),
    Math.EXPM1: (lambda t, p: t * p.x.apply("exp"),),
    "math.log complex.log": (lambda t, p: t / p.x,),
    Math.LOG2: (lambda t, p: t / (p.x * math.log(2)),),
    Math.LOG1P: (lambda t, p: t / (1 + p.x),),
    "math.sin complex.sin": (lambda t, p: t * p.x.apply("cos"),),
    "math.cos complex.cos": (lambda t, p: -t * p.x.apply("sin"),),
    "math.tan complex.tan": (lambda t, p: t * (1 + _square(p.out)),),
    Math.ASIN: (lambda t, p: t / (1 - _square(p.x)).apply("sqrt"),),
    Math.ACOS: (lambda t, p: -t / (1 - _square(p.x)).apply("sqrt"),),
    Math.ATAN: (lambda t, p: t / (1 + _square(p.x)),),
    Math.ATAN2: (
        lambda t, p: t * (p.y / (_square(p.x) + _square(p.y))),
        lambda t, p: -t * (p.x / (_square(p.x) + _square(p.y))),
    ),
    Math.SINH: (lambda t, p: t * p.x.apply("cosh"),),
    Math.COSH: (lambda t, p: t * p.x.apply("sinh"),),
    "math.tanh complex.tanh": (lambda t, p: t * (1 + p.out) * (1 - p.out),),
    Math.ASINH: (lambda t, p: t / (_square(p.x) + 1).apply("sqrt"),),
    Math.ACOSH: (lambda t, p: t / (_square(p.x) - 1).apply("sqrt"),),
    Math.ATANH: (lambda t, p: t / (1 + p.x) / (1 - p.x),),
    Math.ERF: (lambda t, p: t * (-_square(p.x)).apply("exp") * (2 / math.sqrt(math.pi)),),
    Complex.CONJ: (lambda t, p: t.apply("conj"),),
    Complex.CREATE: (
        Linear(lambda t, p: t.complex(0, p.op.results[0].type), lambda t, p: t.real),
        Linear(lambda t, p: t.like(0).complex(t, p.op.results[0].type), lambda t, p: -t.imag),
    ),
    Complex.RE: (Linear(lambda t, p: t.real, lambda t, p: t.complex(0, p.op.operands[0].type)),),
    Complex.IM: (
        Linear(lambda t, p: t.imag, lambda t, p: t.like(0).complex(-t, p.op.operands[0].type)),
    ),
    Complex.ABS: (
        Linear(
            lambda t, p: (t * _direction(p)).real,
            lambda t, p: t.complex(0, p.op.operands[0].type) * _direction(p),
        ),
    ),
}

PARTIALS: dict[str, tuple[Linear | None, ...]] = {
    name: tuple(f if f is None or isinstance(f, Linear) else Linear(f, f) for f in row)
    for names, row in _ROWS.items()
    for name in names.split()
}

CONSTANT_RESULTS = frozenset(
    {Gradient.STOP, Math.CEIL, Math.FLOOR, Math.ROUND, Math.ROUNDEVEN, Math.TRUNC}
)
"""Ops whose derivative is zero wherever it exists."""
