"""Compiles many programs side by side."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from qjit.compilation.executable import Executable
from qjit.compilation.guards import compiling, without_our_frames
from qjit.compilation.workers import Workers
from qjit.compiled import QJIT, Signature
from qjit_frontend.tracing.source import refusal
from qjit_runtime.errors import CompileError
from qjit_runtime.threads import configured_threads


def _checked(index: int, entry: Any) -> tuple[QJIT, Sequence[Any], Any]:
    match entry:
        case (QJIT() as function, tuple() | list() as args):
            return function, args, {}
        case (QJIT() as function, tuple() | list() as args, dict() as kwargs):
            return function, args, kwargs
    message = f"Entry {index} of compile_all must be a qjit function and a tuple of arguments"
    raise refusal(message, TypeError)


def _lower(executable: Executable) -> Any:
    with compiling(executable.name):
        return executable.lower()


class _Batch:
    """Traces programs here, one after another, while workers lower the earlier ones."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self.failures: dict[int, Exception] = {}
        self._seen: set[tuple[QJIT, Signature]] = set()

    def add(self, index: int, function: QJIT, args: Sequence[Any], kwargs: Any) -> None:
        try:
            signature = function._signature(args, kwargs)
            if signature in function._executables or (function, signature) in self._seen:
                return
            self._seen.add((function, signature))
            with compiling(function.__name__):
                executable = function._capture(signature)
                if executable.load_cached():
                    function._remember(signature, executable)
                    return
        except Exception as error:
            self.failures[index] = error
            return
        receive = partial(self._receive, index, function, signature, executable)
        self.workers.start(partial(_lower, executable), function.__name__, receive)

    def _receive(
        self, index: int, function: QJIT, signature: Signature, executable: Executable, outcome: Any
    ) -> None:
        try:
            if isinstance(outcome, CompileError):
                raise outcome
            executable.finish(*outcome)
            function._remember(signature, executable)
        except CompileError as error:
            self.failures[index] = error


def compile_all(programs: Iterable[Sequence[Any]], workers: int | None = None) -> None:
    """Compiles each `(function, args)` or `(function, args, kwargs)` in worker processes.

    Nothing is run, and an argument may be a `jax.ShapeDtypeStruct`. `workers` is by default the
    number of threads. If programs fail, the others are still compiled; then a `CompileError` names
    those that failed, and its `failures` holds the exception of each by position.

    >>> import qjit
    >>> powers = [qjit.qjit(lambda x, n=n: x**n) for n in (2, 3)]
    >>> qjit.compile_all([(power, (0.0,)) for power in powers], workers=2)
    >>> [float(power(2.0)) for power in powers]
    [4.0, 8.0]
    """
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise refusal(f"workers must be a positive integer, not {workers!r}", ValueError)
    entries = [_checked(index, entry) for index, entry in enumerate(programs)]
    with Workers(workers or configured_threads()) as running:
        batch = _Batch(running)
        for index, entry in enumerate(entries):
            batch.add(index, *entry)
    if batch.failures:
        failures = dict(sorted(batch.failures.items()))
        lines = [f"{len(failures)} of {len(entries)} programs failed to compile:"]
        for index, failure in failures.items():
            reason = str(without_our_frames(failure)).partition("\n")[0]
            lines.append(f"  program {index}, '{entries[index][0].__name__}': {reason}")
        error = refusal("\n".join(lines))
        error.failures = failures  # type: ignore[attr-defined]
        raise error
