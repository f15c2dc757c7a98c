"""Contractions of a bra's sites with a ket's, from the left or the right."""

from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.mps.algebra import (
    AS_IT_IS,
    DAGGER,
    Matrix,
    multiply,
    new_matrix,
    product,
)
from qjit_runtime.backends.mps.chain import Chain, Site, add_acted
from qjit_runtime.backends.mps.terms import Block, Term, pauli
from qjit_runtime.kernel import attributes, inline, kernel


@attributes("noinline")
@kernel
def pass_rightwards(
    room: Arena, out: Matrix, left: Matrix, bra: Site, ket: Site, block: Block
) -> None:
    """What is left of a site has a row for each index of the bra's bond."""
    mark = room.mark()
    joined = product(room, left, ket.tensor, bra.left, ket.left, 2 * ket.right)
    if block != pauli(0):
        acted = room.zeros(float, 4 * bra.left * ket.right)
        add_acted(acted, ket.right, joined, bra.left, ket.right, block, 1.0, 0.0)
        joined = acted
    multiply(out, bra.tensor, DAGGER, joined, AS_IT_IS, bra.right, 2 * bra.left, ket.right)
    room.release(mark)


@attributes("noinline")
@kernel
def pass_leftwards(room: Arena, out: Matrix, right: Matrix, bra: Site, ket: Site) -> None:
    """What is right of a site has a row for each index of the ket's bond."""
    mark = room.mark()
    joined = product(room, ket.tensor, right, 2 * ket.left, ket.right, bra.right)
    multiply(out, joined, AS_IT_IS, bra.tensor, DAGGER, ket.left, 2 * bra.right, bra.left)
    room.release(mark)


@attributes("noinline")
@kernel
def pass_term(
    room: Arena, left: Matrix, bra: Chain, ket: Chain, term: Term, first: int, last: int
) -> Matrix:
    """Over these sites, with the term's blocks between them."""
    for wire in range(first, last + 1):
        out = new_matrix(room, bra.sites[wire].right, ket.sites[wire].right)
        pass_rightwards(room, out, left, bra.sites[wire], ket.sites[wire], term.block_on(wire))
        left = out
    return left


@inline
def own_left(room: Arena, site: Site) -> Matrix:
    """Of a chain with itself."""
    left = room.zeros(float, 2 * site.left * site.left)
    for i in range(site.left):
        left[2 * i * (site.left + 1)] = site.weights[i]
    return left


@inline
def trace(matrix: Matrix, rows: int) -> tuple[float, float]:
    re, im = 0.0, 0.0
    for i in range(rows):
        re, im = re + matrix[2 * i * (rows + 1)], im + matrix[2 * i * (rows + 1) + 1]
    return re, im


@attributes("noinline")
@kernel
def expectation(room: Arena, chain: Chain, term: Term) -> float:
    if not term.length:
        return term.re * chain.norm * chain.norm
    mark, first, last = room.mark(), term.first(), term.last()
    left = pass_term(room, own_left(room, chain.sites[first]), chain, chain, term, first, last)
    re, im = trace(left, chain.sites[last].right)
    room.release(mark)
    return (term.re * re - term.im * im) * chain.norm * chain.norm
