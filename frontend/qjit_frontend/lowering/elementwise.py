"""Arithmetic, comparisons and elementary functions: one formula on scalars for each kind of dtype.

Kinds are NumPy's letters: b(ool), i(nt), u(nsigned), f(loat), c(omplex). Where LLVM leaves a
result undefined (division by zero, long shifts), the formulas give XLA's.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import add, and_, invert, mul, neg, or_, sub, truediv, xor
from typing import Any

import numpy as np
from jax import lax
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering import complex_functions
from qjit_frontend.lowering.arrays import mapped, stop_gradient, stopped
from qjit_frontend.lowering.conversion import bitcast, cast, convert
from qjit_frontend.lowering.engine import RULES, Equation, Scope, rule, stored_dtype
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import dtype_of, real_type
from qjit_passes.ops import Arith, Complex, Math

Formula = Callable[..., Scalar]


def _op(name: str) -> Formula:
    return lambda x, *others: x.op(name, *others)


def _function(name: str) -> Formula:
    return lambda x, *others: x.apply(name, *others)


def _compare(predicate: str) -> Formula:
    return lambda x, y: x.compare(predicate, y)


def _width(x: Scalar) -> int:
    return 8 * dtype_of(x.type).itemsize


def _same(x: Scalar) -> Scalar:
    return x


def _division(name: str, by_zero: Formula) -> Formula:
    def formula(x: Scalar, y: Scalar) -> Scalar:
        if constant_value(y.value) not in (None, 0, -1):
            return x.op(name, y)
        undefined = zero = y.equals(0)
        if name.endswith("si"):  # dividing by 1 instead gives the quotient that wraps round
            undefined |= x.equals(-(1 << (_width(x) - 1))) & y.equals(-1)
        return zero.select(by_zero(x), x.op(name, undefined.select(1, y)))

    return formula


def _shift(name: str) -> Formula:
    def formula(x: Scalar, count: Scalar) -> Scalar:
        known = constant_value(count.value)
        if known is not None and 0 <= known < _width(x):
            return x.op(name, count)
        shifted = x.op(name, count.op(Arith.MINUI, _width(x) - 1))
        if name == Arith.SHRSI:
            return shifted
        return count.compare("ult", _width(x)).select(shifted, 0)

    return formula


def _high_product(x: Scalar, y: Scalar) -> Scalar:
    """The upper half of an unsigned product, by long multiplication of halves."""
    half = _width(x) // 2
    mask = (1 << half) - 1

    def high(z: Scalar) -> Scalar:
        return z.op(Arith.SHRUI, half)

    first = high(x) * (y & mask) + high((x & mask) * (y & mask))
    second = (x & mask) * high(y) + (first & mask)
    return high(x) * high(y) + high(first) + high(second)


def _signed_high_product(x: Scalar, y: Scalar) -> Scalar:
    return _high_product(x, y) - (x < 0).select(y, 0) - (y < 0).select(x, 0)


def total_order(x: Scalar) -> Scalar:
    """A signed integer that orders floats as IEEE 754's totalOrder does."""
    bits = bitcast(x, f"i{_width(x) // 8}")
    return bits ^ bits.op(Arith.SHRSI, _width(x) - 1).op(Arith.SHRUI, 1)


def _next_after(x: Scalar, y: Scalar) -> Scalar:
    dtype = dtype_of(x.type)
    bits = bitcast(x, f"i{dtype.itemsize}")
    stepped = bitcast(((x < y) ^ (x > 0)).select(bits - 1, bits + 1), dtype)
    tiny = x.like(float(np.finfo(dtype).smallest_subnormal)).apply("copysign", y)
    moved = x.equals(y).select(y, x.equals(0).select(tiny, stepped))
    return x.compare("uno", y).select(math.nan, moved)


def _lexicographic(relation: str) -> Formula:
    def formula(x: Scalar, y: Scalar) -> Scalar:
        by_imag = x.imag.compare(relation, y.imag)
        return x.real.equals(y.real).select(by_imag, x.real.compare(relation, y.real))

    return formula


def _ordering(relation: str) -> dict[str, Formula]:
    kinds = {"i": f"s{relation}", "bu": f"u{relation}", "f": f"o{relation}"}
    return {k: _compare(p) for k, p in kinds.items()} | {"c": _lexicographic(f"o{relation}")}


def _total_ordering(relation: str) -> dict[str, Formula]:
    def floats(x: Scalar, y: Scalar) -> Scalar:
        return total_order(x).compare(f"s{relation}", total_order(y))

    return _ordering(relation) | {"f": floats}


def _extremum(name: str, relation: str) -> dict[str, Formula]:
    return {
        "if": _function(name),
        "u": _op(f"arith.{name}ui"),
        "b": or_ if name == "max" else and_,
        "c": lambda x, y: _lexicographic(relation)(x, y).select(x, y),
    }


def _logistic(x: Scalar) -> Scalar:
    """In a form whose exponential never overflows, so that its derivative is finite too."""
    positive = x >= 0
    decay = positive.select(-x, x).apply("exp")
    return positive.select(1, decay) / (1 + decay)


def _in_half_turns(name: str) -> Formula:
    return lambda x, *others: x.apply(name, *others) / math.pi


def polynomial(x: Scalar, *coefficients: Scalar) -> Scalar:
    return reduce(lambda total, c: total * x + c, reversed(coefficients))


_LN2 = math.log(2)
_EVERYWHERE = ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh")
_REAL = (
    *("expm1", "log1p", "log2", "exp2", "rsqrt", "sinh", "cosh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2"),
)

_TABLE: dict[str, dict[str, Formula]] = {
    "add": {"iufc": add, "b": or_},
    "add_any": {"iufc": add, "b": or_},
    "sub": {"iufc": sub},
    "mul": {"iufc": mul, "b": and_},
    "mulhi": {"u": _high_product, "i": _signed_high_product},
    "div": {
        "fc": truediv,
        "i": _division(Arith.DIVSI, lambda x: x.like(-1)),
        "u": _division(Arith.DIVUI, lambda x: x.like(-1)),
    },
    "rem": {"i": _division(Arith.REMSI, _same), "u": _division(Arith.REMUI, _same)},
    "neg": {"iufc": neg},
    "square": {"iufc": lambda x: x * x},
    "one_minus_square": {"iufc": lambda x: (1 + x) * (1 - x)},
    "fmuladd": {"iufc": lambda x, y, z: x * y + z},
    "exp2m1": {
        "f": lambda x: (x.op(Math.ABSF) < 1).select((x * _LN2).apply("expm1"), x.apply("exp2") - 1)
    },
    "log2p1": {
        "f": lambda x: (x.op(Math.ABSF) < 0.5).select(
            x.apply("log1p") / _LN2, (x + 1).apply("log2")
        )
    },
    **{f"{name}pi": {"f": _in_half_turns(name)} for name in ("asin", "acos", "atan", "atan2")},
    "polynomial": {"iufc": polynomial},
    "abs": {
        "i": lambda x: x.apply("max", -x),
        "u": _same,
        "f": _op(Math.ABSF),
        "c": lambda x: x.op(Complex.ABS, type=real_type(x.type)),
    },
    "sign": {
        "i": lambda x: x.apply("min", 1).apply("max", -1),
        "u": lambda x: x.op(Arith.MINUI, 1),
        "f": lambda x: (x > 0).select(1, (x < 0).select(-1, stopped(x))),
        "c": complex_functions.sign,
    },
    "max": _extremum("max", "ogt"),
    "min": _extremum("min", "olt"),
    "and": {"biu": and_},
    "or": {"biu": or_},
    "xor": {"biu": xor},
    "not": {"biu": invert},
    "shift_left": {"iu": _shift(Arith.SHLI)},
    "shift_right_logical": {"iu": _shift(Arith.SHRUI)},
    "shift_right_arithmetic": {"iu": _shift(Arith.SHRSI)},
    "population_count": {"iu": _op(Math.CTPOP)},
    "clz": {"iu": _op(Math.CTLZ)},
    "eq": {"biufc": Scalar.equals},
    "ne": {"biu": _compare("ne"), "f": _compare("une"), "c": lambda x, y: ~x.equals(y)},
    **{relation: _ordering(relation) for relation in ("lt", "le", "gt", "ge")},
    "eq_to": {"biu": Scalar.equals, "f": lambda x, y: total_order(x).equals(total_order(y))},
    "lt_to": _total_ordering("lt"),
    "le_to": _total_ordering("le"),
    "is_finite": {"f": lambda x: x.op(Math.ABSF) < math.inf},
    "nextafter": {"f": _next_after},
    "real": {"c": lambda x: x.real},
    "imag": {"c": lambda x: x.imag},
    "conj": {"c": _op(Complex.CONJ), "f": lambda x: complex_functions.create(x, 0)},
    "complex": {"f": complex_functions.create},
    "logistic": {"f": _logistic, "c": lambda x: 1 / (1 + (-x).apply("exp"))},
    **{name: {"f": _function(name)} for name in ("floor", "ceil", "cbrt", "erf")},
    **{name: {"fc": _function(name)} for name in _EVERYWHERE},
    **{name: {"f": _function(name), "c": getattr(complex_functions, name)} for name in _REAL},
}
FORMULAS: dict[tuple[str, str], Formula] = {
    (name, kind): formula
    for name, row in _TABLE.items()
    for kinds, formula in row.items()
    for kind in kinds
}
"""By primitive and kind of dtype."""


def formula_for(name: str, aval: Any) -> Formula:
    return FORMULAS[name, stored_dtype(aval).kind]


def by_formula(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
    name, aval = equation.primitive.name, equation.invars[0].aval
    if equation.params.get("out_dtype") is not None:
        aval = equation.outvars[0].aval
        pairs = zip(operands, equation.invars, strict=True)
        operands = tuple(convert(scope.b, x, atom.aval.dtype, aval.dtype) for x, atom in pairs)
    formula = FORMULAS.get((name, stored_dtype(aval).kind))
    if formula is None:
        raise scope.refusal(f"The operation '{name}' is not supported for the type {aval.dtype}")
    return mapped(scope.b, formula, *operands)


NAMES = tuple(_TABLE)
RULES.update(dict.fromkeys(NAMES, by_formula))


@rule("sign")
def _sign(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue | Values:
    """Versions of JAX differ on whether the sign of a complex number has a derivative."""
    is_complex = equation.outvars[0].aval.dtype.kind == "c"
    return (rules_from_jax(by_formula) if is_complex else by_formula)(scope, equation, array)


@rule("integer_pow")
def _integer_pow(scope: Scope, equation: Equation, base: SSAValue) -> SSAValue:
    exponent = equation.params["y"]

    def power(x: Scalar) -> Scalar:
        factors = []
        for bit in range(abs(exponent).bit_length()):
            x = x * x if bit else x
            if abs(exponent) >> bit & 1:
                factors.append(x)
        result = reduce(mul, factors) if factors else x.like(1)
        return 1 / result if exponent < 0 else result

    return mapped(scope.b, power, base)


@rule("pow")
def _pow(scope: Scope, equation: Equation, base: SSAValue, exponent: SSAValue) -> SSAValue:
    dtype, given = (atom.aval.dtype for atom in equation.invars)

    def power(x: Scalar, y: Scalar) -> Scalar:
        if scope.order and given.kind in "iu":  # the derivative of x**0 is 0, at x = 0 too
            x = y.equals(0).select(1, x)
        return x.apply("pow", cast(y, given, dtype))

    return mapped(scope.b, power, base, exponent)


@rule("round")
def _round(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    away = equation.params["rounding_method"] == lax.RoundingMethod.AWAY_FROM_ZERO
    return mapped(scope.b, _function("round" if away else "roundeven"), array)


@rule("clamp")
def _clamp(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
    aval = equation.outvars[0].aval

    def clamp(low: Scalar, x: Scalar, high: Scalar) -> Scalar:
        result = formula_for("min", aval)(formula_for("max", aval)(x, low), high)
        if not scope.order or aval.dtype.kind != "f":
            return result
        # Unlike a maximum, a clamp has no derivative at a tie.
        result = ((low > x) & (low < high)).select(low, stopped(result))
        return ((x > low) & (x < high)).select(x, (high < x).select(high, result))

    return mapped(scope.b, clamp, *operands)


@rule("select_n")
def _select_n(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
    dtype = equation.invars[0].aval.dtype

    def select(which: Scalar, chosen: Scalar, *others: Scalar) -> Scalar:
        for number, case in enumerate(others, 1):
            reached = which if dtype.kind == "b" else FORMULAS["ge", dtype.kind](which, number)
            chosen = reached.select(case, chosen)
        return chosen

    return mapped(scope.b, select, *operands)


@rule("stop_gradient")
def _stop_gradient(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    return stop_gradient(scope, array)
