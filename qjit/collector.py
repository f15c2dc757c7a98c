"""Keeps Python's garbage collector out of work that makes many objects and little garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from qjit_runtime.locks import fork_safe_lock


class _CollectorPause:
    """Collecting would double the time to compile. It resumes when the last thread is done."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._depth = 0
        self._was_enabled = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._was_enabled = gc.isenabled()
                gc.disable()
            self._depth += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth and self._was_enabled:
                gc.enable()


collector_paused = _CollectorPause()


@contextmanager
def importing() -> Iterator[None]:
    """Collecting would be a fifth of the time to import JAX, PennyLane and xDSL."""
    with collector_paused:
        yield
        if not gc.get_freeze_count():
            # Moves all to the oldest generation, where it belongs, without scanning it twice first.
            gc.freeze()
            gc.unfreeze()
