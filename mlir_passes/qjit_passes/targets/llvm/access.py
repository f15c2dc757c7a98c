"""Loads and stores of elements, at one position or at a vector of positions.

A boolean is a byte in memory, and a complex number is its two parts side by side.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from xdsl.ir import Attribute

from qjit_passes.ir.types import (
    F32,
    F64,
    Shape,
    bytes_of,
    dtype_of,
    dynamic_axes,
    is_array,
    kind_of,
    real_type,
)
from qjit_passes.targets.llvm import flow
from qjit_passes.targets.llvm.terms import (
    BYTES,
    Pair,
    Sized,
    Term,
    Value,
    literal,
    parts,
    vector_type,
)

_SHORTEST_RUN = 4  # shorter rows are copied an element at a time


@cache
def scalar_type(type: Attribute) -> str:
    """The LLVM type of a value, or of each part of a complex one."""
    if is_array(type) or kind_of(type) == "other":
        return "ptr"
    if kind_of(type) == "int":
        dtype = dtype_of(type)
        return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return {F32: "float", F64: "double"}[real_type(type)]  # type: ignore[index]


def record_bytes(type: Attribute) -> int:
    """What `store` writes of a value: of a buffer, its address and its dynamic sizes."""
    return 16 if type.name == "complex" else 8 + 8 * len(dynamic_axes(type))


def row_major(shape: Shape) -> list[Any]:
    """The stride of each axis, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def position(base: Term, indices: Sequence[Term], strides: Sequence[int]) -> Term:
    """The number of an element of the buffer at `base`."""
    total = literal(base.code, "i64", 0)
    for index, stride in zip(indices, strides, strict=True):
        total += index * stride
    return total


def advance(base: Term, count: Term | int, type: str = "i8") -> Term:
    """The address `count` elements further on."""
    count = literal(base.code, "i64", count)
    if count.known == 0:
        return base.address
    text = base.code.assign(f"getelementptr {type}, {base}, {count}")
    return Term(base.code, "ptr", text, count.lanes)


def _load(base: Term, type: str, at: Term) -> Term:
    if type == "i1":
        return _load(base, "i8", at).compare("ne", 0)
    code, lanes = base.code, at.lanes
    vector = vector_type(type, lanes)
    if at.step == -1:
        backwards = _load(base, type, (at.first - (lanes - 1)).ramp(lanes, 1))
        return backwards.shuffle(backwards, range(lanes - 1, -1, -1))
    if lanes == 1 or at.step == 1:
        text = code.assign(f"load {vector}, {advance(base, at.first, type)}, align {BYTES[type]}")
    else:
        everywhere = f"<{lanes} x i1> splat (i1 true)"
        addresses = advance(base, at, type)
        text = code.assign(
            f"call {vector} @llvm.masked.gather({addresses}, {everywhere}, {vector} poison)"
        )
    return Term(code, type, text, lanes)


def _store(value: Term, base: Term, at: Term) -> None:
    value = (value.cast("zext", "i8") if value.type == "i1" else value).widen(at.lanes)
    if at.lanes == 1 or at.step == 1:
        address = advance(base, at.first, value.type)
        base.code.line(f"store {value}, {address}, align {BYTES[value.type]}")
    else:
        everywhere = f"<{at.lanes} x i1> splat (i1 true)"
        addresses = advance(base, at, value.type)
        base.code.line(f"call void @llvm.masked.scatter({value}, {addresses}, {everywhere})")


def _term(base: Term, at: Term | int) -> Term:
    return literal(base.code, "i64", at)


def load_term(base: Term, type: str, at: Term | int = 0) -> Term:
    """Element `at` of an array of an LLVM type."""
    return _load(base, type, _term(base, at))


def load(base: Term, element: Attribute, at: Term | int = 0) -> Value:
    """Element `at` of an array of an MLIR type."""
    type, at = scalar_type(element), _term(base, at)
    if count := len(dynamic_axes(element)):
        return Sized(_load(base, type, at), [load_term(base, "i64", k + 1) for k in range(count)])
    if element.name != "complex":
        return _load(base, type, at)
    if at.step == 1:
        both = _load(base, type, (at.first * 2).ramp(2 * at.lanes, 1))
        return Pair(*(both.shuffle(both, range(part, both.lanes, 2)) for part in (0, 1)))
    even = at * 2
    return Pair(_load(base, type, even), _load(base, type, even + 1))


def store(value: Value, base: Term, at: Term | int = 0) -> None:
    """Writes element `at` of an array of the value's type."""
    at = _term(base, at)
    if isinstance(value, Sized):  # only ever by itself, in a record
        for k, part in enumerate(parts(value)):
            _store(part, base, _term(base, k))
    elif isinstance(value, Term):
        _store(value, base, at)
    elif at.step == 1:
        picks = [lane + part * at.lanes for lane in range(at.lanes) for part in (0, 1)]
        both = value.re.widen(at.lanes).shuffle(value.im.widen(at.lanes), picks)
        _store(both, base, (at.first * 2).ramp(both.lanes, 1))
    else:
        even = at * 2
        _store(value.re, base, even)
        _store(value.im, base, even + 1)


def copy(source: Term, destination: Term, size: int) -> None:
    """Copies bytes between blocks that are apart or else the same."""
    if size:
        count = _term(source, size)
        source.code.line(f"call void @llvm.memcpy({destination}, {source}, {count}, i1 false)")


def clear(destination: Term, size: int) -> None:
    if size:
        count = _term(destination, size)
        destination.code.line(f"call void @llvm.memset({destination}, i8 0, {count}, i1 false)")


def copy_strided(
    source: Term, destination: Term, element: Attribute, axes: Sequence[tuple[int, int, int]]
) -> None:
    """Copies elements. An axis is its extent, its stride in the source, and in the destination."""
    width = bytes_of(element)
    loops = [axis for axis in axes if axis[0] != 1]
    run = 1
    while loops and loops[-1][1:] == (run, run) and run * loops[-1][0] >= _SHORTEST_RUN:
        run *= loops.pop()[0]

    def nest(depth: int, read: Term, write: Term) -> flow.Values:
        if depth < len(loops):
            count, first, second = loops[depth]
            flow.counted(
                source.code,
                count,
                (),
                lambda i: nest(depth + 1, read + i * first, write + i * second),
            )
        elif run == 1:
            store(load(source, element, read), destination, write)
        else:
            copy(advance(source, read * width), advance(destination, write * width), run * width)
        return ()

    nest(0, _term(source, 0), _term(source, 0))
