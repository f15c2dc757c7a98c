"""Marginal probabilities, their cotangent, and sampling: each is one pass over the state."""

import math

from qjit_runtime.backends.interface import NOT_FINITE
from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import Complex, lane_bits, load, read, store
from qjit_runtime.backends.statevector.execute import MOST_SLICES, add_to, is_large
from qjit_runtime.backends.statevector.records import Measurement, Register
from qjit_runtime.core.failure import fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.core.random import qjit_random_uniform
from qjit_runtime.kernel import Const, Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.threads import Task, qjit_parallel_for

_TILE_BITS = 8
_SPLIT_BITS = 4
_BLOCK_BITS = 6
_MOST_OUTCOMES = 2**18
_BATCH = 64


class _Marginal(Struct):
    """A tile is the amplitudes that differ in the lowest qubits. Those that also agree in the
    qubits `kept` have the same outcomes, and one slice takes them all.
    """

    ket: Ptr[float]
    bra: Ptr[float]
    values: Ptr[float]  # one for each outcome
    images: Ptr[int]  # each qubit's bit in an outcome
    outcomes: Ptr[int]  # of a tile's amplitudes
    in_order: bool  # a vector's lanes have consecutive outcomes
    tile: int
    kept: int
    summed: int
    per_slice: int


@kernel
def _marginal_slice(data: Ptr, number: int, seeds: Const[bool]) -> None:
    job, tile = k.cast(_Marginal, data), k.stack(float, 1 << _TILE_BITS)
    size, summed = job.tile, job.summed
    for item in range(number * job.per_slice, (number + 1) * job.per_slice):
        base = bits.deposit(item, job.kept)
        values, subset = job.values + bits.image_of(base, job.images), 0
        if seeds:
            for i in range(size):
                tile[i] = 2 * values[job.outcomes[i]]
        else:
            k.clear(tile, size)
        while True:
            ket, bra = job.ket + 2 * (base | subset), job.bra + 2 * (base | subset)
            for i in range(0, size, k.lanes()):
                old, a, b = k.load_vector(tile + i), load(ket + 2 * i), load(bra + 2 * i)
                if seeds:
                    store(bra + 2 * i, b.plus(Complex(old), a))
                else:
                    k.store_vector(tile + i, Complex(old).plus_overlap(b, a).re)
            subset = bits.next_subset(subset, summed)
            if subset == 0:
                break
        for i in range(0, 0 if seeds else size, k.lanes()):
            if job.in_order:
                target = values + job.outcomes[i]
                k.store_vector(target, k.load_vector(target) + k.load_vector(tile + i))
                continue
            for j in range(i, i + k.lanes()):
                values[job.outcomes[j]] += tile[j]


@inline
def _run(sim: Register, task: Task, job: Ptr, slices: int) -> None:
    if is_large(sim):
        qjit_parallel_for(task, job, slices)
        poll(sim.ctx)
    else:
        task(job, 0)


@attributes("noinline")
@kernel
def marginal(
    sim: Register,
    measurement: Measurement,
    ket: Ptr[float],
    bra: Ptr[float],
    values: Ptr[float],
    seeds: Const[bool],
) -> None:
    """Adds Re <bra|outcome><outcome|ket> to `values`, or twice `values` times `ket` to `bra`."""
    if sim.mixture:
        sim.mixture.diagonal(sim.address(), measurement, ket, values, False)
        return
    if sim.partition:
        sim.partition.marginal(sim.address(), measurement, ket, bra, values, seeds)
        return
    mark, job, count = sim.arena.mark(), k.stack(_Marginal)[0], measurement.count
    low = min(max(sim.qubits, lane_bits()), _TILE_BITS)
    high = ((1 << sim.qubits) - 1) & -(1 << low)
    job.ket, job.bra, job.values, job.tile = ket, bra, values, 1 << low
    job.images, job.outcomes = sim.arena.zeros(int, sim.bits), sim.arena.take(int, job.tile)
    measured = 0
    for j in range(count):
        job.images[k.trailing_zeros(measurement.bits[j])] = 1 << j
        measured |= measurement.bits[j]
    bits.tabulate_images(job.outcomes, job.images, low)
    job.in_order = True
    for j in k.unroll(lane_bits()):
        job.in_order &= job.images[j] == 1 << j
    # With too few outcomes to share among threads, some more qubits are kept apart for now.
    job.kept, extra = measured & high, 0
    while is_large(sim) and k.popcount(job.kept) < _SPLIT_BITS and job.kept != high:
        qubit = bits.highest(high & ~job.kept)
        job.kept |= qubit
        if not seeds:
            job.images[k.trailing_zeros(qubit)], extra = 1 << (count + extra), extra + 1
    if extra:
        job.values = sim.arena.zeros(float, 1 << (count + extra))
    slices = min(bits.subsets(job.kept), MOST_SLICES) if is_large(sim) else 1
    job.summed, job.per_slice = high & ~job.kept, bits.subsets(job.kept) // slices
    _run(sim, k.specialise(_marginal_slice, seeds=seeds), job, slices)
    for part in range(1 << extra if extra else 0):
        add_to(values, job.values + (part << count), 1 << count)
    sim.arena.release(mark)


class _Blocks(Struct):
    ket: Ptr[float]
    totals: Ptr[float]
    size: int
    per_slice: int


@kernel
def _sum_blocks(data: Ptr, number: int) -> None:
    job = k.cast(_Blocks, data)
    for block in range(number * job.per_slice, (number + 1) * job.per_slice):
        total = k.splat(0.0)
        for i in range(block * job.size, (block + 1) * job.size, k.lanes()):
            total = load(job.ket + 2 * i).add_square(total)
        job.totals[block] = k.sum_lanes(total)


@inline
def _draw_blocks(
    sim: Register, totals: Ptr[float], blocks: int, count: int, found: Ptr[int], left: Ptr[float]
) -> None:
    """Finds where random targets fall among running totals, and what is left of each.

    The binary searches go in step, so that none waits for its own last load.
    """
    for shot in range(count):
        found[shot], left[shot] = 0, qjit_random_uniform(sim.ctx) * totals[blocks - 1]
    while blocks > 1:
        blocks >>= 1
        for shot in range(count):
            found[shot] += blocks & -int(totals[found[shot] + blocks - 1] <= left[shot])
    for shot in range(count):
        left[shot] -= totals[found[shot] - 1]


@inline
def _outcome_within(
    sim: Register, measurement: Measurement, first: int, size: int, left: float
) -> int:
    index, outcome = first, 0
    for i in range(first, first + size):
        chance = read(sim.ket, i).add_square(0.0)
        # Rounding must not let the search end on an outcome that cannot occur.
        index, left = k.select((left >= 0) & (chance > 0), i, index), left - chance
    for j in range(measurement.count):
        outcome |= int(index & measurement.bits[j] != 0) << j
    return outcome


@inline
def draw_samples(sim: Register, count: int, qubits: Ptr[int], shots: int, result: Ptr[int]) -> None:
    """Draws from the outcomes' probabilities if they are few, or else from blocks of amplitudes."""
    if sim.partition:
        sim.partition.draw_samples(sim.address(), count, qubits, shots, result)
        return
    mark, job, measurement = sim.arena.mark(), k.stack(_Blocks)[0], k.stack(Measurement)[0]
    measurement.count, measurement.bits = count, qubits
    size = 1 << _BLOCK_BITS if is_large(sim) else k.lanes()
    is_direct = 1 << count <= max(min(shots, _MOST_OUTCOMES), (1 << sim.bits) // size)
    is_direct |= bool(sim.mixture)
    blocks = 1 << count if is_direct else (1 << sim.bits) // size
    totals, left = sim.arena.zeros(float, blocks + 1) + 1, k.stack(float, _BATCH)
    if is_direct:
        marginal(sim, measurement, sim.ket, sim.ket, totals, seeds=False)
    else:
        slices = min(blocks, MOST_SLICES) if is_large(sim) else 1
        job.ket, job.totals, job.size, job.per_slice = sim.ket, totals, size, blocks // slices
        _run(sim, _sum_blocks, job, slices)
    total = 0.0
    for block in range(blocks):
        totals[block] = total = total + totals[block]
    if shots and not 0 < total < math.inf:
        fail(sim.ctx, ValueError, sim.site, NOT_FINITE)
    for first in range(0, shots, _BATCH):
        found, batch = result + first, min(shots - first, _BATCH)
        _draw_blocks(sim, totals, blocks, batch, found, left)
        for shot in range(0 if is_direct else batch):
            found[shot] = _outcome_within(sim, measurement, found[shot] * size, size, left[shot])
        poll(sim.ctx)
    sim.arena.release(mark)
