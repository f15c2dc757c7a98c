"""What measurements read of a density matrix, or add to its cotangent. Each needs few entries."""

from qjit_runtime.backends.density.mirror import COLUMN, ROW, spread
from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.algebra import position
from qjit_runtime.backends.statevector.observables import NORM
from qjit_runtime.backends.statevector.records import CROSS, Measurement, Register, step_at
from qjit_runtime.core.interrupts import poll
from qjit_runtime.kernel import Ptr, inline, kernel
from qjit_runtime.kernel import intrinsics as k


def _entry(state: Ptr[float], row: int, column: int) -> Ptr[float]:
    """Its real part. The imaginary one is `lanes()` further on."""
    return state + position(spread(row, ROW) | spread(column, COLUMN))


@inline
def _exchange(entry: Ptr[float], value: Ptr[float], factor: float, seeds: bool) -> None:
    if seeds:
        entry[0] += factor * value[0]
    else:
        value[0] += factor * entry[0]


@kernel
def diagonal(
    data: Ptr, measurement: Measurement, state: Ptr[float], values: Ptr[float], seeds: bool
) -> None:
    for index in range(1 << k.cast(Register, data).qubits):
        outcome = 0
        for j in range(measurement.count):
            outcome |= int(index & measurement.bits[j] != 0) << j
        _exchange(_entry(state, index, index), values + outcome, 1.0, seeds)


@kernel
def words(
    data: Ptr, measurement: Measurement, state: Ptr[float], values: Ptr[float], seeds: bool
) -> None:
    sim = k.cast(Register, data)
    for i in range(measurement.length):
        step = step_at(measurement.steps, i)
        term, part = step.terms, state + (k.lanes() if step.form == CROSS else 0)
        while term:
            value = (
                k.address_of(measurement, "norm") if term.number == NORM else values + term.number
            )
            sign = -term.sign if step.form == CROSS else term.sign
            if term.number == NORM:
                value[0] = 0.0
            for index in range(1 << sim.qubits):
                factor = sign * (1 - 2 * bits.parity(index & term.z))
                _exchange(_entry(part, index, index ^ step.x), value, factor, seeds)
            term = term.next
        poll(sim.ctx)


@kernel
def reduced(
    data: Ptr, measurement: Measurement, state: Ptr[float], values: Ptr[float], seeds: bool
) -> None:
    sim, rows = k.cast(Register, data), 1 << measurement.count
    kept, others = (
        sim.arena.take(int, rows),
        (1 << sim.qubits) - 1 & ~measurement.bits[measurement.count],
    )
    bits.tabulate_images(kept, measurement.bits, measurement.count)
    for row in range(rows):
        for column in range(rows):
            value = values + 2 * (row * rows + column)
            for number in range(bits.subsets(others)):
                rest = bits.deposit(number, others)
                entry = _entry(state, kept[row] | rest, kept[column] | rest)
                _exchange(entry, value, 1.0, seeds)
                _exchange(entry + k.lanes(), value + 1, -1.0 if seeds else 1.0, seeds)
        poll(sim.ctx)
