"""Every change that this compiler makes to PennyLane's or JAX's own objects, with its reason.

Each is permanent and leaves code outside a capture as it was, so there is nothing to undo and no
window in which another thread sees something else.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any

import jax
import jax.extend.core
import pennylane as qml
from jax.interpreters.partial_eval import DynamicJaxprTracer
from pennylane.capture import ABCCaptureMeta
from pennylane.queuing import AnnotatedQueue, QueuingManager

from qjit_frontend.source import refusal
from qjit_frontend.tracing import is_capturing


def restore_jax_names() -> None:
    """PennyLane 0.45 uses names that `jax.core` has deprecated or lost."""

    def is_concrete(value: Any) -> bool:
        return not isinstance(value, jax.core.Tracer) or value.to_concrete_value() is not None

    def take_current_trace() -> Any:
        """JAX's own leaves no trace in place, but PennyLane makes arrays meanwhile."""
        return nullcontext(jax.extend.core.find_top_trace(()))

    vars(jax.core).setdefault("is_concrete", is_concrete)
    vars(jax.core).setdefault("take_current_trace", take_current_trace)
    for name in ("concrete_or_error", "TraceTag", "set_current_trace"):
        vars(jax.core).setdefault(name, getattr(jax.extend.core, name))


class _Queues(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = []


def separate_queues_by_thread() -> None:
    """PennyLane has one stack of queues for the whole process.

    Another thread's gates would land in our circuit, and its `stop_recording` would drop ours.
    """
    queues = _Queues()
    queues.stack = QueuingManager._active_contexts

    @contextmanager
    def set_aside() -> Iterator[None]:
        saved, queues.stack = queues.stack, []
        try:
            yield
        finally:
            queues.stack = saved

    def stop_recording(cls: Any) -> Iterator[None]:
        with cls._set_aside():
            yield

    methods: dict[str, Callable[..., Any]] = {
        "add_active_queue": lambda queue: queues.stack.append(queue),
        "remove_active_queue": lambda: queues.stack.pop(),
        "recording": lambda: bool(queues.stack),
        "active_context": lambda: queues.stack[-1] if queues.stack else None,
        "_set_aside": set_aside,
    }
    for name, method in methods.items():
        setattr(QueuingManager, name, staticmethod(method))
    # Many of PennyLane's functions were decorated with this one at import, so it changes in place.
    QueuingManager.stop_recording.__wrapped__.__code__ = stop_recording.__code__
    # The lock guarded the shared stack. Held while a circuit is traced, it could deadlock with the
    # lock of a function that is being compiled.
    AnnotatedQueue._lock = qml.tape.QuantumTape._lock = _NoLock()


class _NoLock(nullcontext[None]):
    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def intercept_qnodes(stage: Callable[[qml.QNode, tuple[Any, ...], dict[str, Any]], Any]) -> None:
    """PennyLane's compiler interface has no hook for a QNode that is called during a capture."""
    plain = qml.QNode.__call__

    @wraps(plain)
    def call(self: qml.QNode, /, *args: Any, **kwargs: Any) -> Any:
        return stage(self, args, kwargs) if is_capturing() else plain(self, *args, **kwargs)

    qml.QNode.__call__ = call


def refuse_autograd_optimisers() -> None:
    """These move only arguments that have `requires_grad`, and would leave a tracer as it is."""

    def guarded(plain: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(plain)
        def step(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_capturing():
                raise refusal(
                    f"{type(self).__name__} cannot step inside a compiled function; compile its "
                    "cost function and call it from outside, or use optax"
                )
            return plain(self, *args, **kwargs)

        return step

    for family in ("GradientDescent", "QNG", "SPSA", "QNSPSA", "ShotAdaptive"):
        optimiser = getattr(qml, f"{family}Optimizer")
        for name in ("step", "step_and_cost"):
            setattr(optimiser, name, guarded(getattr(optimiser, name)))


def _is_operator(value: Any) -> bool:
    return isinstance(value, qml.operation.Operator)


def accept_lists_of_tracers() -> None:
    """Operators make NumPy arrays of parameters that are lists, such as `[0.1, 0.2]`.

    When that list is an argument of the compiled function, its numbers are tracers.
    """
    plain = ABCCaptureMeta.__call__

    def as_array(argument: Any) -> Any:
        leaves = (
            jax.tree.leaves(argument, _is_operator) if isinstance(argument, list | tuple) else ()
        )
        is_real = any(isinstance(x, jax.core.Tracer) and x.dtype.kind in "fc" for x in leaves)
        return jax.numpy.array(argument) if is_real else argument

    def construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return plain(cls, *args, **kwargs)
        except jax.errors.TracerArrayConversionError:
            if not is_capturing():
                raise
        return plain(cls, *map(as_array, args), **{k: as_array(x) for k, x in kwargs.items()})

    ABCCaptureMeta.__call__ = construct


def speed_up_tracers(
    methods: Mapping[str, Callable[..., Any]], applies: Callable[[], bool]
) -> None:
    """`2 * weights[k, i]` takes JAX twenty times as long to trace as the gate that it is for.

    While `applies()`, each of the methods stands in for a tracer's own, which it is given first.
    """

    def switched(plain: Callable[..., Any], fast: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: fast(plain, *operands) if applies() else plain(*operands)

    for name, method in methods.items():
        setattr(DynamicJaxprTracer, name, switched(getattr(DynamicJaxprTracer, name), method))
