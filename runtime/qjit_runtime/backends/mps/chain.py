"""The tensors of a state, and how an operator changes them.

Each site is right-canonical, and keeps the Schmidt weights of the bond on its left. So an operator
needs only the sites that it spans, and nothing is ever divided by a small weight.
"""

from qjit_runtime.backends.arena import Arena
from qjit_runtime.backends.mps.algebra import (
    AS_IT_IS,
    DAGGER,
    Matrix,
    multiply,
    new_matrix,
    product,
    singular_rows,
    triangularise,
)
from qjit_runtime.backends.mps.terms import Block, Operator, Term, new_operator, pauli
from qjit_runtime.backends.mps.truncation import Truncation
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_ABSENT = -1


class Site(Struct):
    left: int
    right: int
    tensor: Matrix  # left by 2 by right
    weights: Ptr[float]  # at the start of its memory
    capacity: int

    def size(self) -> int:
        return 4 * self.left * self.right

    @attributes("noinline")
    @kernel
    def reserve(self: "Site", ctx: Context, left: int, right: int) -> None:
        if left * (4 * right + 1) > self.capacity:
            old, self.capacity = self.weights, left * (4 * right + 1)
            self.weights = qjit_alloc(ctx, 8 * self.capacity)
            self.tensor = self.weights + self.left
            if old:
                k.copy(self.weights, old, self.left + self.size())
                qjit_free(ctx, k.cast(Ptr, old))

    @attributes("noinline")
    @kernel
    def replace(
        self: "Site", ctx: Context, left: int, right: int, tensor: Matrix, weights: Ptr[float]
    ) -> None:
        """Without `weights`, it keeps its own."""
        self.reserve(ctx, left, right)
        self.left, self.right, self.tensor = left, right, self.weights + left
        k.copy(self.tensor, tensor, self.size())
        k.copy(self.weights, weights, left if weights else 0)


class Chain(Struct):
    sites: Ptr[Site]
    length: int
    norm: float  # the state is this times the product of the tensors
    truncation: Truncation = embedded()
    kept: "Chain"  # the next of those that its register must free


@attributes("noinline")
@kernel
def new_chain(ctx: Context, length: int, model: Chain) -> Chain:
    """A copy of the model, or without one, state 0."""
    chain = k.cast(Chain, qjit_alloc(ctx, k.sizeof(Chain) + length * k.sizeof(Site)))
    k.clear(k.cast(Ptr, chain), k.sizeof(Chain) + length * k.sizeof(Site))
    chain.sites, chain.length, chain.norm = (
        k.cast(Ptr[Site], k.cast(Ptr[Chain], chain) + 1),
        length,
        1.0,
    )
    if model:
        chain.norm = model.norm
        k.copy(chain.truncation, model.truncation, 1)
    for i in range(length):
        if model:
            site = model.sites[i]
            chain.sites[i].replace(ctx, site.left, site.right, site.tensor, site.weights)
        else:
            chain.sites[i].replace(ctx, 1, 1, pauli(0), pauli(0))
    return chain


@attributes("noinline")
@kernel
def free_chain(ctx: Context, chain: Chain) -> None:
    for i in range(chain.length):
        qjit_free(ctx, k.cast(Ptr, chain.sites[i].weights))
    qjit_free(ctx, k.cast(Ptr, chain))


@attributes("noinline")
@kernel
def add_acted(
    out: Matrix,
    stride: int,
    given: Matrix,
    left: int,
    right: int,
    block: Block,
    re: float,
    im: float,
) -> None:
    """Adds a number times a block times a tensor, to a part of one whose rows are `stride` long."""
    for i in range(4):
        a, b = re * block[2 * i] - im * block[2 * i + 1], re * block[2 * i + 1] + im * block[2 * i]
        for row in range(left if a != 0 or b != 0 else 0):
            target, source = (
                out + 2 * stride * (2 * row + (i >> 1)),
                given + 2 * right * (2 * row + (i & 1)),
            )
            for j in range(right):
                target[2 * j] += a * source[2 * j] - b * source[2 * j + 1]
                target[2 * j + 1] += a * source[2 * j + 1] + b * source[2 * j]


@inline
def _widened(
    operator: Operator, site: Site, wire: int, wide: Site, ends: Ptr[int], last: int
) -> None:
    """A site times the operator's part on it.

    The operator's bond has a channel for each term that spans it, one for all those that are yet to
    start, and one for those that have ended. It moves the last two, `ends`, to the next bond.
    """
    before, after, count, term = ends[0], ends[1], 0, operator.terms
    has_more, has_ended = False, after != _ABSENT or wire == last
    while term:
        count += term.first() <= wire < term.last()
        has_more, has_ended = has_more or term.first() > wire, has_ended or term.last() == wire
        term = term.next
    ends[0], ends[1] = count if has_more else _ABSENT, count + has_more if has_ended else _ABSENT
    wide.right = (count + has_more + has_ended) * site.right
    wide.tensor = operator.room.zeros(float, wide.size())

    step, count, term = 4 * site.left * wide.right, 0, operator.terms
    shape = wide.right, site.tensor, site.left, site.right
    for source, target in ((before, ends[0]), (after, ends[1])):
        if source != _ABSENT and target != _ABSENT:
            add_acted(
                wide.tensor + source * step + 2 * target * site.right, *shape, pauli(0), 1.0, 0.0
            )
    while term:
        if term.first() <= wire <= term.last():
            source, re, im = (
                (before, term.re, term.im) if term.first() == wire else (term.channel, 1.0, 0.0)
            )
            term.channel, count = (ends[1], count) if term.last() == wire else (count, count + 1)
            add_acted(
                wide.tensor + source * step + 2 * term.channel * site.right,
                *shape,
                term.block_on(wire),
                re,
                im,
            )
        term = term.next


@inline
def _scale(values: Ptr[float], count: int, factor: float) -> None:
    for i in range(count):
        values[i] *= factor


@inline
def _compress(room: Arena, chain: Chain, first: int, wides: Ptr[Site], count: int) -> float:
    """Puts wide tensors in the place of some sites, and gives the share of the weight that stays.

    Going right, it finds a matrix that stands for all that is left of each bond. Going back, it
    keeps of each bond the rows that matter to that.
    """
    lefts, heights, start = room.take(Matrix, count), room.take(int, count), chain.sites[first]
    for i in range(1, count):
        wide = wides[i - 1]
        if i == 1:
            lefts[1], heights[1] = new_matrix(room, 2 * start.left, wide.right), 2 * start.left
            k.copy(lefts[1], wide.tensor, wide.size())
            for row in range(start.left):
                _scale(lefts[1] + 4 * row * wide.right, 4 * wide.right, k.sqrt(start.weights[row]))
        else:
            lefts[i] = product(
                room, lefts[i - 1], wide.tensor, heights[i - 1], wide.left, 2 * wide.right
            )
            heights[i] = 2 * heights[i - 1]
        if i + 1 < count and heights[i] > wide.right:
            triangularise(room, lefts[i], heights[i], wide.right)
            heights[i] = wide.right
    rest, right, stays = wides[count - 1].tensor, wides[count - 1].right, 1.0
    for i in range(count - 1, 0, -1):
        width, height, wide = wides[i].left, heights[i], wides[i - 1]
        following, mark = new_matrix(room, 2 * wide.left, min(height, 2 * right)), room.mark()
        weighed, weights = (
            product(room, lefts[i], rest, height, width, 2 * right),
            room.take(float, height),
        )
        basis = singular_rows(
            room, weighed, height, 2 * right, weights, chain.truncation.is_rough()
        )
        rank, share = chain.truncation.cut(weights, min(height, 2 * right))
        chain.sites[first + i].replace(room.ctx, rank, right, basis, weights)
        carried = new_matrix(room, width, rank)
        multiply(carried, rest, AS_IT_IS, basis, DAGGER, width, 2 * right, rank)
        multiply(following, wide.tensor, AS_IT_IS, carried, AS_IT_IS, 2 * wide.left, width, rank)
        rest, right, stays = following, rank, stays * share
        room.release(mark)
    start.replace(room.ctx, start.left, right, rest, NULL)
    return stays


@inline
def _normalise(chain: Chain, site: Site) -> None:
    """For a site with nothing on its left."""
    total = 0.0
    for i in range(site.size()):
        total += site.tensor[i] * site.tensor[i]
    chain.norm *= k.sqrt(total)
    if total > 0:
        _scale(site.tensor, site.size(), 1 / k.sqrt(total))
    else:
        k.clear(site.tensor, site.size())
        site.tensor[0] = 1.0


@inline
def span_of(operator: Operator) -> tuple[int, int]:
    """Its first and last wires. Terms on none are put on the first."""
    first, last, term = 2**62, 0, operator.terms
    while term:
        if term.length:
            first, last = min(first, term.first()), max(last, term.last())
        term = term.next
    first, term = min(first, last), operator.terms
    while term:
        if not term.length:
            term.put(first, pauli(0))
        term = term.next
    return first, last


@attributes("noinline")
@kernel
def apply(chain: Chain, operator: Operator, is_unitary: bool) -> None:
    """One that is not unitary changes the weights of all the bonds that it is entangled with."""
    room, (first, last) = operator.room, span_of(operator)
    while not is_unitary and chain.sites[first].left > 1:
        first -= 1
    while not is_unitary and chain.sites[last].right > 1:
        last += 1
    mark, count, ends = room.mark(), last - first + 1, k.stack(int, 2)
    wides, ends[0], ends[1] = room.take(Site, count), 0, _ABSENT
    for i in range(count):
        wides[i].left = wides[i - 1].right if i else chain.sites[first].left
        _widened(operator, chain.sites[first + i], first + i, wides[i], ends, last)
    stays, site = _compress(room, chain, first, wides, count), chain.sites[first]
    if stays < 1:
        _scale(site.tensor, site.size(), 1 / k.sqrt(stays))
    if not is_unitary:
        _normalise(chain, site)
    room.release(mark)


@inline
def restore_form(room: Arena, chain: Chain) -> None:
    """Truncation leaves the sites a little off their canonical form, and the norm off its value."""
    operator, norm = new_operator(room, NULL), chain.norm
    term: Term = operator.add(1.0, 0.0, 2)
    term.put(0, pauli(0))
    if chain.length > 1:
        term.put(chain.length - 1, pauli(0))
    apply(chain, operator, False)
    chain.norm = norm
