"""Finds the entries that can affect some letters, and splits them into independent pieces.

An entry matters unless it commutes with the letters, and with every later entry that matters. On a
wire, two commute if neither flips it. A search takes time for what it finds, not for the circuit.
"""

from functools import reduce
from operator import or_

from qjit_runtime import gates
from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.cones.records import (
    DENSITY_MATRIX,
    NONE,
    Factor,
    Link,
    Piece,
    Readout,
    Register,
)
from qjit_runtime.backends.interface import SHAPES
from qjit_runtime.backends.journal.records import GATE, MATRIX, Entry
from qjit_runtime.backends.letters import Letter, Sparse, X
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_COST_OF_A_CALL = 400.0  # in amplitudes


class Search(Struct):
    """Room for the searches of one readout. Each leaves it as it was."""

    sim: Register
    readout: Readout
    always: Ptr[int]  # the entries that may change the norm
    always_count: int
    marks: Ptr[int]  # a bit for each entry that is found
    found: Ptr[int]
    count: int
    parents: Ptr[int]  # for each wire that is found, another of its piece; else NONE
    wire_marks: Ptr[int]
    wires: Ptr[int]
    parts: Ptr[Ptr[Piece]]  # for each wire that is its own parent
    homes: Ptr[Ptr[Piece]]  # for each wire, the latest piece that has it


def _flipped_by(gate: gates.GateKind) -> int:
    return reduce(or_, (row.x for row in gate.factors), 0)


@inline
def _flips(entry: Entry, target: int) -> bool:
    header = entry.header
    if entry.kind == GATE:
        mask = header.x | k.table(map(_flipped_by, gates.GATES.values()))[header.code]
        return mask >> min(target, 63) & 1 != 0
    return entry.kind != MATRIX or header.code != SHAPES["diagonal"]


@inline
def _link(sim: Register) -> None:
    journal = sim.journal
    for position in range(sim.linked, journal.length):
        entry = journal.at(position)
        links = journal.arena.take(Link, entry.width())
        for j in range(entry.width()):
            link, target = links[j], j - entry.header.controls
            link.entry, link.earlier = position, sim.latest[entry.wires[j]][0]
            link.flips, sim.latest[entry.wires[j]] = (
                target >= 0 and _flips(entry, target),
                links + j,
            )
        entry.links = k.cast(Ptr, links)
    sim.linked = journal.length


@attributes("noinline")
@kernel
def start_search(sim: Register, readout: Readout, arena: Arena) -> Search:
    _link(sim)
    journal, search = sim.journal, arena.zeros(Search)[0]
    length, qubits = journal.length, journal.qubits
    search.sim, search.readout = sim, readout
    search.marks, search.wire_marks = (
        arena.zeros(int, length // 64 + 1),
        arena.zeros(int, qubits // 64 + 1),
    )
    search.found, search.always = arena.take(int, length), arena.take(int, length)
    search.parents, search.wires = arena.take(int, qubits), arena.take(int, qubits)
    search.parts, search.homes = arena.zeros(Ptr[Piece], qubits), arena.zeros(Ptr[Piece], qubits)
    k.clear(search.parents, qubits, NONE)
    for position in range(length):
        entry = journal.at(position)
        # A derivative by a matrix's entries sees the norm, so it is kept wherever a state would.
        sees_norm = entry.varies and entry.kind == MATRIX and bool(sim.whole)
        if sees_norm or not entry.keeps_norm:
            search.always[search.always_count] = position
            search.always_count += 1
    return search


@inline
def _include(search: Search, position: int) -> None:
    word, bit = search.marks + (position >> 6), 1 << (position & 63)
    if not word[0] & bit:
        word[0] |= bit
        search.found[search.count], search.count = position, search.count + 1


@inline
def _follow(search: Search, link: Link, flips: bool) -> None:
    """Goes back along a wire, from something that does or does not flip it."""
    while link:
        if flips or link.flips:
            _include(search, link.entry)
        if link.flips:
            return
        link = link.earlier


@kernel
def _root(search: Search, wire: int) -> int:
    parents = search.parents
    if parents[wire] == NONE:
        parents[wire] = wire
        search.wire_marks[wire >> 6] |= 1 << (wire & 63)
    while parents[wire] != wire:
        parents[wire] = parents[parents[wire]]
        wire = parents[wire]
    return wire


@inline
def _drain(marks: Ptr[int], size: int, numbers: Ptr[int]) -> int:
    """Lists the bits that are set, in order, and clears them."""
    count = 0
    for i in range(size // 64 + 1):
        while marks[i]:
            numbers[count], count = 64 * i + k.trailing_zeros(marks[i]), count + 1
            marks[i] &= marks[i] - 1
    return count


@inline
def _find(search: Search, word: Sparse) -> int:
    """Leaves the cone's entries in `found` and its wires in `wires`, which it counts."""
    sim, search.count = search.sim, 0
    is_joint, first = (
        search.readout.kind == DENSITY_MATRIX,
        word.letters[0].wire if word.length else 0,
    )
    for j in range(word.length):
        letter = word.letters[j]
        _follow(search, sim.latest[letter.wire][0], letter.pauli & X != 0)
        root = _root(search, letter.wire)
        if is_joint:
            search.parents[root] = _root(search, first)
    for i in range(search.always_count):
        _include(search, search.always[i])
    done = 0
    while done < search.count:
        entry, done = sim.journal.at(search.found[done]), done + 1
        root = _root(search, entry.wires[0] if entry.width() else first)
        if is_joint:
            search.parents[root] = root = _root(search, first)
        for j in range(entry.width()):
            link = k.cast(Ptr[Link], entry.links)[j]
            _follow(search, link.earlier, link.flips or not entry.keeps_norm)
            search.parents[_root(search, entry.wires[j])] = root
    _drain(search.marks, sim.journal.length, search.found)
    return _drain(search.wire_marks, sim.journal.qubits, search.wires)


@inline
def _merged(first: Ptr[int], m: int, second: Ptr[int], n: int, union: Ptr[int]) -> int:
    """The size of the union of two sorted lists, which is written unless that is null."""
    i, j, count = 0, 0, 0
    while i < m or j < n:
        least = second[j] if i == m else first[i] if j == n else min(first[i], second[j])
        i, j = i + int(i < m and first[i] == least), j + int(j < n and second[j] == least)
        if union:
            union[count] = least
        count += 1
    return count


@inline
def _cost(sim: Register, piece: Piece) -> float:
    bits = min(piece.width * (2 if sim.is_mixed else 1), 1000)
    return (piece.length + 4) * (k.reinterpret((1023 + bits) << 52) + _COST_OF_A_CALL)


@inline
def _settle(search: Search, piece: Piece) -> None:
    """Adds a piece to the readout: to an earlier one, if either has all the wires of the other."""
    sim, readout, arena = search.sim, search.readout, search.sim.journal.arena
    factor = piece.factors
    home = search.homes[factor.letters[0].wire if factor.length else piece.wires[0]][0]
    if home and _merged(home.wires, home.width, piece.wires, piece.width, NULL) == max(
        home.width, piece.width
    ):
        readout.cost -= _cost(sim, home)
        if piece.width > home.width:
            home.wires, home.width = piece.wires, piece.width
        entries = arena.take(int, home.length + piece.length)
        home.length = _merged(home.entries, home.length, piece.entries, piece.length, entries)
        factor.next, home.factors, home.count = home.factors, factor, home.count + 1
        home.entries, piece = entries, home
    else:
        piece.next, readout.first, readout.pieces = readout.first, piece, readout.pieces + 1
    readout.cost, readout.widest = (
        readout.cost + _cost(sim, piece),
        max(readout.widest, piece.width),
    )
    for j in range(piece.width):
        search.homes[piece.wires[j]] = k.cast(Ptr[Piece], piece)


def _piece_of(search: Search, wire: int) -> Piece:
    return search.parts[_root(search, wire)][0]


@inline
def _deal(search: Search, word: Sparse, width: int, writes: bool) -> None:
    """Counts what each piece has, and writes it down if there is room by now."""
    for i in range(width):
        piece = _piece_of(search, search.wires[i])
        if writes:
            piece.wires[piece.width] = search.wires[i]
        piece.width += 1
    for i in range(search.count):
        entry = search.sim.journal.at(search.found[i])
        piece = _piece_of(search, entry.wires[0] if entry.width() else search.wires[0])
        if writes:
            piece.entries[piece.length] = search.found[i]
        piece.length += 1
    for j in range(word.length):
        factor = _piece_of(search, word.letters[j].wire).factors
        if writes:
            factor.letters[factor.length], factor.places[factor.length] = word.letters[j], j
        factor.length += 1


@attributes("noinline")
@kernel
def factorise(search: Search, word: Sparse) -> Factor:
    """Adds a word's pieces to the readout, and gives the first of its factors, or null for none."""
    width, arena, first = _find(search, word), search.sim.journal.arena, k.cast(Factor, NULL)
    for i in range(width):
        if _root(search, search.wires[i]) == search.wires[i]:
            search.parts[search.wires[i]] = arena.zeros(Piece)
            piece, factor = _piece_of(search, search.wires[i]), arena.zeros(Factor)[0]
            piece.factors, piece.count, factor.sibling, first = factor, 1, first, factor
    _deal(search, word, width, False)
    for i in range(width):
        if search.parents[search.wires[i]] == search.wires[i]:
            piece = _piece_of(search, search.wires[i])
            factor = piece.factors
            piece.wires, piece.entries = arena.take(int, piece.width), arena.take(int, piece.length)
            factor.letters, factor.places = (
                arena.take(Letter, factor.length),
                arena.take(int, factor.length),
            )
            piece.width = piece.length = factor.length = 0
    _deal(search, word, width, True)
    for i in range(width):
        if search.parents[search.wires[i]] == search.wires[i]:
            _settle(search, _piece_of(search, search.wires[i]))
    for i in range(width):
        search.parents[search.wires[i]] = NONE
    return first
