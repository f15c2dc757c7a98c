"""Runs entries on a chain. Those on different sites make a layer, which the threads share."""

from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.interface import SHAPES
from qjit_runtime.backends.journal.records import GATE, Entry
from qjit_runtime.backends.mps.algebra import swap_threads
from qjit_runtime.backends.mps.chain import Chain, apply
from qjit_runtime.backends.mps.terms import is_adjoint, matrix_operator, row_operator, rows_of
from qjit_runtime.core.calls import completes
from qjit_runtime.core.context import JUMP_BUFFER_WORDS, Context
from qjit_runtime.core.failure import qjit_unwind
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import Ptr, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.maps import qjit_map

_LEAST_WORK_FOR_THREADS = 1000  # the sum of the cubes of the bonds


class _Task(Struct):
    entry: Entry
    chain: Chain = embedded()  # the same sites, with an account of its own for what it discards
    next: "_Task"  # in its layer


class _Layer(Struct):
    tasks: Ptr[Ptr[_Task]]
    count: int


def is_unitary(entry: Entry) -> bool:
    return entry.keeps_norm & ((entry.kind == GATE) | (entry.header.code != SHAPES["state"]))


@attributes("noinline")
@kernel
def run_entry(room: Arena, chain: Chain, entry: Entry) -> None:
    mark = room.mark()
    if entry.kind == GATE:
        first, end = rows_of(entry)
        for i in range(end - first):
            number = end - 1 - i if is_adjoint(entry) else first + i
            apply(chain, row_operator(room, entry, number, is_adjoint(entry)), True)
    else:
        apply(chain, matrix_operator(room, entry, is_adjoint(entry)), is_unitary(entry))
    room.release(mark)
    poll(room.ctx)


@inline
def _span(entry: Entry) -> tuple[int, int]:
    first = last = entry.wires[0] if entry.width() else 0
    for j in range(entry.width()):
        first, last = min(first, entry.wires[j]), max(last, entry.wires[j])
    return first, last


@kernel
def _run_task(ctx: Context, data: Ptr, number: int) -> None:
    task, room = k.cast(_Layer, data).tasks[number][0], k.stack(Arena)[0]
    room.open(ctx)
    run_entry(room, task.chain, task.entry)
    room.close()


@kernel
def _map_tasks(ctx: Context, data: Ptr[Ptr], unused: Ptr[Ptr]) -> None:
    qjit_map(ctx, _run_task, k.cast(Ptr, data), k.cast(_Layer, data).count)


@inline
def _share(ctx: Context, layer: _Layer) -> None:
    """The library's threads are held off throughout, and let go also after a failure."""
    threads, start, data = swap_threads(1), k.stack(int, JUMP_BUFFER_WORDS), k.cast(Ptr[Ptr], layer)
    k.copy(start, ctx.start, JUMP_BUFFER_WORDS)
    is_done = completes(ctx, _map_tasks, data, data)
    k.copy(ctx.start, start, JUMP_BUFFER_WORDS)
    if threads > 1:
        swap_threads(threads)
    if not is_done:
        qjit_unwind(ctx)


@inline
def _run_layer(room: Arena, chain: Chain, layer: _Layer, task: _Task) -> None:
    """Entries on two neighbours can be shared, once those have the memory for any result."""
    layer.count, work = 0, 0
    while task:
        first, last = _span(task.entry)
        if last == first + 1:
            left, right = chain.sites[first], chain.sites[last]
            bond = min(2 * left.left, 2 * right.right, chain.truncation.widest)
            left.reserve(room.ctx, left.left, bond)
            right.reserve(room.ctx, bond, right.right)
            layer.tasks[layer.count], work = k.cast(Ptr[_Task], task), work + bond * bond * bond
            layer.count += 1
        else:
            run_entry(room, task.chain, task.entry)
        task = task.next
    if layer.count > 1 and work >= _LEAST_WORK_FOR_THREADS:
        _share(room.ctx, layer)
    else:
        for i in range(layer.count):
            run_entry(room, layer.tasks[i][0].chain, layer.tasks[i][0].entry)


@attributes("noinline")
@kernel
def run_unitaries(room: Arena, chain: Chain, entries: Ptr[Ptr[Entry]], count: int) -> None:
    mark, layer = room.mark(), k.stack(_Layer)[0]
    tasks, layers = room.take(_Task, count), room.zeros(Ptr[_Task], count)
    depths, layer.tasks = room.zeros(int, chain.length), room.take(Ptr[_Task], chain.length)
    for i in range(count):
        task, (first, last), depth = tasks[i], _span(entries[i][0]), 0
        for wire in range(first, last + 1):
            depth = max(depth, depths[wire])
        for wire in range(first, last + 1):
            depths[wire] = depth + 1
        k.copy(task.chain, chain, 1)
        task.entry, task.next, task.chain.truncation.discarded = (
            entries[i][0],
            layers[depth][0],
            0.0,
        )
        layers[depth] = tasks + i
    for depth in range(count):
        _run_layer(room, chain, layer, layers[depth][0])
    for i in range(count):
        chain.truncation.discarded += tasks[i].chain.truncation.discarded
    room.release(mark)
