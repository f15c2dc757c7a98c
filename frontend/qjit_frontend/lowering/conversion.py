"""Conversions between element types, by value and by bits."""

from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import call_with_rules
from qjit_frontend.lowering.arrays import Index, element, from_indices, mapped
from qjit_frontend.lowering.engine import Equation, Scope, rule, stored_dtype
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import element_type
from qjit_passes.ops import Arith, Math

_SIGNED = np.dtype(np.int64)


def _part(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype


def cast(x: Scalar, source: Any, target: Any) -> Scalar:
    """A scalar of the dtype `source` as one of `target`, as `lax.convert_element_type` makes it."""
    source, target = np.dtype(source), np.dtype(target)
    type = element_type(target)
    if type == x.type:
        return x
    if (
        source.kind in "iu"
        and target.kind != "b"
        and (known := constant_value(x.value)) is not None
    ):
        number = np.array(known).astype(source).astype(target)
        return x.like(x.builder.constant(number.item(), type))
    if target.kind == "c":
        real = cast(x, source, _part(target))
        imag = cast(x.imag, _part(source), _part(target)) if source.kind == "c" else 0
        return real.complex(imag, type)
    if source.kind == "c":
        return cast(x.real, _part(source), target)
    if target.kind == "b":
        return x.compare("une" if source.kind == "f" else "ne", 0)
    widens = source.kind == "b" or source.itemsize < target.itemsize
    if source.kind == target.kind == "f":
        name = "extf" if widens else "truncf"
    elif source.kind == "f":
        name = "fptosi" if target.kind == "i" else "fptoui"
    elif target.kind == "f":
        name = "sitofp" if source.kind == "i" else "uitofp"
    else:
        name = ("extsi" if source.kind == "i" else "extui") if widens else "trunci"
    return x.op(f"arith.{name}", type=type)


def convert(b: Builder, array: SSAValue, source: Any, target: Any) -> SSAValue:
    """`cast` for each element."""
    if element_type(source) == element_type(target):
        return array
    return mapped(b, lambda x: cast(x, source, target), array)


def from_index(b: Builder, index: Index, dtype: Any) -> Scalar:
    return cast(Scalar(b, b.i64(index if isinstance(index, int) else index.value)), _SIGNED, dtype)


def to_index(b: Builder, value: SSAValue, dtype: np.dtype) -> Index:
    """An integer of any dtype as an index; one too large for that becomes the largest."""
    largest = np.iinfo(_SIGNED).max
    known = constant_value(value)
    if known is not None:
        return min(int(np.array(known).astype(dtype)), largest)
    wide = cast(Scalar(b, value), dtype, _SIGNED)
    if dtype == np.uint64:
        wide = wide.op(Arith.MINUI, largest)
    return Scalar(b, b.index(wide.value))


def bitcast(x: Scalar, target: Any) -> Scalar:
    """The same bits as a scalar of another dtype of equal size."""
    type = element_type(target)
    return x if x.type == type else x.op(Arith.BITCAST, type=type)


@rule("convert_element_type")
def _convert_element_type(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    source, target = (stored_dtype(a.aval) for a in (*equation.invars, *equation.outvars))
    return convert(scope.b, array, source, target)


@rule("bitcast_convert_type")
def _bitcast_convert_type(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    """Between sizes, the narrow side has one more axis, with the low bits first."""
    b, shape = scope.b, equation.outvars[0].aval.shape
    source, target = (stored_dtype(a.aval) for a in (*equation.invars, *equation.outvars))
    if source.itemsize == target.itemsize:
        return mapped(b, lambda x: bitcast(x, target), array)
    old, new = np.dtype(f"u{source.itemsize}"), np.dtype(f"u{target.itemsize}")

    def bits(*indices: Index) -> Scalar:
        return bitcast(Scalar(b, element(b, array, indices)), old)

    def split(*indices: Index) -> SSAValue:
        shift = from_index(b, indices[-1] * (8 * new.itemsize), old)
        return bitcast(cast(bits(*indices[:-1]).op(Arith.SHRUI, shift), old, new), target).value

    def join(*indices: Index) -> SSAValue:
        whole = cast(bits(*indices, 0), old, new)
        for k in range(1, new.itemsize // old.itemsize):
            whole |= cast(bits(*indices, k), old, new).op(Arith.SHLI, 8 * old.itemsize * k)
        return bitcast(whole, target).value

    return from_indices(b, shape, split if new.itemsize < old.itemsize else join)


@rule("reduce_precision")
def _reduce_precision(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue | Values:
    """Rounds to fewer bits, ties to even; what is then subnormal becomes zero."""
    dtype, params = equation.outvars[0].aval.dtype, equation.params
    info = np.finfo(dtype)
    dropped = info.nmant - params["mantissa_bits"]
    narrows = params["exponent_bits"] < info.nexp
    if dropped <= 0 and not narrows:  # as `jax.checkpoint` uses it, to keep XLA from merging code
        return array

    def rounded(x: Scalar) -> Scalar:
        y = x
        if dropped > 0:
            bits = bitcast(x, f"u{dtype.itemsize}")
            bits += (bits.op(Arith.SHRUI, dropped) & 1) + ((1 << (dropped - 1)) - 1)
            y = bitcast(bits & -(1 << dropped), dtype)
        if narrows:
            size, bias = y.op(Math.ABSF), (1 << (params["exponent_bits"] - 1)) - 1
            size = (size < 2.0 ** (1 - bias)).select(0, size)
            y = (size >= 2.0 ** (bias + 1)).select(np.inf, size).apply("copysign", x)
        return x.equals(x).select(y, x)

    return call_with_rules(scope, equation, [array], lambda s, _, x: mapped(s.b, rounded, x))
