"""All that the ranks of a register say to each other. It passes through two small buffers."""

from qjit_runtime.backends.distributed.share import share_of
from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.execute import add_to
from qjit_runtime.backends.statevector.records import Register
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.failure import fail
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.mpi import collectives
from qjit_runtime.mpi.binding import FLOAT64, INT64, SUM
from qjit_runtime.mpi.randomness import qjit_mpi_share_seed

_BUFFER_BITS = 15  # of a message's amplitudes: few enough to stay in the cache while it is copied
_BUFFER_WORDS = 2 << _BUFFER_BITS
_TOLERANCE = 1e-10  # two kinds of CPU may round differently


@attributes("noinline")
@kernel
def total(sim: Register, words: Ptr, count: int, datatype: int) -> None:
    """Replaces 8-byte numbers by their sums over the ranks.

    What the ranks do next may depend on these sums and on random numbers, so both must agree to
    the bit. `MPI_Allreduce` does not promise that.
    """
    share, ctx, site = share_of(sim), sim.ctx, sim.site
    buffer = qjit_alloc(ctx, 8 * min(count, _BUFFER_WORDS))
    for first in range(0, count, _BUFFER_WORDS):
        piece, values = (share.comm, datatype, min(count - first, _BUFFER_WORDS)), words + 8 * first
        collectives.qjit_mpi_reduce(ctx, *piece, values, buffer, 0, SUM, site)
        collectives.qjit_mpi_bcast(ctx, *piece, buffer, values, 0, site)
    qjit_free(ctx, buffer)
    qjit_mpi_share_seed(ctx, share.comm, site)


@kernel
def on_any_rank(sim: Register, holds: bool) -> bool:
    votes = k.stack(int)
    votes[0] = int(holds)
    total(sim, votes, 1, INT64)
    return votes[0] > 0


class Digest(Struct):
    """Of the work that a rank is about to do."""

    structure: int
    numbers: float
    scale: float

    def note(self, word: int) -> None:
        self.structure = k.rotate_left(self.structure ^ word, 23) * 0x2545_F491_4F6C_DD1D + 1

    @attributes("noinline")
    @kernel
    def note_numbers(self: "Digest", values: Ptr[float], count: int) -> None:
        for i in range(count):
            weight = 1 + ((self.structure + 37 * i) & 63) / 64
            self.numbers += weight * values[i]
            self.scale += abs(values[i])


def new_digest(sim: Register) -> Digest:
    digest = sim.arena.zeros(Digest)[0]
    digest.note(2 * sim.order + sim.recorded)
    return digest


@attributes("noinline")
@kernel
def check_agreement(sim: Register, digest: Digest) -> None:
    """Ranks that ran different circuits would give a wrong result, or wait for ever."""
    share = share_of(sim)
    digests, words = sim.arena.take(Digest, share.ranks), k.sizeof(Digest) // 8
    given = k.cast(Ptr, digest)
    collectives.qjit_mpi_allgather(sim.ctx, share.comm, INT64, words, given, digests, sim.site)
    first = digests[0]
    for rank in range(1, share.ranks):
        is_off = abs(digests[rank].numbers - first.numbers) > _TOLERANCE * first.scale
        if is_off or digests[rank].structure != first.structure:
            message = (
                "ranks 0 and {} share a state but run different circuits; "
                "give every rank the same arguments, with qjit.mpi.bcast if need be"
            )
            fail(sim.ctx, ValueError, sim.site, message, rank)


@inline
def _copy_runs(state: Ptr[float], buffer: Ptr[float], free: int, packs: bool, adds: bool) -> None:
    """Between a buffer and the amplitudes whose addresses differ in the bits `free`."""
    run = bits.lowest(~free)
    starts, start = free & -run, 0
    while True:
        if packs:
            k.copy(buffer, state + 2 * start, 2 * run)
        elif adds:
            add_to(state + 2 * start, buffer, 2 * run)
        else:
            k.copy(state + 2 * start, buffer, 2 * run)
        buffer, start = buffer + 2 * run, bits.next_subset(start, starts)
        if start == 0:
            break


@attributes("noinline")
@kernel
def trade(sim: Register, state: Ptr[float], flips: int, mask: int, value: int, adds: bool) -> None:
    """Exchanges the amplitudes at the addresses with `address & mask == value`, or adds up both.

    The partner is the rank whose addresses differ in the bits `flips`.
    """
    share = share_of(sim)
    partner = share.hooks.rank ^ (flips >> share.local)
    free = share.inside() & ~(mask & -k.lanes())
    inner = bits.deposit((1 << _BUFFER_BITS) - 1, free)
    outer, is_one_run = free & ~inner, inner & (inner + 1) == 0
    size = 2 * bits.subsets(inner)
    outgoing: Ptr[float] = qjit_alloc(sim.ctx, 2 * k.sizeof(float) * size)
    message, incoming = (share.comm, FLOAT64, size), outgoing + size
    for copy in range(sim.copies):
        for piece in range(bits.subsets(outer)):
            start = state + copy * sim.stride + 2 * (value | bits.deposit(piece, outer))
            if not is_one_run:
                _copy_runs(start, outgoing, inner, packs=True, adds=False)
            buffers = start if is_one_run else outgoing, incoming
            collectives.qjit_mpi_sendrecv(sim.ctx, *message, *buffers, partner, partner, sim.site)
            _copy_runs(start, incoming, inner, packs=False, adds=adds)
            poll(sim.ctx)
    qjit_free(sim.ctx, outgoing)
