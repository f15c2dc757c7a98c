"""What we need of PennyLane beyond its public interface, and what we change in it.

Each patch is permanent and leaves code outside a capture as it was, so there is nothing to undo and
no window in which another thread sees something else.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from inspect import getclosurevars, signature
from numbers import Integral
from types import FunctionType
from typing import Any, NoReturn

import jax
import jax.extend.core
import numpy as np
import pennylane as qml
from pennylane.measurements import Shots
from pennylane.queuing import AnnotatedQueue, QueuingManager
from pennylane.workflow.qnode import _to_qfunc_output_type

from qjit_frontend.compat.patching import wrap_in_place
from qjit_frontend.tracing.attempts import need_value
from qjit_frontend.tracing.blame import blame
from qjit_frontend.tracing.dimensions import are_same, is_dimension
from qjit_frontend.tracing.snapshot import excused_draws
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import capture_cache, is_capturing, setting

_OWN_QUEUES: ContextVar[list[Any] | None] = ContextVar("queues", default=None)
_SHARED_DEPTH: ContextVar[int] = ContextVar("shared_queues", default=0)
"""How many queues this thread has open on the shared stack."""


def own_queues() -> AbstractContextManager[None]:
    """Stops recording, and gives this thread a stack of queues that no other sees."""
    return setting(_OWN_QUEUES, [])


def separate_queues() -> None:
    """PennyLane has one stack of queues for the whole process, which `own_queues` steps out of.

    Another thread's gates would land in our circuit, and its `stop_recording` would drop ours.
    """

    def stack() -> list[Any]:
        own = _OWN_QUEUES.get()
        return QueuingManager._active_contexts if own is None else own

    def stop_recording(cls: Any) -> Iterator[None]:
        with cls._set_aside():
            yield

    def set_aside() -> Any:
        """A thread that has opened no queue would hide another's, which then fails to close it."""
        is_recording = _OWN_QUEUES.get() is None and _SHARED_DEPTH.get()
        return shared(QueuingManager) if is_recording else own_queues()

    generator = QueuingManager.stop_recording.__wrapped__
    shared = contextmanager(FunctionType(generator.__code__, generator.__globals__))
    methods: dict[str, Callable[..., Any]] = {
        "add_active_queue": lambda queue: stack().append(queue),
        "remove_active_queue": lambda: stack().pop(),
        "recording": lambda: bool(stack()),
        "active_context": lambda: queues[-1] if (queues := stack()) else None,
        "_set_aside": set_aside,
    }
    for name, method in methods.items():
        setattr(QueuingManager, name, staticmethod(method))
    # Many of PennyLane's functions were decorated with this one at import, so it changes in place.
    generator.__code__ = stop_recording.__code__
    for kind in (AnnotatedQueue, qml.tape.QuantumTape):
        kind._lock = _WhileShared(kind._lock)


class _WhileShared:
    """A lock on the shared stack. Held while a circuit is traced, it could deadlock with the lock
    of a function that is being compiled."""

    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def acquire(self) -> bool:
        if _OWN_QUEUES.get() is None:
            self._lock.acquire()
            _SHARED_DEPTH.set(_SHARED_DEPTH.get() + 1)
        return True

    def release(self) -> None:
        if _OWN_QUEUES.get() is None:
            _SHARED_DEPTH.set(_SHARED_DEPTH.get() - 1)
            self._lock.release()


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


def construct_operators_from_tracers() -> None:
    """Operators make NumPy arrays of parameters that are lists, such as `[0.1, 0.2]`, and
    `Adder(k, ...)` and others take only a Python integer. An argument has ceased to be either."""

    def traced(arguments: Any, kinds: str) -> list[Any]:
        leaves = jax.tree.leaves(arguments, _is_operator)
        return [x for x in leaves if isinstance(x, jax.core.Tracer) and x.dtype.kind in kinds]

    def as_array(argument: Any) -> Any:
        is_real = isinstance(argument, list | tuple) and traced(argument, "fc")
        return jax.numpy.array(argument) if is_real else argument

    def construct(plain: Callable[..., Any], cls: type, /, *args: Any, **kwargs: Any) -> Any:
        try:
            try:
                return plain(cls, *args, **kwargs)
            except jax.errors.TracerArrayConversionError:
                if not is_capturing():
                    raise
            return plain(cls, *map(as_array, args), **{k: as_array(x) for k, x in kwargs.items()})
        except Exception as error:
            if is_capturing():
                given = [args, [value for name, value in kwargs.items() if name != "wires"]]
                blame(error, traced(given, "biu"), are_needed=True)
            raise

    def replace_call(metaclass: Any) -> None:
        plain = metaclass.__call__
        metaclass.__call__ = lambda cls, /, *args, **kwargs: construct(plain, cls, *args, **kwargs)

    for metaclass in {type(qml.operation.Operator), type(qml.RX)}:
        replace_call(metaclass)


_MAY_BE_COUNTED = {"default.qubit", "default.mixed", "lightning.qubit", "qjit.qubit"}
"""The devices that do nothing with their wires when they are made."""


def _need_count(count: Any) -> NoReturn:
    need_value(
        [count], "The number of the device's wires is needed when compiling", "make it static"
    )


class CountedWires(qml.wires.Wires):
    """Those of a device that was given a traced number. To look at them is to need its value."""

    def __init__(self, number: Any) -> None:
        if number.shape or number.dtype.kind not in "iu":
            raise refusal("A traced value for a device's wires must be one integer", TypeError)
        self.number, self._hash = number, None

    @property
    def _labels(self) -> tuple[Any, ...]:
        _need_count(self.number)


def watch_new_devices() -> None:
    """A new device draws its seed from `np.random`, which is no draw of the user's program. If it
    is given one instead, every call of the program starts from that."""

    def watched(plain: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(plain)
        def make(*args: Any, **kwargs: Any) -> Any:
            if not is_capturing():
                return plain(*args, **kwargs)
            count = kwargs.get("wires", args[1] if len(args) > 1 else None)
            if is_counted := isinstance(count, jax.core.Tracer):
                if isinstance(args[0] if args else "", str) and not {*args[:1]} & _MAY_BE_COUNTED:
                    _need_count(count)
                args, kwargs = args[:1], {k: x for k, x in kwargs.items() if k != "wires"}
            with excused_draws():
                made = plain(*args, **kwargs)
            device = args[0] if made is None else made
            if is_counted:
                device._wires = CountedWires(count)
            if isinstance(kwargs.get("seed"), Integral | jax.Array):
                seeded = capture_cache().setdefault(was_seeded_here, {})
                seeded[id(device)] = device, jax.extend.core.find_top_trace(())
            return made

        return make

    wrap_in_place(qml.device, watched)
    qml.devices.DefaultQubit.__init__ = watched(qml.devices.DefaultQubit.__init__)


def compare_batch_sizes() -> None:
    """An operator compares those of its parameters with `allclose`, which takes only numbers."""

    def exact(plain: Callable[..., Any]) -> Callable[..., Any]:
        def allclose(a: Any, b: Any, *rest: Any, **options: Any) -> Any:
            if is_dimension(b) and isinstance(a, list) and all(are_same(x, b) for x in a):
                return True
            return plain(a, b, *rest, **options)

        return allclose

    wrap_in_place(qml.math.allclose, exact)


def correct_exponentials_of_sums() -> None:
    """Under Autograd, the matrix of an `Exp` is made from what its `diagonalizing_gates` queues.

    A sum queues a copy of itself there too, which then multiplies the matrix.
    """
    plain = qml.ops.Exp.diagonalizing_gates

    @wraps(plain)
    def diagonalizing_gates(self: Any) -> list[Any]:
        with QueuingManager.stop_recording():
            gates = plain(self)
        return [*map(qml.apply, gates)] if QueuingManager.recording() else gates

    qml.ops.Exp.diagonalizing_gates = diagonalizing_gates


def was_seeded_here(device: Any) -> bool:
    """Whether it was made with a seed of the user's in the running trace, not one around that."""
    _, trace = capture_cache().get(was_seeded_here, {}).get(id(device), (None, None))
    return trace is jax.extend.core.find_top_trace(())


class UnchosenSeed(int):
    """The seed that PennyLane has drawn for a classical shadow, when the user gave none."""


def mark_unchosen_seeds() -> None:
    """Drawn while tracing, such a seed would give every call the same bases, whatever `seed=`."""

    def marked(plain: Callable[..., Any]) -> Callable[..., Any]:
        def measure(*args: Any, **kwargs: Any) -> Any:
            if not is_capturing() or signature(plain).bind(*args, **kwargs).arguments.get("seed"):
                return plain(*args, **kwargs)
            with excused_draws():
                result = plain(*args, **kwargs)
            result.seed = UnchosenSeed(result.seed)
            return result

        return measure

    for function in (qml.classical_shadow, qml.shadow_expval):
        wrap_in_place(function, marked)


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


# Private names.


def shots_of(qnode: qml.QNode, kwargs: dict[str, Any]) -> Shots:
    """It takes the deprecated keyword argument `shots` out of `kwargs`, while PennyLane does."""
    is_given = "shots" in kwargs and hasattr(qnode, "_get_shots")
    return Shots(qnode._get_shots(kwargs) if is_given else qnode.shots)


def in_returned_structure(result: Any, output: Any, shots: Shots) -> Any:
    """A tape's result, arranged as the measurements were that its quantum function returned."""
    return _to_qfunc_output_type(result, output, shots.has_partitioned_shots)


def with_last_options(qnode: qml.QNode, **options: Any) -> qml.QNode:
    """A QNode whose last transform has more keyword arguments."""
    qnode, last = copy.copy(qnode), copy.copy(qnode.compile_pipeline[-1])
    last._kwargs = last.kwargs | options
    qnode.compile_pipeline._compile_pipeline[-1] = last
    return qnode


def is_applied(item: Any) -> bool:
    """Whether something queued is part of the circuit, unlike a measurement or an observable."""
    is_left_out = getattr(item, "_queue_category", True) is None  # deprecated, for users' classes
    return not (is_left_out or isinstance(item, qml.measurements.MeasurementProcess))


def debugger_of(device: Any) -> Any:
    """What `qml.snapshots` has attached to a device, or None."""
    return getattr(device, "_debugger", None)


def is_plain_null_qubit(device: Any) -> bool:
    """Whether a `null.qubit` imitates no other device."""
    return device._target_device is None


def dtype_asked_of(measurement: Any) -> Any:
    return getattr(measurement, "_dtype", None)


def with_hyperparameters(op: Any, **changes: Any) -> Any:
    op = copy.copy(op)
    op._hyperparameters = op.hyperparameters | changes
    return op


def with_attributes(old: Any, values: Iterable[Any]) -> Any:
    """A copy with other values in `vars`, for which no constructor runs."""
    new = object.__new__(type(old))
    vars(new).update(zip(vars(old), values, strict=True))
    if "_hash" in vars(new):  # cached, and a tracer's hash is its address
        new._hash = None
    if isinstance(new, qml.ops.CompositeOp):
        new._overlapping_ops = new._has_overlapping_wires = None
        wires = qml.wires.Wires.all_wires([op.wires for op in new.operands])
        if len(wires) < len(new.wires):  # two traced wires have turned out to be one
            with QueuingManager.stop_recording():
                new._wires, new._pauli_rep = wires, new._build_pauli_rep()
            vars(new).update({"_grouping_indices": None} if isinstance(new, qml.ops.Sum) else {})
    elif isinstance(new, qml.ops.SymbolicOp) and len(new.base.wires) < len(old.base.wires):
        new._pauli_rep = None
        if not isinstance(new, qml.ops.Controlled):
            new._wires = new.base.wires
    return new


def with_generator(device: Any, new_seed: Callable[[], int]) -> Any:
    """Devices have no public way to be seeded again, but PennyLane's simulators all keep `_rng`."""
    if not isinstance(vars(device).get("_rng"), np.random.Generator):
        return device
    device = copy.copy(device)
    device._rng = np.random.default_rng(new_seed())
    return device


def seed_of(device: Any) -> Any:
    """A simulator's JAX key, or else its NumPy generator, or else None."""
    key = vars(device).get("_prng_seed", vars(device).get("_prng_key"))
    return vars(device).get("_rng") if key is None else key


def span_of_pwc(function: Any) -> tuple[Any, Any] | None:
    """The first and the last time of what `qml.pulse.pwc` has made; None for another function."""
    if getattr(function, "__code__", None) is not _PWC:
        return None
    variables = getclosurevars(function).nonlocals
    return variables["t0"], variables["t1"]


_PWC = qml.pulse.pwc(1).__code__


def truncation_of(device: Any) -> tuple[int, float]:
    """The `max_bond_dim` and `cutoff` of a `default.tensor` that uses them. Each is 0 for none."""
    if getattr(device, "method", None) != "mps":
        return 0, 0.0
    return int(device._max_bond_dim or 0), float(device._cutoff or 0)


def is_single_precision(device: Any) -> bool:
    return bool(np.dtype(getattr(device, "c_dtype", complex)) == np.complex64)
