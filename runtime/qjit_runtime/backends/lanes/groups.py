"""The work on one group of circuits: its run, its readouts, and its sweep."""

from qjit_runtime.backends.arena import Growing
from qjit_runtime.backends.interface import Backend
from qjit_runtime.backends.lanes.kernels import (
    ADD,
    APPLY,
    REVERT,
    State,
    act,
    amplitude,
    word_times,
)
from qjit_runtime.backends.statevector.algebra import Complex, load, store
from qjit_runtime.backends.statevector.records import NO_SLOT, Op, Register, Word
from qjit_runtime.kernel import NULL, Ptr, Struct, Vec, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.kernel.trigonometry import REDUCIBLE, cos_sin

MOST_QUBITS = 7


class Readout(Struct):
    words: Ptr[Word]  # or else
    outcomes: Ptr[int]  # that of each amplitude
    size: int
    values: Ptr[float]  # a row for each circuit and component
    cotangents: Ptr[float]
    previous: "Readout"
    next: "Readout"


class Batch(Struct):
    """Arrays have a row for each circuit, up to the end of the last group."""

    backend: Backend
    first: Register  # logs the first circuit, with a slot for every parameter
    copies: int
    count: int
    width: int  # of a row of parameters, with each one's tangent after it
    used: int
    parameters: Growing = embedded()
    sizes: Growing = embedded()  # the number of parameters in each call
    active: Growing = embedded()  # where the parameters of each active call start
    calls: int

    differs: Ptr[int]  # for each place in a row of parameters, whether the rows do
    states: State
    head: Readout = embedded()
    last: Readout
    readout: Readout
    item: int
    gradients: Ptr[float]
    is_swept: bool
    call: int

    def amplitudes(self) -> int:
        return 1 << self.first.qubits

    def state(self, group: int, copy: int) -> State:
        return amplitude(self.states, (group * self.copies + copy) * self.amplitudes())

    def parameter(self, group: int, op: Op, copy: int) -> Vec:
        start = k.cast(Ptr[float], self.parameters.memory) + op.slot * self.copies + copy
        return op.rate * _column(start, group, self.width)


def _column(rows: Ptr[float], group: int, width: int) -> Vec:
    return k.vector([rows[(group * k.lanes() + lane) * width] for lane in range(k.lanes())])


def _set_column(rows: Ptr[float], group: int, width: int, values: Vec) -> None:
    for lane in range(k.lanes()):
        rows[(group * k.lanes() + lane) * width] = values[lane]


@inline
def find_shared(batch: Batch) -> None:
    """An angle that all the circuits have needs its sine only once. That goes in `op.matrix`."""
    rows, op = k.cast(Ptr[int], batch.parameters.memory), batch.first.head.next
    batch.differs = batch.first.arena.zeros(int, batch.width)
    differs, width = batch.differs, batch.width
    for item in range(1, batch.count):
        for i in range(width):
            differs[i] |= rows[item * width + i] ^ rows[i]
    while op:
        if op.rotation:
            op.matrix[0], op.matrix[1] = k.cos(op.angle), k.sin(op.angle)
        op = op.next


@inline
def _turn(batch: Batch, group: int, op: Op, turn: Ptr[Vec]) -> None:
    if not op.rotation:
        turn[0], turn[1] = k.splat(0.0), k.splat(1.0)
    elif op.slot == NO_SLOT or not batch.differs[op.slot * batch.copies]:
        turn[0], turn[1] = k.splat(op.matrix[0]), k.splat(op.matrix[1])
    else:
        angles, numbers = batch.parameter(group, op, 0), k.cast(Ptr[float], turn)
        turn[0], turn[1] = cos_sin(angles)
        for lane in range(0 if k.sum_lanes(abs(angles)) < REDUCIBLE else k.lanes()):
            numbers[lane], numbers[k.lanes() + lane] = k.cos(angles[lane]), k.sin(angles[lane])


@kernel
def run(data: Ptr, group: int) -> None:
    batch, turn = k.cast(Batch, data), k.stack(Vec, 2)
    every, op, ket = batch.amplitudes() - 1, batch.first.head.next, batch.state(group, 0)
    k.clear(ket, 2 * k.lanes() * batch.copies * batch.amplitudes())
    k.store_vector(ket, k.splat(1.0))
    while op:
        _turn(batch, group, op, turn)
        for copy in range(batch.copies):
            act(op, every, batch.state(group, copy), NULL, turn, APPLY)
        if batch.copies > 1 and op.slot != NO_SLOT:
            turn[0], turn[1] = k.splat(0.0), batch.parameter(group, op, 1)
            act(op, every, ket, batch.state(group, 1), turn, ADD)
        op = op.next


@kernel
def read(data: Ptr, group: int) -> None:
    batch, totals = k.cast(Batch, data), k.stack(Vec, 1 << MOST_QUBITS)
    readout, ket = batch.readout, batch.state(group, 0)
    for copy in range(batch.copies):
        bra, rows, width = (
            batch.state(group, copy),
            readout.values + copy * readout.size,
            readout.size * batch.copies,
        )
        k.clear(totals, 0 if readout.words else readout.size)
        for i in range(0 if readout.words else batch.amplitudes()):
            total = Complex(totals[readout.outcomes[i]])
            totals[readout.outcomes[i]] = total.plus_overlap(
                load(amplitude(bra, i)), load(amplitude(ket, i))
            ).re
        for j in range(readout.size):
            total = Complex(k.splat(0.0) if readout.words else totals[j])
            for i in range(batch.amplitudes() if readout.words else 0):
                word = readout.words[j]
                total = total.plus_overlap(
                    load(amplitude(bra, i ^ word.x)), word_times(word, ket, i)
                )
            _set_column(rows + j, group, width, total.re * (1 + copy))


@inline
def _add_seed(batch: Batch, group: int, readout: Readout, ket: State, bra: State) -> None:
    for j in range(readout.size if readout.words else 0):
        word, weight = (
            readout.words[j],
            Complex(2 * _column(readout.cotangents + j, group, readout.size)),
        )
        for i in range(batch.amplitudes()):
            target = amplitude(bra, i ^ word.x)
            store(target, load(target).plus(weight, word_times(word, ket, i)))
    for i in range(0 if readout.words else batch.amplitudes()):
        weight = Complex(2 * _column(readout.cotangents + readout.outcomes[i], group, readout.size))
        store(amplitude(bra, i), load(amplitude(bra, i)).plus(weight, load(amplitude(ket, i))))


@kernel
def sweep(data: Ptr, group: int) -> None:
    batch, turn = k.cast(Batch, data), k.stack(Vec, 2)
    ket, bra = [k.cast(State, k.stack(Vec, 2 << MOST_QUBITS)) for _ in "ab"]
    size, readout, op = 2 * k.lanes() * batch.amplitudes(), batch.head.next, batch.first.tail
    k.copy(ket, batch.state(group, 0), size)
    k.clear(bra, size)
    k.clear(batch.gradients + group * k.lanes() * batch.width, k.lanes() * batch.width)
    while readout:
        _add_seed(batch, group, readout, ket, bra)
        readout = readout.next
    while op != batch.first.head:
        _turn(batch, group, op, turn)
        act(op, batch.amplitudes() - 1, ket, bra, turn, REVERT)
        if op.slot != NO_SLOT:
            rows = batch.gradients + op.slot
            _set_column(
                rows, group, batch.width, _column(rows, group, batch.width) + op.rate * turn[0]
            )
        op = op.earlier
