"""Expectation values, probabilities and samples, and the observables that their seeds make."""

from qjit_runtime.backends.interface import Jet, words_for
from qjit_runtime.backends.letters import Sparse, Z, put_bit, read_wires, read_words
from qjit_runtime.backends.mps.algebra import AS_IT_IS, Matrix, multiply, new_matrix
from qjit_runtime.backends.mps.chain import Chain
from qjit_runtime.backends.mps.overlaps import expectation, own_left, pass_rightwards, trace
from qjit_runtime.backends.mps.register import Register, catch_up
from qjit_runtime.backends.mps.sweep import sweep_back
from qjit_runtime.backends.mps.terms import (
    Operator,
    Term,
    add_element,
    ket_bra,
    new_operator,
    pauli,
)
from qjit_runtime.backends.statistics import draw_frequencies, draw_mean
from qjit_runtime.core.context import Context
from qjit_runtime.core.interrupts import poll
from qjit_runtime.core.random import qjit_random_uniform
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_WORDS, _PROBABILITIES, _DENSITY_MATRIX = range(3)
_MOST_OPEN_TERMS = 16  # in one bond of an observable, which multiplies that of the state
_SHOTS_AT_ONCE = 128


class _Readout(Struct):
    kind: int
    words: Ptr[Sparse]
    count: int  # of those, or of its wires
    wires: Ptr[int]
    size: int  # doubles in its result
    state: Chain
    start: int
    end: int
    previous: "_Readout"


@attributes("noinline")
@kernel
def _add_word(operator: Operator, word: Sparse, factor: float) -> Term:
    term = operator.add(factor * word.sign, 0.0, word.length)
    for j in range(word.length):
        term.put(word.letters[j].wire, pauli(word.letters[j].pauli))
    return term


@inline
def _add_part(operator: Operator, readout: _Readout, cotangent: Ptr[float], element: int) -> None:
    """What one element of a result adds to the Hermitian observable whose value is the loss."""
    count, re, im, row, column = readout.count, cotangent[element], 0.0, element, element
    if readout.kind == _DENSITY_MATRIX:
        column, row = element >> count, element & (1 << count) - 1
        own, mirrored = cotangent + 2 * element, cotangent + 2 * (row << count | column)
        re, im = (own[0] + mirrored[0]) / 2, (own[1] - mirrored[1]) / 2
    if readout.kind == _WORDS and re != 0:
        _add_word(operator, readout.words[element], re)
    elif re != 0 or im != 0:
        add_element(operator, count, readout.wires, row, column, re, im)


@attributes("noinline")
@kernel
def _differentiate(sim: Register, readout: _Readout, cotangent: Ptr[float]) -> float:
    """By one sweep, or by several where many terms overlap."""
    room, total, element = sim.room, 0.0, 0
    elements = readout.size // (2 if readout.kind == _DENSITY_MATRIX else 1)
    while element < elements:
        mark, most = room.mark(), 0
        operator, spanning = new_operator(room, NULL), room.zeros(int, readout.state.length)
        while element < elements and most < _MOST_OPEN_TERMS:
            earlier = operator.terms
            _add_part(operator, readout, cotangent, element)
            term, element = operator.terms, element + 1
            if term != earlier and term.length:
                for wire in range(term.first(), term.last()):
                    spanning[wire] += 1
                    most = max(most, spanning[wire])
        total += sweep_back(sim, readout.state, operator, readout.start, readout.end)
        room.release(mark)
    return total


@attributes("noinline")
@kernel
def _note(
    sim: Register,
    kind: int,
    words: Ptr[Sparse],
    count: int,
    wires: Ptr[int],
    size: int,
    result: Jet,
) -> None:
    """Keeps a readout for its seed, or gives its tangent by a sweep for each number."""
    arena = sim.journal.arena
    readout = arena.take(_Readout)[0]
    readout.kind, readout.words, readout.count, readout.size = kind, words, count, size
    readout.start, readout.end, readout.state = sim.start, sim.journal.length, sim.chain
    readout.wires = arena.take(int, count)
    k.copy(readout.wires, wires, 0 if kind == _WORDS else count)
    if sim.journal.recorded:
        readout.state, readout.previous = sim.keep_copy(), k.cast(_Readout, sim.readouts)
        sim.readouts = k.cast(Ptr, readout)
    elif result and sim.journal.order:
        unit = sim.room.zeros(float, size)
        for i in range(size):
            unit[i] = -1.0 if kind == _DENSITY_MATRIX and i & 1 else 1.0
            result[1][i], unit[i] = _differentiate(sim, readout, unit), 0.0


@export
def qjit_mps_paulis(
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
    words = read_words(sim.journal.arena, sim.journal.qubits, count, wires, terms, masks, site)
    catch_up(sim, site)
    for i in range(terms if result else 0):
        term = _add_word(new_operator(sim.room, NULL), words[i], 1.0)
        value, norm = expectation(sim.room, sim.chain, term), sim.chain.norm * sim.chain.norm
        result[0][i] = draw_mean(ctx, value, norm, shots) if shots else value
        sim.room.empty()
        poll(ctx)
    _note(sim, _WORDS, words, terms, wires, terms, result)


@inline
def _places(sim: Register, count: int, wires: Ptr[int]) -> tuple[Ptr[int], int, int]:
    """For each site its place among some wires, counted from 1; and the sites that they span."""
    places, first, last = sim.room.zeros(int, sim.chain.length), wires[0] if count else 0, 0
    for j in range(count):
        places[wires[j]], first, last = j + 1, min(first, wires[j]), max(last, wires[j])
    return places, first, last


@attributes("noinline")
@kernel
def _reduce(sim: Register, count: int, wires: Ptr[int], bits: int, result: Ptr[float]) -> None:
    """Probabilities, or with 2 `bits` for a wire, a density matrix.

    Elements that agree on their first sites share the work for those.
    """
    room, sites, (places, first, last) = sim.room, sim.chain.sites, _places(sim, count, wires)
    lefts, norm = room.take(Matrix, last + 2), sim.chain.norm * sim.chain.norm
    lefts[first] = own_left(room, sites[first])
    for wire in range(first, last + 1):
        lefts[wire + 1] = new_matrix(room, sites[wire].right, sites[wire].right)
    for number in range(1 << bits * count):
        row, column, shift, is_changed = 0, 0, bits * count, number == 0
        for wire in range(first, last + 1):
            block = pauli(0)
            if places[wire]:
                shift -= bits
                of_ket, of_bra = number >> shift + bits - 1 & 1, number >> shift & 1
                row, column = (
                    row | of_ket << count - places[wire],
                    column | of_bra << count - places[wire],
                )
                block, is_changed = (
                    ket_bra(of_bra, of_ket),
                    is_changed or (number ^ number - 1) >> shift != 0,
                )
            if is_changed:
                pass_rightwards(room, lefts[wire + 1], lefts[wire], sites[wire], sites[wire], block)
        re, im = trace(lefts[last + 1], sites[last].right)
        if bits == 1:
            result[row] = max(re, 0.0) * norm
        else:
            result[2 * (row << count | column)], result[2 * (row << count | column) + 1] = (
                re * norm,
                im * norm,
            )
        poll(sim.journal.ctx)


@export
def qjit_mps_probs(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], shots: int, result: Jet, site: int
) -> None:
    catch_up(sim, site)
    read_wires(sim.room, sim.journal.qubits, count, wires, Z, site)
    if result:
        _reduce(sim, count, wires, 1, result[0])
    if result and shots:
        draw_frequencies(ctx, result[0], 1 << count, shots)
    _note(sim, _PROBABILITIES, NULL, count, wires, 1 << count, result)


@export
def qjit_mps_density_matrix(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], result: Jet, site: int
) -> None:
    catch_up(sim, site)
    read_wires(sim.room, sim.journal.qubits, count, wires, Z, site)
    if result:
        _reduce(sim, count, wires, 2, result[0])
    _note(sim, _DENSITY_MATRIX, NULL, count, wires, 2 << 2 * count, result)


@inline
def _draw(ctx: Context, both: Matrix, size: int, chosen: Matrix) -> int:
    """One of two vectors, by their squared norms. It is normalised."""
    zero, one = 0.0, 0.0
    for i in range(2 * size):
        zero, one = zero + both[i] * both[i], one + both[2 * size + i] * both[2 * size + i]
    bit = int(qjit_random_uniform(ctx) * (zero + one) < one)
    scale = 1 / k.sqrt(one if bit else zero)
    for i in range(2 * size):
        chosen[i] = scale * both[2 * size * bit + i]
    return bit


@export
def qjit_mps_sample(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    shots: int,
    result: Ptr[int],
    site: int,
) -> None:
    catch_up(sim, site)
    read_wires(sim.room, sim.journal.qubits, count, wires, Z, site)
    sites, (places, _, last), widest = sim.chain.sites, _places(sim, count, wires), 1
    for wire in range(last + 1):
        widest = max(widest, sites[wire].right)
    lefts, both = (
        new_matrix(sim.room, _SHOTS_AT_ONCE, widest),
        new_matrix(sim.room, _SHOTS_AT_ONCE, 2 * widest),
    )
    k.clear(result, shots * words_for(count))
    for start in range(0, shots, _SHOTS_AT_ONCE):
        batch = min(_SHOTS_AT_ONCE, shots - start)
        for shot in range(batch):
            lefts[2 * shot], lefts[2 * shot + 1] = 1.0, 0.0
        for wire in range(last + 1):
            size = sites[wire].right
            multiply(
                both,
                lefts,
                AS_IT_IS,
                sites[wire].tensor,
                AS_IT_IS,
                batch,
                sites[wire].left,
                2 * size,
            )
            for shot in range(batch):
                bit = _draw(ctx, both + 4 * shot * size, size, lefts + 2 * shot * size)
                if places[wire]:
                    put_bit(result, count, start + shot, places[wire] - 1, bit)
        poll(ctx)


@export
def qjit_mps_reverse(ctx: Context, sim: Register) -> None:
    sim.journal.start_sweep()
    sim.unseeded = sim.readouts


@export
def qjit_mps_seed(ctx: Context, sim: Register, cotangent: Jet) -> None:
    readout = k.cast(_Readout, sim.unseeded)
    sim.unseeded = k.cast(Ptr, readout.previous)
    if cotangent:
        _differentiate(sim, readout, cotangent[0])


@export
def qjit_mps_gradient(ctx: Context, sim: Register, count: int, result: Jet) -> None:
    sim.journal.give_gradient(count, result)
