"""A result is a product of `Factor`s, each of which is read from one `Piece` of the circuit."""

from qjit_runtime.backends.journal.records import Journal
from qjit_runtime.backends.letters import Letter
from qjit_runtime.kernel import Ptr, Struct, embedded

WORDS, PROBABILITIES, DENSITY_MATRIX, SAMPLES = range(4)
NONE = -1


class Link(Struct):
    """An entry on one of its wires."""

    entry: int
    flips: bool  # it does not commute with Z there
    earlier: "Link"


class Factor(Struct):
    """The part of a word, or of a set of wires, that lies in one piece."""

    letters: Ptr[Letter]
    length: int
    places: Ptr[int]  # of those letters among the readout's wires
    size: int
    values: Ptr[float]  # component after component
    cotangent: Ptr[float]
    next: "Factor"  # in its piece
    sibling: "Factor"  # in its product


class Piece(Struct):
    """Some entries, and the wires that they are on. Both are in order."""

    wires: Ptr[int]
    width: int
    entries: Ptr[int]
    length: int
    factors: Factor
    count: int
    gradients: Ptr[float]  # of its active entries, last first
    next: "Piece"


class Readout(Struct):
    kind: int
    position: int  # the entries before it
    shots: int
    site: int
    products: Ptr[Ptr[Factor]]  # one for each word, or else just one
    signs: Ptr[float]
    terms: int
    count: int  # of its wires, unless it is of words
    first: Piece
    pieces: int
    widest: int
    cost: float
    is_whole: bool
    previous: "Readout"


class Register(Struct):
    journal: Journal = embedded()
    is_mixed: bool
    whole: Ptr  # a register of all the qubits, or null if there can be none
    cost_of_whole: float  # for each entry
    widest: int  # a piece of so many qubits is not worth having beside it
    passed: int  # the entries that it has been given
    has_forgotten: bool  # some of those, so it must make all the readouts
    unswept: int  # those of them whose derivatives it has yet to give

    latest: Ptr[Ptr[Link]]  # on each wire
    linked: int
    readouts: Readout  # the last
    unseeded: Readout
