# mypy: disable-error-code="empty-body"
"""The native thread pool, and its one operation: a parallel for.

The caller takes items like any worker and waits only for items that have been taken, so a worker
that is slow to wake, or has lost its core, costs next to nothing. Workers spin for some
microseconds between jobs and then sleep. A caller that finds the pool busy works alone.
"""

import ctypes
import os
from collections.abc import Callable

from qjit_runtime import cgroups, core
from qjit_runtime.core import libc
from qjit_runtime.core.context import Context, arithmetic
from qjit_runtime.core.failure import NO_SITE, fail
from qjit_runtime.kernel import (
    NULL,
    Library,
    Ptr,
    Struct,
    embedded,
    export,
    extern,
    i32,
    inline,
    kernel,
    variable,
)
from qjit_runtime.kernel import intrinsics as k

MOST_THREADS = 256
MOST_ARGUMENTS = 32
_LARGE_STACK = 2**23  # as a main thread has
_SPINS = 2000  # of 10 to 40 ns each
_OPAQUE_WORDS = 16  # more than any platform's mutex or condition variable

Task = Callable[[Ptr, int], None]
"""Takes the job's data and an item's number."""


@extern
def pthread_mutex_init(mutex: Ptr, options: Ptr) -> i32: ...


@extern
def pthread_mutex_lock(mutex: Ptr) -> i32: ...


@extern
def pthread_mutex_unlock(mutex: Ptr) -> i32: ...


@extern
def pthread_cond_init(condition: Ptr, options: Ptr) -> i32: ...


@extern
def pthread_cond_wait(condition: Ptr, mutex: Ptr) -> i32: ...


@extern
def pthread_cond_broadcast(condition: Ptr) -> i32: ...


class _Signal(Struct):
    """A number that threads can wait on until it is positive."""

    level: Ptr[int] = embedded(8)  # a cache line to itself
    sleepers: Ptr[int] = embedded()
    mutex: Ptr[int] = embedded(_OPAQUE_WORDS)
    condition: Ptr[int] = embedded(_OPAQUE_WORDS)

    def open(self) -> None:
        pthread_mutex_init(self.mutex, NULL)
        pthread_cond_init(self.condition, NULL)

    @kernel
    def wait(self: "_Signal") -> None:
        for _ in range(_SPINS):
            if k.atomic_load(self.level) > 0:
                return
            k.pause()
        pthread_mutex_lock(self.mutex)
        k.atomic_add(self.sleepers, 1)
        while k.atomic_load(self.level) <= 0:
            pthread_cond_wait(self.condition, self.mutex)
        k.atomic_add(self.sleepers, -1)
        pthread_mutex_unlock(self.mutex)

    @kernel
    def add(self: "_Signal", amount: int) -> None:
        if k.atomic_add(self.level, amount) + amount > 0 and k.atomic_load(self.sleepers):
            pthread_mutex_lock(self.mutex)
            pthread_cond_broadcast(self.condition)
            pthread_mutex_unlock(self.mutex)


class _Pool(Struct):
    unclaimed: _Signal = embedded()
    finished: _Signal = embedded()  # 1 less the items that are not finished
    busy: Ptr[int] = embedded()
    workers: int
    task: Task
    data: Ptr
    count: int


_pool: Ptr[_Pool] = variable("qjit_pool", _Pool)
thread_count: Ptr[int] = variable("qjit_thread_count", int)


@kernel
def _take_items(pool: _Pool) -> None:
    while True:
        left = k.atomic_load(pool.unclaimed.level)
        if left <= 0:
            return
        # The job's fields may be read only now: it cannot end while an item is held.
        if k.compare_and_swap(pool.unclaimed.level, left, left - 1):
            pool.task(pool.data, pool.count - left)
            pool.finished.add(1)


@kernel
def _work(unused: Ptr) -> Ptr:
    libc.fesetenv(arithmetic)  # a thread inherits its maker's, which may be XLA's
    while True:
        _pool[0].unclaimed.wait()
        _take_items(_pool[0])


@kernel
def _start_thread(handle: Ptr[int], start: Callable[[Ptr], Ptr], argument: Ptr) -> int:
    """Gives 0, or an error's number. By default a thread would have only 512 KiB on macOS."""
    options = k.stack(int, _OPAQUE_WORDS)
    libc.pthread_attr_init(options)
    libc.pthread_attr_setstacksize(options, _LARGE_STACK)
    code = libc.pthread_create(handle, options, start, argument)
    libc.pthread_attr_destroy(options)
    return code


@inline
def _start_workers(pool: _Pool) -> None:
    if pool.workers == 0:
        pool.unclaimed.open()
        pool.finished.open()
    handle = k.stack(int)
    while pool.workers + 1 < thread_count[0]:
        if _start_thread(handle, _work, NULL):
            return  # fewer threads give the same results
        libc.pthread_detach(handle[0])
        pool.workers += 1


@export
def qjit_parallel_for(task: Task, data: Ptr, count: int) -> None:
    """Runs a task, which must not fail, for each item."""
    pool = _pool[0]
    if count < 2 or thread_count[0] < 2 or not k.compare_and_swap(pool.busy, 0, 1):
        for item in range(count):
            task(data, item)
        return
    _start_workers(pool)
    pool.task, pool.data, pool.count = task, data, count
    k.atomic_store(pool.finished.level, 1 - count)
    pool.unclaimed.add(count)
    _take_items(pool)
    pool.finished.wait()
    k.atomic_store(pool.busy, 0)


_WORDS = [int] * MOST_ARGUMENTS


@kernel
def _call_routine(data: Ptr) -> Ptr:
    words = k.cast(Ptr[int], data)
    routine = k.cast(Callable[_WORDS, None], k.cast(Ptr, words[0]))
    routine(*[words[1 + i] for i in k.unroll(MOST_ARGUMENTS)])
    return NULL


@export
def qjit_parallel_routine(ctx: Context, words: Ptr) -> None:
    """Calls a library's threaded routine, which may need megabytes of its caller's stack.

    `words` has its address and then its arguments. C lets a function be given too many.
    """
    if ctx.on_main_thread:
        _call_routine(words)
        return
    handle = k.stack(int)
    if _start_thread(handle, _call_routine, words):
        fail(ctx, MemoryError, NO_SITE, "no thread can be started for LAPACK")
    libc.pthread_join(handle[0], NULL)


@export
def qjit_forget_workers() -> None:
    """A forked child has none, and may have copied a lock that one of them held."""
    k.clear(_pool)


def configured_threads() -> int:
    """QJIT_NUM_THREADS, or else the number of cores that this process may run on."""
    setting = os.environ.get("QJIT_NUM_THREADS", "").strip()
    if not setting:
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        return min(cores, MOST_THREADS, *cgroups.cpu_limits())
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"QJIT_NUM_THREADS must be a positive integer, not {setting!r}")
    return min(int(setting), MOST_THREADS)


def _prepare(addresses: dict[str, int]) -> None:
    ctypes.c_int64.from_address(addresses["qjit_thread_count"]).value = configured_threads()
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(addresses["qjit_forget_workers"]))


LIBRARY = Library(__name__, [core.LIBRARY], prepare=_prepare)
