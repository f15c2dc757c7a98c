"""Lets Python's signal handlers run during a long call, so that Ctrl-C stops it.

While the main thread is in compiled code, a timer thread raises `qjit_attention` at each tick.
Loops test that flag, and the main thread then lets Python handle any signal that has come. No
handler is replaced, so notebooks, alarms and a user's own handlers all work as they do in Python.
"""

from qjit_runtime.core import cpython, libc
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import PYTHON_EXCEPTION, qjit_unwind
from qjit_runtime.kernel import NULL, Ptr, attributes, export, i32, inline, kernel, variable
from qjit_runtime.kernel import intrinsics as k

_TICK_MICROSECONDS = 100_000
_IDLE_TICKS = 20  # after which the timer's thread ends, until it is needed again

attention: Ptr[int] = variable("qjit_attention", i32)
_watched: Ptr[int] = variable("qjit_watched_calls", int)
_ticking: Ptr[int] = variable("qjit_ticking", int)


@kernel
def _tick(unused: Ptr) -> Ptr:
    idle = 0
    while True:
        libc.usleep(_TICK_MICROSECONDS)
        busy = k.atomic_load(_watched) > 0
        k.atomic_store(attention, int(busy))
        idle = 0 if busy else idle + 1
        if idle >= _IDLE_TICKS:
            k.atomic_store(_ticking, 0)
            # A call that began just now may have seen this thread as still ticking.
            if not (k.atomic_load(_watched) and k.compare_and_swap(_ticking, 0, 1)):
                return NULL


@inline
def start_watching() -> None:
    k.atomic_add(_watched, 1)
    if not k.atomic_load(_ticking) and k.compare_and_swap(_ticking, 0, 1):
        thread = k.stack(int)
        if libc.pthread_create(thread, NULL, _tick, NULL) == 0:
            libc.pthread_detach(thread[0])
        else:
            k.atomic_store(_ticking, 0)


@inline
def stop_watching() -> None:
    k.atomic_add(_watched, -1)


@inline
def forget_timer() -> None:
    """A forked child has no timer thread."""
    _ticking[0] = attention[0] = 0


@export
def qjit_interrupted(ctx: Context) -> bool:
    """Whether a signal's handler has raised, or this item of a map is no longer wanted.

    If so, the caller must go on to `qjit_unwind`.
    """
    if ctx.items_end and ctx.item >= k.atomic_load(ctx.items_end):
        return True
    is_due = k.atomic_load(attention, "monotonic") and ctx.on_main_thread
    if is_due and ctx.failure.kind != PYTHON_EXCEPTION:
        k.atomic_store(attention, 0)
        cpython.PyEval_RestoreThread(ctx.thread_state)
        if cpython.PyErr_CheckSignals() < 0:
            ctx.failure.kind = PYTHON_EXCEPTION
        cpython.PyEval_SaveThread()
    return ctx.failure.kind == PYTHON_EXCEPTION


@attributes("noinline cold")
@export
def qjit_poll(ctx: Context) -> None:
    if qjit_interrupted(ctx):
        qjit_unwind(ctx)


@inline
def poll(ctx: Context) -> None:
    """What a long loop does now and then, on the calling thread."""
    if k.atomic_load(attention, "monotonic"):
        qjit_poll(ctx)
