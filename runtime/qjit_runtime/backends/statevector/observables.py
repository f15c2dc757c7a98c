"""What each kind of measurement computes from a state, and what its cotangent adds to the bra."""

from qjit_runtime.backends.interface import Jet
from qjit_runtime.backends.statevector import algebra, linear, visits
from qjit_runtime.backends.statevector.algebra import Complex, read
from qjit_runtime.backends.statevector.arrays import add_cells, copy_entries, hold_array
from qjit_runtime.backends.statevector.execute import OBSERVE, SEED, execute
from qjit_runtime.backends.statevector.probabilities import marginal
from qjit_runtime.backends.statevector.records import (
    DENSE,
    MATRIX,
    Array,
    Measurement,
    Register,
    Step,
    put_step,
    step_at,
)
from qjit_runtime.backends.statevector.shared_shots import estimate_words
from qjit_runtime.backends.statistics import draw_frequencies
from qjit_runtime.kernel import NULL, Ptr, Real, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

WORDS, PROBABILITIES, DENSITY_MATRIX, AMPLITUDES = range(4)
NORM = -1
"""The number of a term that measures the squared norm, which an estimate from shots needs."""


@attributes("noinline")
@kernel
def _sum_steps(sim: Register, measurement: Measurement, state: Ptr[Real]) -> None:
    for i in range(measurement.length):
        step = step_at(measurement.steps, i)
        step.sums = sim.arena.zeros(Real, sim.copies * step.size)
    execute(sim, measurement.steps, measurement.length, state, visits.observe, OBSERVE, 0)


@inline
def _read_words(sim: Register, measurement: Measurement, result: Jet) -> None:
    for i in range(measurement.length):
        step = step_at(measurement.steps, i)
        term, sums = step.terms, step.sums
        while term:
            if term.number == NORM:
                measurement.norm = sums[0]
            for copy in range(0 if term.number == NORM else sim.copies):
                result[copy][term.number] = sums[copy * step.size]
            term, sums = term.next, sums + 1


def as_array(sim: Register, measurement: Measurement) -> Array:
    return linear.new_array(sim, MATRIX, measurement.count, measurement.bits)


@inline
def _read_density_matrix(sim: Register, measurement: Measurement, result: Jet) -> None:
    step, array = step_at(measurement.steps, 0), as_array(sim, measurement)
    for copy in range(sim.copies):
        add_cells(step, array, step.sums + copy * step.size, result[copy], 1.0)


@inline
def amplitudes(sim: Register, state: Ptr[Real], values: Ptr[float], seeds: bool) -> None:
    """Copies a state to `values`, or adds their conjugates to it."""
    if sim.partition:
        sim.partition.amplitudes(sim.address(), state, values, seeds)
        return
    count, lanes = 1 << sim.qubits, k.lanes()
    whole = 0 if seeds else count & -lanes
    for i in range(0, whole, lanes):
        value = algebra.load(state + 2 * i)
        woven = [lane // 2 + lanes * (lane % 2) for lane in k.unroll(2 * lanes)]
        k.store_vector(values + 2 * i, k.shuffle(value.re, woven, value.im))
    for i in range(whole, count):
        value = read(state, i)
        if seeds:
            algebra.write(state, i, Complex(value.re + values[2 * i], value.im - values[2 * i + 1]))
        else:
            values[2 * i], values[2 * i + 1] = value


@attributes("noinline")
@kernel
def evaluate(sim: Register, measurement: Measurement, state: Ptr[Real], result: Jet) -> None:
    """Writes a component of the result for each copy of the state."""
    mark, kind = sim.arena.mark(), measurement.kind
    if sim.mixture:
        for copy in range(sim.copies):
            k.clear(result[copy], measurement.size)
            _of_mixture(sim, measurement, state + copy * sim.stride, result[copy], False)
    else:
        _evaluate_pure(sim, measurement, state, result)
    if measurement.shots and not sim.exact_shifts:
        if kind == PROBABILITIES:
            draw_frequencies(sim.ctx, result[0], measurement.size, measurement.shots)
        elif measurement.norm > 0:
            estimate_words(sim, measurement, state, measurement.norm, result[0])
    sim.arena.release(mark)


@inline
def _of_mixture(
    sim: Register, measurement: Measurement, state: Ptr[Real], values: Ptr[float], seeds: bool
) -> None:
    hooks, kind = sim.mixture, measurement.kind
    read = (
        hooks.words if kind == WORDS else hooks.diagonal if kind == PROBABILITIES else hooks.reduced
    )
    read(sim.address(), measurement, state, values, seeds)


@inline
def _evaluate_pure(sim: Register, measurement: Measurement, state: Ptr[Real], result: Jet) -> None:
    kind = measurement.kind
    for copy in range(sim.copies):
        if kind == AMPLITUDES:
            amplitudes(sim, state + copy * sim.stride, result[copy], seeds=False)
            continue
        k.clear(result[copy], measurement.size)
        for part in range(sim.copies if kind == PROBABILITIES else 0):
            if part & ~copy == 0:
                ket, bra = state + part * sim.stride, state + (copy ^ part) * sim.stride
                marginal(sim, measurement, ket, bra, result[copy], seeds=False)
    if measurement.length:
        _sum_steps(sim, measurement, state)
    if kind == WORDS:
        _read_words(sim, measurement, result)
    elif kind == DENSITY_MATRIX:
        _read_density_matrix(sim, measurement, result)


@inline
def _seed_words(sim: Register, measurement: Measurement, weights: Ptr[float], part: int) -> None:
    needed, count = sim.arena.take(Ptr[Step], measurement.length), 0
    for i in range(measurement.length):
        step = step_at(measurement.steps, i)
        term, step.tangent, step.sums, matters = step.terms, part, NULL, False
        while term:
            term.weight = 0.0 if term.number == NORM else 2 * weights[term.number]
            term, matters = term.next, matters | (term.weight != 0)
        needed[count], count = measurement.steps[i], count + matters
    execute(sim, needed, count, sim.ket, visits.seed, SEED, 0)


@inline
def _seed_density_matrix(
    sim: Register, measurement: Measurement, given: Ptr[float], part: int
) -> None:
    """With G the conjugate of the cotangent, the bra gains (G + G^dagger) ket."""
    array, count = as_array(sim, measurement), measurement.count
    array.entries = sim.arena.take(float, array.size)
    for entry in range(array.size // 2):
        mirrored = (entry >> count | entry << count) & (array.size // 2 - 1)
        array.entries[2 * entry] = given[2 * entry] + given[2 * mirrored]
        array.entries[2 * entry + 1] = given[2 * mirrored + 1] - given[2 * entry + 1]
    step, steps = sim.new_step(DENSE), sim.arena.take(Ptr[Step])
    hold_array(sim, step, array, fewest=3)  # quartets have no kernel that adds
    step.data, step.tangent = sim.arena.take(Real, step.size), part
    copy_entries(step, array)
    put_step(steps, 0, step)
    execute(sim, steps, 1, sim.ket, visits.seed, SEED, 0)


@inline
def add_seed(sim: Register, measurement: Measurement, cotangent: Jet) -> None:
    """The bra is the state's cotangent: the loss changes by Re <bra|change of ket>."""
    mark, kind = sim.arena.mark(), measurement.kind
    for part in range(sim.copies):
        given = cotangent[part]
        if sim.mixture:
            _of_mixture(sim, measurement, sim.bra + part * sim.stride, given, True)
            continue
        if kind == WORDS:
            _seed_words(sim, measurement, given, part)
        elif kind == DENSITY_MATRIX:
            _seed_density_matrix(sim, measurement, given, part)
        for copy in range(sim.copies if kind == PROBABILITIES else 0):
            if copy & part == 0:
                ket, bra = sim.ket + copy * sim.stride, sim.bra + (copy | part) * sim.stride
                marginal(sim, measurement, ket, bra, given, seeds=True)
        if kind == AMPLITUDES:
            amplitudes(sim, sim.bra + part * sim.stride, given, seeds=True)
    sim.arena.release(mark)
