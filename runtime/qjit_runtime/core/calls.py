"""The way from Python into a compiled program, and back out for callbacks.

`qjit_call` is a built-in function in CPython's sense, since a call through ctypes would cost more
than a small program does.
"""

from collections.abc import Callable

from qjit_runtime.core import allocator, cpython, interrupts, libc
from qjit_runtime.core.context import Context, Failure, arithmetic, process
from qjit_runtime.core.cpython import PyBuffer, PyObject
from qjit_runtime.core.failure import NO_SITE, PYTHON_EXCEPTION, qjit_unwind, record
from qjit_runtime.core.random import seed_generator
from qjit_runtime.errors import MemoryCheckError
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, embedded, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

DONE, UNREADABLE = 0, 1
"""What `qjit_call` returns, unless it is the bytes of a `Failure`."""

_OPERANDS_ON_STACK = 32
_SMALL_SPARE_BYTES = 2**22

Entry = Callable[[Context, Ptr[Ptr], Ptr[Ptr]], None]


class Plan(Struct):
    """How to call one program. It is all 8-byte fields, for Python to pack."""

    entry: Entry
    results: int
    checked: int
    seeded: int
    seed: int
    stream: Ptr[int]
    """A `Stream`, or null."""


class Operand(Struct):
    view: PyBuffer = embedded()
    scalar: int


class Request(Struct):
    """One call of a callback, for Python to unpack."""

    index: int
    arguments: Ptr[Ptr]
    results: Ptr[Ptr]


@inline
def new_context() -> Context:
    """Gives NULL if memory has run out."""
    ctx = k.cast(Context, libc.malloc(k.sizeof(Context)))
    if ctx:
        k.clear(ctx)
    return ctx


@inline
def _acquire_context() -> Context:
    """Needs the GIL. Gives NULL if memory has run out."""
    shared = process[0]
    ctx = shared.idle
    if ctx:
        shared.idle = ctx.next_idle
    else:
        ctx = new_context()
        if ctx:
            ctx.next_created, shared.created = shared.created, ctx
    return ctx


@inline
def _release_context(ctx: Context) -> None:
    """Needs the GIL. Of the idle contexts only the first holds on to much memory."""
    shared = process[0]
    if shared.idle and shared.idle.heap.spare_bytes > _SMALL_SPARE_BYTES:
        allocator.drop_spares(shared.idle.heap)
    ctx.next_idle, shared.idle = shared.idle, ctx


@attributes("noinline")
@kernel
def completes(ctx: Context, entry: Entry, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> bool:
    if libc._setjmp(ctx.start):
        return False
    entry(ctx, arguments, results)
    return True


@inline
def _prepare(ctx: Context, plan: Plan, host: PyObject) -> None:
    """Needs the GIL."""
    shared = process[0]
    shared.entropy += 1
    seed = plan.seed if plan.seeded else shared.entropy
    if plan.stream and not plan.seeded:
        plan.stream[0] += 1
        seed = plan.stream[0] + shared.fork_salt - plan.stream[1]
    seed_generator(ctx, seed)
    ctx.is_keyed = False
    allocator.open_heap(ctx.heap, plan.checked != 0)
    ctx.host, ctx.failure.kind = host, 0
    ctx.on_main_thread = cpython.PyThread_get_thread_ident() == shared.main_thread


@kernel
def _run(ctx: Context, plan: Plan, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> bool:
    """Runs a program without the GIL, leaves its heap empty, and tells whether it succeeded."""
    if ctx.on_main_thread:
        interrupts.start_watching()
    ctx.thread_state = cpython.PyEval_SaveThread()
    succeeded = completes(ctx, plan.entry, arguments, results)
    size = ctx.heap.live_bytes
    left = allocator.close_heap(ctx.heap, not succeeded)
    cpython.PyEval_RestoreThread(ctx.thread_state)
    if ctx.on_main_thread:
        interrupts.stop_watching()
    if succeeded and left and plan.checked:
        record(ctx, MemoryCheckError, NO_SITE, "leak of {} bytes in {} allocations", size, left)
        return False
    return succeeded


@inline
def _address(thing: PyObject, operand: Operand) -> Ptr:
    """Where the data of an array or a Python number is. NULL if it is not as programs need it."""
    operand.view.owner = NULL
    if thing.type == process[0].float_type:
        operand.scalar = k.reinterpret(cpython.PyFloat_AsDouble(thing))
    elif thing.type == process[0].int_type or thing.type == process[0].bool_type:
        operand.scalar = cpython.PyLong_AsLongLong(thing)
        if cpython.PyErr_Occurred():
            return NULL
    elif cpython.PyObject_GetBuffer(thing, operand.view, cpython.C_CONTIGUOUS) < 0:
        return NULL
    elif operand.view.length:
        misalignment = k.cast(int, operand.view.data) & (min(operand.view.item_size, 8) - 1)
        return NULL if misalignment else operand.view.data
    return k.cast(Ptr, k.address_of(operand, "scalar"))


@kernel
def outcome_of(binding: PyObject, addresses: Ptr[Ptr], count: int) -> PyObject:
    """Runs the program of a `Program.binding`. Needs the GIL."""
    plan = k.cast(Plan, cpython.PyBytes_AsString(cpython.PyTuple_GetItem(binding, 0)))
    ctx = _acquire_context()
    if not ctx:
        return cpython.PyErr_NoMemory()
    _prepare(ctx, plan, cpython.PyTuple_GetItem(binding, 1))
    outcome: PyObject = NULL
    if _run(ctx, plan, addresses, addresses + (count - plan.results)):
        outcome = cpython.PyLong_FromLongLong(DONE)
    elif ctx.failure.kind != PYTHON_EXCEPTION:
        outcome = cpython.PyBytes_FromStringAndSize(k.cast(Ptr, ctx.failure), k.sizeof(Failure))
    _release_context(ctx)
    return outcome


@export
def qjit_call(binding: PyObject, things: Ptr[Ptr[PyObject]], count: int) -> PyObject:
    """Takes the arguments, then buffers for the results."""
    size = k.sizeof(Operand) + k.sizeof(Ptr)
    space = k.cast(Ptr, k.stack(int, _OPERANDS_ON_STACK * size // 8))
    if count > _OPERANDS_ON_STACK:
        space = libc.malloc(count * size)
        if not space:
            return cpython.PyErr_NoMemory()
    operands = k.cast(Ptr[Operand], space)
    addresses = k.cast(Ptr[Ptr], operands + count)
    opened, readable = 0, True
    while opened < count and readable:
        addresses[opened] = _address(things[opened][0], operands[opened])
        readable = bool(addresses[opened])
        opened += 1
    if readable:
        outcome = outcome_of(binding, addresses, count)
    else:
        cpython.PyErr_Clear()
        outcome = cpython.PyLong_FromLongLong(UNREADABLE)
    for index in range(opened):
        cpython.PyBuffer_Release(operands[index].view)
    if count > _OPERANDS_ON_STACK:
        libc.free(space)
    return outcome


@export
def qjit_run_alone(entry: Entry, arguments: Ptr[Ptr], results: Ptr[Ptr], seed: int) -> Failure:
    """The one call of an executable, which has no Python. Gives NULL if it has succeeded."""
    ctx = new_context()
    seed_generator(ctx, seed)
    allocator.open_heap(ctx.heap, False)
    if completes(ctx, entry, arguments, results):
        return NULL
    return ctx.failure


@export
def qjit_callback(ctx: Context, index: int, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    request = k.stack(Request)
    request.index, request.arguments, request.results = index, arguments, results
    cpython.PyEval_RestoreThread(ctx.thread_state)
    packed = cpython.PyBytes_FromStringAndSize(request, k.sizeof(Request))
    returned = cpython.PyObject_CallOneArg(ctx.host, packed) if packed else NULL
    cpython.Py_DecRef(packed)
    cpython.Py_DecRef(returned)
    cpython.PyEval_SaveThread()
    if not returned:
        ctx.failure.kind = PYTHON_EXCEPTION
        qjit_unwind(ctx)


@export
def qjit_note_arithmetic() -> None:
    libc.fegetenv(arithmetic)


@export
def qjit_after_fork() -> None:
    interrupts.forget_timer()


@export
def qjit_count_memory(totals: Ptr[int]) -> None:
    """Adds up the allocations, frees and live bytes of all contexts."""
    ctx = process[0].created
    while ctx:
        totals[0] += ctx.heap.allocations
        totals[1] += ctx.heap.frees
        totals[2] += ctx.heap.live_bytes + ctx.heap.leaked_bytes
        ctx = ctx.next_created
