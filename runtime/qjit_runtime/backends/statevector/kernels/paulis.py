"""Pauli words that share their X-mask, measured or applied together.

The words differ only in their signs. Over a bunch of eight vectors, a Walsh-Hadamard transform
gives every pattern of signs at once, so a word costs one operation for each bunch.
"""

from typing import Any, NamedTuple

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import Complex, lane_bits, lane_numbers, load, store
from qjit_runtime.backends.statevector.kernels.place import OVERLAP, Place
from qjit_runtime.backends.statevector.records import CROSS, Step, Window
from qjit_runtime.kernel import Const, Ptr, Real, Struct, Vec, attributes, embedded, kernel
from qjit_runtime.kernel import intrinsics as k

_BUNCH_BITS = 3
MOST_TERMS = 64
_BUNCH = range(2**_BUNCH_BITS)


def fewest_qubits() -> int:
    """That a window must have."""
    return lane_bits() + _BUNCH_BITS


def _hadamard_transform(vectors: list[Any]) -> list[Any]:
    for bit in (1 << level for level in range(_BUNCH_BITS)):
        vectors = [
            vectors[j ^ bit] - vectors[j] if j & bit else vectors[j] + vectors[j ^ bit]
            for j in _BUNCH
        ]
    return vectors


def _sign(mask: int) -> float:
    return k.table([1.0, -1.0])[bits.parity(mask)]


def _lane_signs(z: int) -> Any:
    lanes = range(k.lanes())
    signs = k.table([(-1.0) ** (lane & mask).bit_count() for mask in lanes for lane in lanes])
    return k.load_vector(signs + k.lanes() * (z & (k.lanes() - 1)))


def _swapped(address: Ptr[Real], swap: int) -> Complex:
    return Complex(k.load_vector(address + swap), k.load_vector(address + (k.lanes() - swap)))


class _Word(Struct):
    """A term as a window sees it."""

    factor: Vec  # its signs in the lanes, times its weight
    total: Vec
    z: int
    next: "_Word"  # with the same signs over a bunch
    padding: Ptr[int] = embedded(6)  # keeps each vector within a cache line


class _Pairing(NamedTuple):
    """Takes an amplitude to its partner. Multiplying by i exchanges the parts and negates one."""

    flip: int
    partners: Any
    swap: int
    turn: float

    def overlap(self, bra: Ptr[Real], ket: Ptr[Real], at: int) -> Any:
        left, right = load(bra + (at ^ self.flip)), _swapped(ket + at, self.swap)
        left = left.permuted(self.partners)
        return left.re * right.re * self.turn + left.im * right.im

    def push(self, bra: Ptr[Real], ket: Ptr[Real], at: int, weight: Any) -> None:
        value, old = _swapped(ket + at, self.swap), load(bra + (at ^ self.flip))
        change = Complex(value.re * weight, value.im * weight).permuted(self.partners)
        store(bra + (at ^ self.flip), Complex(old.re + change.re * self.turn, old.im + change.im))

    def pull(self, bra: Ptr[Real], ket: Ptr[Real], at: int, weight: Any) -> None:
        """The conjugate transpose of `push`."""
        value = _swapped(ket + (at ^ self.flip), self.swap).permuted(self.partners)
        old = load(bra + at)
        store(bra + at, Complex(old.re + value.re * weight, old.im + value.im * weight * self.turn))


@attributes("noinline")
@kernel
def paulis(step: Step, window: Window, place: Place, mode: Const[int]) -> None:
    """Adds Re <bra|word|ket> to each word's sum, or the weighted words times `ket` to `bra`."""
    low, ket, bra = k.lanes() - 1, place.ket, place.bra
    flip, partners = 2 * (place.x[0] & ~low), lane_numbers() ^ (place.x[0] & low)
    pairing = _Pairing(flip, partners, *((k.lanes(), -1.0) if step.form == CROSS else (0, 1.0)))
    first, free = 2 * (place.first & ~low), 2 * (bits.extract(window.inside, window.frame) & ~low)
    # The words are Hermitian, so half of the pairs tell all.
    halves = (mode != OVERLAP or bra == ket) and flip & free != 0 and k.popcount(free) > _BUNCH_BITS
    free &= ~bits.highest(flip & free) if halves else -1
    bunch = bits.deposit(len(_BUNCH) - 1, free)
    free &= ~bunch
    corners = [bits.deposit(j, bunch) for j in _BUNCH]

    words, patterns = k.stack(_Word, MOST_TERMS), k.stack(Ptr[_Word], len(_BUNCH))
    k.clear(patterns, len(_BUNCH))
    term, count = step.terms, 0
    while term:
        word, z = words[count], bits.extract(term.z, window.frame)
        scale = (2.0 if halves else 1.0) if mode == OVERLAP else term.weight
        scale *= term.sign * _sign(term.z & window.base & ~window.frame)
        word.factor, word.total, word.z = _lane_signs(z) * scale, k.splat(0.0), 2 * (z & ~low)
        pattern = bits.extract(word.z, bunch)
        word.next, patterns[pattern] = patterns[pattern][0], words + count
        term, count = term.next, count + 1

    subset = 0
    while True:
        at = first | subset
        places, spectrum = [at | corner for corner in corners], [k.splat(0.0) for _ in _BUNCH]
        if mode == OVERLAP:
            spectrum = _hadamard_transform([pairing.overlap(bra, ket, i) for i in places])
        for j in _BUNCH:
            word = patterns[j][0]
            while word:
                if mode == OVERLAP:
                    word.total += _sign(at & word.z) * spectrum[j]
                else:
                    spectrum[j] += _sign(at & word.z) * word.factor
                word = word.next
        if mode != OVERLAP:
            weights = _hadamard_transform(spectrum)
            for i, weight in zip(places, weights, strict=True):
                pairing.push(bra, ket, i, weight)
            if halves:
                for i, weight in zip(places, weights, strict=True):
                    pairing.pull(bra, ket, i, weight)
        subset = bits.next_subset(subset, free)
        if subset == 0:
            break
    for t in range(count if mode == OVERLAP else 0):
        place.sums[t] += k.sum_lanes(words[t].total * words[t].factor)
