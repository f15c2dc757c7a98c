"""The annotations that kernels use, and the machine types that they stand for.

A value is an `int` (64 bits), a `float` (64 bits), a `bool`, a pointer or a vector. Narrow types
exist only in memory and in signatures: they widen when read and narrow when written.
"""

import collections.abc
import functools
import typing
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, NoReturn, TypeVar

from qjit_runtime.kernel.unit import KernelError, current

T = TypeVar("T")


@dataclass(frozen=True)
class Number:
    ir: str
    size: int
    signed: bool = True

    @property
    def is_float(self) -> bool:
        return self.ir in ("double", "float")


INT = Number("i64", 8)
FLOAT = Number("double", 8)
SINGLE = Number("float", 4)
BOOL = Number("i1", 1, signed=False)
BYTE = Number("i8", 1, signed=False)
INT32 = Number("i32", 4)
VOID = Number("void", 0)


@dataclass(frozen=True)
class Vector:
    element: Number
    width: int

    @property
    def ir(self) -> str:
        return f"<{self.width} x {self.element.ir}>"

    @property
    def size(self) -> int:
        return self.width * self.element.size


@dataclass(frozen=True)
class Pointer:
    target: "Type | None"
    """None for untyped memory, which counts in bytes and converts to and from any pointer."""
    ir = "ptr"
    size = 8


@dataclass(frozen=True)
class Signature:
    """The type of a function's address."""

    parameters: tuple["Type", ...]
    result: "Type"
    ir = "ptr"
    size = 8


class Field(NamedTuple):
    offset: int
    type: "Type"
    is_embedded: bool


@dataclass(frozen=True)
class Record:
    """The memory of a `Struct`, laid out as C would."""

    declaration: type
    lanes: int
    is_single: bool

    @property
    def ir(self) -> str:
        return f"[{self.size} x i8]"

    @property
    def fields(self) -> dict[str, Field]:
        return _layout(self)[0]

    @property
    def size(self) -> int:
        return _layout(self)[1]


Type = Number | Vector | Pointer | Signature | Record
ADDRESS = Pointer(None)


def alignment(type: Type) -> int:
    """Vectors need only the alignment of their elements."""
    if isinstance(type, Record):
        return max(alignment(field.type) for field in type.fields.values())
    return type.element.size if isinstance(type, Vector) else type.size


@functools.cache
def _layout(record: Record) -> tuple[dict[str, Field], int]:
    fields, end = {}, 0
    for name, annotation in typing.get_type_hints(record.declaration, include_extras=True).items():
        type, count = resolve(annotation), 1
        default = getattr(record.declaration, name, None)
        if isinstance(default, _Embedded):
            if not isinstance(type, Pointer):
                raise KernelError(f"the embedded field '{name}' must be a Ptr or a Struct")
            type, count = type.target or BYTE, default.count
        offset = end + -end % alignment(type)
        fields[name] = Field(offset, type, isinstance(default, _Embedded))
        end = offset + count * type.size
    return fields, end + -end % max(alignment(field.type) for field in fields.values())


class Struct:
    """The base of records. As in Python, a variable or field of such a type is a reference."""


class _Embedded(NamedTuple):
    count: int  # type: ignore[assignment]


def embedded(count: int = 1) -> Any:
    """Makes a field hold its array or struct itself: `wires: Ptr[int] = embedded(4)`."""
    return _Embedded(count)


class Ptr(Generic[T]):
    """The address of consecutive `T`s. A bare `Ptr` is untyped memory."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...
        def __add__(self, count: int) -> "Ptr[T]": ...
        def __sub__(self, other: Any) -> Any: ...
        def __lt__(self, other: "Ptr[T]") -> bool: ...
        def __le__(self, other: "Ptr[T]") -> bool: ...


if TYPE_CHECKING:
    Vec = Any
else:

    class Vec:
        """A vector of `lanes()` floats."""


NULL: Any = None
Const = Annotated[T, "const"]
"""Marks a parameter that is known during translation. Each value gets its own copy of the code."""

i32 = Annotated[int, INT32]
u16 = Annotated[int, Number("i16", 2, signed=False)]
u8 = Annotated[int, BYTE]
f32 = Annotated[float, Number("float", 4)]

if TYPE_CHECKING:
    Real = float
else:

    class Real:
        """A lane of a `Vec` in memory: a double, unless the library is of single precision."""


_PLAIN: dict[Any, Type] = {
    int: INT,
    float: FLOAT,
    bool: BOOL,
    str: ADDRESS,
    Ptr: ADDRESS,
    None: VOID,
    NoneType: VOID,
    NoReturn: VOID,
}


def is_const(annotation: Any) -> bool:
    return "const" in getattr(annotation, "__metadata__", ())


def _is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def stored(annotation: Any) -> Type:
    """The type of an array's elements: structs lie in the array itself."""
    return (
        Record(annotation, current().lanes, current().is_single)
        if _is_struct(annotation)
        else resolve(annotation)
    )


def resolve(annotation: Any) -> Type:
    """The machine type of a variable, parameter or field."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, Type):
        return annotation
    if origin is Annotated:
        return resolve(arguments[1])
    if origin is Ptr:
        return ADDRESS if arguments[0] is Any else Pointer(stored(arguments[0]))
    if origin is collections.abc.Callable:
        return Signature(tuple(map(resolve, arguments[0])), resolve(arguments[1]))
    if origin in (UnionType, typing.Union):  # for the type checker's sake: the first decides
        return resolve(arguments[0])
    if annotation is Vec:
        return vector_of(FLOAT, current().lanes)
    if annotation is Real:
        return vector_of(FLOAT, 1).element
    if _is_struct(annotation):
        return Pointer(stored(annotation))
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    raise KernelError(f"{annotation!r} is not a kernel type")


def widened(type: Type) -> Type:
    """The type of the value that reading a `type` gives."""
    if isinstance(type, Number) and type not in (BOOL, VOID):
        return FLOAT if type.is_float else INT
    return type


def element_of(type: Type) -> Type:
    return type.element if isinstance(type, Vector) else type


def vector_of(element: Number, width: int) -> Vector:
    """In a library of single precision, that is what all vectors of floats compute in."""
    return Vector(SINGLE if element.is_float and current().is_single else element, width)


def shaped_like(type: Type, element: Number) -> Type:
    return vector_of(element, type.width) if isinstance(type, Vector) else element


def holds_floats(type: Type) -> bool:
    return element_of(type) in (FLOAT, SINGLE)
