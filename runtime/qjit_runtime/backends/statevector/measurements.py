"""The measurements that programs call. Each is described once, for its value and for its seed."""

from qjit_runtime.backends.interface import Jet
from qjit_runtime.backends.statevector import shifts
from qjit_runtime.backends.statevector.arrays import hold_array
from qjit_runtime.backends.statevector.lightcone import fuse_cone
from qjit_runtime.backends.statevector.log import check_dense
from qjit_runtime.backends.statevector.observables import (
    AMPLITUDES,
    DENSITY_MATRIX,
    NORM,
    PROBABILITIES,
    WORDS,
    as_array,
    evaluate,
)
from qjit_runtime.backends.statevector.records import (
    ADJOINT,
    QUARTET,
    Measurement,
    Register,
    Step,
    Word,
    put_step,
)
from qjit_runtime.backends.statevector.register import qubit_of, qubits_of, refuse_scope
from qjit_runtime.backends.statevector.sampling import draw_samples
from qjit_runtime.backends.statevector.timeline import seek, tidy
from qjit_runtime.backends.statevector.trajectories import normalise
from qjit_runtime.backends.statevector.words import group_words
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.gates import WIDEST_MASK
from qjit_runtime.kernel import Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k


@attributes("noinline")
@kernel
def _begin(sim: Register, kind: int, shots: int, site: int) -> Measurement:
    refuse_scope(sim, site)
    if shots < 0:
        fail(sim.ctx, ValueError, site, "the number of shots must be positive, not {}", shots)
    normalise(sim)
    measurement = sim.arena.zeros(Measurement)[0]
    measurement.kind, measurement.shots, measurement.site = kind, shots, site
    return measurement


@attributes("noinline")
@kernel
def _finish(
    sim: Register, measurement: Measurement, result: Jet, involved: int, flipped: int
) -> None:
    fuse_cone(sim, involved, flipped)
    measurement.origin, measurement.position = sim.origin, sim.length
    if sim.recorded:
        if sim.measurements:
            sim.measurements.next = measurement
        measurement.previous, sim.measurements = sim.measurements, measurement
    if not result:
        return
    if sim.method != ADJOINT and sim.order:
        shifts.measure_jet(sim, measurement, result)
    else:
        seek(sim, measurement.origin, measurement.position)
        evaluate(sim, measurement, sim.ket, result)
        tidy(sim)


@inline
def _multiply_out(x: int, z: int, qubits: Ptr[int]) -> tuple[int, int, int]:
    """A word over positions, which may name one qubit twice, as i^turns X^x Z^z over qubits."""
    flips, signs, turns, left = 0, 0, k.popcount(x & z), x | z
    while left:
        j = k.trailing_zeros(left)
        flip = qubits[j] & -(x >> j & 1)
        flips, turns = flips ^ flip, turns + 2 * (flip & signs != 0)
        signs, left = signs ^ (qubits[j] & -(z >> j & 1)), left & (left - 1)
    return flips, signs, turns


@export
def qjit_sim_paulis(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    terms: int,
    words: Ptr[int],
    shots: int,
    result: Jet,
    site: int,
) -> None:
    measurement = _begin(sim, WORDS, shots, site)
    if count > WIDEST_MASK:
        fail(ctx, ValueError, site, "a Pauli word on {} wires is too wide for a state", count)
    qubits, made = sim.arena.take(int, count), sim.arena.take(Word, terms + 1) + 1
    for j in range(count):
        qubits[j] = qubit_of(sim, wires[j], 0, site)
    first, involved, flipped = NORM if shots else 0, 0, 0
    for number in range(first, terms):
        x, z, turns = 0, 0, 0
        if number != NORM:
            x, z, turns = _multiply_out(words[2 * number], words[2 * number + 1], qubits)
        word, turns = made[number], turns - k.popcount(x & z)
        # A word that is not Hermitian has an imaginary expectation value.
        word.x, word.z, word.factor = x, z, 0.0 if turns & 1 else float(1 - (turns & 2))
        word.number, involved, flipped = number, involved | x | z, flipped | x
    measurement.size = terms
    group_words(sim, measurement, made + first, terms - first)
    _finish(sim, measurement, result, involved, flipped)


@export
def qjit_sim_probs(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], shots: int, result: Jet, site: int
) -> None:
    measurement = _begin(sim, PROBABILITIES, shots, site)
    measurement.count, measurement.bits = count, qubits_of(sim, count, wires, site)
    measurement.size = 1 << count
    _finish(sim, measurement, result, measurement.bits[count], 0)


@export
def qjit_sim_density_matrix(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], result: Jet, site: int
) -> None:
    check_dense(sim, count, site)
    measurement = _begin(sim, DENSITY_MATRIX, 0, site)
    measurement.count, measurement.bits = count, qubits_of(sim, count, wires, site)
    measurement.size, step = 2 << 2 * count, sim.new_step(QUARTET)
    hold_array(sim, step, as_array(sim, measurement))
    measurement.steps, measurement.length = sim.arena.take(Ptr[Step]), 1
    put_step(measurement.steps, 0, step)
    _finish(sim, measurement, result, measurement.bits[count], measurement.bits[count])


@export
def qjit_sim_state(ctx: Context, sim: Register, result: Jet, site: int) -> None:
    measurement = _begin(sim, AMPLITUDES, 0, site)
    measurement.size = 2 << sim.qubits
    every = (1 << sim.qubits) - 1
    _finish(sim, measurement, result, every, every)


@export
def qjit_sim_sample(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    shots: int,
    result: Ptr[int],
    site: int,
) -> None:
    refuse_scope(sim, site)
    qubits = qubits_of(sim, count, wires, site)
    fuse_cone(sim, qubits[count], 0)
    seek(sim, sim.origin, sim.length)
    outer, sim.site = sim.site, site
    draw_samples(sim, count, qubits, shots, result)
    sim.site = outer
    tidy(sim)
