"""The types that programs use, and their NumPy counterparts.

Every array has a static shape and is contiguous in row-major order, so a buffer is one pointer.
Integers are signless, as in MLIR: the operations say whether they are signed.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ComplexType, IndexType, IntegerType, MemRefType, TensorType
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute

from qjit_runtime.errors import CompileError

Shape = tuple[int, ...]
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
def tensor_type(shape: Shape, element: Attribute) -> Attribute:
    return TensorType(element, shape)


@lru_cache(maxsize=4096)
def memref_type(shape: Shape, element: Attribute) -> Attribute:
    return MemRefType(element, shape)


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


def shape_of(x: SSAValue | Attribute) -> Shape:
    return tuple([size.data for size in _type(x).shape.data]) if is_array(x) else ()


def size_of(x: SSAValue | Attribute) -> int:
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


def bytes_of(x: SSAValue | Attribute) -> int:
    return size_of(x) * (8 if kind_of(x) == "other" else dtype_of(x).itemsize)


def real_type(element: Attribute) -> Attribute:
    """The type of the parts of a complex number; any other type is its own."""
    return element.element_type if isinstance(element, ComplexType) else element


def with_shape(x: SSAValue | Attribute, shape: Sequence[int]) -> Attribute:
    """The same sort of array, tensor or buffer, with another shape."""
    return (memref_type if is_buffer(x) else tensor_type)(tuple(shape), element_of(x))


def is_supported(x: SSAValue | Attribute) -> bool:
    """Whether it is one of the types that this file describes."""
    shape, element = shape_of(x), element_of(x)
    if is_array(x) and (min(shape, default=0) < 0 or _type(x) != with_shape(x, shape)):
        return False  # it has a size that is not known, or a layout
    return element in _DTYPES or is_handle(element) or is_pointer(element)
