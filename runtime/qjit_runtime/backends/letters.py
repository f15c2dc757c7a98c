"""Pauli words on any number of wires, as lists of their letters."""

from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.interface import WIRES_IN_A_WORD, refuse_wire, words_for
from qjit_runtime.kernel import Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

X, Z, Y = 1, 2, 3


class Letter(Struct):
    wire: int
    pauli: int  # X, Z, or their sum


class Sparse(Struct):
    """`sign` times the letters, which are on different wires."""

    letters: Ptr[Letter]
    length: int
    sign: float


@inline
def _multiply(word: Sparse, wire: int, pauli: int, places: Ptr[int]) -> int:
    """Appends a letter, and gives the quarter turns of the phase that this adds."""
    place = places[wire]
    if not (0 <= place < word.length and word.letters[place].wire == wire):
        places[wire], word.length = word.length, word.length + 1
        word.letters[word.length - 1].wire, word.letters[word.length - 1].pauli = wire, pauli
        return 0
    old = word.letters[place].pauli
    word.letters[place].pauli = old ^ pauli
    return int(old == Y) + int(pauli == Y) + 2 * (old >> 1 & pauli & 1) - int(old ^ pauli == Y)


@attributes("noinline")
@kernel
def read_words(
    arena: Arena, qubits: int, count: int, wires: Ptr[int], terms: int, masks: Ptr[int], site: int
) -> Ptr[Sparse]:
    """Those that `paulis` is given. One that is not Hermitian gets the sign 0."""
    for j in range(count):
        if not 0 <= wires[j] < qubits:
            refuse_wire(arena.ctx, wires[j], qubits, site)
    words, places, width = arena.zeros(Sparse, terms), arena.zeros(int, qubits), words_for(count)
    for number in range(terms):
        word, own, size, turns = words[number], masks + 2 * width * number, 0, 0
        for part in range(width):
            size += k.popcount(own[2 * part] | own[2 * part + 1])
        word.letters = arena.take(Letter, size)
        for part in range(width):
            x, z = own[2 * part], own[2 * part + 1]
            left = x | z
            while left:
                bit, left = k.trailing_zeros(left), left & (left - 1)
                pauli = X * (x >> bit & 1) + Z * (z >> bit & 1)
                turns += _multiply(word, wires[part * WIRES_IN_A_WORD + bit], pauli, places)
        word.sign = 0.0 if turns & 1 else float(1 - (turns & 2))
    return words


@attributes("noinline")
@kernel
def read_wires(
    arena: Arena, qubits: int, count: int, wires: Ptr[int], pauli: int, site: int
) -> Sparse:
    """The same letter on each of some wires, which must differ."""
    word, is_used = arena.zeros(Sparse)[0], arena.zeros(bool, qubits)
    word.letters, word.length, word.sign = arena.take(Letter, count), count, 1.0
    for j in range(count):
        if not 0 <= wires[j] < qubits or is_used[wires[j]]:
            refuse_wire(arena.ctx, wires[j], qubits, site)
        word.letters[j].wire, word.letters[j].pauli, is_used[wires[j]] = wires[j], pauli, True
    return word


def put_bit(outcomes: Ptr[int], count: int, shot: int, j: int, bit: int) -> None:
    """Sets that of wire j of `count` in a cleared sample. The last wire's is the lowest."""
    shift = count - 1 - j
    outcomes[shot * words_for(count) + shift // WIRES_IN_A_WORD] |= bit << shift % WIRES_IN_A_WORD
