# mypy: disable-error-code="empty-body"
"""The functions of the C library that kernels call."""

from collections.abc import Callable
from typing import NoReturn

from qjit_runtime.kernel import Ptr, attributes, extern, i32

JUMP_BUFFER_WORDS = 64  # more than any platform's `jmp_buf`
MADV_HUGEPAGE = 14  # Linux only
FENV_WORDS = 8  # more than any platform's `fenv_t`


@extern
def malloc(size: int) -> Ptr: ...


@extern
def calloc(count: int, size: int) -> Ptr: ...


@extern
def aligned_alloc(alignment: int, size: int) -> Ptr: ...


@extern
def free(memory: Ptr) -> None: ...


@extern
def madvise(memory: Ptr, size: int, advice: i32) -> i32: ...


# The forms with an underscore leave the signal mask alone, which saves a system call.
@attributes("returns_twice")
@extern
def _setjmp(buffer: Ptr[int]) -> i32: ...


@extern
def _longjmp(buffer: Ptr[int], value: i32) -> NoReturn: ...


@extern
def usleep(microseconds: i32) -> i32: ...


@extern
def pthread_create(
    thread: Ptr[int], options: Ptr, start: Callable[[Ptr], Ptr], argument: Ptr
) -> i32: ...


@extern
def pthread_detach(thread: int) -> i32: ...


@extern
def pthread_join(thread: int, result: Ptr) -> i32: ...


@extern
def pthread_attr_init(options: Ptr) -> i32: ...


@extern
def pthread_attr_setstacksize(options: Ptr, size: int) -> i32: ...


@extern
def pthread_attr_destroy(options: Ptr) -> i32: ...


@extern
def fegetenv(environment: Ptr) -> i32: ...


@extern
def fesetenv(environment: Ptr) -> i32: ...
