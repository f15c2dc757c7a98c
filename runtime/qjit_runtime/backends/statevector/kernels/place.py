"""What a kernel is asked to do, and where."""

from qjit_runtime.kernel import Ptr, Real, Struct, embedded

# What to do with a step's matrix M:
APPLY = 0  # ket = M ket
ADD = 1  # bra += M ket
OVERLAP = 2  # sums += bra ket^dagger, for the entries that M has
REVERT = 3  # ket = M ket, then OVERLAP, then bra = M bra


class Place(Struct):
    """A step's masks in terms of a window's addresses."""

    ket: Ptr[Real]
    bra: Ptr[Real]
    sums: Ptr[Real]
    x: Ptr[int] = embedded(2)  # for a quartet, each of its qubits
    z: int
    odd: int  # the parity of the bits of z that are not part of the address
    mask: int
    first: int  # the lowest index that the step applies to
    free: int  # the bits in which the others differ from it
