"""Reports the time and the size of each stage."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TextIO

from qjit.compilation.stages import Stage
from qjit.options import Options

Listener = Callable[[str, Sequence[Stage]], None]

_SESSIONS: ContextVar[tuple[Listener, ...]] = ContextVar("sessions", default=())


def _print(label: str, file: TextIO | None, function: str, stages: Sequence[Stage]) -> None:
    lines = [
        f"[{label}] {function}: {stage.name:<14}"
        f"walltime: {1e3 * stage.seconds:9.3f} ms   cputime: {1e3 * stage.cpu_seconds:9.3f} ms   "
        f"programsize: {stage.size} {'lines' if stage.name.startswith('llvm') else 'ops'}\n"
        for stage in stages
    ]
    (file or sys.stderr).write("".join(lines))


def _write_yaml(file: TextIO, function: str, stages: Sequence[Stage]) -> None:
    for stage in stages:
        file.write(
            f"  - {stage.name}:\n"
            f"      function: {json.dumps(function)}\n"
            f"      walltime: {1e3 * stage.seconds:.3f}\n"
            f"      cputime: {1e3 * stage.cpu_seconds:.3f}\n"
            f"      programsize: {stage.size}\n"
        )


def tell(options: Options, function: str, notes: Sequence[str]) -> None:
    if options.verbose:
        (options.logfile or sys.stderr).write("".join(f"[qjit] {function}: {x}\n" for x in notes))


def listeners(options: Options) -> list[Listener]:
    own = [partial(_print, "qjit", options.logfile)] if options.verbose else []
    return [*own, *_SESSIONS.get()]


@contextmanager
def _listening(listener: Listener) -> Iterator[None]:
    token = _SESSIONS.set((*_SESSIONS.get(), listener))
    try:
        yield
    finally:
        _SESSIONS.reset(token)


@contextmanager
def instrumentation(
    session_name: str, filename: str | os.PathLike[str] | None = None, detailed: bool = False
) -> Iterator[None]:
    """Reports the wall time, CPU time and IR size of each stage that this thread compiles.

    The report goes to standard error, or is added to `filename` as YAML, with times in
    milliseconds. It has every stage, whatever `detailed` is, so the cache is not used.

    >>> import qjit
    >>> with qjit.debug.instrumentation("first call"):
    ...     _ = qjit.qjit(lambda x: x + 1)(1.0)
    """
    if filename is None:
        with _listening(partial(_print, session_name, None)):
            yield
        return
    with open(filename, "a", encoding="utf-8") as file, _listening(partial(_write_yaml, file)):
        file.write(f"---\nname: {json.dumps(session_name)}\nresults:\n")
        yield
