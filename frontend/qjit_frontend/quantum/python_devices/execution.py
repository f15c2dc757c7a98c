"""QNodes on other devices: the compiled program calls back into Python to run their circuits.

All the circuits of a call go to the device as one batch, and so do all the shifted circuits of a
derivative, which PennyLane makes by the QNode's `diff_method`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pennylane as qml
from jax.core import ShapedArray
from pennylane.measurements import (
    CountsMP,
    DensityMatrixMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMP,
    StateMP,
    VarianceMP,
)
from pennylane.tape import QuantumScript

from qjit_frontend.compat.pennylane import UnchosenSeed
from qjit_frontend.quantum.inspection.circuit_log import WATCHER
from qjit_frontend.quantum.measurements.plain_results import AS_IN_PYTHON, counts_bits, counts_for
from qjit_frontend.quantum.operators import seeding
from qjit_frontend.quantum.operators.exponentials import quarter_turns
from qjit_frontend.quantum.operators.gates import is_gate_class
from qjit_frontend.quantum.python_devices.primitive import Job, submit
from qjit_frontend.quantum.tracer_substitution import Frozen, concrete, tracers_in
from qjit_frontend.tracing.source import current_line
from qjit_runtime.errors import DifferentiableCompileError

_SHIFTABLE = (ExpectationMP, VarianceMP, ProbabilityMP)


def _width(measurement: Any, wires: int) -> int:
    """The digits of an outcome. Several mid-circuit measurements may have been of one wire."""
    return len(measurement.mv if isinstance(measurement.mv, list) else measurement.wires) or wires


def _levels(measurement: Any, wires: int) -> np.ndarray:
    """The outcomes that `counts` tells apart."""
    if counts_bits(measurement):
        return np.arange(2 ** _width(measurement, wires))
    return np.unique(np.round(measurement.eigvals(), 12))


def _shape(device: Any, measurement: Any, shots: int | None, wires: int) -> tuple[int, ...]:
    """PennyLane's own answer assumes qubits and a pure state."""
    size = (3 if "qutrit" in device.name else 2) ** _width(measurement, wires)
    if isinstance(measurement, StateMP):
        is_matrix = isinstance(measurement, DensityMatrixMP) or "mixed" in device.name
        return (size, size) if is_matrix else (size,)
    return (size,) if isinstance(measurement, ProbabilityMP) else measurement.shape(shots, wires)


def result_types(device: Any, tape: QuantumScript, batch: int | None) -> Any:
    """In the structure of a tape's result, but with a pair of arrays for `counts`."""
    shots, wires, axes = tape.shots, wire_count(device, tape), () if batch is None else (batch,)

    def of_measurement(measurement: Any, count: int | None) -> Any:
        if isinstance(measurement, CountsMP):
            levels = _levels(measurement, wires)
            pair = [ShapedArray(axes + levels.shape, kind) for kind in (levels.dtype, np.int64)]
            return counts_for(measurement, *pair) if AS_IN_PYTHON.get() else tuple(pair)
        shape = _shape(device, measurement, count, wires)
        return ShapedArray(axes + shape, np.dtype(measurement.numeric_type))

    def of_shots(count: int | None) -> Any:
        types = tuple(of_measurement(m, count) for m in tape.measurements)
        return types[0] if len(types) == 1 else types

    return (
        tuple(map(of_shots, shots)) if shots.has_partitioned_shots else of_shots(shots.total_shots)
    )


def _count_arrays(counts: Any, levels: np.ndarray) -> tuple[np.ndarray, ...]:
    if not isinstance(counts, dict):  # a batch
        return tuple(map(np.stack, zip(*(_count_arrays(c, levels) for c in counts), strict=True)))
    totals = np.zeros(len(levels), np.int64)
    for outcome, count in counts.items():
        number = int(outcome, 2) if isinstance(outcome, str) else outcome
        totals[np.abs(levels - number).argmin()] += count
    return levels, totals


def _arrays(tape: QuantumScript, result: Any, wires: int) -> list[Any]:
    arrays: list[Any] = []
    for part in result if tape.shots.has_partitioned_shots else [result]:
        values = [part] if len(tape.measurements) == 1 else part
        for measurement, value in zip(tape.measurements, values, strict=True):
            is_counts = isinstance(measurement, CountsMP)
            arrays += _count_arrays(value, _levels(measurement, wires)) if is_counts else [value]
    return arrays


def wire_count(device: Any, tape: QuantumScript) -> int:
    return len(device.wires or tape.wires)


def run_tapes(
    qnode: qml.QNode, tapes: Sequence[QuantumScript], order: int, pipeline: Any = None
) -> list[Any]:
    """At run time: the arrays that a device gives for some tapes."""
    if not order and (log := WATCHER.get()):
        log.add(qnode.device, pipeline(tapes)[0] if pipeline else tapes)
    method = qnode.diff_method
    if method == "best" and all(isinstance(m, _SHIFTABLE) for t in tapes for m in t.measurements):
        method = "parameter-shift"
    tapes = [tape.copy(operations=map(seeding.seeded_operator, tape.operations)) for tape in tapes]
    for tape in tapes:
        for op in tape.operations:
            if order and isinstance(op, qml.BasisRotation) and qml.math.requires_grad(op.data[0]):
                raise DifferentiableCompileError(
                    f"{op.name} has no derivative here, as the gates depend on run-time values"
                )
            if isinstance(op, qml.BasisState) and not np.isin(op.data[0], (0, 1)).all():
                raise ValueError(f"{op.name} needs a state of zeros and ones")
        for measurement in tape.measurements:
            if isinstance(getattr(measurement, "seed", None), UnchosenSeed):
                measurement.seed = UnchosenSeed(seeding.new_seed())
        tape.trainable_params = qml.math.get_trainable_indices(tape.get_parameters(False))
    results = qml.execute(
        tapes,
        seeding.seeded_device(qnode.device),
        diff_method=method if order else None,
        interface="autograd" if order else None,
        transform_program=pipeline,
        gradient_kwargs=qnode.gradient_kwargs,
        **qnode.execute_kwargs | {"max_diff": max(order, 1)},
    )
    pairs = zip(tapes, results, strict=True)
    return [
        x for tape, result in pairs for x in _arrays(tape, result, wire_count(qnode.device, tape))
    ]


def _has_complex_angle(op: Any) -> bool:
    if isinstance(op, qml.ops.Adjoint | qml.ops.Controlled):
        return _has_complex_angle(op.base)
    angles = tracers_in(op.data) if is_gate_class(type(op)) else ()
    return any(quarter_turns(angle) != 0 for angle in angles)


def call_device(
    qnode: qml.QNode,
    run: Callable[[int, list[Any]], list[Any]],
    operands: Sequence[Any],
    types: Any,
    tapes: Sequence[QuantumScript],
    has_hessian: bool = True,
) -> Any:
    """Stages `run(order, operands)`, which measures as the tapes do and gives a result's leaves."""
    avals, tree = jax.tree.flatten(types)
    job = Job(
        qnode.device.name,
        run,
        tuple(avals),
        current_line(),
        is_random=any(tape.shots for tape in tapes),
        has_samples=any(isinstance(m, SampleMP | CountsMP) for t in tapes for m in t.measurements),
        has_complex_angles=any(_has_complex_angle(op) for tape in tapes for op in tape.operations),
        has_hessian=has_hessian,
    )
    return jax.tree.unflatten(tree, submit(job, operands))


def _traced_apart(op: Any) -> list[Any]:
    """These lose their derivative unless it is JAX that decomposes them."""
    if not (type(op) is qml.BasisRotation and tracers_in(op.data)):
        return [op]
    with qml.QueuingManager.stop_recording():
        return op.decomposition()


def execute_tapes(qnode: qml.QNode, tapes: Sequence[QuantumScript]) -> Sequence[Any]:
    circuits = [
        ([x for op in tape.operations for x in _traced_apart(op)], tape.measurements, tape.shots)
        for tape in tapes
    ]
    frozen = Frozen(circuits)

    def run(order: int, arrays: list[Any]) -> list[Any]:
        return run_tapes(
            qnode, [QuantumScript(*c) for c in concrete(frozen, circuits, arrays)], order
        )

    types = [result_types(qnode.device, tape, tape.batch_size) for tape in tapes]
    return call_device(qnode, run, frozen.operands, types, tapes)
