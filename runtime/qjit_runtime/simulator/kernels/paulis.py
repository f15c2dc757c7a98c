"""Pauli words that share their X-mask, measured or applied together.

The words differ only in their signs. Over a tile of eight vectors, a Walsh-Hadamard transform gives
every pattern of signs at once, so a word costs one operation for each tile.
"""

from typing import Any

from qjit_runtime.kernel import Const, Ptr, Vec, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.simulator import bits
from qjit_runtime.simulator.algebra import Complex, lane_numbers, load, store
from qjit_runtime.simulator.kernels.place import OVERLAP, Place
from qjit_runtime.simulator.records import CROSS, Step, Window

TILE_BITS = 3
MOST_TERMS = 64
_TILE = range(2**TILE_BITS)


def _hadamard_transform(vectors: list[Any]) -> list[Any]:
    for bit in (1 << level for level in range(TILE_BITS)):
        vectors = [
            vectors[j ^ bit] - vectors[j] if j & bit else vectors[j] + vectors[j ^ bit]
            for j in _TILE
        ]
    return vectors


def _sign(mask: int) -> float:
    return k.table([1.0, -1.0])[bits.parity(mask)]


def _lane_signs(z: int) -> Any:
    lanes = range(k.lanes())
    signs = k.table([(-1.0) ** (lane & mask).bit_count() for mask in lanes for lane in lanes])
    return k.load_vector(signs + k.lanes() * (z & (k.lanes() - 1)))


@inline
def _lowest_bits(mask: int) -> int:
    return bits.deposit(len(_TILE) - 1, mask)


def _swapped(address: Ptr[float], swap: int) -> Complex:
    return Complex(k.load_vector(address + swap), k.load_vector(address + (k.lanes() - swap)))


@attributes("noinline")
@kernel
def paulis(step: Step, window: Window, place: Place, mode: Const[int]) -> None:
    """Adds Re <bra|word|ket> to each word's sum, or the weighted words times `ket` to `bra`."""
    low, ket, bra = k.lanes() - 1, place.ket, place.bra
    flip, partners = 2 * (place.x[0] & ~low), lane_numbers() ^ (place.x[0] & low)
    first, free = 2 * (place.first & ~low), 2 * (bits.extract(window.inside, window.frame) & ~low)
    scale = 1.0
    if mode == OVERLAP and bra == ket and flip & free and k.popcount(free) > TILE_BITS:
        free, scale = free & ~bits.highest(flip & free), 2.0  # the other half is the conjugate
    tile = _lowest_bits(free)
    free &= ~tile
    corners = [bits.deposit(j, tile) for j in _TILE]
    # Multiplying by i exchanges the two parts and negates one.
    swap, turn = (k.lanes(), -1.0) if step.form == CROSS else (0, 1.0)

    zs, patterns = k.stack(int, MOST_TERMS), k.stack(int, MOST_TERMS)
    factors, totals = k.stack(Vec, MOST_TERMS), k.stack(Vec, MOST_TERMS)
    term, count = step.terms, 0
    while term:
        z = bits.extract(term.z, window.frame)
        zs[count], patterns[count] = 2 * (z & ~low), bits.extract(2 * z, tile)
        factor = term.sign * _sign(term.z & window.base & ~window.frame)
        factors[count] = _lane_signs(z) * (factor * (scale if mode == OVERLAP else term.weight))
        totals[count] = k.splat(0.0)
        term, count = term.next, count + 1

    spectrum, subset = k.stack(Vec, len(_TILE)), 0
    while True:
        at = first | subset
        places = [at | corner for corner in corners]
        if mode == OVERLAP:
            bras = [load(bra + (i ^ flip)).permuted(partners) for i in places]
            kets = [_swapped(ket + i, swap) for i in places]
            products = [b.re * a.re * turn + b.im * a.im for b, a in zip(bras, kets, strict=True)]
            for j, vector in enumerate(_hadamard_transform(products)):
                spectrum[j] = vector
            for t in range(count):
                totals[t] += _sign(at & zs[t]) * spectrum[patterns[t]]
        else:
            k.clear(spectrum, len(_TILE))
            for t in range(count):
                spectrum[patterns[t]] += _sign(at & zs[t]) * factors[t]
            weights = _hadamard_transform([spectrum[j] for j in _TILE])
            for i, weight in zip(places, weights, strict=True):
                a, old = _swapped(ket + i, swap), load(bra + (i ^ flip))
                change = Complex(a.re * weight, a.im * weight).permuted(partners)
                store(bra + (i ^ flip), Complex(old.re + change.re * turn, old.im + change.im))
        subset = bits.next_subset(subset, free)
        if subset == 0:
            break
    if mode == OVERLAP:
        for t in range(count):
            place.sums[t] += k.sum_lanes(totals[t] * factors[t])
