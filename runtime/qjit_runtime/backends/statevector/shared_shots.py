"""Estimates Pauli words from shots. Those that agree on every qubit share their shots."""

from qjit_runtime.backends.statevector import bits, linear, visits
from qjit_runtime.backends.statevector.arrays import copy_entries, hold_array
from qjit_runtime.backends.statevector.execute import EVOLVE, execute
from qjit_runtime.backends.statevector.probabilities import marginal
from qjit_runtime.backends.statevector.records import (
    COLUMNS,
    MATRIX,
    QUARTET,
    Measurement,
    Register,
    Step,
    put_step,
    step_at,
)
from qjit_runtime.backends.statevector.sampling import draw_samples
from qjit_runtime.backends.statistics import draw_frequencies, draw_mean, walsh_hadamard
from qjit_runtime.kernel import Ptr, Real, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_ROOT_HALF = 0.5**0.5


class _Word(Struct):
    """Also a basis: the letters X, Y and Z are the bits in `x` alone, in both, and in `z` alone."""

    x: int
    z: int
    sign: float
    number: int
    next: "_Word"


@kernel
def _turn(sim: Register, state: Ptr[Real], x: int, z: int) -> None:
    """Exchanges Z with the letter on each of the qubits `x`. Doing so again undoes it."""
    mark = sim.arena.mark()
    steps, count, conjugated = sim.arena.take(Ptr[Step], 64), 0, 0
    if sim.mixture:
        x, z, conjugated = 3 * bits.deposit(x, COLUMNS), 3 * bits.deposit(z, COLUMNS), COLUMNS
    while x:
        qubit = sim.arena.take(int, 2)
        qubit[0] = qubit[1] = x & -x
        array, step = linear.new_array(sim, MATRIX, 1, qubit), sim.new_step(QUARTET)
        entries = array.entries = sim.arena.zeros(float, array.size)
        entries[0], entries[6] = _ROOT_HALF, -_ROOT_HALF
        if z & qubit[0]:
            entries[3], entries[5] = -_ROOT_HALF, _ROOT_HALF
        else:
            entries[2] = entries[4] = _ROOT_HALF
        array.conjugate = qubit[0] & conjugated != 0
        hold_array(sim, step, array)
        step.data = sim.arena.take(Real, step.size)
        copy_entries(step, array)
        put_step(steps, count, step)
        x, count = x & (x - 1), count + 1
    if count:
        execute(sim, steps, count, state, visits.evolve, EVOLVE, 0)
    sim.arena.release(mark)


@inline
def _read_group(
    sim: Register, group: _Word, state: Ptr[Real], shots: int, norm: float, values: Ptr[float]
) -> None:
    """With the state in the group's basis."""
    mark, support, word = sim.arena.mark(), group.x | group.z, group.next
    count, measured = k.popcount(support), k.stack(Measurement)[0]
    measured.count, measured.bits = count, sim.arena.take(int, count + 1)
    for j in range(count):
        measured.bits[j] = bits.deposit(1 << j, support)
    measured.bits[count] = support
    if 1 << count <= shots:
        table = sim.arena.zeros(float, 1 << count)
        marginal(sim, measured, state, state, table, seeds=False)
        draw_frequencies(sim.ctx, table, 1 << count, shots)
        walsh_hadamard(table, count)
        while word:
            values[word.number] = word.sign * table[bits.extract(word.x | word.z, support)]
            word = word.next
    else:
        outcomes, ket, bra = sim.arena.take(int, shots), sim.ket, sim.bra
        sim.ket, sim.bra = state, bra if state == ket else ket
        draw_samples(sim, count, measured.bits, shots, outcomes)
        sim.ket, sim.bra = ket, bra
        while word:
            mask, odd = bits.extract(word.x | word.z, support), 0
            for shot in range(shots):
                odd += bits.parity(outcomes[shot] & mask)
            values[word.number] = word.sign * norm * (1 - 2 * odd / shots)
            word = word.next
    sim.arena.release(mark)


@inline
def _join(groups: Ptr[_Word], count: int, word: _Word) -> int:
    """Adds a word to the first group that it fits, and gives the new number of groups."""
    number = 0
    while number < count:
        group = groups[number]
        differs = (group.x ^ word.x) | (group.z ^ word.z)
        if differs & (group.x | group.z) & (word.x | word.z) == 0:
            break
        number += 1
    group = groups[number]
    group.x, group.z = group.x | word.x, group.z | word.z
    word.next, group.next = group.next, word
    return max(count, number + 1)


@attributes("noinline")
@kernel
def estimate_words(
    sim: Register, measurement: Measurement, state: Ptr[Real], norm: float, values: Ptr[float]
) -> None:
    """Replaces the words' exact `values`. The state is left as it was, to rounding."""
    size, shots, count = measurement.size, measurement.shots, 0
    words, groups = sim.arena.zeros(_Word, size), sim.arena.zeros(_Word, size)
    for i in range(measurement.length):
        step = step_at(measurement.steps, i)
        term = step.terms
        while term:
            if term.number >= 0:
                word = words[term.number]
                word.x, word.z, word.number = step.x, term.z, term.number
                word.sign = term.sign * (1 - (k.popcount(step.x & term.z) & 2))
            term = term.next
    for number in range(size):
        if words[number].x | words[number].z:
            count = _join(groups, count, words[number])
    x, z = 0, 0  # the basis that the state is in
    for number in range(count):
        group = groups[number]
        if not group.next.next:
            values[group.next.number] = draw_mean(sim.ctx, values[group.next.number], norm, shots)
            continue
        changed = ((x ^ group.x) | (z ^ (group.z & group.x))) & (group.x | group.z)
        _turn(sim, state, x & changed, z)
        _turn(sim, state, group.x & changed, group.z)
        x, z = x & ~changed | group.x, z & ~changed | group.z & group.x
        _read_group(sim, group, state, shots, norm, values)
    _turn(sim, state, x, z)
