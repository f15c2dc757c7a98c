"""Expectation values, probabilities and samples. All come down to Pauli words."""

from typing import Any

from qjit_runtime.backends.interface import WIRES_IN_A_WORD, Jet, words_for
from qjit_runtime.backends.letters import Sparse, X, Z, put_bit, read_wires, read_words
from qjit_runtime.backends.stabiliser.frames import PLANE, Sampling, sample_in_batches
from qjit_runtime.backends.stabiliser.records import (
    CLIFFORD,
    NOISE,
    Op,
    Register,
    pauli_in,
)
from qjit_runtime.backends.stabiliser.tableau import RANDOM
from qjit_runtime.backends.statistics import walsh_hadamard
from qjit_runtime.cliffords import FIELD
from qjit_runtime.core.allocator import qjit_alloc
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.core.random import random_bits
from qjit_runtime.kernel import NULL, Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k


@inline
def _kept_by(op: Op, paulis: Ptr[int]) -> float:
    """The factor by which noise scales the expectation value of a word."""
    flipped = 0.0
    for word in range(1, 1 << 2 * op.code):
        crossed = 0
        for j in range(op.code):
            error, own = pauli_in(word, op.code, j), paulis[op.wires[j]]
            crossed ^= int(error != 0 and own != 0 and error != own)
        flipped += crossed * op.chances[word]
    return 1 - 2 * flipped


@inline
def _damping(sim: Register, word: Sparse) -> float:
    """Takes a word back through the log, past all the noise."""
    mark, paulis, total = sim.arena.mark(), sim.arena.zeros(int, sim.tableau.qubits), 1.0
    for j in range(word.length):
        paulis[word.letters[j].wire] = word.letters[j].pauli
    for position in range(sim.length - 1, -1, -1):
        op = sim.op(position)
        if op.kind == NOISE:
            total *= _kept_by(op, paulis)
        elif op.kind == CLIFFORD:
            a, b, image = op.wires[0], op.wires[1], 0
            given = paulis[a] | (0 if a == b else paulis[b] << 2)
            for j in k.unroll(4):
                image ^= op.code >> FIELD * j & -(given >> j & 1)
            paulis[b] = image >> 2 & 3
            paulis[a] = image & 3
    sim.arena.release(mark)
    return total


@attributes("noinline")
@kernel
def _expectation(sim: Register, word: Sparse) -> float:
    if sim.measurements:
        fail(sim.ctx, ValueError, sim.site, "after a measurement, Pauli frames need shots")
    poll(sim.ctx)
    outcome = sim.tableau.outcome(sim.tableau.row_of(word))
    if outcome == RANDOM:
        return 0.0
    return (1 - 2 * outcome) * (_damping(sim, word) if sim.is_noisy else 1.0)


@inline
def _measure_once(sim: Register, word: Sparse, is_copied: bool) -> tuple[int, bool]:
    """An outcome, and whether the copy is now in use. What is certain is read from the state."""
    if word.length and word.letters[0].wire >= sim.tableau.qubits:
        return 0, is_copied
    outcome, copy = sim.tableau.outcome(sim.tableau.row_of(word)), sim.copy
    if outcome != RANDOM:
        return outcome, is_copied
    if not copy.rows:
        copy.rows = qjit_alloc(sim.ctx, 8 * copy.size())
    if not is_copied:
        k.copy(copy.rows, sim.tableau.rows, copy.size())
    row = copy.row_of(word)
    outcome = copy.outcome(row)
    if outcome == RANDOM:
        outcome = 0 if sim.has_frames else random_bits(sim.ctx) & 1
        copy.collapse(row, outcome)
    return outcome, True


@attributes("noinline")
@kernel
def _sample(job: Sampling) -> None:
    sim, is_copied = job.sim, False
    job.reference = sim.arena.take(int, job.count)
    for i in range(job.count if job.shots else 0):
        job.reference[i], is_copied = _measure_once(sim, job.words[i], is_copied)
        poll(sim.ctx)
    if job.shots > 1 or (job.shots and sim.has_frames):
        sample_in_batches(job)
    elif job.shots:
        planes = sim.arena.take(int, PLANE * job.count)
        for i in range(job.count):
            planes[PLANE * i] = job.reference[i]
        job.take(k.cast(Ptr, job), planes, 0, 1)


def _start(
    sim: Register, words: Ptr[Sparse], count: int, shots: int, take: Any, result: Ptr[int]
) -> None:
    job = k.stack(Sampling)[0]
    job.sim, job.words, job.count, job.shots, job.take, job.result = (
        sim,
        words,
        count,
        shots,
        take,
        result,
    )
    _sample(job)


@kernel
def _count_ones(data: Ptr, planes: Ptr[int], first: int, shots: int) -> None:
    job = k.cast(Sampling, data)
    for i in range(job.count):
        ones = 0
        for start in range(0, shots, 64):
            ones += k.popcount(planes[PLANE * i + (start >> 6)] << 64 - min(shots - start, 64))
        k.atomic_add(job.result + i, ones)


@kernel
def _count_outcomes(data: Ptr, planes: Ptr[int], first: int, shots: int) -> None:
    job = k.cast(Sampling, data)
    for shot in range(shots):
        outcome = 0
        for i in range(job.count):
            outcome = 2 * outcome + (planes[PLANE * i + (shot >> 6)] >> (shot & 63) & 1)
        k.atomic_add(job.result + outcome, 1)


@inline
def _transpose(rows: Ptr[int]) -> None:
    """A square of 64 by 64 bits, by exchanging ever smaller blocks."""
    for size in (32, 16, 8, 4, 2, 1):
        mask = sum(1 << bit for bit in k.unroll(64) if not bit & size)
        for i in range(64):
            if not i & size:
                changed = (k.shift_right(rows[i], size) ^ rows[i + size]) & mask
                rows[i], rows[i + size] = rows[i] ^ changed << size, rows[i + size] ^ changed


@kernel
def _list_outcomes(data: Ptr, planes: Ptr[int], first: int, shots: int) -> None:
    job, rows = k.cast(Sampling, data), k.stack(int, 64)
    width = words_for(job.count)
    if shots == 1:
        k.clear(job.result + first * width, width)
        for i in range(job.count):
            put_bit(job.result, job.count, first, i, planes[PLANE * i] & 1)
        return
    for start in range(0, shots, 64):
        for part in range(width):
            for bit in range(64):
                i = job.count - 1 - part * WIRES_IN_A_WORD - bit
                rows[bit] = (
                    planes[PLANE * i + (start >> 6)] if i >= 0 and bit < WIRES_IN_A_WORD else 0
                )
            _transpose(rows)
            for shot in range(start, min(start + 64, shots)):
                job.result[(first + shot) * width + part] = rows[shot - start]


@inline
def _each_wire(sim: Register, count: int, wires: Ptr[int], site: int) -> Ptr[Sparse]:
    sim.refuse_scope(site)
    given = read_wires(sim.arena, sim.tableau.qubits + sim.measurements, count, wires, Z, site)
    words = sim.arena.take(Sparse, count)
    for j in range(count):
        words[j].letters, words[j].length = given.letters + j, 1
    return words


@export
def qjit_stabiliser_paulis(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    terms: int,
    masks: Ptr[int],
    shots: int,
    result: Jet,
    site: int,
) -> None:
    sim.refuse_scope(site)
    if not result:
        return
    mark, ones = sim.arena.mark(), sim.arena.zeros(int, terms)
    words = read_words(sim.arena, sim.tableau.qubits, count, wires, terms, masks, site)
    _start(sim, words, terms, shots, _count_ones, ones)
    for i in range(terms):
        result[0][i] = words[i].sign * (
            1 - 2 * ones[i] / shots if shots else _expectation(sim, words[i])
        )
    sim.arena.release(mark)


@inline
def _subword(word: Sparse, count: int, wires: Ptr[int], x: int, z: int) -> Sparse:
    """The last wire has the lowest bit of the masks."""
    word.length = count
    for j in range(count):
        bit = count - 1 - j
        word.letters[j].wire, word.letters[j].pauli = (
            wires[j],
            X * (x >> bit & 1) + Z * (z >> bit & 1),
        )
    return word


@export
def qjit_stabiliser_probs(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], shots: int, result: Jet, site: int
) -> None:
    if not result:
        return
    mark, values = sim.arena.mark(), result[0]
    words = _each_wire(sim, count, wires, site)
    if count == 0:
        values[0] = 1.0
    elif shots:
        k.clear(values, 1 << count)
        _start(sim, words, count, shots, _count_outcomes, k.cast(Ptr[int], values))
        for i in range(1 << count):
            values[i] = k.cast(Ptr[int], values)[i] / shots
    else:
        for z in range(1 << count):
            values[z] = _expectation(sim, _subword(words[0], count, wires, 0, z)) / (1 << count)
        walsh_hadamard(values, count)
    sim.arena.release(mark)


@export
def qjit_stabiliser_density_matrix(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], result: Jet, site: int
) -> None:
    """The sum of all the words, each with its expectation value."""
    mark, rows = sim.arena.mark(), 1 << count
    word = _each_wire(sim, count, wires, site)[0]
    k.clear(result[0] if result else NULL, 2 * rows * rows if result else 0)
    for x in range(rows if result else 0):
        for z in range(rows):
            value, turns = (
                _expectation(sim, _subword(word, count, wires, x, z)) / rows,
                k.popcount(x & z),
            )
            for column in range(rows if value else 0):
                sign = 1 - (turns + 2 * k.popcount(z & column) & 2)
                result[0][2 * ((column ^ x) * rows + column) + (turns & 1)] += sign * value
    sim.arena.release(mark)


@export
def qjit_stabiliser_sample(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    shots: int,
    result: Ptr[int],
    site: int,
) -> None:
    mark = sim.arena.mark()
    _start(sim, _each_wire(sim, count, wires, site), count, shots, _list_outcomes, result)
    sim.arena.release(mark)


@export
def qjit_stabiliser_state(ctx: Context, sim: Register, result: Jet, site: int) -> None:
    fail(ctx, ValueError, site, "the stabiliser method cannot give amplitudes")
