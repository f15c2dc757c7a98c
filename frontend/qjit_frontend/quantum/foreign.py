"""QNodes on other devices: the compiled program calls back into Python to run their circuits.

All the circuits of a call go to the device as one batch, and so do all the shifted circuits of a
derivative, which PennyLane makes by the QNode's `diff_method`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching
from pennylane.measurements import (
    CountsMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMP,
    Shots,
    VarianceMP,
)
from pennylane.tape import QuantumScript
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.derivatives.primitive import batch_in_turn, inexact_positions
from qjit_frontend.lowering.engine import Scope, rule
from qjit_frontend.lowering.host import call_for
from qjit_frontend.quantum.circuit import WATCHER
from qjit_frontend.quantum.frozen import Frozen
from qjit_frontend.source import current_line, refusal, with_line
from qjit_frontend.tracing import capturing
from qjit_passes.ir.attributes import Line
from qjit_passes.ir.builder import Values
from qjit_runtime.errors import DifferentiableCompileError

_SHIFTABLE = (ExpectationMP, VarianceMP, ProbabilityMP)


@dataclass(frozen=True, eq=False)
class Job:
    """Work for a device. `run(order, *arrays)` may be differentiated `order` times by JAX."""

    device: str
    run: Callable[..., list[Any]]
    results: tuple[ShapedArray, ...]
    is_random: bool
    has_samples: bool
    line: Line | None
    order: int = 0

    def __repr__(self) -> str:
        return self.device

    def __call__(self, *arrays: Any) -> list[Any]:
        try:
            with capturing(False), qml.QueuingManager.stop_recording():
                return self.run(self.order, *arrays)
        except Exception as error:
            raise with_line(error, self.line) from error.__cause__

    def jacobian(self, wrt: Sequence[int], of: Sequence[int], avals: Sequence[Any]) -> "Job":
        def run(order: int, *arrays: Any) -> list[Any]:
            def chosen(*values: Any) -> list[Any]:
                results = self.run(order, *values)
                return [results[i] for i in of]

            return jax.tree.leaves(jax.jacfwd(chosen, tuple(wrt))(*arrays))

        outputs = [self.results[i] for i in of]
        blocks = [ShapedArray(y.shape + avals[i].shape, y.dtype) for y in outputs for i in wrt]
        return replace(self, run=run, results=tuple(blocks), order=self.order + 1)


device_p = Primitive("device")
device_p.multiple_results = True
device_p.def_abstract_eval(lambda *_, job: job.results)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], job: Job) -> tuple[Any, list[Any]]:
    if job.has_samples:
        raise refusal("A sample has no derivative", DifferentiableCompileError, job.line)
    avals = [jax.typeof(primal) for primal in primals]
    wrt = [i for i in inexact_positions(avals) if type(tangents[i]) is not ad.Zero]
    of = inexact_positions(job.results) if wrt else ()
    changes = [ad.Zero(aval.to_tangent_aval()) for aval in job.results]
    blocks = iter(device_p.bind(*primals, job=job.jacobian(wrt, of, avals)) if of else ())
    for i in of:
        changes[i] = sum(jnp.tensordot(next(blocks), tangents[k], avals[k].ndim) for k in wrt)
    return device_p.bind(*primals, job=job), changes


ad.primitive_jvps[device_p] = _jvp
batching.primitive_batchers[device_p] = partial(batch_in_turn, device_p)


@rule("device")
@rules_from_jax
def _call_device(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    job = equation.params["job"]
    return call_for(scope, equation, operands, job, f"the device {job.device}", job.is_random)


def _levels(measurement: Any, wires: int) -> np.ndarray:
    """The outcomes that `counts` tells apart."""
    if measurement.obs is None and not isinstance(measurement.mv, qml.ops.MeasurementValue):
        return np.arange(2 ** (len(measurement.wires) or wires))
    return np.unique(np.round(measurement.eigvals(), 12))


def _result_type(measurement: Any, shots: int | None, wires: int, batch: tuple[int, ...]) -> Any:
    if isinstance(measurement, CountsMP):
        levels = _levels(measurement, wires)
        return tuple(ShapedArray(batch + levels.shape, dtype) for dtype in (levels.dtype, np.int64))
    return ShapedArray(batch + measurement.shape(shots, wires), np.dtype(measurement.numeric_type))


def result_types(measurements: Sequence[Any], shots: Shots, wires: int, batch: int | None) -> Any:
    """In the structure of a tape's result, but with a pair of arrays for `counts`."""

    def of_shots(count: int | None) -> Any:
        axes = () if batch is None else (batch,)
        types = tuple(_result_type(m, count, wires, axes) for m in measurements)
        return types[0] if len(types) == 1 else types

    return (
        tuple(map(of_shots, shots)) if shots.has_partitioned_shots else of_shots(shots.total_shots)
    )


def _count_arrays(counts: Any, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(counts, dict):  # a batch
        return tuple(map(np.stack, zip(*(_count_arrays(c, levels) for c in counts), strict=True)))  # type: ignore[return-value]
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


def wire_count(qnode: qml.QNode, tape: QuantumScript) -> int:
    return len(qnode.device.wires or tape.wires)


def run_tapes(
    qnode: qml.QNode, tapes: Sequence[QuantumScript], order: int, pipeline: Any = None
) -> list[Any]:
    """At run time: the arrays that a device gives for some tapes."""
    if not order and (log := WATCHER.get()):
        log.add(qnode.device, pipeline(tapes)[0] if pipeline else tapes)
    method = qnode.diff_method
    if method == "best" and all(isinstance(m, _SHIFTABLE) for t in tapes for m in t.measurements):
        method = "parameter-shift"
    for tape in tapes:
        tape.trainable_params = qml.math.get_trainable_indices(tape.get_parameters(False))
    results = qml.execute(
        tapes,
        qnode.device,
        diff_method=method if order else None,
        interface="jax" if order else "auto",
        transform_program=pipeline,
        gradient_kwargs=qnode.gradient_kwargs,
        **qnode.execute_kwargs | {"max_diff": max(order, 1)},
    )
    pairs = zip(tapes, results, strict=True)
    return [x for tape, result in pairs for x in _arrays(tape, result, wire_count(qnode, tape))]


def call_device(
    qnode: qml.QNode,
    run: Callable[[int, list[Any]], list[Any]],
    operands: Sequence[Any],
    types: Any,
    measurements: Sequence[Any],
    is_random: bool,
) -> Any:
    """Stages `run(order, operands)`, which gives the leaves of a result with these types."""
    avals, tree = jax.tree.flatten(types)
    name, is_complex = qnode.device.name, [jnp.iscomplexobj(x) for x in operands]

    def checked(order: int, *arrays: Any) -> list[Any]:
        parts = iter(arrays)
        results = run(
            order, [next(parts) + 1j * next(parts) if c else next(parts) for c in is_complex]
        )
        found, expected = [np.shape(x) for x in results], [aval.shape for aval in avals]
        if found != expected:
            raise ValueError(f"The device {name} returned the shapes {found}, not {expected}")
        return [jnp.asarray(x, aval.dtype) for x, aval in zip(results, avals, strict=True)]

    has_samples = any(isinstance(m, SampleMP | CountsMP) for m in measurements)
    job = Job(name, checked, tuple(avals), is_random, has_samples, current_line())
    real = [p for x in operands for p in ((x.real, x.imag) if jnp.iscomplexobj(x) else (x,))]
    return tree.unflatten(device_p.bind(*real, job=job))


def concrete(frozen: Frozen, root: Any, arrays: Sequence[Any]) -> Any:
    """At run time: an object with numbers in place of its tracers. Wires must be hashable."""

    def number(value: Any) -> Any:
        return value.item() if not value.shape and value.dtype.kind in "biu" else value

    return frozen.thaw(root, [*map(number, arrays)], lambda x, i: number(x.reshape(-1)[i]))


def execute_tapes(qnode: qml.QNode, tapes: Sequence[QuantumScript]) -> Sequence[Any]:
    circuits = [(tape.operations, tape.measurements, tape.shots) for tape in tapes]
    frozen = Frozen(circuits)

    def run(order: int, arrays: list[Any]) -> list[Any]:
        return run_tapes(
            qnode, [QuantumScript(*c) for c in concrete(frozen, circuits, arrays)], order
        )

    types = [
        result_types(t.measurements, t.shots, wire_count(qnode, t), t.batch_size) for t in tapes
    ]
    measurements = [measurement for tape in tapes for measurement in tape.measurements]
    return call_device(
        qnode, run, frozen.operands, types, measurements, any(t.shots for t in tapes)
    )
