"""The simulator's data. A gate is logged as `Op`s, which are fused into `Step`s.

Qubits are bits of an amplitude's index throughout, so `x`, `z`, `value` and the like are masks.
"""

from collections.abc import Callable

from qjit_runtime.backends.arena import Arena, Growing
from qjit_runtime.backends.interface import METHODS, SHAPES, Backend
from qjit_runtime.backends.statevector.algebra import MATRIX_SIZE
from qjit_runtime.backends.walk import Walk
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import Ptr, Real, Struct, embedded
from qjit_runtime.kernel import intrinsics as k

MOST_QUBITS = 58
MOST_ORDER = 6
NO_SLOT = -1
ADJOINT, SHIFT, DIFFERENCES = METHODS.values()
MATRIX, DIAGONAL, STATE = SHAPES.values()
EXPONENT, REFLECTION = len(SHAPES), len(SHAPES) + 1

# What holds for a 2x2 matrix at any angle. A product has the forms that its factors share.
GENERAL = 0
REAL = 1
CROSS = 2  # real on the diagonal and imaginary off it, like RX
PHASES = 4  # diagonal
FLIPS = 8  # of a single op only: it has no diagonal

IMAGINARY = 1 << 62
"""Stands for the imaginary parts among the qubits that are still 0."""


class Word(Struct):
    """The Pauli word with these masks, times `factor`, as a part of the term `number`."""

    x: int
    z: int
    factor: float
    number: int


class Array(Struct):
    """A matrix, diagonal or state, as the caller gave it; or the coefficients of an exponent."""

    shape: int
    count: int
    bits: Ptr[int]  # the qubit of each bit of a row's number, least significant first
    entries: Ptr[float]  # component after component
    size: int  # doubles in one component
    adjoint: bool
    conjugate: bool  # of the entries, whether or not it is `adjoint` too
    linear: bool  # no fast kernel can apply it
    is_channel: bool  # its `bits` are those of a density matrix
    # Of an exponent, which has `count` words:
    words: Ptr[Word]
    scale: float
    is_unitary: bool

    def sign(self) -> float:
        """That of the entries' imaginary parts."""
        return k.select(self.adjoint != self.conjugate, -1.0, 1.0)


class Op(Struct):
    """An `array`, or else a 2x2 matrix, on the indices i that have `i & mask == value`.

    The matrix acts on the pair (i, i ^ x), between two Z gates if `i & z` has odd parity. If x is 0
    it is diagonal, and that parity picks the entry by which the amplitude is multiplied.
    """

    matrix: Ptr[float] = embedded(MATRIX_SIZE)
    x: int
    z: int
    mask: int
    value: int
    form: int
    array: Array
    rotation: Ptr[float]  # see `factors.Factor`
    angle: float
    rate: float  # of the angle, by the gate's parameter
    slot: int  # of that parameter's derivative
    deltas: Ptr[float]  # the parameter's jet, if shifted circuits are to carry it
    tangent: int  # if not 0, the op adds `matrix` times component S to component S + tangent
    lossy: bool  # its conjugate transpose does not undo it, and a backward sweep will need that
    collapses: bool  # it may change the norm
    twin: "Op"  # its conjugate, which acts on the columns of a density matrix
    is_twin: bool
    position: int  # of its step, while shifted circuits run
    next: "Op"  # in the log
    earlier: "Op"  # in the log, and once it is fused, in its step


class Term(Struct):
    """The Pauli word `sign * X^x Z^z`, times i if its step's form is `CROSS`."""

    z: int
    sign: float
    weight: float
    number: int
    next: "Term"


# The kinds of step, and what `data` holds for each.
PAIR = 0  # two 2x2 matrices on (i, i ^ x): for an even and an odd parity of i & z
PHASE = 1  # the same, with x = 0: each multiplies by its first entry
QUARTET = 2  # a matrix on the two qubits x, laid out as a state whose low bits are the row
DENSE = 3  # the same on more qubits
TABLE = 4  # a diagonal, laid out as a state of the qubits z, which include the lanes
PAULIS = 5  # nothing: the step measures `terms`, which share their x
LINEAR = 6  # nothing: the step is an array that is applied to the whole state at once


class Step(Struct):
    """One run of one kernel, on the indices i that have `i & mask == value`."""

    kind: int
    x: int
    z: int
    mask: int
    value: int
    form: int
    support: int  # every qubit that it involves
    data: Ptr[Real]
    size: int  # doubles in `data`, and in each component of `sums`
    tangent: int
    active: bool
    lossy: bool
    open: bool  # more ops may join it
    last: Op
    terms: Term
    keys: Ptr[int]  # if it holds an array; see `arrays`
    child: "Step"  # the first of those that it is compounded of
    sibling: "Step"
    parent: "Step"  # or, for an inverse, the step that it undoes
    cost: int
    zeros: int  # qubits that are still exactly 0 before it, in the order of the log
    idle: int  # and those that it can therefore skip, in the order that is being run
    sums: Ptr[Real]  # a measurement's results, or the cotangent of `data`
    offset: int  # of its sums among those of its pass


Steps = Ptr[Ptr[Step]]


def step_at(steps: Steps, index: int) -> Step:
    return steps[index][0]


def put_step(steps: Steps, index: int, step: Step) -> None:
    steps[index] = k.cast(Ptr[Step], step)


def zeros_after(step: Step, zeros: int) -> int:
    return zeros & ~(step.x | k.select(step.form & REAL, 0, IMAGINARY))


class Window(Struct):
    """The amplitudes whose index equals `base` except in the qubits `inside`.

    Their address is made of the qubits `frame`: in a whole state, all of them.
    """

    ket: Ptr[Real]
    bra: Ptr[Real]
    copies: int
    stride: int  # doubles from one component of a jet to the next
    frame: int
    inside: int
    base: int


class Measurement(Struct):
    kind: int
    count: int
    bits: Ptr[int]  # as in `Array`
    steps: Steps
    length: int
    shots: int
    norm: float  # the state's, squared, for estimating words from shots
    size: int  # doubles in one component of the result
    site: int
    origin: int  # where its branch starts among the register's steps
    position: int  # the steps before it
    kept: Ptr[float]  # room for the cotangent, conjugated, if shifted circuits need it
    cotangent: Ptr[float]  # the same, or null while it is zero
    previous: "Measurement"
    next: "Measurement"


class Scope(Struct):
    """What to restore at the end of a control or adjoint scope."""

    outer: "Scope"
    mask: int
    value: int
    tail: Op


class Partition(Struct):
    """What stands in for the functions that touch the state, when ranks share it.

    Each takes the register first, and then the arguments of the function that it is named after.
    """

    execute: Callable[[Ptr, Steps, int, Ptr[Real], Ptr, int, int], None]
    transform: Callable[[Ptr, Op, int, Ptr[Real], Ptr[Real], int], None]
    marginal: Callable[[Ptr, Measurement, Ptr[Real], Ptr[Real], Ptr[float], bool], None]
    draw_samples: Callable[[Ptr, int, Ptr[int], int, Ptr[int]], None]
    amplitudes: Callable[[Ptr, Ptr[Real], Ptr[float], bool], None]
    close: Callable[[Ptr], None]
    on_any_rank: Callable[[Ptr, bool], bool]  # for a decision that all must take alike
    rank: int


class Mixture(Struct):
    """What differs when the state is a density matrix. Each takes the register first.

    A readout is linear in that, so each function either reads one component or adds a seed to it.
    """

    mirror: Callable[[Ptr], None]
    """Turns the ops of the log into those on rows and columns."""
    diagonal: Callable[[Ptr, Measurement, Ptr[Real], Ptr[float], bool], None]
    words: Callable[[Ptr, Measurement, Ptr[Real], Ptr[float], bool], None]
    reduced: Callable[[Ptr, Measurement, Ptr[Real], Ptr[float], bool], None]


COLUMNS = 0x0555_5555_5555_5555
"""The bits of a density matrix's index that are its column's. Each row bit is one higher."""


class Register(Struct):
    backend: Backend
    ctx: Context
    arena: Arena = embedded()
    qubits: int
    bits: int  # more than `qubits` if the state had to be padded
    method: int
    order: int
    difference: float
    recorded: bool
    keeps_log: bool
    site: int

    ket: Ptr[Real]
    bra: Ptr[Real]  # the cotangent of the state, or a shifted circuit's state
    copies: int
    stride: int
    partition: Partition  # null unless ranks share the state
    mixture: Mixture  # null unless the state is a density matrix
    exact_shifts: int  # shifts that make no physical circuit, so that no shots can be drawn
    is_unnormalised: bool  # by a Kraus operator

    head: Op = embedded()  # stands before the ops that are not fused yet
    tail: Op
    logged: int
    slots: int
    scope: Scope
    reversals: int  # open adjoint scopes
    control_mask: int
    control_value: int

    fused: Growing = embedded()
    length: int
    zeros: int  # after the last step
    origin: int
    ket_origin: int  # `ket` is state 0 after the steps from here to `ket_position`
    ket_position: int
    measurements: Measurement  # the last
    has_global_phase: bool
    is_measured: bool  # in this branch

    walk: Walk = embedded()
    may_reweigh: bool  # the shots need not go by the outcomes' probabilities
    snapshots: int

    gradients: Ptr[float]
    unread: int
    unseeded: Measurement
    seeded: Measurement  # the earliest with a cotangent, while the sweep is in its branch
    swept: int

    def steps(self) -> Steps:
        return k.cast(Steps, self.fused.memory)

    def address(self) -> Ptr:
        return k.cast(Ptr, self)

    def everything(self) -> int:
        return (1 << self.bits) - 1

    def new_step(self, kind: int) -> Step:
        step = self.arena.zeros(Step)[0]
        step.kind = kind
        return step
