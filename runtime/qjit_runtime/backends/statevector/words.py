"""Pauli words as steps: those that flip the same qubits are measured, or applied, together."""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.kernels.paulis import MOST_TERMS
from qjit_runtime.backends.statevector.records import (
    CROSS,
    PAULIS,
    REAL,
    Measurement,
    Register,
    Step,
    Steps,
    Term,
    Word,
    put_step,
    step_at,
)
from qjit_runtime.kernel import Ptr, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_HASH_FACTOR = 0x9E37_79B9_7F4A_7C15


@inline
def _group_of(sim: Register, measurement: Measurement, table: Steps, size: int, key: int) -> Step:
    """The step for an X-mask (`key` / 2) and an even or odd count of Y's, from a hash table."""
    at = k.shift_right(key * _HASH_FACTOR, 32) & (size - 1)
    while table[at] and 2 * step_at(table, at).x + (step_at(table, at).form == CROSS) != key:
        at = (at + 1) & (size - 1)
    if not table[at] or step_at(table, at).size == MOST_TERMS:
        step = sim.new_step(PAULIS)
        step.x, step.form = key >> 1, CROSS if key & 1 else REAL
        put_step(table, at, step)
        put_step(measurement.steps, measurement.length, step)
        measurement.length += 1
    return step_at(table, at)


@attributes("noinline")
@kernel
def group_words(sim: Register, measurement: Measurement, words: Ptr[Word], count: int) -> None:
    """Gives a measurement its `steps`."""
    size = 4 * bits.highest(count + 1)
    measurement.steps, measurement.length = sim.arena.take(Ptr[Step], count), 0
    table, terms = sim.arena.zeros(Ptr[Step], size), sim.arena.take(Term, count)
    for i in range(count):
        word, term = words[i], terms[i]
        turns = k.popcount(word.x & word.z)
        step = _group_of(sim, measurement, table, size, 2 * word.x + (turns & 1))
        term.z, term.number, term.next = word.z, word.number, step.terms
        term.sign = word.factor * (1 - (turns & 2))
        step.terms, step.size = term, step.size + 1
