"""The exceptions that every layer raises, and the record of where in the user's code."""

from typing import NamedTuple


class CompileError(Exception):
    """A program cannot be compiled."""


class DifferentiableCompileError(CompileError):
    """A program cannot be differentiated."""


class MemoryCheckError(RuntimeError):
    """QJIT_CHECK_MEMORY=1 found a leak, a double free or a foreign free in compiled code."""


class Site(NamedTuple):
    """A place in the user's code that can fail at run time."""

    what: str  # a gate's name, or an assertion's message
    file: str
    line: int
