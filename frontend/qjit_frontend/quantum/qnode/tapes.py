"""Runs the tapes that a QNode's transforms have made, on our simulator or on its own device."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from typing import Any

import jax
import numpy as np
import pennylane as qml
from pennylane.devices.preprocess import device_resolve_dynamic_wires
from pennylane.exceptions import AllocationError
from pennylane.measurements import MeasurementProcess, SampleMP, Shots
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qjit_frontend.compat.pennylane import debugger_of, in_returned_structure, own_queues
from qjit_frontend.quantum.capture.recorder import on_top
from qjit_frontend.quantum.capture.recording import is_result
from qjit_frontend.quantum.python_devices.execution import execute_tapes
from qjit_frontend.quantum.qnode import grad_recipes
from qjit_frontend.quantum.qnode.passes import count_tape_transforms, is_pass
from qjit_frontend.quantum.qnode.planning import simulate
from qjit_frontend.quantum.qnode.routes import backend_of
from qjit_frontend.quantum.qnode.transforms import Staging, with_default_passes
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE, culprits
from qjit_frontend.tracing.functions import abstract
from qjit_frontend.tracing.source import warn
from qjit_frontend.tracing.specialisation import Obstacle
from qjit_frontend.tracing.state import capturing


def _replay(operations: Sequence[Any], measurements: Sequence[Any]) -> list[Any]:
    """`defer_measurements` leaves outcomes in the results that now mean their wires at the end."""
    values = [v for m in measurements for v in (m.mv if isinstance(m.mv, list) else [m.mv])]
    needed = {op.meas_uid: op for v in values for op in getattr(v, "measurements", ())}
    for op in operations:
        needed.pop(getattr(op, "meas_uid", None), None)
        qml.apply(op)
    for name, op in needed.items():
        qml.ops.MidMeasure(op.wires, meas_uid=name)
    return list(measurements)


def _simulate_tapes(qnode: qml.QNode, tapes: Sequence[QuantumScript]) -> list[Any]:
    """Exact circuits that differ only in their measurements run once."""
    results, transforms = [], list(qnode.compile_pipeline)
    staging = Staging.of(transforms[count_tape_transforms(transforms) :])
    for _, run in groupby(tapes, lambda t: id(t) if t.shots else [*map(id, t.operations)]):
        alike = list(run)
        if qnode.device.wires is None or alike[0].shots or staging.passes:
            batches = [[tape] for tape in alike]
        else:
            batches = [alike]
        for batch in batches:
            first = batch[0]
            replay = partial(_replay, first.operations, [m for t in batch for m in t.measurements])
            found = simulate(qnode, partial(staging.run, replay), first.shots, staging)
            if first.shots.has_partitioned_shots:
                results.append(tuple(map(_as_tape_result, found)))
            else:
                rest = iter(found)
                results += [_as_tape_result([*islice(rest, len(t.measurements))]) for t in batch]
    return results


def _as_tape_result(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def execute(qnode: qml.QNode, tapes: Sequence[QuantumScript]) -> Sequence[Any]:
    debugger = debugger_of(qnode.device)
    if debugger is not None and debugger.active:  # under `qml.snapshots`
        taken: dict[Any, list[Any]] = {}
        for tape in tapes:
            for i, op in enumerate(tape.operations):
                if isinstance(op, qml.Snapshot):
                    taken.setdefault(op.tag, []).append(_snapshot(qnode, tape, i))
        found = {tag: values if len(values) > 1 else values[0] for tag, values in taken.items()}
        debugger.snapshots = as_pytree(debugger.snapshots | found, "execution_results")
    if not backend_of(qnode.device):
        return execute_tapes(qnode, with_default_passes(tapes))
    tapes = [_with_wires_allocated(qnode, tape) for tape in tapes]
    if not any(_needs_recipes(qnode, tape) for tape in tapes):
        return _simulate_tapes(qnode, tapes)

    def alone(tape: QuantumScript) -> Any:
        return _simulate_tapes(qnode, [tape])[0]

    return [
        grad_recipes.with_recipes(t, alone) if _needs_recipes(qnode, t) else alone(t) for t in tapes
    ]


def as_pytree(result: Any, *later_keys: str) -> Any:
    """JAX sorts the keys of a dict, and cannot when snapshots have both numbers and names."""
    if type(result) is dict and {int, str} <= set(map(type, [*result, *later_keys])):
        return OrderedDict(result)
    return result


def _needs_recipes(qnode: qml.QNode, tape: QuantumScript) -> bool:
    if not (
        grad_recipes.follows_recipes(qnode, tape.shots)
        and any(map(grad_recipes.has_recipe, tape.operations))
    ):
        return False
    if not (is_linear := grad_recipes.are_linear(tape.measurements)):
        warn("grad_recipe is used only in a QNode that returns just expval and probs")
    return is_linear


def _with_wires_allocated(qnode: qml.QNode, tape: QuantumScript) -> QuantumScript:
    """As PennyLane places them, if a result shows that and the device has enough of them."""
    if all(m.wires for m in tape.measurements) or not any(
        op.name == "Allocate" for op in tape.operations
    ):
        return tape
    method = qnode.execute_kwargs["mcm_method"] or ("one-shot" if tape.shots else "deferred")
    with suppress(AllocationError):
        (tape,), _ = device_resolve_dynamic_wires(tape, qnode.device.wires, method != "deferred")
    return tape


def _snapshot(qnode: qml.QNode, tape: QuantumScript, position: int) -> Any:
    options = tape.operations[position].hyperparameters
    before = [op for op in tape.operations[:position] if not isinstance(op, qml.Snapshot)]
    idle = [qml.Identity(tape.wires)] if qnode.device.wires is None else []
    shots = tape.shots if options["shots"] == "workflow" else options["shots"]
    return execute(qnode, [QuantumScript(idle + before, [options["measurement"]], shots)])[0]


def _shaped_like(output: Any, result: Any, shots: Shots) -> Any:
    """A tape's result in the structure that the quantum function returned."""
    leaves, tree = jax.tree.flatten(output, is_result)
    count = sum(isinstance(leaf, MeasurementProcess) for leaf in leaves)
    if count == len(leaves):
        return in_returned_structure(result, output, shots)
    if shots.has_partitioned_shots:
        return tuple(_shaped_like(output, part, Shots(None)) for part in result)
    values = iter([result] if count == 1 else result)
    merged = [next(values) if isinstance(x, MeasurementProcess) else x for x in leaves]
    return jax.tree.unflatten(tree, merged)


def _processed(
    postprocess: Callable[[Any], Any], results: Any, tapes: Sequence[QuantumScript]
) -> Any:
    """What needs the values of samples, as Monte Carlo cutting does, is left to the run time."""
    try:
        return postprocess(results)
    except (AssertionError, *NEEDS_CONCRETE_VALUE) as error:
        are_samples = all(isinstance(m, SampleMP) for tape in tapes for m in tape.measurements)
        if not (are_samples and culprits(error)):
            raise

    def in_python(arrays: Any) -> Any:
        with capturing(False), own_queues():
            return jax.tree.map(np.asarray, postprocess(jax.tree.map(np.asarray, arrays)))

    model = in_python(jax.tree.map(lambda x: np.ones(x.shape, x.dtype), results))
    return jax.pure_callback(in_python, jax.tree.map(abstract, model), results)


def through_pipeline(
    qnode: qml.QNode, tape: QuantumScript, output: Any, args: Any, kwargs: Any
) -> Any:
    """What a quantum function returned, with results after the transforms; or an `Obstacle`."""
    pipeline = copy.copy(qnode.compile_pipeline)
    if backend_of(qnode.device) and not pipeline.is_informative:
        while len(pipeline) and is_pass(pipeline[-1]):  # these run in the compiler
            pipeline.pop()
    if len(pipeline) and tracers_in([op.wires for op in tape]):
        return Obstacle("a transform would take two traced wires to be different")
    pipeline.set_classical_component(qnode, args, kwargs)
    with on_top(AnnotatedQueue()):  # under a queue PennyLane takes its plain paths
        try:
            tapes, postprocess = pipeline((tape,))
        except NEEDS_CONCRETE_VALUE as error:
            return Obstacle("a transform looks at the values of parameters", error=error)
    results = tapes if pipeline.is_informative else tuple(execute(qnode, tapes))
    with on_top(AnnotatedQueue()):
        (result,) = _processed(postprocess, results, tapes)
    return _shaped_like(output, as_pytree(result), tape.shots)
