"""The readouts and their seeds: by pieces, or else by the register of all the qubits."""

from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.cones.pieces import run_pieces
from qjit_runtime.backends.cones.records import (
    DENSITY_MATRIX,
    PROBABILITIES,
    SAMPLES,
    WORDS,
    Factor,
    Readout,
    Register,
)
from qjit_runtime.backends.cones.register import pass_on
from qjit_runtime.backends.cones.search import factorise, start_search
from qjit_runtime.backends.interface import Jet, backend_of, words_for
from qjit_runtime.backends.journal.records import MOST_COPIES, NO_SLOT, jet_of
from qjit_runtime.backends.letters import Sparse, Y, Z, put_bit, read_wires, read_words
from qjit_runtime.backends.statistics import draw_frequencies, draw_mean, multiply_jets
from qjit_runtime.core.context import Context, process
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import NULL, Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k


@inline
def _check_width(sim: Register, readout: Readout) -> None:
    bits = readout.widest * (2 if sim.is_mixed else 1) + sim.journal.order
    if bits > 50 or 16 << bits > process[0].memory_limit:
        needed = 16 * k.reinterpret(min(1023 + bits, 2047) << 52)
        message = "a light cone has {:,} qubits, which need {:size} of memory"
        fail(sim.journal.ctx, MemoryError, sim.journal.site, message, readout.widest, needed)


@attributes("noinline")
@kernel
def _plan(
    sim: Register, kind: int, words: Ptr[Sparse], terms: int, shots: int, site: int
) -> Readout:
    journal, arena, room = sim.journal, sim.journal.arena, k.stack(Arena)[0]
    journal.refuse_scope(site)
    readout = arena.zeros(Readout)[0]
    readout.kind, readout.position, readout.shots, readout.site = kind, journal.length, shots, site
    readout.terms, readout.count = terms, 0 if kind == WORDS else words[0].length
    readout.products, readout.signs = arena.take(Ptr[Factor], terms), arena.take(float, terms)
    if kind != SAMPLES:
        readout.previous, sim.readouts = sim.readouts, readout
    if sim.has_forgotten:
        readout.is_whole = True
        pass_on(sim)
        return readout
    room.open(journal.ctx)
    search, most = (
        start_search(sim, readout, room),
        sim.cost_of_whole * (journal.length - sim.passed + terms / 8),
    )
    for number in range(terms):
        factor = factorise(search, words[number])
        readout.products[number], readout.signs[number] = (
            k.cast(Ptr[Factor], factor),
            words[number].sign,
        )
        readout.is_whole = bool(sim.whole) and (
            readout.cost >= most or readout.widest >= sim.widest
        )
        if readout.is_whole:
            break
        _check_width(sim, readout)
        while factor:
            size = 1 if kind == WORDS else shots if kind == SAMPLES else 1 << factor.length
            factor.size = 2 * size * size if kind == DENSITY_MATRIX else size
            factor.values = arena.take(float, factor.size << journal.order)
            factor.cotangent = arena.take(
                float, factor.size << journal.order if journal.recorded else 0
            )
            factor = factor.sibling
    room.close()
    if readout.is_whole:
        pass_on(sim)
    return readout


def _size(readout: Readout) -> int:
    outcomes = 1 << readout.count
    return k.select(
        readout.kind == WORDS,
        readout.terms,
        k.select(readout.kind == PROBABILITIES, outcomes, 2 * outcomes * outcomes),
    )


@inline
def _index(readout: Readout, factor: Factor, element: int) -> int:
    """Which of a factor's values is part of an element of the result."""
    if readout.kind != PROBABILITIES:
        return 0 if readout.kind == WORDS else element
    index = 0
    for j in range(factor.length):
        index = 2 * index + (element >> (readout.count - 1 - factor.places[j]) & 1)
    return index


@attributes("noinline")
@kernel
def _multiply(
    readout: Readout, element: int, copies: int, total: Ptr[float], omitted: Factor
) -> None:
    """Multiplies a jet by an element's sign and its factors, but for one."""
    number, jet = element if readout.kind == WORDS else 0, k.stack(float, MOST_COPIES)
    factor = readout.products[number][0]
    for copy in range(copies):
        total[copy] *= readout.signs[number]
    while factor:
        if factor != omitted:
            for copy in range(copies):
                jet[copy] = factor.values[copy * factor.size + _index(readout, factor, element)]
            multiply_jets(copies, total, jet)
        factor = factor.sibling


@attributes("noinline")
@kernel
def _evaluate(sim: Register, readout: Readout, result: Jet) -> None:
    ctx, copies, total = sim.journal.ctx, 1 << sim.journal.order, k.stack(float, MOST_COPIES)
    if result or sim.journal.recorded:
        run_pieces(sim, readout, False)
    for element in range(_size(readout) if result else 0):
        k.clear(total, copies)
        total[0] = 1.0
        _multiply(readout, element, copies, total, NULL)
        if readout.kind == WORDS and readout.shots:
            total[0] = draw_mean(ctx, total[0], 1.0, readout.shots)
        for copy in range(copies):
            result[copy][element] = total[copy]
    if result and readout.kind == PROBABILITIES and readout.shots:
        draw_frequencies(ctx, result[0], _size(readout), readout.shots)


@export
def qjit_cones_paulis(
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
    read = read_words(sim.journal.arena, sim.journal.qubits, count, wires, terms, words, site)
    readout = _plan(sim, WORDS, read, terms, shots, site)
    if readout.is_whole:
        backend_of(sim.whole).paulis(
            ctx, sim.whole, count, wires, terms, words, shots, result, site
        )
    else:
        _evaluate(sim, readout, result)


def _plan_wires(
    sim: Register, kind: int, count: int, wires: Ptr[int], shots: int, site: int
) -> Readout:
    pauli = Y if kind == DENSITY_MATRIX else Z
    word = read_wires(sim.journal.arena, sim.journal.qubits, count, wires, pauli, site)
    return _plan(sim, kind, k.cast(Ptr[Sparse], word), 1, shots, site)


@export
def qjit_cones_probs(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], shots: int, result: Jet, site: int
) -> None:
    readout = _plan_wires(sim, PROBABILITIES, count, wires, shots, site)
    if readout.is_whole:
        backend_of(sim.whole).probs(ctx, sim.whole, count, wires, shots, result, site)
    else:
        _evaluate(sim, readout, result)


@export
def qjit_cones_density_matrix(
    ctx: Context, sim: Register, count: int, wires: Ptr[int], result: Jet, site: int
) -> None:
    readout = _plan_wires(sim, DENSITY_MATRIX, count, wires, 0, site)
    if readout.is_whole:
        backend_of(sim.whole).density_matrix(ctx, sim.whole, count, wires, result, site)
    else:
        _evaluate(sim, readout, result)


@export
def qjit_cones_sample(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    shots: int,
    result: Ptr[int],
    site: int,
) -> None:
    readout = _plan_wires(sim, SAMPLES, count, wires, shots, site)
    if readout.is_whole:
        backend_of(sim.whole).sample(ctx, sim.whole, count, wires, shots, result, site)
        return
    run_pieces(sim, readout, False)
    k.clear(result, shots * words_for(count))
    factor = readout.products[0][0]
    while factor:
        for j in range(factor.length):
            for shot in range(shots):
                bit = k.cast(Ptr[int], factor.values)[shot] >> (factor.length - 1 - j) & 1
                put_bit(result, count, shot, factor.places[j], bit)
        factor = factor.sibling


@export
def qjit_cones_reverse(ctx: Context, sim: Register) -> None:
    sim.journal.start_sweep()
    sim.unseeded, sim.unswept = sim.readouts, sim.passed
    if sim.whole:
        backend_of(sim.whole).reverse(ctx, sim.whole)


@attributes("noinline")
@kernel
def _sweep_whole(sim: Register) -> None:
    """Takes its derivatives back to the next readout that it has made and that wants a seed."""
    journal, readout = sim.journal, sim.unseeded
    while readout and not readout.is_whole:
        readout = readout.previous
    while sim.unswept > (readout.position if readout else 0):
        sim.unswept -= 1
        entry = journal.at(sim.unswept)
        if entry.slot != NO_SLOT:
            mark, found = (
                journal.arena.mark(),
                journal.arena.take(float, entry.size << journal.order),
            )
            backend_of(sim.whole).gradient(
                journal.ctx, sim.whole, entry.size, jet_of(found, entry.size, journal.order)
            )
            for i in range(entry.size << journal.order):
                journal.gradients[
                    i // entry.size * journal.slots + entry.slot + i % entry.size
                ] += found[i]
            journal.arena.release(mark)


@export
def qjit_cones_seed(ctx: Context, sim: Register, cotangent: Jet) -> None:
    readout, copies, total = sim.unseeded, 1 << sim.journal.order, k.stack(float, MOST_COPIES)
    if readout.is_whole:
        _sweep_whole(sim)
        backend_of(sim.whole).seed(ctx, sim.whole, cotangent)
    sim.unseeded = readout.previous
    if readout.is_whole or not cotangent:
        return
    for element in range(_size(readout)):
        factor = readout.products[element if readout.kind == WORDS else 0][0]
        while factor:
            if element == 0 or readout.kind == WORDS:
                k.clear(factor.cotangent, factor.size * copies)
            for copy in range(copies):
                total[copy] = cotangent[copy][element]
            _multiply(readout, element, copies, total, factor)
            for copy in range(copies):
                factor.cotangent[copy * factor.size + _index(readout, factor, element)] += total[
                    copy
                ]
            factor = factor.sibling
    run_pieces(sim, readout, True)


@export
def qjit_cones_gradient(ctx: Context, sim: Register, count: int, result: Jet) -> None:
    _sweep_whole(sim)
    sim.journal.give_gradient(count, result)
