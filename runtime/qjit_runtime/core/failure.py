"""Stops a call from any depth. The call's start then frees all that it holds."""

from typing import Any, NoReturn

from qjit_runtime.core import libc
from qjit_runtime.core.context import MESSAGE_NUMBERS, Context
from qjit_runtime.errors import MemoryCheckError
from qjit_runtime.kernel import attributes, export, inline
from qjit_runtime.kernel import intrinsics as k

KINDS = (
    RuntimeError,
    ValueError,
    MemoryError,
    MemoryCheckError,
    IndexError,
    OverflowError,
    UserWarning,
)
PYTHON_EXCEPTION = -1
"""The kind of a failure whose exception is already set: a callback's, or a signal handler's."""
NO_SITE = -1


@attributes("noinline")
@export
def qjit_unwind(ctx: Context) -> NoReturn:
    """Ends the call with the failure that is recorded. Only the calling thread may."""
    libc._longjmp(ctx.start, 1)


def record(ctx: Context, kind: type[Exception], site: int, message: str, *numbers: Any) -> None:
    """Notes what to raise. The message has a `{}` for each number, or `{:size}` for bytes."""
    assert len(numbers) <= MESSAGE_NUMBERS
    failure = ctx.failure
    failure.kind, failure.site, failure.message = KINDS.index(kind), site, message
    failure.floats = sum(k.is_float(number) << i for i, number in enumerate(numbers))
    for i, number in enumerate(numbers):
        failure.numbers[i] = k.reinterpret(number) if k.is_float(number) else number


@inline
def fail(ctx: Context, kind: type[Exception], site: int, message: str, *numbers: Any) -> NoReturn:
    record(ctx, kind, site, message, *numbers)
    qjit_unwind(ctx)


@export
def qjit_refuse(ctx: Context, site: int) -> NoReturn:
    """As `qjit_fail`, for a value that is out of its range."""
    fail(ctx, ValueError, site, "")


@export
def qjit_fail(ctx: Context, site: int) -> NoReturn:
    """A failed assertion, whose site holds its message."""
    fail(ctx, RuntimeError, site, "")


@export
def qjit_exhausted(ctx: Context, site: int) -> NoReturn:
    """As `qjit_fail`, for a size that no memory here could hold."""
    fail(ctx, MemoryError, site, "")
