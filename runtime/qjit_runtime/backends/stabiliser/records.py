"""A register of stabilisers, and the ops that it may have to keep."""

from qjit_runtime.backends.arena import Arena, Growing
from qjit_runtime.backends.interface import Backend, refuse_in_scope, refuse_wire
from qjit_runtime.backends.stabiliser.tableau import Tableau
from qjit_runtime.backends.walk import Walk
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import Ptr, Struct, embedded, inline
from qjit_runtime.kernel import intrinsics as k

CLIFFORD, NOISE, MEASURE, SCOPE = range(4)
WIDEST_NOISE = 3


class Op(Struct):
    kind: int
    wires: Ptr[int] = embedded(WIDEST_NOISE)
    code: int  # the Clifford gate; how many wires the noise has; whether the measurement resets
    chances: Ptr[float]  # of each Pauli word, but the first is that of any error
    outcome: int  # of the run without noise


class Register(Struct):
    backend: Backend
    ctx: Context
    arena: Arena = embedded()
    site: int
    tableau: Tableau = embedded()
    copy: Tableau = embedded()  # for readouts to measure
    walk: Walk = embedded()

    has_frames: bool
    seed: int  # so that all readouts see the same shots
    log: Growing = embedded()
    length: int
    applied: int  # the ops that the tableau has had
    reversals: int
    measurements: int
    is_noisy: bool

    def op(self, position: int) -> Op:
        return k.cast(Ptr[Op], self.log.memory)[position]

    def new_op(self, kind: int) -> Op:
        op = self.log.reserve(self.ctx, Op, self.length + 1)[self.length]
        op.kind, self.length = kind, self.length + 1
        return op

    @inline
    def check(self, count: int, wires: Ptr[int], site: int) -> None:
        for j in range(count):
            is_repeated = False
            for i in range(j):
                is_repeated |= wires[i] == wires[j]
            if is_repeated or not 0 <= wires[j] < self.tableau.qubits:
                refuse_wire(self.ctx, wires[j], self.tableau.qubits, site)

    @inline
    def refuse_scope(self, site: int) -> None:
        if self.reversals:
            refuse_in_scope(self.ctx, site)


def pauli_in(word: int, count: int, j: int) -> int:
    """Letter j of a word that is numbered with the digits I, X, Y and Z, as `letters` has it."""
    digit = word >> 2 * (count - 1 - j) & 3
    return digit ^ digit >> 1
