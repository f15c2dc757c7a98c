"""A step as one rank sees it: on addresses, and with the bits of the rank's number filled in.

Controls, parities and diagonals may involve qubits outside the share, and cost no message.
"""

from qjit_runtime.backends.distributed.share import Share, share_of
from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import MATRIX_SIZE, position
from qjit_runtime.backends.statevector.records import PAULIS, PHASE, TABLE, Register, Step, Term
from qjit_runtime.kernel import NULL, Ptr, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k


@attributes("noinline")
@kernel
def _origin(share: Share, step: Step, word: int) -> int:
    """Where a step has a double of its local form's data or sums."""
    if step.kind <= PHASE:
        return word ^ (MATRIX_SIZE * bits.parity(share.address(step.z) & share.base()))
    if step.kind == PAULIS:
        return word
    span = step.z if step.kind == TABLE else step.x
    local, width = share.address(span) & share.inside(), k.popcount(span)
    imaginary = word & k.lanes()
    cell = (word >> 1) & -k.lanes() | word & (k.lanes() - 1)
    row, column = (
        bits.extract(share.index(bits.deposit(number, local) | share.base()), span)
        for number in (cell, cell >> width)
    )
    return position(row if step.kind == TABLE else row | column << width) + imaginary


@inline
def _local_terms(sim: Register, step: Step, local: Step) -> None:
    share, term = share_of(sim), step.terms
    beyond, pivot = share.address(step.x) & ~share.inside(), share.address(bits.highest(step.x))
    last: Term = NULL
    while term:
        copies = sim.arena.take(Term)
        copies[0] = term
        z = share.address(term.z)
        copies[0].z = (z & share.inside()) ^ (pivot & -bits.parity(z & beyond))
        copies[0].sign = -term.sign if bits.parity(z & share.base()) else term.sign
        if last:
            last.next = copies[0]
        else:
            local.terms = copies[0]
        last, term = copies[0], term.next


@attributes("noinline")
@kernel
def local_step(sim: Register, step: Step) -> Step:
    """Null if the step's controls leave this rank out.

    A step that flips qubits outside the share must be run between two calls of `blocks._fold`.
    """
    share, copies = share_of(sim), sim.arena.take(Step)
    mask, value = share.address(step.mask), share.address(step.value)
    if (share.base() ^ value) & mask & ~share.inside():
        return NULL
    copies[0] = step
    local = copies[0]
    local.mask, local.value = mask & share.inside(), value & share.inside()
    local.x, local.z, local.support = (
        share.address(qubits) & share.inside() for qubits in (step.x, step.z, step.support)
    )
    if step.kind == TABLE:
        local.size = 2 * bits.subsets(local.z)
    if step.kind == PAULIS:
        _local_terms(sim, step, local)
    if step.data:
        local.data = sim.arena.take(float, local.size)
        for word in range(local.size):
            local.data[word] = step.data[_origin(share, step, word)]
    if step.sums:
        local.sums = sim.arena.zeros(float, sim.copies * local.size)
    return local


@inline
def collect_sums(sim: Register, step: Step, local: Step, sums: Ptr[float]) -> None:
    """Puts the sums of a step's local form where the step would have them."""
    for word in range(local.size):
        at = _origin(share_of(sim), step, word)
        for copy in range(sim.copies):
            sums[copy * step.size + at] = local.sums[copy * local.size + word]
