"""Attributes, constants and locations as plain Python values."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import BytesAttr, DenseArrayBase, FloatAttr, IntAttr, IntegerAttr
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from qjit_passes.ir.types import I1, I64, dtype_of, kind_of, real_type, shape_of
from qjit_passes.ops import Arith, Complex, Memory
from qjit_runtime.errors import CompileError

CONSTANT_OPS = frozenset({Arith.CONSTANT, Complex.CONSTANT, Memory.CONSTANT})


class Symbol(str):
    """The name of a function, where it is used as an attribute."""


@lru_cache(maxsize=4096, typed=True)
def to_attribute(value: Any) -> Attribute:
    """An attribute for a bool, an int, a string, a `Symbol` or a tuple of ints."""
    if isinstance(value, Symbol):
        return builtin.SymbolRefAttr(str(value))
    if isinstance(value, str):
        return builtin.StringAttr(value)
    if isinstance(value, tuple):
        return DenseArrayBase(I64, BytesAttr(np.array(value, dtype=np.int64).tobytes()))
    return IntegerAttr(int(value), I1 if isinstance(value, bool) else I64)


def _integer(attribute: IntegerAttr) -> int:
    return bool(attribute.value.data) if attribute.type == I1 else attribute.value.data


def _elements(attribute: builtin.DenseIntOrFPElementsAttr) -> np.ndarray:
    dtype = dtype_of(attribute.type)
    flat = np.frombuffer(attribute.data.data, np.int8 if dtype == np.bool_ else dtype)
    return flat.astype(dtype, copy=False).reshape(shape_of(attribute.type))


_INTEGER_CODES: dict[int, Any] = {8: "b", 16: "h", 32: "i", 64: "q"}
_READERS: dict[type, Callable[[Any], Any]] = {
    builtin.StringAttr: lambda a: a.data,
    builtin.SymbolRefAttr: lambda a: Symbol(a.root_reference.data),
    IntegerAttr: _integer,
    FloatAttr: lambda a: a.value.data,
    DenseArrayBase: lambda a: tuple(
        memoryview(a.data.data).cast(_INTEGER_CODES[a.elt_type.bitwidth])
    ),
    builtin.DenseIntOrFPElementsAttr: _elements,
    builtin.ArrayAttr: lambda a: tuple(_READERS[type(item)](item) for item in a.data),
}


def attribute(op: Operation, name: str, default: Any = None) -> Any:
    """An attribute or property of an op, as a Python value."""
    found = op.get_attr_or_prop(name)
    return default if found is None else _READERS[type(found)](found)


def set_attributes(op: Operation, **values: Any) -> None:
    op.attributes.update({name: to_attribute(value) for name, value in values.items()})


def symbols(op: Operation) -> Iterator[str]:
    """The functions that an op names."""
    for value in (*op.properties.values(), *op.attributes.values()):
        if type(value) is builtin.SymbolRefAttr:
            yield value.root_reference.data


def scalar_attribute(value: Any, type: Any) -> Attribute:
    """The `value` of a scalar constant. An integer wraps round to fit its type."""
    kind = kind_of(type)
    if kind == "complex":
        parts = (complex(value).real, complex(value).imag)
        return builtin.ArrayAttr([scalar_attribute(part, real_type(type)) for part in parts])
    if kind == "float":
        with np.errstate(over="ignore"):
            return FloatAttr(float(dtype_of(type).type(value)), type)
    if type == I1:
        return IntegerAttr(int(value) & 1, I1)
    half = 1 << (8 * dtype_of(type).itemsize - 1)
    return IntegerAttr((int(value) + half) % (2 * half) - half, type)


def array_attribute(value: np.ndarray, type: Any) -> Attribute:
    """The `value` of an array constant."""
    data = np.asarray(value).astype(dtype_of(type), copy=False)
    return builtin.DenseIntOrFPElementsAttr(type, BytesAttr(data.tobytes()))


def constant_value(value: SSAValue) -> Any:
    """The number or NumPy array that a value is known to be, or None."""
    if type(value) is not OpResult or value.op.name not in CONSTANT_OPS:
        return None
    found = attribute(value.op, "value")
    return complex(*found) if value.op.name == Complex.CONSTANT else found


class Line(NamedTuple):
    """A line of the user's program."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@lru_cache(maxsize=4096)
def location(line: Line) -> builtin.LocationAttr:
    return builtin.FileLineColLoc(builtin.StringAttr(line.file), IntAttr(line.number), IntAttr(0))


def line_of(op: Operation | None) -> Line | None:
    """The user's line that an op, or else the nearest op around it, came from."""
    while op is not None:
        if isinstance(op.location, builtin.FileLineColLoc):
            return Line(op.location.filename.data, op.location.line.data)
        op = op.parent_op()
    return None


def error_at(op: Operation, message: str, kind: type[Exception] = CompileError) -> Exception:
    """An exception whose message starts with the user's line."""
    line = line_of(op)
    return kind(f"{line}: {message}" if line else message)
