"""A QNode that is called during a capture.

On our simulator its function is staged, loops and all. PennyLane's transforms and other devices
need a tape, on which loops with constant bounds are unrolled.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.extend.core import find_top_trace
from jax.extend.core.primitives import copy_p
from jax.interpreters.partial_eval import DynamicJaxprTracer
from pennylane.measurements import MeasurementProcess, Shots
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript
from pennylane.workflow.qnode import _to_qfunc_output_type

from qjit_frontend import trainable
from qjit_frontend.quantum import unrolling
from qjit_frontend.quantum.elements import fast_indexing
from qjit_frontend.quantum.expansion import NEEDS_CONCRETE_VALUE
from qjit_frontend.quantum.frozen import map_tracers, tracers_in
from qjit_frontend.quantum.planning import PrefersTapeError, UnknownWiresError, is_result, simulate
from qjit_frontend.quantum.recorder import forget_cached_traces, on_top
from qjit_frontend.quantum.tapes import DEFAULT_PASSES, as_pytree, execute, is_simulated
from qjit_frontend.source import raising_line, refusal
from qjit_frontend.tracing import converted, name_of, setting
from qjit_passes.quantum.peephole import PASSES
from qjit_runtime.errors import CompileError

# These change no result on an ideal device, so a circuit that cannot be a tape does without them.
_OPTIONAL_TRANSFORMS = {
    *("cancel_inverses", "merge_rotations", "commute_controlled", "remove_barrier", "undo_swaps"),
    *("combine_global_phases", "decompose", "merge_amplitude_embedding", "broadcast_expand"),
    *("split_non_commuting", "split_to_single_terms", "diagonalize_measurements", "fold_gates"),
    *("single_qubit_fusion", "unitary_to_rot", "compile", "pattern_matching_optimization"),
}

FIRST_TRANSFORM: ContextVar[Any] = ContextVar("first_transform", default=None)
"""Goes before the transforms of every QNode that is called."""


def default_passes(names: Iterable[str]) -> AbstractContextManager[None]:
    """Gives these peephole passes to every QNode that is called inside."""
    added = tuple(name.replace("-", "_") for name in names)
    if unknown := [name for name in added if name not in PASSES]:
        raise ValueError(f"There is no pass called '{unknown[0]}'; choose from {', '.join(PASSES)}")
    return setting(DEFAULT_PASSES, DEFAULT_PASSES.get() + added)


class _NotATapeError(CompileError):
    """The circuit depends on values that are known only at run time."""


class _TapeQueue(AnnotatedQueue):
    def __init__(self) -> None:
        super().__init__()
        self._trace = find_top_trace(())

    def append(self, obj: Any, **kwargs: Any) -> None:
        if find_top_trace(()) is not self._trace:
            raise _NotATapeError
        super().append(obj, **kwargs)


def _record(function: Callable[[], Any], shots: Shots) -> tuple[QuantumScript, Any]:
    queue = _TapeQueue()
    try:
        with on_top(queue):
            output = function()
    except (*NEEDS_CONCRETE_VALUE, jax.errors.UnexpectedTracerError, _NotATapeError) as error:
        forget_cached_traces()
        raise _NotATapeError(raising_line(error.__traceback__)) from error
    if any(isinstance(x, qml.ops.MeasurementValue) for x in jax.tree.leaves(output, is_result)):
        raise _NotATapeError(None)
    tape = QuantumScript.from_queue(queue, shots)
    parameters = tape.get_parameters(False)
    tape.trainable_params = qml.math.get_trainable_indices(parameters)
    if trainable.marks().has_tensors:  # by itself PennyLane takes every tracer to be trainable
        tape.trainable_params = [
            i for i, x in enumerate(parameters) if trainable.may_be_trainable(x)
        ]
    return tape, output


def _shaped_like(output: Any, result: Any, shots: Shots) -> Any:
    """A tape's result in the structure that the quantum function returned."""
    leaves, tree = jax.tree.flatten(output, is_result)
    count = sum(isinstance(leaf, MeasurementProcess) for leaf in leaves)
    if count == len(leaves):
        return _to_qfunc_output_type(result, output, shots.has_partitioned_shots)
    if shots.has_partitioned_shots:
        return tuple(_shaped_like(output, part, Shots(None)) for part in result)
    values = iter([result] if count == 1 else result)
    merged = [next(values) if isinstance(x, MeasurementProcess) else x for x in leaves]
    return jax.tree.unflatten(tree, merged)


def _through_tapes(qnode: qml.QNode, function: "_Call", shots: Shots) -> Any:
    tape, output = _record(function, shots)
    pipeline = copy.copy(qnode.compile_pipeline)
    if len(pipeline) and tracers_in([op.wires for op in tape]):
        raise _NotATapeError(None)  # a transform would take two such wires to be different
    pipeline.set_classical_component(qnode, function.args, function.kwargs)
    with on_top(AnnotatedQueue()):  # under a queue PennyLane takes its plain paths
        try:
            tapes, postprocess = pipeline((tape,))
        except NEEDS_CONCRETE_VALUE as error:  # a transform looks at the parameters' values
            raise _NotATapeError(None) from error
    results = tapes if pipeline.is_informative else tuple(execute(qnode, tapes))
    with on_top(AnnotatedQueue()):
        (result,) = postprocess(results)
    return _shaped_like(output, as_pytree(result), shots)


def _staged(tracer: Any) -> Any:
    """One of `jax.vmap` or `jax.grad` could not be a wire, and would be slow to index."""
    return tracer if isinstance(tracer, DynamicJaxprTracer) else copy_p.bind(tracer)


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


def _transform_name(transform: Any) -> str:
    """Only PennyLane's transforms and ours go by their bare names."""
    function = transform.tape_transform
    if function is None:
        return transform.pass_name.replace("-", "_")
    is_known = function.__module__.partition(".")[0] in ("pennylane", "qjit_frontend")
    return name_of(function) if is_known else f"{function.__module__}.{name_of(function)}"


def _can_transform_at_run_time(qnode: qml.QNode, shots: Shots) -> bool:
    """The results must keep their shapes, and `seed=` would not reach the shots."""
    pipeline = qnode.compile_pipeline
    return not (
        shots
        or pipeline.is_informative
        or pipeline.has_classical_cotransform()
        or getattr(qnode.device, "_debugger", None)
    )


def _on_own_device(qnode: qml.QNode) -> qml.QNode:
    """Our simulator as a device, which takes the tapes that Python makes at run time."""
    if qnode.device.name != "qjit.qubit":
        qnode = copy.copy(qnode)
        qnode.device = qml.device("qjit.qubit", wires=qnode.device.wires)
        if qnode.diff_method in ("backprop", "adjoint"):
            qnode.diff_method = "best"
    return qnode


def _run(qnode: qml.QNode, function: _Call, shots: Shots) -> Any:
    transforms = list(qnode.compile_pipeline)
    names = [_transform_name(transform) for transform in transforms]
    passes = (*DEFAULT_PASSES.get(), *(name for name in names if name in PASSES))
    simulated = is_simulated(qnode.device)
    plain = all(
        name in PASSES and not t.args and not t.kwargs
        for name, t in zip(names, transforms, strict=True)
    )
    if simulated and plain:
        try:
            return simulate(qnode, function, shots, passes, may_decline=True)
        except PrefersTapeError as reason:
            with suppress(_NotATapeError):
                return _through_tapes(qnode, function, shots)
            trainable.warn(
                f"The gates of '{name_of(qnode)}' depend on run-time values, so {reason}"
            )
            return simulate(qnode, function, shots, passes)
        except (UnknownWiresError, *NEEDS_CONCRETE_VALUE):
            # On a tape, loop indices are constants and outcomes are PennyLane's own objects.
            with suppress(Exception):
                return _through_tapes(qnode, function.eagerly(), shots)
            raise
    try:
        return _through_tapes(qnode, function, shots)
    except _NotATapeError as error:
        if not simulated:
            return unrolling.execute_function(qnode, function, shots)
        if needed := [name for name in names if name not in _OPTIONAL_TRANSFORMS]:
            with suppress(CompileError):
                if _can_transform_at_run_time(qnode, shots):
                    return unrolling.execute_function(_on_own_device(qnode), function, shots)
            raise refusal(
                f"The transform '{needed[0]}' needs a fixed list of gates, but those of "
                f"'{name_of(qnode)}' depend on values known only at run time",
                line=error.args[0] if error.args else None,
            ) from error.__cause__
    return simulate(qnode, function, shots, passes)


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
    qnode, last = copy.copy(qnode), copy.copy(pipeline[-1])
    last._kwargs = last.kwargs | {"argnums": argnums}
    qnode.compile_pipeline._compile_pipeline[-1] = last
    return qnode


def call_qnode(qnode: qml.QNode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if tracers_in(qnode.device.wires):
        raise refusal("A device's wires must be known when compiling; make their number static")
    if is_simulated(qnode.device) and qnode.device.tracker.active:
        trainable.warn("qml.Tracker does not see compiled circuits; use qjit.specs")
    qnode = _with_argnums(qnode, args)
    if (first := FIRST_TRANSFORM.get()) is not None:
        qnode = copy.copy(qnode)
        qnode.compile_pipeline.insert(0, first)
    shots = Shots(qnode._get_shots(kwargs))
    function = _Call(qnode, args, kwargs)
    with fast_indexing(), qml.QueuingManager.stop_recording():
        result = _run(qnode, function, shots)
    return jnp.asarray(result) if function.returns_array else result
