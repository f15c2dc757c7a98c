"""Draws outcomes, by binary search in running totals of their probabilities."""

import math

from qjit_runtime.backends.interface import NOT_FINITE
from qjit_runtime.backends.statevector.algebra import load, read
from qjit_runtime.backends.statevector.execute import MOST_SLICES, is_large
from qjit_runtime.backends.statevector.probabilities import marginal, run_slices
from qjit_runtime.backends.statevector.records import Measurement, Register
from qjit_runtime.core.failure import fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.core.random import qjit_random_uniform
from qjit_runtime.kernel import Ptr, Real, Struct, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.threads import qjit_parallel_for

_BLOCK_BITS = 6
_MOST_OUTCOMES, _OUTCOMES_FOR_A_SHOT = 2**22, 8
_BATCH, _SHOTS_IN_A_SLICE, _SHOTS_IN_A_ROUND = 64, 2**12, 2**20


class _Blocks(Struct):
    ket: Ptr[Real]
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


class _Search(Struct):
    ket: Ptr[Real]
    measurement: Measurement
    totals: Ptr[float]
    blocks: int
    size: int  # of each, or 0 if they are the outcomes
    shots: int
    found: Ptr[int]  # at first a random fraction for each shot


@inline
def _outcome_within(job: _Search, first: int, left: float) -> int:
    index, outcome = first, 0
    for i in range(first, first + job.size):
        chance = read(job.ket, i).add_square(0.0)
        # Rounding must not let the search end on an outcome that cannot occur.
        index, left = k.select((left >= 0) & (chance > 0), i, index), left - chance
    for j in range(job.measurement.count):
        outcome |= int(index & job.measurement.bits[j] != 0) << j
    return outcome


@kernel
def _search_slice(data: Ptr, number: int) -> None:
    """The searches of a batch go in step, so that none waits for its own last load."""
    job, targets = k.cast(_Search, data), k.stack(float, _BATCH)
    totals, end = job.totals, min((number + 1) * _SHOTS_IN_A_SLICE, job.shots)
    for first in range(number * _SHOTS_IN_A_SLICE, end, _BATCH):
        found, count, blocks = job.found + first, min(end - first, _BATCH), job.blocks
        for shot in range(count):
            found[shot], targets[shot] = 0, k.reinterpret(found[shot]) * totals[blocks - 1]
        while blocks > 1:
            blocks >>= 1
            for shot in range(count):
                found[shot] += blocks & -int(totals[found[shot] + blocks - 1] <= targets[shot])
        for shot in range(count if job.size else 0):
            left = targets[shot] - totals[found[shot] - 1]
            found[shot] = _outcome_within(job, found[shot] * job.size, left)


@inline
def draw_samples(sim: Register, count: int, qubits: Ptr[int], shots: int, result: Ptr[int]) -> None:
    """Draws from the outcomes' probabilities if they are few, or else from blocks of amplitudes."""
    if sim.partition:
        sim.partition.draw_samples(sim.address(), count, qubits, shots, result)
        return
    mark, job, measurement = sim.arena.mark(), k.stack(_Blocks)[0], k.stack(Measurement)[0]
    measurement.count, measurement.bits = count, qubits
    size = 1 << _BLOCK_BITS if is_large(sim) else k.lanes()
    is_direct = 1 << count <= max(
        min(shots * _OUTCOMES_FOR_A_SHOT, _MOST_OUTCOMES), (1 << sim.bits) // size
    )
    is_direct |= bool(sim.mixture)
    blocks = 1 << count if is_direct else (1 << sim.bits) // size
    totals, search = sim.arena.zeros(float, blocks + 1) + 1, k.stack(_Search)[0]
    if is_direct:
        marginal(sim, measurement, sim.ket, sim.ket, totals, seeds=False)
    else:
        slices = min(blocks, MOST_SLICES) if is_large(sim) else 1
        job.ket, job.totals, job.size, job.per_slice = sim.ket, totals, size, blocks // slices
        run_slices(sim, _sum_blocks, job, slices)
    total = 0.0
    for block in range(blocks):
        totals[block] = total = total + totals[block]
    if shots and not 0 < total < math.inf:
        fail(sim.ctx, ValueError, sim.site, NOT_FINITE)
    search.ket, search.measurement, search.totals = sim.ket, measurement, totals
    search.blocks, search.size = blocks, 0 if is_direct else size
    for first in range(0, shots, _SHOTS_IN_A_ROUND):
        search.found, search.shots = result + first, min(shots - first, _SHOTS_IN_A_ROUND)
        for shot in range(search.shots):
            search.found[shot] = k.reinterpret(qjit_random_uniform(sim.ctx))
        qjit_parallel_for(_search_slice, search, (search.shots - 1) // _SHOTS_IN_A_SLICE + 1)
        poll(sim.ctx)
    sim.arena.release(mark)
