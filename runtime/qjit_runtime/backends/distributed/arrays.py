"""The simulator's `linear.transform` on a split state. Each rank takes its part of the array."""

from qjit_runtime.backends.distributed.messages import check_agreement, new_digest, total, trade
from qjit_runtime.backends.distributed.moves import make_local
from qjit_runtime.backends.distributed.share import Share, share_of
from qjit_runtime.backends.statevector import bits, linear
from qjit_runtime.backends.statevector.execute import add_to
from qjit_runtime.backends.statevector.records import MATRIX, STATE, Array, Op, Register
from qjit_runtime.kernel import Ptr, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.mpi.binding import FLOAT64


class Rows(Struct):
    """Those rows of a table over some qubits, or its outcomes, that occur in this share."""

    count: int  # of the qubits that are inside the share
    places: Ptr[int] = embedded(64)  # their bits in an address, followed by the mask of them all
    images: Ptr[int] = embedded(64)  # their bits in a row's number
    fixed: int  # the other bits of that number

    @attributes("noinline")
    @kernel
    def find(self: "Rows", share: Share, count: int, qubits: Ptr[int]) -> None:
        self.count, self.fixed, mask = 0, 0, 0
        for j in range(count):
            place = share.address(qubits[j])
            if place & share.inside():
                self.places[self.count], self.images[self.count] = place, 1 << j
                self.count, mask = self.count + 1, mask | place
            elif place & share.base():
                self.fixed |= 1 << j
        self.places[self.count] = mask

    @inline
    def whole(self, local_row: int) -> int:
        return bits.image_of(local_row, self.images) | self.fixed


@attributes("noinline")
@kernel
def copy_rows(rows: Rows, whole: Ptr[float], part: Ptr[float], width: int, takes: bool) -> None:
    """Between a whole table and this share's part of it. A row is `width` doubles."""
    for row in range(1 << rows.count):
        here, there = part + width * row, whole + width * rows.whole(row)
        for i in range(width):
            if takes:
                here[i] = there[i]
            else:
                there[i] = here[i]


@inline
def _local_array(sim: Register, array: Array, rows: Rows) -> Array:
    local = linear.new_array(sim, array.shape, rows.count, rows.places)
    local.adjoint, local.entries = array.adjoint, array.entries
    if rows.count < array.count:
        local.entries = sim.arena.take(float, sim.copies * local.size)
        for copy in range(sim.copies):
            part = local.entries + copy * local.size
            copy_rows(rows, array.entries + copy * array.size, part, 2, True)
    return local


@attributes("noinline")
@kernel
def _sum_over(sim: Register, state: Ptr[float], qubits: int) -> None:
    """Where those of the qubits inside the share are 0, sums the amplitudes over the others."""
    share = share_of(sim)
    places = share.address(qubits)
    beyond = places & ~share.inside()
    while beyond:
        trade(sim, state, bits.lowest(beyond), places, 0, True)
        beyond &= beyond - 1


@inline
def _add_gradients(sim: Register, op: Op, rows: Rows, found: Ptr[float], size: int) -> None:
    array = op.array
    whole = found if rows.count == array.count else sim.arena.zeros(float, sim.copies * array.size)
    for copy in range(sim.copies if whole != found else 0):
        copy_rows(rows, whole + copy * array.size, found + copy * size, 2, False)
    total(sim, whole, sim.copies * array.size, FLOAT64)
    for copy in range(sim.copies):
        add_to(sim.gradients + copy * sim.slots + op.slot, whole + copy * array.size, array.size)


@kernel
def transform_split(
    sim: Register, op: Op, action: int, ket: Ptr[float], bra: Ptr[float], zeros: int
) -> None:
    """A prepared state is a column: all its rows need the amplitude in which its wires are 0."""
    share, array, mark = share_of(sim), op.array, sim.arena.mark()
    digest = new_digest(sim)
    digest.note(op.x)
    digest.note_numbers(array.entries, array.size)
    check_agreement(sim, digest)
    if array.shape == MATRIX:
        make_local(sim, op.x, ket, 0)
    if array.shape == STATE and action != linear.BACKWARD:
        _sum_over(sim, ket, op.x)

    rows, local = k.stack(Rows)[0], sim.arena.zeros(Op)[0]
    rows.find(share, array.count, array.bits)
    local.array = _local_array(sim, array, rows)
    x, mask, value, idle = (share.address(qubits) for qubits in (op.x, op.mask, op.value, zeros))
    local.x, local.mask, local.value = (places & share.inside() for places in (x, mask, value))
    gradients, slots, size = sim.gradients, sim.slots, local.array.size
    found = sim.arena.zeros(float, sim.copies * size if action == linear.DIFFERENTIATE else 0)
    if (share.base() ^ value) & mask & ~share.inside() == 0:
        share.narrow(sim)
        sim.gradients, sim.slots = found, size
        linear.transform(sim, local, action, ket, bra, idle & share.inside())
        sim.gradients, sim.slots = gradients, slots
        share.widen(sim)

    if action == linear.DIFFERENTIATE:
        _add_gradients(sim, op, rows, found, size)
    if array.shape == STATE and action == linear.BACKWARD:
        _sum_over(sim, ket, op.x)
    if array.shape == STATE and action != linear.FORWARD and share.base() & x:
        k.clear(ket, sim.copies * sim.stride)
    sim.arena.release(mark)
