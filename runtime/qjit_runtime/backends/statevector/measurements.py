"""The measurements that programs call. Each is described once, for its value and for its seed."""

from qjit_runtime.backends.interface import Jet
from qjit_runtime.backends.statevector import bits, shifts
from qjit_runtime.backends.statevector.arrays import hold_array
from qjit_runtime.backends.statevector.kernels.paulis import MOST_TERMS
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
from qjit_runtime.backends.statevector.probabilities import draw_samples
from qjit_runtime.backends.statevector.records import (
    ADJOINT,
    CROSS,
    PAULIS,
    QUARTET,
    REAL,
    Measurement,
    Register,
    Step,
    Steps,
    Term,
    put_step,
    step_at,
)
from qjit_runtime.backends.statevector.register import qubit_of, qubits_of, refuse_scope
from qjit_runtime.backends.statevector.timeline import seek, tidy
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_HASH_FACTOR = 0x9E37_79B9_7F4A_7C15


@attributes("noinline")
@kernel
def _begin(sim: Register, kind: int, shots: int, site: int) -> Measurement:
    refuse_scope(sim, site)
    if shots < 0:
        fail(sim.ctx, ValueError, site, "the number of shots must be positive, not {}", shots)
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


@inline
def _group_of(sim: Register, measurement: Measurement, table: Steps, size: int, key: int) -> Step:
    """The step for an X-mask (`key` / 2) and an even or odd count of Y's, from a hash table."""
    at = k.shift_right(key * _HASH_FACTOR, 32) & (size - 1)
    while table[at] and 2 * step_at(table, at).x + (step_at(table, at).form == CROSS) != key:
        at = (at + 1) & (size - 1)
    if not table[at] or step_at(table, at).size == MOST_TERMS:
        step = sim.new_step(PAULIS)
        step.x, step.form = key >> 1, CROSS if key & 1 else REAL
        put_step(table, at, step)
        put_step(measurement.steps, measurement.length, step)
        measurement.length += 1
    return step_at(table, at)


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
    qubits, size = sim.arena.take(int, count), 4 * bits.highest(terms + 1)
    for j in range(count):
        qubits[j] = qubit_of(sim, wires[j], 0, site)
    measurement.size, measurement.steps = terms, sim.arena.take(Ptr[Step], terms + 1)
    table, made = sim.arena.zeros(Ptr[Step], size), sim.arena.take(Term, terms + 1)
    involved, flipped = 0, 0
    for number in range(NORM if shots else 0, terms):
        x, z, turns = 0, 0, 0
        if number != NORM:
            x, z, turns = _multiply_out(words[2 * number], words[2 * number + 1], qubits)
        step = _group_of(sim, measurement, table, size, 2 * x + bits.parity(x & z))
        term = made[number + 1]
        term.z, term.number, term.next = z, number, step.terms
        # A word that is not Hermitian has an imaginary expectation value.
        term.sign = float(1 - (turns & 2)) if (turns & 1) == bits.parity(x & z) else 0.0
        step.terms, step.size = term, step.size + 1
        involved, flipped = involved | x | z, flipped | x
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
