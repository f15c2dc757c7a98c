"""Finds the user's line among the frames of JAX, PennyLane and this compiler."""

import os
import re
import sys
import sysconfig
import warnings
from functools import cache
from types import FrameType, TracebackType
from typing import Any

import qjit_passes
import qjit_runtime
from qjit_frontend.compat.jax import frames_of
from qjit_passes.ir.attributes import Line
from qjit_runtime.errors import CompileError

_OURS = ("qjit", "qjit_frontend")


@cache
def _library_folders() -> tuple[str, ...]:
    modules = [qjit_passes, qjit_runtime, *(sys.modules[n] for n in _OURS if n in sys.modules)]
    modules += [sys.modules[n] for n in ("jax", "pennylane", "autoray") if n in sys.modules]
    folders = [module.__path__[0] for module in modules]
    folders += [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    return tuple(os.path.join(folder, "") for folder in folders)


@cache
def is_user_file(name: str) -> bool:
    return not name.startswith((*_library_folders(), "<frozen"))


def line_in(traceback: Any) -> Line | None:
    """The innermost line of the user's in the traceback that JAX keeps with an equation."""
    if traceback is not None:
        for code, offset in frames_of(traceback):
            if is_user_file(code.co_filename):
                return Line(code.co_filename, traceback.code_addr2line(code, offset))
    return None


def current_line() -> Line | None:
    """The innermost line of the user's that is running now."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else Line(frame.f_code.co_filename, frame.f_lineno)


@cache
def _knows_tracers(name: str) -> bool:
    """Autograph's operators do not count: they stand for the user's own."""
    return name.startswith(_library_folders()[:-3]) and f"{os.sep}autograph{os.sep}" not in name


def user_frame(caller: FrameType | None) -> FrameType | None:
    """The user's code that called a tracer's method, maybe through a library that knows none."""
    while caller is not None and not _knows_tracers(caller.f_code.co_filename):
        if is_user_file(caller.f_code.co_filename):
            return caller
        caller = caller.f_back
    return None


def raising_line(traceback: TracebackType | None) -> Line | None:
    """The innermost line of the user's through which an exception has passed."""
    found = None
    while traceback is not None:
        if is_user_file(traceback.tb_frame.f_code.co_filename):
            found = Line(traceback.tb_frame.f_code.co_filename, traceback.tb_lineno)
        traceback = traceback.tb_next
    return found


def refusal(
    message: str, kind: type[Exception] = CompileError, line: Line | None = None
) -> Exception:
    """An exception whose message starts with the user's line, by default the running one."""
    line = line or current_line()
    return kind(f"{line}: {message}" if line else message)


def with_line(error: Exception, line: Line | None) -> Exception:
    """The exception, with the user's line before its message unless one is there."""
    if line is not None and not re.match(r".+?:\d+: ", str(error)):
        error.args = (f"{line}: {error}",)
    return error


def warn(message: str, line: Line | None = None) -> None:
    warnings.warn_explicit(message, UserWarning, *(line or current_line() or ("<unknown>", 0)))
