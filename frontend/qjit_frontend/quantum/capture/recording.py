"""Traces a quantum function, with its gates staged or on a tape."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import pennylane as qml
from jax.extend.core import find_top_trace
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.operation import Operator
from pennylane.ops import MeasurementValue
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript

from qjit_frontend.quantum.capture.dequeuing import settle_the_rest, settled
from qjit_frontend.quantum.capture.recorder import Recorder, forget_cached_traces, on_top, recording
from qjit_frontend.quantum.primitives import equations
from qjit_frontend.quantum.tracer_substitution import Frozen
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE
from qjit_frontend.tracing.functions import Traced, trace
from qjit_frontend.tracing.specialisation import Obstacle
from qjit_runtime.errors import CompileError


def is_result(leaf: Any) -> bool:
    """Where to stop flattening what a quantum function returns."""
    return isinstance(leaf, MeasurementProcess | Operator | MeasurementValue)


class Recording(NamedTuple):
    """A traced quantum function."""

    function: Callable[[], Any]
    body: Traced
    """Applies the gates, and returns the operands of `frozen`."""
    steps: list[Any]
    """Its equations that act on the register."""
    tree: Any
    results: list[Any]
    frozen: Frozen
    queue: list[Any]


def record(
    function: Callable[[], Any], name: str, convert: Callable[[Recorder, Any], Any]
) -> Recording:
    """Traces a quantum function. `convert` is applied to each result within that trace."""
    outputs = []

    def body() -> list[Any]:
        with recording() as recorder:
            leaves, tree = jax.tree.flatten(function(), is_result)
            recorder.flush()
        results = [convert(recorder, leaf) for leaf in leaves]
        outputs.append((recorder, tree, results, Frozen(results)))
        return outputs[0][-1].operands

    traced = trace(body, [], name)
    recorder, tree, results, frozen = outputs[0]
    if recorder.is_contested:
        traced = settled(traced)
        settle_the_rest(traced.function)
    steps = equations(traced.function.jaxpr.eqns)
    return Recording(function, traced, steps, tree, results, frozen, recorder.queue)


class _TapeQueue(AnnotatedQueue):
    def __init__(self) -> None:
        super().__init__()
        self._trace = find_top_trace(())

    def append(self, obj: Any, **kwargs: Any) -> None:
        if find_top_trace(()) is not self._trace:
            raise _NotATapeError("a gate is in a loop, a branch or a jit of JAX's")
        super().append(obj, **kwargs)


class _NotATapeError(CompileError):
    """Stops a trace that cannot give a tape."""


def record_tape(function: Callable[[], Any], shots: Shots) -> tuple[QuantumScript, Any] | Obstacle:
    """The tape and what the function returns, unless its gates depend on run-time values."""
    try:
        with on_top(queue := _TapeQueue()):
            output = function()
    except (*NEEDS_CONCRETE_VALUE, jax.errors.UnexpectedTracerError, _NotATapeError) as error:
        forget_cached_traces()
        return Obstacle.of(error)._replace(reason="its gates depend on run-time values")
    if any(isinstance(x, MeasurementValue) for x in jax.tree.leaves(output, is_result)):
        return Obstacle("it returns an outcome")
    tape = QuantumScript.from_queue(queue, shots)
    parameters = tape.get_parameters(False)
    tape.trainable_params = qml.math.get_trainable_indices(parameters)
    if trainable.marks().has_tensors:  # by itself PennyLane takes every tracer to be trainable
        tape.trainable_params = [
            i for i, x in enumerate(parameters) if trainable.may_be_trainable(x)
        ]
    return tape, output
