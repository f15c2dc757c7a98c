"""Primitives that move elements about, by a pattern that is known at compile time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import FEW, read_window, reshape, write_window
from qjit_frontend.lowering.conversion import from_index
from qjit_frontend.lowering.engine import Equation, Scope, rule, type_of
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.sizes import is_static, largest
from qjit_passes.ir.types import element_of, shape_of, size_of


def _shape(scope: Scope, equation: Equation) -> tuple[Any, ...]:
    return scope.shape(equation.outvars[0].aval)


@rule("copy", "device_put", "name", "optimization_barrier", "random_clone", "reshard", "stage")
@rule("sharding_constraint", "layout_constraint", "pvary")
def _identity(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    return operands


@rule("reshape", "squeeze")
def _reshape(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    order = equation.params["dimensions"]
    if equation.primitive.name == "reshape" and order is not None:
        array = arrays.transpose(scope.b, array, order)
    return reshape(scope.b, array, _shape(scope, equation))


@rule("transpose")
def _transpose(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    return arrays.transpose(scope.b, array, equation.params["permutation"])


@rule("broadcast_in_dim")
def _broadcast_in_dim(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    axes = equation.params["broadcast_dimensions"]
    return arrays.broadcast(scope.b, array, _shape(scope, equation), axes)


@rule("tile")
def _tile(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    pairs = zip(map(scope.size, equation.params["reps"]), shape_of(array), strict=True)
    shape = [size for pair in pairs for size in pair]
    repeated = arrays.broadcast(scope.b, array, shape, range(1, len(shape), 2))
    return reshape(scope.b, repeated, _shape(scope, equation))


@rule("empty", "empty2")
def _empty(scope: Scope, equation: Equation) -> SSAValue:
    """Zeros, as in XLA: a compiled function never shows what its memory held before."""
    zero = scope.b.constant(0, element_of(type_of(equation.outvars[0].aval)))
    return arrays.full(scope.b, _shape(scope, equation), zero)


@rule("iota")
def _iota(scope: Scope, equation: Equation) -> SSAValue:
    b, shape = scope.b, _shape(scope, equation)
    axis, dtype = equation.params["dimension"], equation.params["dtype"]
    if math.prod(shape) <= FEW:
        return b.array(np.indices(shape)[axis].astype(dtype))
    return arrays.from_indices(b, shape, lambda *at: from_index(b, at[axis], dtype).value)


@rule("slice")
def _slice(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    starts = [*map(scope.size, equation.params["start_indices"])]
    return read_window(scope.b, array, starts, _shape(scope, equation), equation.params["strides"])


@rule("rev")
def _rev(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    shape, axes = _shape(scope, equation), equation.params["dimensions"]
    starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(shape)]
    strides = [-1 if axis in axes else 1 for axis in range(len(shape))]
    return read_window(scope.b, array, starts, shape, strides)


def _along(values: Sequence[int], axis: int, value: int) -> list[int]:
    return [value if d == axis else old for d, old in enumerate(values)]


def _split_at(b: Builder, array: SSAValue, axis: int, sizes: Sequence[int]) -> list[SSAValue]:
    shape = shape_of(array)
    origin = [0] * len(shape)
    return [
        read_window(b, array, _along(origin, axis, end - size), _along(shape, axis, size))
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]


@rule("split")
def _split(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    sizes = [*map(scope.size, equation.params["sizes"])]
    return _split_at(scope.b, array, equation.params["axis"], sizes)


@rule("unstack")
def _unstack(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    b, axis, shape = scope.b, equation.params["axis"], _shape(scope, equation)

    def part(k: int) -> SSAValue:
        return arrays.from_indices(
            b, shape, lambda *at: arrays.element(b, array, [*at[:axis], k, *at[axis:]])
        )

    return [part(k) for k in range(len(equation.outvars))]


def _join(b: Builder, parts: Values, axis: int, shape: Sequence[int]) -> SSAValue:
    parts = [part for part in parts if size_of(part)]
    if math.prod(shape[:axis]) == 1 and is_static(shape):
        known = [
            arrays.known_elements(b, reshape(b, part, ()) if size_of(part) == 1 else part)
            for part in parts
        ]
        if None not in known:
            return b.from_elements([x for elements in known for x in elements or ()], shape)
    joined, offset = b.empty(shape, element_of(parts[0])), 0
    for part in parts:
        joined = write_window(b, part, joined, _along([0] * len(shape), axis, offset))
        offset += shape_of(part)[axis]
    return joined


@rule("concatenate")
def _concatenate(scope: Scope, equation: Equation, *parts: SSAValue) -> SSAValue:
    return _join(scope.b, parts, equation.params["dimension"], _shape(scope, equation))


@rule("stack")
def _stack(scope: Scope, equation: Equation, *parts: SSAValue) -> SSAValue:
    b, axis, shape = scope.b, equation.params["axis"], _shape(scope, equation)
    if len(shape) == 1:
        return b.from_elements(parts, shape)
    return _join(b, [reshape(b, part, _along(shape, axis, 1)) for part in parts], axis, shape)


def _pad_by_sizes(
    b: Builder, array: SSAValue, filler: SSAValue, config: Sequence[tuple[Any, Any, int]]
) -> SSAValue:
    """It grows first, and is cut afterwards."""
    grown, starts, cuts, shape = [], [], [], []
    for size, (low, high, interior) in zip(shape_of(array), config, strict=True):
        spread = size + largest(size - 1, 0) * interior
        grown.append(largest(low, 0) + spread + largest(high, 0))
        starts.append(largest(low, 0))
        cuts.append(largest(-low, 0))
        shape.append(largest(low + spread + high, 0))
    strides = [interior + 1 for *_, interior in config]
    padded = write_window(b, array, arrays.full(b, grown, filler), starts, strides)
    return (
        read_window(b, padded, cuts, shape)
        if any(x != 0 for x in cuts) or shape != grown
        else padded
    )


def pad(
    b: Builder, array: SSAValue, filler: SSAValue, config: Sequence[tuple[int, int, int]]
) -> SSAValue:
    """As `lax.pad`: (low, high, interior) for each axis. A negative amount cuts elements off."""
    if not any(map(any, config)):
        return array
    if not is_static([*shape_of(array), *itertools.chain(*config)]):
        return _pad_by_sizes(b, array, filler, config)
    shape, firsts, counts, starts, strides = [], [], [], [], []
    for size, amounts in zip(shape_of(array), config, strict=True):
        low, high, interior = map(int, amounts)
        stride = interior + 1
        shape.append(low + high + size + max(size - 1, 0) * interior)
        first, end = (max(0, -((low - edge) // stride)) for edge in (0, shape[-1]))
        firsts.append(first)
        counts.append(max(0, min(size, end) - first))
        starts.append(low + first * stride)
        strides.append(stride)
    padded = arrays.full(b, shape, filler)
    if 0 in counts:
        return padded
    return write_window(b, read_window(b, array, firsts, counts), padded, starts, strides)


@rule("pad")
def _pad(scope: Scope, equation: Equation, array: SSAValue, filler: SSAValue) -> SSAValue:
    config: Any = [tuple(map(scope.size, row)) for row in equation.params["padding_config"]]
    if not is_static(interior for *_, interior in config):
        scope.need_static(equation.params["padding_config"], "Padding needs the sizes of its gaps")
    return pad(scope.b, array, filler, config)
