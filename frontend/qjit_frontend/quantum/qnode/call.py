"""A QNode that is called during a capture: takes one route after another, until one is open."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.extend.core.primitives import copy_p
from pennylane.measurements import Shots

from qjit_frontend.compat.jax import StagedTracer, lenient_promotion
from qjit_frontend.compat.pennylane import CountedWires, own_queues, shots_of, with_last_options
from qjit_frontend.quantum.capture.recording import record_tape
from qjit_frontend.quantum.fast_indexing import fast_indexing
from qjit_frontend.quantum.inspection.circuit_log import WATCHER
from qjit_frontend.quantum.inspection.outline import Outline
from qjit_frontend.quantum.python_devices.unrolling import NotUnrollableError, execute_function
from qjit_frontend.quantum.qnode.levels import at_level
from qjit_frontend.quantum.qnode.metrics import metric_from_tangents
from qjit_frontend.quantum.qnode.noise_models import with_readout_noise
from qjit_frontend.quantum.qnode.passes import DEFAULT_PASSES
from qjit_frontend.quantum.qnode.planning import UnknownWiresError, simulate
from qjit_frontend.quantum.qnode.routes import Route, backend_of, choose_route, is_replaceable
from qjit_frontend.quantum.qnode.tapes import through_pipeline
from qjit_frontend.quantum.qnode.transforms import (
    FIRST_TRANSFORM,
    Staging,
    warn_of_default_passes,
)
from qjit_frontend.quantum.tracer_substitution import map_tracers, tracers_in
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.attempts import need_value
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import refusal, warn
from qjit_frontend.tracing.specialisation import Obstacle, note
from qjit_frontend.tracing.state import converted, setting


def _staged(tracer: Any) -> Any:
    """One of `jax.vmap` or `jax.grad` could not be a wire, and would be slow to index."""
    return tracer if isinstance(tracer, StagedTracer) else copy_p.bind(tracer)


class _Call:
    """A quantum function with its arguments."""

    def __init__(self, qnode: qml.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = converted(qnode.func), args, kwargs
        self.returns_array = False

    def eagerly(self) -> "_Call":
        """Makes what the function computes from constants alone a constant too."""
        self.function = jax.ensure_compile_time_eval()(self.function)
        return self

    def __call__(self) -> Any:
        args, kwargs = map_tracers(_staged, (self.args, self.kwargs))
        output = self.function(*args, **kwargs)
        self.returns_array = isinstance(output, np.ndarray) and output.dtype == object
        return np.asarray(output).tolist() if self.returns_array else output


def _on_own_device(qnode: qml.QNode) -> qml.QNode:
    """Our simulator as a device, which takes the tapes that Python makes at run time."""
    if qnode.device.name != "qjit.qubit":
        qnode = copy.copy(qnode)
        qnode.device = qml.device("qjit.qubit", wires=qnode.device.wires)
        if qnode.diff_method in ("backprop", "adjoint"):
            qnode.diff_method = "best"
    return qnode


Met = Mapping[Route, Obstacle]


def _stage(qnode: qml.QNode, function: _Call, shots: Shots, met: Met) -> Any:
    staging = Staging.of(list(qnode.compile_pipeline))
    dynamic = f"The gates of '{name_of(qnode)}' depend on run-time values, so"
    for name in staging.left_out:
        warn(f"{dynamic} the transform '{name}' is left out; it changes no result here")
    if Route.STAGED in met:
        warn(f"{dynamic} {met[Route.STAGED].reason}")
    try:
        run = partial(simulate, qnode, shots=shots, staging=staging, may_decline=not met)
        if not staging.readout_noise:
            return run(partial(staging.run, function))
        copies = shots.num_copies * shots.has_partitioned_shots
        return with_readout_noise(
            staging.readout_noise, partial(staging.run, function), run, copies
        )
    except (UnknownWiresError, *NEEDS_CONCRETE_VALUE) as error:
        # On a tape, loop indices are constants and outcomes are PennyLane's own objects.
        return Obstacle.of(error)


def _as_tape(qnode: qml.QNode, function: _Call, shots: Shots, met: Met) -> Any:
    is_eager = Route.STAGED in met and met[Route.STAGED].error is not None
    recorded = record_tape(function.eagerly() if is_eager else function, shots)
    if isinstance(recorded, Obstacle):
        return recorded
    return through_pipeline(qnode, *recorded, function.args, function.kwargs)


def _at_run_time(qnode: qml.QNode, function: _Call, shots: Shots, met: Met) -> Any:
    if isinstance(WATCHER.get(), Outline):
        raise refusal(
            f"The gates of '{name_of(qnode)}' are known only once its transforms have run in Python"
        )
    warn_of_default_passes()
    if not is_replaceable(qnode.device):
        return execute_function(qnode, function, shots)
    try:
        return execute_function(_on_own_device(qnode), function, shots)
    except NotUnrollableError as error:
        return Obstacle.of(error)


_TAKE = {Route.STAGED: _stage, Route.TAPE: _as_tape, Route.AT_RUN_TIME: _at_run_time}


def _with_argnums(qnode: qml.QNode, args: tuple[Any, ...]) -> qml.QNode:
    """A transform such as `metric_tensor` follows `requires_grad`, but not on JAX's arrays."""
    pipeline = qnode.compile_pipeline
    if not pipeline.has_classical_cotransform() or "argnums" in pipeline[-1].kwargs:
        return qnode
    argnums = trainable.default_argnums(args)
    if argnums == 0:
        return qnode
    if argnums == ():
        raise refusal("No trainable parameters", qml.exceptions.QuantumFunctionError)
    return with_last_options(qnode, argnums=argnums)


def call_qnode(qnode: qml.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    wires = qnode.device.wires
    if not isinstance(wires, CountedWires) and (traced := tracers_in(wires)):
        need_value(traced, "A device needs the labels of its wires", "give it their number instead")
    if isinstance(outline := WATCHER.get(), Outline):
        qnode = at_level(qnode, outline)
        with setting(DEFAULT_PASSES, ()):
            return _call(qnode, args, kwargs)
    return _call(qnode, args, kwargs)


def _call(qnode: qml.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if backend_of(qnode.device) and qnode.device.tracker.active:
        warn("qml.Tracker does not see compiled circuits; use qjit.specs")
    qnode = _with_argnums(qnode, args)
    if (first := FIRST_TRANSFORM.get()) is not None:
        qnode = copy.copy(qnode)
        qnode.compile_pipeline.insert(0, first)
    shots, function = shots_of(qnode, kwargs), _Call(qnode, args, kwargs)
    met: dict[Route, Obstacle] = {}
    with fast_indexing(), own_queues(), lenient_promotion():
        if (metric := metric_from_tangents(qnode, function, shots, args, kwargs)) is not None:
            return metric
        while True:
            decision = choose_route(qnode, shots, met)
            result = _TAKE[decision.route](qnode, function, shots, met)
            if not isinstance(result, Obstacle):
                break
            met[decision.route] = result
    note(f"the QNode '{name_of(qnode)}' {decision}")
    return jnp.asarray(result) if function.returns_array else result
