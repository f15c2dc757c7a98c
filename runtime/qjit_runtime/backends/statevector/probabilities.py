"""Marginal probabilities and their cotangent: each is one pass over the state."""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import Complex, lane_bits, load, store
from qjit_runtime.backends.statevector.execute import MOST_SLICES, is_large
from qjit_runtime.backends.statevector.records import Measurement, Register
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import Const, Ptr, Real, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.threads import Task, qjit_parallel_for

_TILE_BITS = 8
_SPLIT_BITS = 4


class _Marginal(Struct):
    """A tile is the amplitudes that differ in the lowest qubits. Those that also agree in the
    qubits `kept` have the same outcomes, and one slice takes them all.
    """

    ket: Ptr[Real]
    bra: Ptr[Real]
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
    job, tile = k.cast(_Marginal, data), k.stack(Real, 1 << _TILE_BITS)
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
def run_slices(sim: Register, task: Task, job: Ptr, slices: int) -> None:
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
    ket: Ptr[Real],
    bra: Ptr[Real],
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
    run_slices(sim, k.specialise(_marginal_slice, seeds=seeds), job, slices)
    for part in range(1 << extra if extra else 0):
        for i in range(1 << count):
            values[i] += job.values[(part << count) + i]
    sim.arena.release(mark)
