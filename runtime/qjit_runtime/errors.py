"""The exceptions that every layer raises, and the record of where in the user's code."""

from typing import NamedTuple


class CompileError(Exception):
    """A program cannot be compiled.

    >>> import qjit
    >>> qjit.qjit(abs, autograph_include=["scipy"])
    Traceback (most recent call last):
    qjit_runtime.errors.CompileError: ...autograph_include needs autograph=True
    """


class DifferentiableCompileError(CompileError):
    """A program cannot be differentiated.

    >>> import qjit
    >>> qjit.grad(lambda n: 2.0 * n)(1)
    Traceback (most recent call last):
    qjit_runtime.errors.DifferentiableCompileError: ...Only floating-point arguments...
    """


class MemoryCheckError(RuntimeError):
    """QJIT_CHECK_MEMORY=1 found a leak, a double free or a foreign free in compiled code.

    It means a fault in the compiler, or in IR that was edited.

    >>> import qjit
    >>> try:
    ...     print(qjit.qjit(lambda x: x + 1)(1.0))
    ... except qjit.debug.MemoryCheckError as error:
    ...     print("Please report:", error)
    2.0
    """


class Site(NamedTuple):
    """A place in the user's code that can fail at run time."""

    what: str  # a gate's name, or an assertion's message
    file: str
    line: int
