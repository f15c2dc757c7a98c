"""Runs a list of steps over a state: pass by pass, chunk by chunk, on all threads.

A chunk goes through every step of its pass while it is in the last-level cache. The pass is
scheduled once more, into groups whose tiles fit the second level. Nothing is moved: copying a chunk
to a buffer and back costs as much as four steps.

Chunks are dealt into slices that do not depend on the number of threads, and the slices' sums are
added in order, so neither do results.
"""

from collections.abc import Callable

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import lane_bits
from qjit_runtime.backends.statevector.kernels.paulis import fewest_qubits
from qjit_runtime.backends.statevector.records import (
    DENSE,
    Register,
    Step,
    Steps,
    Window,
    step_at,
    zeros_after,
)
from qjit_runtime.backends.statevector.schedule import Blocking, Pass, schedule
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import Ptr, Real, Struct, attributes, inline, kernel, variable
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.threads import qjit_parallel_for

WRITES_KET, WRITES_BRA = 1, 2
EVOLVE, OBSERVE, SEED, REWIND = WRITES_KET, 0, WRITES_BRA, WRITES_KET | WRITES_BRA

MOST_SLICES = 64
_LARGE_BITS = 14
_MIDDLING_BITS, _MANY_STEPS = 12, 24  # such a state is cut up only for so many
_CHUNK_GROWTH = 3  # a chunk has so many more qubits than a tile
# How many qubits a pass and a group may choose; their others are the lowest. Amplitudes that differ
# in high qubits compete for the same few places in the cache.
_CHUNK_CHOICE, _TILE_CHOICE = 7, 3
_FIRST_LEVEL_SHRINK = 4  # the qubits by which a tile for the first-level cache is smaller
_RUN_BITS = 7  # consecutive qubits that keep the prefetcher busy
_MOST_SUMS = 2**20  # doubles, for all slices together
_ROUND_BITS = 28  # Ctrl-C is heard after about 2 to this power updates of an amplitude
_CLEARED_AT_ONCE = 2**23  # doubles; their page faults can be slow

tile_bits: Ptr[int] = variable("qjit_sim_tile_bits", int)

Visit = Callable[[Step, Window, Ptr[Real]], None]
"""Does a step's work on a window, and adds to the sums that it is given."""


class _Job(Struct):
    """One round of one pass."""

    whole: Window
    visit: Visit
    steps: Steps
    count: int
    inside: int
    groups: Ptr[Pass]
    group_count: int
    outside: int
    first_chunk: int
    slice_chunks: int
    sums: Ptr[Real]
    sums_size: int


@kernel
def _run_slice(data: Ptr, number: int) -> None:
    job, windows = k.cast(_Job, data), k.stack(Window)
    windows[0] = job.whole
    window, sums = windows[0], job.sums + number * job.sums_size
    first = job.first_chunk + number * job.slice_chunks
    for chunk in range(first, first + job.slice_chunks):
        for g in range(job.group_count):
            group, tile = job.groups[g], 0
            window.inside, tiles = group.inside, job.inside & ~group.inside
            while True:
                window.base = bits.deposit(chunk, job.outside) | tile
                for i in range(group.first, group.first + group.count):
                    step = step_at(job.steps, i)
                    job.visit(step, window, sums + step.offset)
                tile = bits.next_subset(tile, tiles)
                if tile == 0:
                    break


@inline
def _run_pass(sim: Register, job: _Job) -> None:
    idle, work, job.sums_size = -1, 0, 0
    for i in range(job.count):
        step = step_at(job.steps, i)
        idle, step.offset = idle & step.idle, job.sums_size
        work += bits.subsets(step.x) if step.kind == DENSE else 1
        if step.sums:
            job.sums_size += sim.copies * step.size
    job.outside = sim.everything() & ~job.inside & ~idle
    chunks = bits.subsets(job.outside)
    affordable = bits.highest((1 << _ROUND_BITS) // (work * sim.copies << k.popcount(job.inside)))
    slices = min(chunks, MOST_SLICES, max(affordable, MOST_SLICES // 4))
    slices = min(slices, bits.highest(_MOST_SUMS // (job.sums_size + 1) | 1))
    job.slice_chunks = max(min(chunks, affordable) // slices, 1)

    mark = sim.arena.mark()
    job.sums = sim.arena.zeros(Real, slices * job.sums_size)
    for first_chunk in range(0, chunks, slices * job.slice_chunks):
        job.first_chunk = first_chunk
        qjit_parallel_for(_run_slice, k.cast(Ptr, job), slices)
        poll(sim.ctx)
    for i in range(job.count):
        step = step_at(job.steps, i)
        for number in range(slices if step.sums else 0):
            add_to(
                step.sums, job.sums + number * job.sums_size + step.offset, sim.copies * step.size
            )
    sim.arena.release(mark)


@attributes("noinline")
@kernel
def add_to(target: Ptr[Real], source: Ptr[Real], count: int) -> None:
    for i in range(count):
        target[i] += source[i]


@inline
def _mark_idle(steps: Steps, count: int, access: int, zeros: int) -> None:
    """A qubit that no step has flipped yet is 0, so the other half of the state can be skipped."""
    for i in range(count):
        step = step_at(steps, count - 1 - i if access == REWIND else i)
        step.idle = zeros_after(step, zeros)
        if access & WRITES_KET:
            zeros = step.idle


@inline
def _choose_sizes(sim: Register, access: int, chunks: Blocking, tiles: Blocking) -> int:
    """Gives how many of its chunk's lowest qubits every tile has."""
    both = int(access & WRITES_BRA != 0)
    size, least = tile_bits[0] - k.trailing_zeros(sim.copies) - both, fewest_qubits()
    chunks.size = max(min(size + _CHUNK_GROWTH, sim.bits - 2), least)
    if chunks.size <= size:  # the chunk is in the second level, so its tiles are for the first
        size -= _FIRST_LEVEL_SHRINK
    tiles.size = max(min(size, chunks.size), least)
    low = max(chunks.size - _CHUNK_CHOICE, min(_RUN_BITS, chunks.size - 4), lane_bits())
    chunks.qubits, chunks.always = sim.everything(), (1 << low) - 1
    chunks.commuting = tiles.commuting = not access & WRITES_KET
    return low if tiles.size == chunks.size else max(tiles.size - _TILE_CHOICE + both, low)


@attributes("noinline")
@kernel
def _run_blocked(
    sim: Register, given: Steps, count: int, whole: Window, visit: Visit, access: int, zeros: int
) -> None:
    mark, job = sim.arena.mark(), k.stack(_Job)[0]
    chunks, tiles = k.stack(Blocking)[0], k.stack(Blocking)[0]
    low = _choose_sizes(sim, access, chunks, tiles)
    steps, group_counts = sim.arena.take(Ptr[Step], count), sim.arena.take(int, count)
    passes, groups = sim.arena.take(Pass, count), sim.arena.take(Pass, count)
    k.copy(steps, given, count)
    number = schedule(steps, count, chunks, passes)
    for i in range(number):
        first, inside = passes[i].first, passes[i].inside
        tiles.qubits, tiles.always = inside, bits.deposit((1 << low) - 1, inside)
        group_counts[i] = schedule(steps + first, passes[i].count, tiles, groups + first)
    _mark_idle(steps, count, access, zeros)
    job.whole, job.visit = whole, visit
    for i in range(number):
        first, job.count, job.inside = passes[i].first, passes[i].count, passes[i].inside
        job.steps, job.groups, job.group_count = steps + first, groups + first, group_counts[i]
        _run_pass(sim, job)
    sim.arena.release(mark)


@inline
def is_large(sim: Register) -> bool:
    """Whether the state is worth cutting into chunks, for the cache and for threads."""
    return sim.bits >= min(tile_bits[0], _LARGE_BITS)


@attributes("noinline")
@kernel
def execute(
    sim: Register, steps: Steps, count: int, ket: Ptr[Real], visit: Visit, access: int, zeros: int
) -> None:
    """Visits every step. `zeros` are the qubits that are 0 before the earliest of them."""
    if sim.partition:
        sim.partition.execute(sim.address(), steps, count, ket, k.cast(Ptr, visit), access, zeros)
        return
    whole = k.stack(Window)[0]
    whole.ket, whole.bra = ket, sim.bra if access & WRITES_BRA else ket
    whole.copies, whole.stride = sim.copies, sim.stride
    whole.frame, whole.inside, whole.base = sim.everything(), sim.everything(), 0
    if is_large(sim) or (sim.bits >= _MIDDLING_BITS and count >= _MANY_STEPS):
        _run_blocked(sim, steps, count, whole, visit, access, zeros)
        return
    _mark_idle(steps, count, access, zeros)
    for i in range(count):
        step = step_at(steps, i)
        visit(step, whole, step.sums)
        poll(sim.ctx)


class _Clearing(Struct):
    memory: Ptr[Real]
    size: int


@kernel
def _clear_slice(data: Ptr, number: int) -> None:
    job = k.cast(_Clearing, data)
    k.clear(job.memory + number * job.size, job.size)


@attributes("noinline")
@kernel
def clear(sim: Register, state: Ptr[Real]) -> None:
    size = sim.copies * sim.stride
    if not is_large(sim):
        k.clear(state, size)
        return
    job, round_size = k.stack(_Clearing)[0], min(size, _CLEARED_AT_ONCE)
    for first in range(0, size, round_size):
        job.memory, job.size = state + first, round_size // 16
        qjit_parallel_for(_clear_slice, job, 16)
        poll(sim.ctx)
