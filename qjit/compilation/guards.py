"""What holds while a program compiles: no garbage collection, and errors that a user can read."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

import xdsl

import qjit_frontend
import qjit_passes
import qjit_runtime
from qjit.collector import collector_paused
from qjit.compilation.interrupts import guarded_signals
from qjit_frontend import capture
from qjit_frontend.tracing.source import (
    current_line,
    is_user_file,
    raising_line,
    refusal,
    with_line,
)
from qjit_passes import pipeline
from qjit_runtime.errors import CompileError

_HIDDEN_FOLDERS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    *(p.__path__[0] + os.sep for p in (qjit_frontend, qjit_passes, qjit_runtime, xdsl)),
)
_COMPILER_ENTRIES = (capture.translate.__code__, pipeline.lower.__code__)


def without_our_frames(error: BaseException) -> BaseException:
    """The exception with a shorter traceback. That of a refusal has only the user's frames."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        file = entry.tb_frame.f_code.co_filename
        is_refusal = isinstance(error, CompileError)
        if is_user_file(file) or not (is_refusal or file.startswith(_HIDDEN_FOLDERS)):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return error.with_traceback(entry)


def _is_internal(error: Exception) -> bool:
    """Whether the compiler itself went wrong, with none of the user's code below it."""
    if re.match(r".+?:\d+: ", str(error)):
        return False
    inside = False
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code in _COMPILER_ENTRIES or is_user_file(frame.f_code.co_filename):
            inside = frame.f_code in _COMPILER_ENTRIES
    return inside


@contextmanager
def compiling(name: str) -> Iterator[None]:
    try:
        with guarded_signals(), collector_paused:
            yield
    except RecursionError as error:
        message = (
            f"'{name}' nests its calls, loops or branches too deeply; recursion must end without "
            "the help of traced values, so write it as a while_loop"
        )
        raise refusal(message, line=raising_line(error.__traceback__)) from None
    except (CompileError, MemoryError) as error:
        with_line(error, raising_line(error.__traceback__) or current_line())
        raise
    except Exception as error:
        if "Tensor that requires grad" in str(error):  # PyTorch's advice would lose the gradient
            message = "A trainable tensor must reach a compiled function as an argument"
            raise refusal(message, line=raising_line(error.__traceback__)) from None
        if not _is_internal(error):
            raise
        summary = "".join(traceback.format_exception_only(error)).splitlines()[0][:200]
        raise refusal(
            f"Internal error while compiling '{name}' ({summary}). This is a fault of qjit's: "
            "keep_intermediate=True keeps the IR for a report, and verbose=True shows the cause"
        ) from error
