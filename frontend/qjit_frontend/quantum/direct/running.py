"""The results of a tape, and their derivatives by the adjoint method."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.devices.qubit import apply_operation, measure, measure_with_samples
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    ClassicalShadowMP,
    CountsMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMeasurement,
    SampleMP,
    ShadowExpvalMP,
    VarianceMP,
)
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from qjit_frontend.quantum.direct.listing import Listing, NeedsCompiling
from qjit_frontend.quantum.direct.varied import Entries
from qjit_frontend.quantum.measurements.readout import pauli_masks, size_of_result
from qjit_frontend.quantum.operators.gates import as_gate
from qjit_frontend.quantum.operators.observables import pauli_terms
from qjit_frontend.quantum.primitives import Start
from qjit_runtime.backends.interface import WIRES_IN_A_WORD
from qjit_runtime.backends.script import SITE, Jet, Script
from qjit_runtime.process import memory_limit

_SAMPLED = (SampleMeasurement, ClassicalShadowMP, ShadowExpvalMP)


@dataclass
class Machine:
    """Where a tape runs."""

    wires: Wires | None
    comm: Sequence[int]
    rng: np.random.Generator
    backend: str

    def listing(self, tape: QuantumScript) -> Listing:
        """Idle wires are left out, unless a result shows them."""
        if self.wires is not None and (self.comm or not all(m.wires for m in tape.measurements)):
            return Listing(self.wires)
        if self.wires is not None:
            return Listing(tape.wires)
        applied = {wire for op in tape.operations for wire in op.wires}
        is_standard = all(x == set(range(len(x))) for x in (applied, set(tape.wires)))
        return Listing(range(len(tape.wires)) if is_standard else tape.wires)

    def play(self, script: Script, out: Listing, recorded: bool = False) -> None:
        seed = int(self.rng.integers(2**63))
        script.play(self.backend, len(out.places), recorded, seed, self.comm)


class _Readout(NamedTuple):
    """One call of the back end. Its functions are for when the script has been played."""

    result: Callable[[], Any]
    cotangents: Callable[[], Iterator[np.ndarray]]
    """One for each number of the result."""
    is_linear: bool = True
    """Whether they can be had without playing."""


def _of_paulis(out: Listing, measurement: Any, shots: int) -> _Readout | None:
    terms = pauli_terms(measurement.obs) if measurement.obs is not None else None
    if type(measurement) is not ExpectationMP or not terms or not terms.words:
        return None
    wires, masks = pauli_masks(terms.words)
    if len(wires) > WIRES_IN_A_WORD:
        return None
    values, weights = np.zeros(len(masks)), np.ascontiguousarray(terms.coefficients.real)
    places = out.positions(wires)
    out.script.call("paulis", len(places), places, len(masks), masks, shots, Jet([values]), SITE)
    return _Readout(lambda: weights @ values, lambda: iter([weights]))


def _of_probabilities(out: Listing, measurement: Any, visible: int) -> _Readout:
    rotation = measurement.diagonalizing_gates()
    places = out.positions(measurement.wires) or [*range(visible)]
    values = np.zeros(size_of_result(len(places), "probs", None))
    out.apply(*rotation)
    out.flush()
    out.script.call("probs", len(places), places, 0, Jet([values]), SITE)
    out.readouts.append(len(out.varied))
    with out.inside(Start()):
        out.apply(*rotation)
    return _Readout(
        lambda: values, lambda: (np.eye(1, len(values), k)[0] for k in range(len(values)))
    )


def _image(observable: Any, state: np.ndarray) -> np.ndarray:
    if isinstance(observable, qml.ops.Sum):
        return sum(_image(term, state) for term in observable.operands)  # type: ignore[return-value]
    if isinstance(observable, qml.ops.SProd):
        return observable.scalar * _image(observable.base, state)
    if isinstance(observable, qml.ops.Prod):
        for factor in observable.operands[::-1]:
            state = _image(factor, state)
        return state
    return apply_operation(observable, state)


def _state(out: Listing) -> np.ndarray:
    state = np.zeros(size_of_result(len(out.places), "state", None), complex)
    out.script.call("state", Jet([state]), SITE)
    return state.reshape((2,) * len(out.places))


def _visible(state: np.ndarray, count: int) -> np.ndarray:
    """Without the work wires that decompositions have added, which are back in state 0."""
    return state.reshape(*state.shape[:count], -1)[..., 0]


def _of_state(out: Listing, measurement: Any, visible: int) -> _Readout:
    """PennyLane's own function of the amplitudes."""
    state, placed = _state(out), measurement.map_wires(out.places)

    def cotangents() -> Iterator[np.ndarray]:
        image = _image(placed.obs, state)
        if isinstance(placed, VarianceMP):
            image = _image(placed.obs, image) - 2 * np.vdot(state, image).real * image
        yield np.ascontiguousarray(2 * image.conj())

    return _Readout(lambda: measure(placed, _visible(state, visible)), cotangents, is_linear=False)


def _exactly(out: Listing, tape: QuantumScript, visible: int) -> list[_Readout]:
    readouts = []
    for measurement in tape.measurements:
        if type(measurement) is ProbabilityMP:
            readouts.append(_of_probabilities(out, measurement, visible))
        else:
            found = _of_paulis(out, measurement, 0) or _of_state(out, measurement, visible)
            out.readouts.append(len(out.varied))
            readouts.append(found)
    return readouts


def _with_shots(machine: Machine, out: Listing, tape: QuantumScript, visible: int) -> list[Any]:
    """The results for each entry of the shot vector."""
    measurements, shots = tape.measurements, tape.shots
    if len(measurements) == 1 and all(
        readouts := [_of_paulis(out, measurements[0], n) for n in shots]
    ):
        machine.play(out.script, out)
        return [[readout.result()] for readout in readouts if readout]
    if all(type(m) in (SampleMP, CountsMP, ProbabilityMP) and m.obs is None for m in measurements):
        labels = Wires([*out.places][:visible])
        wires = Wires.all_wires([m.wires or labels for m in measurements])
        outcomes = np.zeros(shots.total_shots, np.int64)
        out.script.call("sample", len(wires), out.positions(wires), len(outcomes), outcomes, SITE)
        machine.play(out.script, out)
        order = wires if all(m.wires for m in measurements) else labels
        bits = outcomes[:, None] >> len(wires) - 1 - np.array(wires.indices(order), int) & 1
        return [
            [m.process_samples(bits[a:b], order) for m in measurements] for a, b in shots.bins()
        ]
    if machine.comm:  # its ranks must draw alike
        raise NeedsCompiling
    state = _state(out)
    machine.play(out.script, out)
    state, placed = _visible(state, visible), [m.map_wires(out.places) for m in measurements]
    sampled = [m for m in placed if isinstance(m, _SAMPLED)]
    found = measure_with_samples(sampled, state, shots, rng=machine.rng) if sampled else ()
    rows = (found or [()] * shots.num_copies) if shots.has_partitioned_shots else [found]
    return [
        [next(row) if isinstance(m, _SAMPLED) else measure(m, state) for m in placed]
        for row in map(iter, rows)
    ]


def results(machine: Machine, tape: QuantumScript) -> list[list[Any]]:
    """For each entry of the shot vector, or just once, the result of each measurement."""
    out = machine.listing(tape)
    visible = len(out.places)
    if 16 << visible > memory_limit() and not machine.comm:
        raise NeedsCompiling  # for a method that has no state vector
    out.apply(*tape.operations)
    out.flush()
    if tape.shots:
        return _with_shots(machine, out, tape, visible)
    readouts = _exactly(out, tape, visible)
    machine.play(out.script, out)
    return [[readout.result() for readout in readouts]]


def _slots(out: Listing, tape: QuantumScript) -> dict[int, tuple[int, float]]:
    """Lists the operators. For each trainable parameter, its derivative's place and sign."""
    slots: dict[int, Any] = {}
    trainable, count = set(tape.trainable_params), 0
    for op in tape.operations:
        numbers, count = range(count, count + len(op.data)), count + len(op.data)
        if trainable.isdisjoint(numbers) or isinstance(op, qml.BasisState):
            out.apply(op)
        elif isinstance(op, Entries) or as_gate(op):
            first = out.apply_varied(op)
            # The cotangent of a complex number is the conjugate of its gradient.
            signs = [1.0, -1.0 if isinstance(op, Entries) else 1.0]
            slots |= {n: (first + k, signs[k % 2]) for k, n in enumerate(numbers)}
        else:
            raise DeviceError(
                f"{op.name} has no derivative unless the device preprocesses the tape"
            )
    out.flush()
    return slots


def _by_coefficient(machine: Machine, tape: QuantumScript, position: int) -> list[Any]:
    """An expectation value is linear in each number of its observable."""
    number = tape.trainable_params[position]
    owner, _, _ = tape.get_operation(position)
    if any(m.obs is owner and type(m) is not ExpectationMP for m in tape.measurements):
        raise DeviceError("Only expval has a derivative by its observable's coefficients")
    one, zero = (results(machine, tape.bind_new_parameters([x], [number]))[0] for x in (1.0, 0.0))
    return [a - b for a, b in zip(one, zero, strict=True)]


def derivatives(machine: Machine, tape: QuantumScript) -> tuple[list[Any], list[list[np.ndarray]]]:
    """For each measurement its result, and its derivative by each trainable parameter."""
    out = machine.listing(tape)
    visible, slots = len(out.places), _slots(out, tape)
    readouts = _exactly(out, tape, visible)
    if not all(readout.is_linear for readout in readouts):
        machine.play(out.script, out)
    script, ends = Script(out.script), np.cumsum([0, *out.varied]).tolist()
    rows: list[list[np.ndarray]] = [[] for _ in readouts]
    for chosen, readout in enumerate(readouts):
        for cotangent in readout.cotangents():
            rows[chosen].append(row := np.zeros(ends[-1]))
            script.call("reverse")
            left = len(readouts)
            for call in reversed(range(len(ends))):
                if call < len(out.varied):
                    script.call("gradient", out.varied[call], Jet([row[ends[call] :]]))
                while left and out.readouts[left - 1] == call:
                    left -= 1
                    script.call("seed", Jet([cotangent]) if left == chosen else 0)
    machine.play(script, out, recorded=True)

    shapes = [(-1,) if type(m) is ProbabilityMP else () for m in tape.measurements]
    blocks, applied = [*map(np.array, rows)], sum(len(op.data) for op in tape.operations)
    columns = []
    for position, number in enumerate(tape.trainable_params):
        place, sign = slots.get(number, (slice(0), 0.0))
        if number >= applied:
            columns.append(_by_coefficient(machine, tape, position))
        else:
            columns.append([sign * x[:, place] if sign else np.zeros(len(x)) for x in blocks])
    slopes = [
        [np.reshape(column[k], shape) for column in columns] for k, shape in enumerate(shapes)
    ]
    return [readout.result() for readout in readouts], slopes
