# mypy: disable-error-code="empty-body"
"""Prints an array to the process's standard output, without Python.

It does without `printf`, since a variadic call needs a convention of its own on Apple silicon.
"""

from qjit_runtime import core
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import NULL, Library, Ptr, export, extern, i32, inline, kernel, u8
from qjit_runtime.kernel import intrinsics as k

KINDS = "ifc"
"""By its number, what an array's elements are: `int64`, `float64` or `complex128`."""

_DIGITS = 15


@extern
def putchar(character: i32) -> i32: ...


@extern
def fflush(stream: Ptr) -> i32: ...


@extern
def gcvt(number: float, digits: i32, text: Ptr[u8]) -> Ptr: ...


def _say(text: str) -> None:
    for character in text:
        putchar(ord(character))


@kernel
def _whole(number: int, base: int) -> None:
    digits, count = k.stack(int, 64), 0
    if number < 0:
        _say("-")
    rest = -number if number > 0 else number  # the lowest integer has no opposite
    while count == 0 or rest:
        digits[count] = (base - rest % base) % base
        rest = (rest + digits[count]) // base
        count += 1
    for place in range(count):
        digit = digits[count - 1 - place]
        putchar(digit + (ord("0") if digit < 10 else ord("a") - 10))


@kernel
def _real(number: float) -> None:
    text, place = k.stack(u8, 2 * _DIGITS + 8), 0
    gcvt(number, _DIGITS, text)
    while text[place]:
        putchar(text[place])
        place += 1


@inline
def _element(data: Ptr, kind: int, index: int) -> None:
    if kind == KINDS.index("i"):
        _whole(k.cast(Ptr[int], data)[index], 10)
    elif kind == KINDS.index("f"):
        _real(k.cast(Ptr[float], data)[index])
    else:
        _say("(")
        _real(k.cast(Ptr[float], data)[2 * index])
        _say(",")
        _real(k.cast(Ptr[float], data)[2 * index + 1])
        _say(")")


@kernel
def _elements_from(axis: int, rank: int, sizes: Ptr[int]) -> int:
    count = 1
    for inner in range(axis, rank):
        count *= sizes[inner]
    return count


@export
def qjit_print_memref(ctx: Context, data: Ptr, kind: int, rank: int, sizes: Ptr[int]) -> None:
    _say("MemRef: base@ = 0x")
    _whole(k.cast(int, data), 16)
    _say(" rank = ")
    _whole(rank, 10)
    _say(" offset = 0 sizes = [")
    for axis in range(rank):
        if axis:
            _say(", ")
        _whole(sizes[axis], 10)
    _say("] strides = [")
    for axis in range(rank):
        if axis:
            _say(", ")
        _whole(_elements_from(axis + 1, rank, sizes), 10)
    _say("] data =\n")
    count = _elements_from(0, rank, sizes)
    for index in range(count):
        for axis in range(rank):
            if index % _elements_from(axis, rank, sizes) == 0:
                _say("[")
        _element(data, kind, index)
        for axis in range(rank):
            if (index + 1) % _elements_from(axis, rank, sizes) == 0:
                _say("]")
        if index + 1 < count:
            _say(", ")
    if count == 0:
        _say("[]")
    _say("\n")
    fflush(NULL)


LIBRARY = Library(__name__, [core.LIBRARY])
