"""Loads the native core, and tells it about this process."""

import ctypes
import functools
import os
import threading
from typing import Any

from qjit_runtime import cgroups, core
from qjit_runtime.core.context import Process

_QUARANTINE_BYTES = 2**26


class _Settings(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in Process.__annotations__)


@functools.cache
def memory_limit() -> int:
    """The bytes of memory that this machine, or the process's control group, has."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *cgroups.memory_limits()])


def _identify(settings: Any) -> None:
    settings.main_thread = threading.main_thread().ident
    settings.entropy = int.from_bytes(os.urandom(8))


def _after_fork(settings: Any) -> None:
    _identify(settings)
    settings.fork_salt = int.from_bytes(os.urandom(8))


@functools.cache
def settings() -> Any:
    """The fields of `core.context.Process`, to read and write. No call may come before this."""
    fields = _Settings.from_address(core.LIBRARY.addresses["qjit_process"])
    fields.float_type, fields.int_type, fields.bool_type = id(float), id(int), id(bool)
    fields.memory_limit = memory_limit()
    fields.quarantine_bytes = _QUARANTINE_BYTES
    _identify(fields)
    os.register_at_fork(after_in_child=functools.partial(_after_fork, fields))
    os.register_at_fork(after_in_child=core.LIBRARY.function("qjit_after_fork", None))
    return fields
