"""The types that programs use, and their NumPy counterparts.

Every array is contiguous in row-major order, so a buffer is one pointer, with a number for each of
its sizes that is known only at run time.
Integers are signless, as in MLIR: the operations say whether they are signed.
"""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ComplexType,
    IndexType,
    IntegerType,
    MemRefType,
    TensorType,
)
from xdsl.ir import Attribute, OpResult, ParametrizedAttribute, SSAValue, TypeAttribute

from qjit_passes.ir import sizes
from qjit_passes.ops import Arith, Linalg, Memory, MemRef, Tensor
from qjit_runtime.errors import CompileError

Shape = tuple[Any, ...]
"""An `int` or a `Size` for each axis."""
Kind = Literal["int", "float", "complex", "other"]

I1, I8, I16, I32, I64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
F32, F64 = builtin.f32, builtin.f64
C64, C128 = ComplexType(F32), ComplexType(F64)
INDEX = IndexType()

_ELEMENTS: dict[np.dtype, Attribute] = {
    np.dtype(np.bool_): I1,
    **{np.dtype(f"{sign}{t.bitwidth // 8}"): t for sign in "ui" for t in (I8, I16, I32, I64)},
    np.dtype(np.float32): F32,
    np.dtype(np.float64): F64,
    np.dtype(np.complex64): C64,
    np.dtype(np.complex128): C128,
}
_DTYPES = {element: dtype for dtype, element in _ELEMENTS.items()} | {INDEX: np.dtype(np.int64)}
_POLYNOMIAL = {Arith.ADDI: operator.add, Arith.SUBI: operator.sub, Arith.MULI: operator.mul}
_DEEPEST_SIZE = 12
_KINDS: dict[type, Kind] = {
    IntegerType: "int",
    IndexType: "int",
    builtin.Float32Type: "float",
    builtin.Float64Type: "float",
    ComplexType: "complex",
}


class Handle(ParametrizedAttribute, TypeAttribute):
    """Base of the types of mutable run-time objects, such as a tape or a quantum register."""


def element_type(dtype: DTypeLike) -> Attribute:
    """The scalar type that holds values of a NumPy dtype."""
    try:
        return _ELEMENTS[np.dtype(dtype)]
    except (KeyError, TypeError):
        raise CompileError(f"The type {dtype} is not supported") from None


@lru_cache(maxsize=4096)
def _array_type(kind: Any, shape: tuple[int, ...], element: Attribute) -> Attribute:
    return kind(element, shape)


def _written(shape: Shape) -> tuple[int, ...]:
    """Any size but an integer is `?`."""
    if {int}.issuperset(map(type, shape)):
        return shape
    return tuple(int(size) if isinstance(size, Integral) else DYNAMIC_INDEX for size in shape)


def tensor_type(shape: Shape, element: Attribute) -> Attribute:
    return _array_type(TensorType, _written(shape), element)


def memref_type(shape: Shape, element: Attribute) -> Attribute:
    return _array_type(MemRefType, _written(shape), element)


def pointer_type() -> Attribute:
    # Few programs have raw pointers, and xDSL's `llvm` dialect is slow to import.
    from xdsl.dialects.llvm import LLVMPointerType

    return LLVMPointerType()


def value_type(shape: Sequence[int], dtype: DTypeLike) -> Attribute:
    """The type of an array before bufferization: a scalar for rank 0, else a tensor."""
    element = element_type(dtype)
    return tensor_type(tuple(shape), element) if len(shape) else element


def _type(x: SSAValue | Attribute) -> Any:
    return getattr(x, "_type", x)  # `isinstance` is slow on xDSL's abstract classes


def is_tensor(x: SSAValue | Attribute) -> bool:
    return type(_type(x)) is TensorType


def is_buffer(x: SSAValue | Attribute) -> bool:
    return type(_type(x)) is MemRefType


def is_array(x: SSAValue | Attribute) -> bool:
    return type(_type(x)) in (TensorType, MemRefType)


def is_handle(x: SSAValue | Attribute) -> bool:
    return Handle in type(_type(x)).__mro__


def is_pointer(x: SSAValue | Attribute) -> bool:
    return _type(x).name == "llvm.ptr"


def is_mutable(x: SSAValue | Attribute) -> bool:
    """Whether the value stands for memory, which has contents and an owner."""
    kind = type(_type(x))
    return kind is MemRefType or Handle in kind.__mro__


def _written_shape(x: SSAValue | Attribute) -> tuple[int, ...]:
    return tuple([size.data for size in _type(x).shape.data]) if is_array(x) else ()


def dynamic_axes(x: SSAValue | Attribute) -> list[int]:
    return [axis for axis, size in enumerate(_written_shape(x)) if size == DYNAMIC_INDEX]


def is_dynamic(x: SSAValue | Attribute) -> bool:
    return DYNAMIC_INDEX in _written_shape(x)


class Extent(NamedTuple):
    """An atom of a `Size`: the length of one axis of an array."""

    array: Any
    axis: int


def _size_in(value: SSAValue, depth: int = _DEEPEST_SIZE) -> Any:
    """An `index` as the polynomial that computes it."""
    op: Any = value.owner
    name = op.name if type(value) is OpResult and depth else ""
    if name == Arith.CONSTANT:
        return op.properties["value"].value.data
    if name in (Tensor.DIM, MemRef.DIM):
        return shape_of(op.operands[0])[_size_in(op.operands[1])]
    if name in _POLYNOMIAL or name in sizes.NODES:
        first, second = (_size_in(operand, depth - 1) for operand in op.operands)
        return (
            _POLYNOMIAL[name](first, second)
            if name in _POLYNOMIAL
            else sizes.node(name, first, second)
        )
    return sizes.atom(value)


def _origin(array: Any) -> Any:
    """The array of which this is a later version."""
    while type(array) is OpResult:
        op = array.op
        if op.name == Linalg.GENERIC:
            array = op.operands[array.index - len(op.results)]
        elif op.name in (Tensor.INSERT, Tensor.INSERT_SLICE):
            array = op.operands[1]
        else:
            break
    return array


def given_sizes(array: Any) -> Sequence[SSAValue] | None:
    """The sizes for its dynamic axes that were given to the op which made an array."""
    name = array.op.name if type(array) is OpResult else ""
    if (
        name == Tensor.RESHAPE
        and getattr(array.op.operands[1].owner, "name", "") == Tensor.FROM_ELEMENTS
    ):
        return [array.op.operands[1].owner.operands[axis] for axis in dynamic_axes(array)]
    if name in (Tensor.EMPTY, MemRef.ALLOC, Memory.ZEROS, Memory.RESHAPE):
        return array.op.operands[name == Memory.RESHAPE :]
    return None


def shape_of(x: SSAValue | Attribute) -> Shape:
    """The dynamic sizes of a type, unlike those of a value, can be compared but not computed."""
    shape: Any = _written_shape(x)
    if DYNAMIC_INDEX not in shape:
        return shape
    shape, axes = list(shape), dynamic_axes(x)
    given = given_sizes(origin := _origin(x))
    for k, axis in enumerate(axes):
        size = _size_in(given[k]) if given else sizes.atom(Extent(origin, axis))
        shape[axis] = sizes.atom(given[k]) if given and type(size) is int else size
    return tuple(shape)


def size_of(x: SSAValue | Attribute) -> Any:
    return math.prod(shape_of(x))


def element_of(x: SSAValue | Attribute) -> Attribute:
    return _type(x).element_type if is_array(x) else _type(x)


def kind_of(x: SSAValue | Attribute) -> Kind:
    """What sort of number a scalar is, or an array holds."""
    return _KINDS.get(type(element_of(x)), "other")


def is_inexact(x: SSAValue | Attribute) -> bool:
    return kind_of(x) in ("float", "complex")


def dtype_of(x: SSAValue | Attribute) -> np.dtype:
    """The NumPy dtype with the same layout; integers come out signed."""
    return _DTYPES[element_of(x)]


def bytes_of(x: SSAValue | Attribute) -> Any:
    return size_of(x) * (8 if kind_of(x) == "other" else dtype_of(x).itemsize)


def real_type(element: Attribute) -> Attribute:
    """The type of the parts of a complex number; any other type is its own."""
    return element.element_type if isinstance(element, ComplexType) else element


def with_shape(x: SSAValue | Attribute, shape: Sequence[int]) -> Attribute:
    """The same sort of array, tensor or buffer, with another shape."""
    return (memref_type if is_buffer(x) else tensor_type)(tuple(shape), element_of(x))


def is_supported(x: SSAValue | Attribute) -> bool:
    """Whether it is one of the types that this file describes."""
    element = element_of(x)
    if is_array(x) and _type(x) != with_shape(x, _written_shape(x)):
        return False  # it has a layout
    return element in _DTYPES or is_handle(element) or is_pointer(element)
