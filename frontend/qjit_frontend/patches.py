"""Every change that this compiler makes to PennyLane's or JAX's own objects, with its reason.

Each is permanent and leaves code outside a capture as it was, so there is nothing to undo and no
window in which another thread sees something else.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import wraps
from inspect import signature
from types import FunctionType
from typing import Any

import jax
import jax.extend.core
import numpy as np
import pennylane as qml
from jax.interpreters.partial_eval import DynamicJaxprTracer
from pennylane.capture import ABCCaptureMeta
from pennylane.queuing import AnnotatedQueue, QueuingManager

from qjit_frontend.source import refusal
from qjit_frontend.tracing import is_capturing, sources_of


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


def note_integers_that_operators_refuse() -> None:
    """`Adder(k, ...)` and others take only a Python integer, which an argument has ceased to be.

    The exception gets the traced integers as `integers`, so that their values can be compiled in.
    """
    plain = ABCCaptureMeta.__call__

    def construct(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return plain(cls, *args, **kwargs)
        except Exception as error:
            if is_capturing():
                given = [args, [value for name, value in kwargs.items() if name != "wires"]]
                leaves = jax.tree.leaves(given, _is_operator)
                traced = [x for x in leaves if isinstance(x, jax.core.Tracer)]
                vars(error)["integers"] = sources_of([x for x in traced if x.dtype.kind in "biu"])
            raise

    ABCCaptureMeta.__call__ = construct


class _MethodWhile:
    """A method that a class has only at times. NumPy looks for its protocols at every call."""

    def __init__(self, method: Callable[..., Any], applies: Callable[[], bool]) -> None:
        self._method, self._applies = method, applies

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if not self._applies():
            raise AttributeError
        return self._method.__get__(instance, owner)


def dispatch_numpy(
    ufunc: Callable[..., Any], function: Callable[..., Any], applies: Callable[[], bool]
) -> None:
    """A QNode may apply `np.arcsin` to its arguments. While `applies()`, NumPy hands it over."""
    DynamicJaxprTracer.__array_ufunc__ = _MethodWhile(ufunc, applies)  # type: ignore[attr-defined]
    DynamicJaxprTracer.__array_function__ = _MethodWhile(function, applies)  # type: ignore[attr-defined]
    plain = qml.numpy.tensor.__array_ufunc__

    def give_way(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        """PennyLane's arrays would wrap NumPy's `NotImplemented` in an array."""
        if applies() and any(isinstance(arg, DynamicJaxprTracer) for arg in args):
            return NotImplemented
        return plain(self, *args, **kwargs)

    qml.numpy.tensor.__array_ufunc__ = give_way


def dispatch_pennylane_numpy(stand_in: Callable[..., Any]) -> None:
    """`pennylane.numpy` is what PennyLane's cost functions are written in, and takes no tracers."""

    def switched(path: str, plain: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(plain)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_capturing():
                return stand_in(path, plain, *args, **kwargs)
            return plain(*args, **kwargs)

        return call

    wrapped = qml.numpy.sin.__code__
    for prefix, module in (("", qml.numpy), ("linalg.", qml.numpy.linalg), ("fft.", qml.numpy.fft)):
        for name, plain in list(vars(module).items()):
            if getattr(plain, "__code__", None) is wrapped:
                setattr(module, name, switched(prefix + name, plain))


class UnchosenSeed(int):
    """The seed that PennyLane has drawn for a classical shadow, when the user gave none."""


def mark_unchosen_seeds() -> None:
    """Drawn while tracing, such a seed would give every call the same bases, whatever `seed=`."""

    def marked(plain: Callable[..., Any]) -> Callable[..., Any]:
        def measure(*args: Any, **kwargs: Any) -> Any:
            result = plain(*args, **kwargs)
            if is_capturing() and not signature(plain).bind(*args, **kwargs).arguments.get("seed"):
                result.seed = UnchosenSeed(result.seed)
            return result

        return measure

    def forward(*args: Any, _target: Any, **kwargs: Any) -> Any:
        return _target(*args, **kwargs)

    # They may have been imported by name already, so they change in place.
    for function in (qml.classical_shadow, qml.shadow_expval):
        plain = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        plain.__annotations__, function.__wrapped__ = function.__annotations__, plain
        function.__defaults__, function.__kwdefaults__ = None, {"_target": marked(plain)}
        function.__code__ = forward.__code__


def keep_faults_of_basis_states() -> None:
    """`BasisState` skips its checks for a tracer, and then casts 0.5 to 0 and drops high bits.

    Such a state gets the digit 2 instead, which is refused when the gate runs.
    """
    plain = qml.BasisState.__init__

    @wraps(plain)
    def initialise(self: Any, state: Any, wires: Any, *args: Any, **kwargs: Any) -> None:
        if is_capturing() and any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(state)):
            state, count = jax.numpy.asarray(state), len(qml.wires.Wires(wires))
            if not state.ndim and state.dtype.kind in "iu":
                bits = state.astype(int) >> np.arange(count)[::-1]
                state = jax.numpy.where(bits[0] > 1, 2, bits & 1)
            elif state.dtype.kind in "fc":
                state = jax.numpy.where((state == 0) | (state == 1), state.real, 2)
        plain(self, state, wires, *args, **kwargs)

    qml.BasisState.__init__ = initialise
