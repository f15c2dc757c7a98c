"""Array operations that several rules share.

A scalar stands for an array of rank 0. Small arrays of known scalars stay lists of scalars, and
indices stay Python ints while they are known: JAX spells `x[i, 0]` and `x.at[0].set(v)` with
several array operations, and none of them should cost a loop.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, OpResult, SSAValue

from qjit_frontend.lowering.engine import Scope
from qjit_passes.ir import generic
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.generic import Operand, read_slice, tabulate
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.sizes import is_static, largest
from qjit_passes.ir.types import element_of, is_array, is_inexact, shape_of, size_of
from qjit_passes.ops import Arith, Gradient, Tensor

Index = int | Scalar
"""A position along an axis: a number, or a value of the type `index`."""

FEW = 16
"""An array with at most this many elements may be handled element by element."""


def value_of(b: Builder, index: Index) -> SSAValue:
    return index.value if isinstance(index, Scalar) else b.index(index)


def plus(first: Index, second: Index) -> Index:
    if isinstance(first, int) and first == 0:
        return second
    return first if isinstance(second, int) and second == 0 else first + second


def times(index: Index, factor: int) -> Index:
    return index if factor == 1 else index * factor


def unravel(flat: Index, shape: Sequence[int]) -> list[Index]:
    """The indices of the element that is number `flat` in row-major order."""
    if not is_static(shape):
        rests = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return [
            0 if size == 1 or isinstance(flat, int) else _digit(flat, rest, size)
            for size, rest in zip(shape, rests, strict=True)
        ]
    if isinstance(flat, int):
        return [int(i) for i in np.unravel_index(flat, shape)]
    indices: list[Index] = []
    for axis, size in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        index = flat.op(Arith.DIVUI, stride) if stride > 1 else flat
        if math.prod(shape[:axis]) > 1:
            index = index.op(Arith.REMUI, size)
        indices.append(index if size > 1 else 0)
    return indices


def _digit(flat: Scalar, stride: Any, size: Any) -> Scalar:
    return flat.op(Arith.DIVUI, largest(stride, 1)).op(Arith.REMUI, largest(size, 1))


def _maker(value: SSAValue) -> str:
    return value.op.name if isinstance(value, OpResult) else ""


def known_elements(b: Builder, array: SSAValue) -> list[SSAValue] | None:
    """The elements of a small array, if they are at hand without a load."""
    if not is_array(array):
        return [array]
    if _maker(array) == Tensor.FROM_ELEMENTS:
        return list(array.owner.operands)  # type: ignore[union-attr]
    data = constant_value(array) if size_of(array) <= FEW else None
    return (
        None if data is None else [b.constant(x, element_of(array)) for x in data.ravel().tolist()]
    )


def element(b: Builder, array: SSAValue, indices: Sequence[Index]) -> SSAValue:
    """One element. The indices must be in range."""
    if not indices:
        return array
    if all(isinstance(index, int) for index in indices) and is_static(shape_of(array)):
        where: Any = tuple(indices)
        if _maker(array) == Tensor.FROM_ELEMENTS:
            flat = np.ravel_multi_index(where, shape_of(array))
            return array.owner.operands[int(flat)]  # type: ignore[union-attr]
        if (data := constant_value(array)) is not None:
            return b.constant(data[where].item(), element_of(array))
    return b.load(array, [value_of(b, index) for index in indices])


def reshape(b: Builder, array: SSAValue, shape: Sequence[int]) -> SSAValue:
    if shape_of(array) == tuple(shape):
        return array
    if not len(shape):
        return element(b, array, [0] * len(shape_of(array)))
    if _maker(array) == Tensor.FROM_ELEMENTS:
        return b.from_elements(list(array.owner.operands), shape)  # type: ignore[union-attr]
    return b.reshape(array, shape)


def positions(b: Builder, domain: Sequence[int]) -> list[Index]:
    """Inside a generic's body: the index along each dimension."""
    return [Scalar(b, generic.position(b, d)) if n != 1 else 0 for d, n in enumerate(domain)]


def from_indices(b: Builder, shape: Sequence[int], make: Callable[..., SSAValue]) -> SSAValue:
    """The array of `make(*indices)`."""
    if math.prod(shape) == 1:
        return reshape(b, make(*[0] * len(shape)), shape)
    return tabulate(b, shape, [], lambda: make(*positions(b, shape)))


def full(b: Builder, shape: Sequence[int], scalar: SSAValue) -> SSAValue:
    return reshape(b, scalar, shape) if math.prod(shape) == 1 else generic.full(b, shape, scalar)


def empty(b: Builder, shape: Sequence[int], type: Attribute) -> SSAValue:
    return b.empty(shape, type) if len(shape) else b.constant(0, type)


def mapped(b: Builder, function: Callable[..., Scalar], *arrays: SSAValue) -> SSAValue:
    """A function of `Scalar`s, applied to arrays whose unit axes broadcast."""

    def apply(*elements: SSAValue) -> SSAValue:
        return function(*[Scalar(b, x) for x in elements]).value

    shapes = [shape_of(array) for array in arrays]
    if all(math.prod(shape) == 1 for shape in shapes):
        return reshape(b, apply(*[reshape(b, array, ()) for array in arrays]), max(shapes))
    return generic.elementwise(b, apply, *arrays)


def broadcast(b: Builder, array: SSAValue, shape: Sequence[int], axes: Sequence[int]) -> SSAValue:
    """An array of `shape`, in which the operand's axes have become `axes`."""
    if size_of(array) == 1:
        return full(b, shape, reshape(b, array, ()))
    sizes = shape_of(array)
    moved = [axis for axis, size in zip(axes, sizes, strict=True) if size != 1]
    if size_of(array) == math.prod(shape) and moved == sorted(moved):
        return reshape(b, array, shape)
    access = tuple(axis if size != 1 else None for axis, size in zip(axes, sizes, strict=True))
    return tabulate(b, shape, [Operand(array, access)], lambda x: x)


def transpose(b: Builder, array: SSAValue, order: Sequence[int]) -> SSAValue:
    shape = shape_of(array)
    axes = [list(order).index(axis) for axis in range(len(shape))]
    return broadcast(b, array, [shape[axis] for axis in order], axes)


def read_window(
    b: Builder,
    array: SSAValue,
    starts: Sequence[Index],
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
) -> SSAValue:
    """The elements of a window, which must fit."""
    if math.prod(shape) == 1:
        return reshape(b, element(b, array, starts), shape)
    if tuple(shape) == shape_of(array) and min(strides or [1]) > 0:
        return array
    return read_slice(b, array, [value_of(b, start) for start in starts], shape, strides)


def write_window(
    b: Builder,
    source: SSAValue,
    array: SSAValue,
    starts: Sequence[Index],
    strides: Sequence[int] | None = None,
) -> SSAValue:
    """The array with a window replaced. The window must fit."""
    if shape_of(source) == shape_of(array):
        return source
    if size_of(source) == 0:
        return array
    offsets = [value_of(b, start) for start in starts]
    if size_of(source) == 1:
        return b.store(reshape(b, source, ()), array, offsets)
    return b.write_slice(source, array, offsets, strides)


def take_row(b: Builder, array: SSAValue, index: Index) -> SSAValue:
    """`array[index]`, for an index in range."""
    shape = shape_of(array)[1:]
    if 0 in shape:
        return b.empty(shape, element_of(array))
    return from_indices(b, shape, lambda *rest: element(b, array, [index, *rest]))


def put_row(b: Builder, row: SSAValue, array: SSAValue, index: Index) -> SSAValue:
    """`array.at[index].set(row)`, for an index in range."""
    shape = shape_of(row)
    return write_window(b, reshape(b, row, (1, *shape)), array, [index, *[0] * len(shape)])


def repeat(
    b: Builder, count: int, inits: Sequence[SSAValue], body: Callable[..., Sequence[SSAValue]]
) -> Sequence[SSAValue]:
    """Runs `carried = body(i, *carried)`, where `i` is an `Index`; as a loop only if it must."""
    if isinstance(count, int) and count < 2:
        return body(0, *inits) if count else inits
    return b.loop(count, inits, lambda i, *carried: body(Scalar(b, i), *carried))


def stopped(x: Scalar) -> Scalar:
    """The same number, with no derivative."""
    return x.op(Gradient.STOP)


def stop_gradient(scope: Scope, array: SSAValue) -> SSAValue:
    return mapped(scope.b, stopped, array) if scope.order and is_inexact(array) else array
