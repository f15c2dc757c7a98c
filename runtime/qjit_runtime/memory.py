"""Accounts of the memory that compiled code uses."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import NamedTuple

from qjit_runtime import core, process


class MemoryStats(NamedTuple):
    """Totals since the process started."""

    allocations: int
    frees: int
    live_bytes: int


def memory_stats() -> MemoryStats:
    """Counts the `allocations`, `frees` and `live_bytes` of all compiled code in this process.

    Between calls everything has been freed:

    >>> import qjit
    >>> before = qjit.debug.memory_stats()
    >>> _ = qjit.qjit(lambda x: x + 1)(1.0)
    >>> qjit.debug.memory_stats().live_bytes - before.live_bytes
    0
    """
    totals = (ctypes.c_int64 * len(MemoryStats._fields))()
    core.LIBRARY.function("qjit_count_memory", None, ctypes.c_void_p)(totals)
    return MemoryStats(*totals)


def is_checked() -> bool:
    return os.environ.get("QJIT_CHECK_MEMORY", "0") not in ("", "0")


@contextlib.contextmanager
def failing_allocation(number: int) -> Iterator[None]:
    """Under QJIT_CHECK_MEMORY=1, makes one of the coming allocations fail. The next is number 1."""
    process.settings().allocations_until_failure = number
    try:
        yield
    finally:
        process.settings().allocations_until_failure = 0
