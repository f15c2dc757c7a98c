"""Logs the exponential of a Pauli sum, which `series` applies."""

from qjit_runtime.backends.interface import Jet
from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.log import keep_entries, limit_log, new_op, take_slots
from qjit_runtime.backends.statevector.records import (
    ADJOINT,
    EXPONENT,
    NO_SLOT,
    Array,
    Register,
    Word,
)
from qjit_runtime.backends.statevector.register import qubit_of
from qjit_runtime.backends.statevector.series import MOST_GROWTH, sizes_of
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.gates import WIDEST_MASK
from qjit_runtime.kernel import Ptr, export, inline
from qjit_runtime.kernel import intrinsics as k

_LARGEST_NORM = 1e7
_LARGEST_GROWTH = 1e5


@inline
def _place_words(
    sim: Register, array: Array, qubits: Ptr[int], terms: int, words: Ptr[int]
) -> None:
    """Under control, each is multiplied by the projector's words."""
    copies = bits.subsets(sim.control_mask)
    array.count, array.words = terms * copies, sim.arena.take(Word, terms * copies)
    for i in range(array.count):
        word, number = array.words[i], i // copies
        controls = bits.deposit(i % copies, sim.control_mask)
        word.x, word.number = bits.image_of(words[2 * number], qubits), number
        word.z = bits.image_of(words[2 * number + 1], qubits) | controls
        word.factor = (1 - 2 * bits.parity(controls & sim.control_value)) / copies


@export
def qjit_sim_evolve(
    ctx: Context,
    sim: Register,
    count: int,
    wires: Ptr[int],
    terms: int,
    words: Ptr[int],
    is_unitary: int,
    entries: Jet,
    active: int,
    site: int,
) -> None:
    qubits, used = k.stack(int, WIDEST_MASK), sim.control_mask
    for j in range(count):
        qubits[j] = qubit_of(sim, wires[j], used, site)
        used |= qubits[j]
    slot, step, steps = take_slots(sim, active, 2 * terms), 0, 1
    while step < steps:
        array = sim.arena.zeros(Array)[0]
        array.shape, array.size, array.linear = EXPONENT, 2 * terms, True
        array.scale, array.is_unitary = 1.0, is_unitary != 0
        varies = keep_entries(sim, array, entries)
        real, imaginary = sizes_of(array)
        if not (imaginary < _LARGEST_NORM and real < _LARGEST_GROWTH):
            message = "the exponent has a norm of about {:.3g}, for which no series converges"
            fail(ctx, ValueError, site, message, real + imaginary)
        step, steps = step + 1, int(real / MOST_GROWTH) + 1
        array.scale = 1 / steps
        _place_words(sim, array, qubits, terms, words)
        op = new_op(sim)
        op.array, op.x, op.slot = array, used, slot if sim.recorded else NO_SLOT
        op.collapses = not is_unitary
        op.lossy = op.collapses and sim.recorded and sim.method == ADJOINT
        if varies:
            op.deltas = array.entries
        sim.logged += terms // 8
    limit_log(sim)
