"""`sort` and `top_k`: a stable merge sort finds the order, and a gather applies it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, element, from_indices, mapped, reshape, stopped
from qjit_frontend.lowering.conversion import cast, from_index
from qjit_frontend.lowering.elementwise import total_order
from qjit_frontend.lowering.engine import Equation, Scope, rule, stored_dtype
from qjit_frontend.lowering.reductions import around
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import I64, shape_of
from qjit_passes.ops import Arith


def _rank(dtype: np.dtype, x: Scalar) -> Scalar:
    """A signed integer in the same order as the real number x."""
    if dtype.kind == "f":
        return total_order(stopped(x))
    if dtype.kind == "b":
        return cast(x, dtype, np.int8)
    return x ^ (1 << (8 * dtype.itemsize - 1)) if dtype.kind == "u" else x


def _sort_keys(b: Builder, array: SSAValue, dtype: np.dtype) -> list[SSAValue]:
    """Signed integers that sort as the elements do: both zeros are equal, and NaNs come last."""

    def of_float(x: Scalar) -> Scalar:
        x = x.equals(0).select(0, x.equals(x).select(x, math.nan))
        return _rank(np.dtype(float), x)

    if dtype.kind == "c":
        return [
            mapped(b, lambda z: of_float(z.real), array),
            mapped(b, lambda z: of_float(z.imag), array),
        ]
    return [mapped(b, of_float if dtype.kind == "f" else partial(_rank, dtype), array)]


def _merge_sort(scope: Scope, *keys: SSAValue) -> Values:
    """The order along the middle axis of three, comparing by one key after another."""
    b = scope.b
    outer, length, inner = shape = shape_of(keys[0])

    def sort_line(number: Index, orders: SSAValue) -> Values:
        i, j = arrays.unravel(number, (outer, inner))

        def precedes(first: SSAValue, second: SSAValue) -> Scalar:
            verdict = None
            for key in reversed(keys):
                x, y = (Scalar(b, element(b, key, [i, _index(b, k), j])) for k in (first, second))
                verdict = x < y if verdict is None else x.equals(y).select(verdict, x < y)
            assert verdict is not None
            return verdict

        def merge_runs(_: Index, run: SSAValue, order: SSAValue) -> Values:
            """Merges each pair of sorted runs of that length."""
            width = Scalar(b, run)

            def merge_pair(pair: SSAValue, merged: SSAValue) -> Values:
                start = Scalar(b, pair) * (width * 2)
                middle, end = ((start + width * n).apply("min", length) for n in (1, 2))

                def take(k: SSAValue, merged: SSAValue, taken: SSAValue) -> Values:
                    left, right = Scalar(b, taken) + start, middle + k - taken
                    x, y = (
                        element(b, order, [at.apply("min", length - 1)]) for at in (left, right)
                    )
                    from_right = (left >= middle) | ((right < end) & precedes(y, x))
                    merged = b.store(from_right.select(y, x).value, merged, [(start + k).value])
                    return merged, from_right.select(taken, Scalar(b, taken) + 1).value

                return b.loop((end - start).value, [merged, b.index(0)], take)[:1]

            pairs = (width * 2 + (length - 1)) / (width * 2)
            (merged,) = b.loop(pairs.value, [b.empty([length], I64)], merge_pair)
            return (width * 2).value, merged

        start = from_indices(b, [length], lambda k: from_index(b, k, np.int64).value)
        _, order = arrays.repeat(b, _doublings(b, length), [b.index(1), start], merge_runs)
        return [arrays.write_window(b, reshape(b, order, (1, length, 1)), orders, [i, 0, j])]

    return arrays.repeat(b, outer * inner, [b.empty(shape, I64)], sort_line)


def _doublings(b: Builder, length: Any) -> Any:
    """How often a run of one must be doubled to reach a length."""
    if isinstance(length, int):
        return (length - 1).bit_length()

    def count(k: SSAValue, found: SSAValue) -> Values:
        is_short = Scalar(b, b.value(Arith.SHLI, [b.index(1), k])) < length
        return [is_short.select(Scalar(b, k) + 1, found).value]

    return b.loop(62, [b.index(0)], count)[0]


def _index(b: Builder, value: SSAValue) -> Scalar:
    return Scalar(b, b.index(value))


def _order(scope: Scope, keys: Values, axis: int) -> SSAValue:
    """For each place, the position along the axis of the element that belongs there."""
    b, shape = scope.b, shape_of(keys[0])
    lines = [reshape(b, key, around(shape, axis)) for key in keys]
    types = types_of(lines)
    function = scope.define("merge_sort", types, _merge_sort, ("merge_sort", *types), order=0)
    return reshape(b, b.call(function, lines)[0], shape)


def _permuted(
    b: Builder, array: SSAValue, order: SSAValue, axis: int, shape: Sequence[int]
) -> SSAValue:
    def read(*at: Index) -> SSAValue:
        return element(b, array, [*at[:axis], _index(b, element(b, order, at)), *at[axis + 1 :]])

    return from_indices(b, shape, read)


@rule("sort")
def _sort(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    b, axis = scope.b, equation.params["dimension"]
    keys = [
        key
        for array, atom in zip(
            operands[: equation.params["num_keys"]], equation.invars, strict=False
        )
        for key in _sort_keys(b, array, stored_dtype(atom.aval))
    ]
    order = _order(scope, keys, axis)
    return [_permuted(b, array, order, axis, shape_of(array)) for array in operands]


@rule("top_k")
def _top_k(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    b = scope.b
    values, positions = (variable.aval for variable in equation.outvars)
    axis = equation.params.get("axis", -1) % values.ndim
    order = _order(scope, [mapped(b, lambda x: ~_rank(values.dtype, x), array)], axis)

    def position(*at: Index) -> SSAValue:
        return cast(Scalar(b, element(b, order, at)), np.int64, positions.dtype).value

    return _permuted(b, array, order, axis, values.shape), from_indices(b, values.shape, position)
