"""Runs the items of a map on the thread pool, each thread with a context of its own.

An item's random numbers depend only on its number, and a failure is that of the first item to fail,
so the number of threads changes no outcome.
"""

from collections.abc import Callable

from qjit_runtime import core, threads
from qjit_runtime.core import allocator, calls, cpython, libc
from qjit_runtime.core.context import Context, process
from qjit_runtime.core.failure import NO_SITE, PYTHON_EXCEPTION, fail, qjit_unwind
from qjit_runtime.core.interrupts import poll, qjit_interrupted
from qjit_runtime.core.random import random_bits, seed_generator
from qjit_runtime.errors import MemoryCheckError
from qjit_runtime.kernel import Library, Ptr, Struct, embedded, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

Task = Callable[[Context, Ptr, int], None]

_SPINS = 20_000  # of 10 to 40 ns each
_NAP_MICROSECONDS = 50


class _Map(Struct):
    task: Task
    addresses: Ptr
    seed: int
    caller: Context
    end: Ptr[int] = embedded(8)  # items from here on are not wanted; a cache line to itself
    next_item: Ptr[int] = embedded()
    running: Ptr[int] = embedded()


@kernel
def _take_items(ctx: Context, data: Ptr[Ptr], unused: Ptr[Ptr]) -> None:
    job = k.cast(_Map, data)
    while True:
        ctx.item = k.atomic_add(job.next_item, 1)
        if ctx.item >= k.atomic_load(job.end):
            return
        seed_generator(ctx, job.seed + ctx.item)
        job.task(ctx, job.addresses, ctx.item)
        poll(ctx)


@inline
def _end_at(job: _Map, item: int) -> None:
    while True:
        end = k.atomic_load(job.end)
        if end <= item or k.compare_and_swap(job.end, end, item):
            return


@inline
def _watch_the_others(job: _Map) -> None:
    """Only the main thread can see Ctrl-C, so it may not sleep in the pool while items run."""
    spins = 0
    while k.atomic_load(job.running):
        spins += 1
        if spins < _SPINS:
            k.pause()
            continue
        libc.usleep(_NAP_MICROSECONDS)
        if qjit_interrupted(job.caller):
            _end_at(job, 0)


@kernel
def _serve(data: Ptr, number: int) -> None:
    job = k.cast(_Map, data)
    ctx = job.caller
    for _ in range(number + 1):
        ctx = ctx.helper
    on_main_thread = cpython.PyThread_get_thread_ident() == process[0].main_thread
    ctx.on_main_thread = on_main_thread
    k.atomic_add(job.running, 1)
    if not calls.completes(ctx, _take_items, data, data):
        ctx.has_failed = True
        _end_at(job, 0 if ctx.failure.kind == PYTHON_EXCEPTION else ctx.item)
    k.atomic_add(job.running, -1)
    if on_main_thread and ctx.failure.kind != PYTHON_EXCEPTION:
        _watch_the_others(job)


@inline
def _open_helpers(job: _Map, count: int) -> None:
    caller = ctx = job.caller
    for _ in range(count):
        if not ctx.helper:
            ctx.helper = calls.new_context()
            if not ctx.helper:
                fail(caller, MemoryError, NO_SITE, "out of memory")
        ctx = ctx.helper
        allocator.open_heap(ctx.heap, caller.heap.checked)
        ctx.thread_state, ctx.items_end = caller.thread_state, job.end
        ctx.failure.kind, ctx.has_failed = 0, False


@inline
def _close_helpers(job: _Map, count: int) -> None:
    """Moves their accounts to the caller, and passes a failure on."""
    caller = ctx = job.caller
    leaks, failed, interrupted = 0, False, caller.failure.kind == PYTHON_EXCEPTION
    for _ in range(count):
        ctx = ctx.helper
        left = allocator.close_heap(ctx.heap, ctx.has_failed)
        allocator.move_accounts(ctx.heap, caller.heap)
        interrupted = interrupted or ctx.failure.kind == PYTHON_EXCEPTION
        if not ctx.has_failed:
            leaks += left
        elif ctx.item == job.end[0]:
            k.copy(caller.failure, ctx.failure, 1)
            failed = True
    if interrupted:
        caller.failure.kind = PYTHON_EXCEPTION
    if interrupted or failed:
        qjit_unwind(caller)
    if leaks and caller.heap.checked:
        fail(caller, MemoryCheckError, NO_SITE, "leak of {} allocations in a map", leaks)


@export
def qjit_map(ctx: Context, task: Task, addresses: Ptr, count: int) -> None:
    if ctx.items_end:  # within another map, which has the threads
        for item in range(count):
            task(ctx, addresses, item)
            poll(ctx)
        return
    job = k.stack(_Map)
    job.task, job.addresses, job.seed, job.caller = task, addresses, random_bits(ctx), ctx
    job.end[0], job.next_item[0], job.running[0] = count, 0, 0
    helpers = min(count, threads.thread_count[0])
    _open_helpers(job, helpers)
    threads.qjit_parallel_for(_serve, k.cast(Ptr, job), helpers)
    _close_helpers(job, helpers)


LIBRARY = Library(__name__, needs=[core.LIBRARY, threads.LIBRARY])
