"""The functions of the interface. The first circuit's calls say what all the circuits are."""

from qjit_runtime.backends.interface import METHODS, Backend, Header, Jet
from qjit_runtime.backends.lanes import groups
from qjit_runtime.backends.lanes.groups import Batch, Readout
from qjit_runtime.backends.letters import X, Y, read_words
from qjit_runtime.backends.statevector import log
from qjit_runtime.backends.statevector.records import Word
from qjit_runtime.backends.statevector.register import qjit_sim_free, qjit_sim_new, qubits_of
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, export, inline, kernel, variable
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.threads import Task, qjit_parallel_for

_BACKEND: Ptr[Backend] = variable("qjit_lanes_backend", Backend)
_WORK_IN_A_SLICE, _SLICES_IN_A_ROUND = 2**13, 2**12  # updates of a vector; between Ctrl-C's


@export
def qjit_lanes_refuse(ctx: Context, batch: Batch) -> None:
    fail(
        ctx, ValueError, batch.first.site, "a batch in the lanes takes only gates, paulis and probs"
    )


@export
def qjit_lanes_new(
    ctx: Context, qubits: int, method: int, order: int, recorded: int, difference: float, site: int
) -> Batch:
    if order + recorded > 1 or qubits > groups.MOST_QUBITS:
        fail(
            ctx, ValueError, site, "a batch in the lanes has few qubits, and only first derivatives"
        )
    batch = k.cast(Batch, qjit_alloc(ctx, k.sizeof(Batch)))
    k.clear(batch)
    batch.backend, batch.copies, batch.readout = _BACKEND[0], 1 << order, batch.head
    batch.first = qjit_sim_new(ctx, qubits, METHODS["adjoint"], 0, 1, 0.0, site)
    return batch


@export
def qjit_lanes_free(ctx: Context, batch: Batch) -> None:
    qjit_sim_free(ctx, batch.first)
    for memory in (batch.parameters.memory, batch.active.memory, batch.sizes.memory, batch):
        if memory:
            qjit_free(ctx, k.cast(Ptr, memory))


@export
def qjit_lanes_gates(
    ctx: Context,
    batch: Batch,
    count: int,
    headers: Ptr[Header],
    wires: Ptr[int],
    parameters: Jet,
    active: int,
) -> None:
    if batch.count == 0:
        start = batch.first.slots
        log.qjit_sim_gates(ctx, batch.first, count, headers, wires, parameters, 1)
        calls = batch.sizes.reserve(ctx, int, batch.call + 1)
        calls[batch.call] = batch.first.slots - start
        if active:
            batch.active.reserve(ctx, int, batch.calls + 1)[batch.calls], batch.calls = (
                start,
                batch.calls + 1,
            )
    size, batch.call = k.cast(Ptr[int], batch.sizes.memory)[batch.call], batch.call + 1
    row = batch.parameters.reserve(ctx, float, batch.used + size * batch.copies) + batch.used
    batch.used += size * batch.copies
    if batch.copies == 1 and size:
        k.copy(row, parameters[0], size)
    for i in range(0 if batch.copies == 1 else size):
        row[2 * i], row[2 * i + 1] = parameters[0][i], parameters[1][i]


@export
def qjit_lanes_control(
    ctx: Context, batch: Batch, count: int, wires: Ptr[int], values: Ptr[int], site: int
) -> None:
    if batch.count == 0:
        log.qjit_sim_control(ctx, batch.first, count, wires, values, site)


@export
def qjit_lanes_end_control(ctx: Context, batch: Batch) -> None:
    if batch.count == 0:
        log.qjit_sim_end_control(ctx, batch.first)


@export
def qjit_lanes_adjoint(ctx: Context, batch: Batch) -> None:
    if batch.count == 0:
        log.qjit_sim_adjoint(ctx, batch.first)


@export
def qjit_lanes_end_adjoint(ctx: Context, batch: Batch) -> None:
    if batch.count == 0:
        log.qjit_sim_end_adjoint(ctx, batch.first)


@export
def qjit_lanes_next(ctx: Context, batch: Batch) -> int:
    if batch.states:
        batch.item, batch.readout = batch.item + 1, batch.head
    else:
        batch.count, batch.call, batch.width = batch.count + 1, 0, batch.first.slots * batch.copies
    return 1


class _Round(Struct):
    batch: Batch
    task: Task
    first: int
    size: int  # groups in a slice


def _rows(batch: Batch) -> int:
    return (batch.count + k.lanes() - 1) & -k.lanes()


@kernel
def _run_slice(data: Ptr, number: int) -> None:
    job = k.cast(_Round, data)
    start = job.first + number * job.size
    for group in range(start, min(start + job.size, _rows(job.batch) // k.lanes())):
        job.task(k.cast(Ptr, job.batch), group)


@attributes("noinline")
@kernel
def _on_all_groups(batch: Batch, task: Task, steps: int) -> None:
    job, count = k.stack(_Round)[0], _rows(batch) // k.lanes()
    job.batch, job.task, job.size = (
        batch,
        task,
        _WORK_IN_A_SLICE // (max(steps, 1) * batch.amplitudes()) + 1,
    )
    for first in range(0, count, job.size * _SLICES_IN_A_ROUND):
        job.first = first
        qjit_parallel_for(
            _run_slice, job, min((count - first - 1) // job.size + 1, _SLICES_IN_A_ROUND)
        )
        poll(batch.first.ctx)


@attributes("noinline")
@kernel
def _add_readout(batch: Batch, words: Ptr[Word], outcomes: Ptr[int], size: int) -> None:
    """Finds its values for all the circuits."""
    arena, rows = batch.first.arena, _rows(batch)
    if not batch.states:
        parameters = batch.parameters.reserve(batch.first.ctx, float, rows * batch.width)
        k.clear(parameters + batch.used, rows * batch.width - batch.used)
        batch.states = arena.take(float, 2 * rows * batch.copies * batch.amplitudes())
        groups.find_shared(batch)
        _on_all_groups(batch, groups.run, batch.first.logged)
    readout = batch.readout.next = arena.zeros(Readout)[0]
    readout.words, readout.outcomes, readout.size, readout.previous = (
        words,
        outcomes,
        size,
        batch.readout,
    )
    readout.values, readout.cotangents = (
        arena.take(float, rows * size * batch.copies),
        arena.zeros(float, rows * size),
    )
    batch.readout = batch.last = readout
    _on_all_groups(batch, groups.read, size if words else 1)
    batch.readout = readout.previous


@inline
def _give(batch: Batch, result: Jet) -> None:
    readout = batch.readout = batch.readout.next
    for copy in range(batch.copies if result else 0):
        k.copy(
            result[copy],
            readout.values + (batch.item * batch.copies + copy) * readout.size,
            readout.size,
        )


@export
def qjit_lanes_paulis(
    ctx: Context,
    batch: Batch,
    count: int,
    wires: Ptr[int],
    terms: int,
    masks: Ptr[int],
    shots: int,
    result: Jet,
    site: int,
) -> None:
    if batch.item == 0:
        arena, qubits = batch.first.arena, batch.first.qubits
        given, words = (
            read_words(arena, qubits, count, wires, terms, masks, site),
            arena.zeros(Word, terms),
        )
        for i in range(terms):
            for j in range(given[i].length):
                letter, word = given[i].letters[j], words[i]
                word.x |= (letter.pauli & X) << qubits - 1 - letter.wire
                word.z |= letter.pauli >> 1 << qubits - 1 - letter.wire
                word.number += letter.pauli == Y
            words[i].factor = given[i].sign * (1 - (words[i].number & 2))
        _add_readout(batch, words, NULL, terms)
    _give(batch, result)


@export
def qjit_lanes_probs(
    ctx: Context, batch: Batch, count: int, wires: Ptr[int], shots: int, result: Jet, site: int
) -> None:
    if batch.item == 0:
        qubits, outcomes = (
            qubits_of(batch.first, count, wires, site),
            batch.first.arena.zeros(int, batch.amplitudes()),
        )
        for i in range(batch.amplitudes()):
            for j in range(count):
                outcomes[i] |= int(i & qubits[j] != 0) << j
        _add_readout(batch, NULL, outcomes, 1 << count)
    _give(batch, result)


@export
def qjit_lanes_park(ctx: Context, batch: Batch) -> None:
    """Its states are small enough to keep."""


@export
def qjit_lanes_reverse(ctx: Context, batch: Batch) -> None:
    batch.item, batch.readout, batch.is_swept = batch.count - 1, batch.last, False


@export
def qjit_lanes_seed(ctx: Context, batch: Batch, cotangent: Jet) -> None:
    readout = batch.readout
    if cotangent:
        k.copy(readout.cotangents + batch.item * readout.size, cotangent[0], readout.size)
    else:
        k.clear(readout.cotangents + batch.item * readout.size, readout.size)
    batch.readout = readout.previous
    if batch.readout == batch.head:
        batch.item, batch.readout = batch.item - 1, batch.last


@export
def qjit_lanes_gradient(ctx: Context, batch: Batch, count: int, result: Jet) -> None:
    if not batch.is_swept:
        if not batch.gradients:
            batch.gradients = batch.first.arena.take(float, _rows(batch) * batch.width)
        _on_all_groups(batch, groups.sweep, 3 * batch.first.logged)
        batch.is_swept, batch.item, batch.call = True, batch.count, 0
    if batch.call == 0:
        batch.item, batch.call = batch.item - 1, batch.calls
    batch.call -= 1
    start = k.cast(Ptr[int], batch.active.memory)[batch.call]
    if result:
        k.copy(result[0], batch.gradients + batch.item * batch.width + start, count)
