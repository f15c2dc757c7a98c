"""One rank's share of a state, and where each qubit is.

An amplitude's *address* is its index with the bits permuted. The low `local` bits of the address
are its place in a share, and the others are the rank that holds it. The qubits that index a
vector's lanes never move, nor does the bit `IMAGINARY`. The ket and the bra always have the same
permutation.
"""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.records import Partition, Register
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, embedded, kernel
from qjit_runtime.kernel import intrinsics as k


class Share(Struct):
    hooks: Partition = embedded()
    comm: int
    ranks: int
    local: int
    qubits: int  # of the whole register
    places: Ptr[int] = embedded(64)  # each qubit's bit in an address
    tenants: Ptr[int] = embedded(64)  # the qubit at each bit of an address

    def inside(self) -> int:
        """The bits of an address that lie within a share."""
        return (1 << self.local) - 1

    def base(self) -> int:
        """The address of this share's first amplitude."""
        return self.hooks.rank << self.local

    @attributes("noinline")
    @kernel
    def address(self: "Share", qubits: int) -> int:
        return bits.image_of(qubits, self.places)

    @attributes("noinline")
    @kernel
    def index(self: "Share", address: int) -> int:
        return bits.image_of(address, self.tenants)

    def settle(self, qubit: int, place: int) -> None:
        self.places[k.trailing_zeros(qubit)] = place
        self.tenants[k.trailing_zeros(place)] = qubit

    def narrow(self, sim: Register) -> None:
        """Makes the register look like an ordinary one that holds just this share."""
        sim.qubits, sim.bits, sim.partition = self.local, self.local, NULL

    def widen(self, sim: Register) -> None:
        sim.qubits, sim.partition = self.qubits, self.hooks
        sim.bits = self.local + k.trailing_zeros(self.ranks)


def share_of(sim: Register) -> Share:
    return k.cast(Share, sim.partition)
