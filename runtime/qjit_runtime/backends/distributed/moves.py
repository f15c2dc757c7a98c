"""Brings the qubits that a block of steps flips into every rank's share."""

from qjit_runtime.backends.distributed.messages import trade
from qjit_runtime.backends.distributed.share import share_of
from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import lane_bits
from qjit_runtime.backends.statevector.records import Register
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k


def can_be_local(sim: Register, qubits: int) -> bool:
    return k.popcount(qubits | (k.lanes() - 1)) <= share_of(sim).local


@inline
def _transpose(sim: Register, state: Ptr[float], inner: int, outer: int, zeros: int) -> None:
    """Swaps the address bits `inner` with as many `outer` ones, in one all-to-all exchange.

    Amplitudes are known to be 0 where any of the bits `zeros` is set, so those stay where they are.
    """
    share = share_of(sim)
    others = zeros & ~(inner | outer)
    if share.base() & others or (inner | outer) & ~zeros == 0:
        return
    for number in range(1, bits.subsets(outer)):
        flips = bits.deposit(number, outer)
        part = bits.deposit(bits.extract(share.base() ^ flips, outer), inner)
        trade(sim, state, flips, inner | others, part, False)


@attributes("noinline")
@kernel
def make_local(sim: Register, qubits: int, state: Ptr[float], zeros: int) -> None:
    """The qubits `zeros` are 0 in `state`, which is the ket or the bra.

    Those that leave in exchange have the highest places, where the runs to send are longest.
    """
    share = share_of(sim)
    if not can_be_local(sim, qubits):
        message = "on {} ranks, a dense matrix in a state of {} wires may span at most {} of them"
        fail(
            sim.ctx,
            ValueError,
            sim.site,
            message,
            share.ranks,
            sim.qubits,
            share.local - lane_bits(),
        )
    outer = share.address(qubits) & ~share.inside()
    spare, inner = share.inside() & ~share.address(qubits), 0
    for _ in range(k.popcount(outer)):
        inner |= bits.highest(spare & ~inner)
    for which in range(2 if sim.bra else 1):
        moved = sim.bra if which else sim.ket
        _transpose(sim, moved, inner, outer, share.address(zeros) if moved == state else 0)
    while outer:
        here, there = bits.lowest(inner), bits.lowest(outer)
        leaving, coming = share.index(here), share.index(there)
        share.settle(coming, here)
        share.settle(leaving, there)
        inner, outer = inner ^ here, outer ^ there
