"""The PennyLane queue under which a quantum function is traced.

Operators are buffered, and each stretch of them becomes one equation. The buffer is flushed
before anything else touches the register, and around each body that `functions.trace` traces.

JAX's own loops and `jit` give no notice when their traces end, and may reuse a cached trace
without running any Python. So once a gate lands in such a trace, the rest of that QNode binds
operators one by one, and later QNodes get a new key in JAX's caches.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend.core import find_top_trace, set_current_trace
from pennylane.allocation import Allocate
from pennylane.operation import Operator
from pennylane.ops import Conditional, Exp, MeasurementValue, MidMeasure, PauliMeasure, Pow
from pennylane.pytrees import flatten
from pennylane.queuing import QueuingManager

from qjit_frontend.compat.pennylane import is_applied
from qjit_frontend.quantum import primitives
from qjit_frontend.quantum.capture.dequeuing import settled
from qjit_frontend.quantum.operators.exponentials import quarter_turns
from qjit_frontend.quantum.operators.gates import as_gate
from qjit_frontend.quantum.primitives import Entry, apply
from qjit_frontend.tracing import functions, trainable
from qjit_frontend.tracing.source import current_line, refusal
from qjit_frontend.tracing.state import is_capturing
from qjit_passes.ir.attributes import Line

ONE_TRAJECTORY = "trajectory-"
"""Starts the `meas_uid` of a `qjit.measure` that had to pass through a tape."""

_DYNAMIC = (MidMeasure, PauliMeasure, Conditional)
_CACHE_KEY = jax.make_user_context(default_value=0)
_UNUSED_KEYS = itertools.count()


class _Keys(threading.local):
    def __init__(self) -> None:
        self.current = next(_UNUSED_KEYS)


_KEYS = _Keys()


def forget_cached_traces() -> None:
    _KEYS.current = next(_UNUSED_KEYS)


@contextmanager
def on_top(queue: Any) -> Iterator[None]:
    """Makes PennyLane record into a queue."""
    QueuingManager.add_active_queue(queue)
    try:
        with _CACHE_KEY(_KEYS.current):
            yield
    finally:
        QueuingManager.remove_active_queue()


class _Queued(NamedTuple):
    item: Any
    entry: Entry
    trace: Any


class Recorder:
    """Has the methods that `QueuingManager` asks of a queue."""

    def __init__(self) -> None:
        self._trace = self._root = find_top_trace(())
        self._buffering = True
        self._pending: list[Entry] = []
        self._queued: dict[int, _Queued] = {}
        self.is_contested = False
        """Whether a body has dequeued an operator of the code around it."""
        self._outcomes: dict[str, Any] = {}

    @property
    def queue(self) -> list[Any]:
        return [queued.item for queued in self._queued.values()]

    def append(self, item: Any, **_: Any) -> None:
        if id(item) not in self._queued:
            if isinstance(item, Pow) and type(item.z) is not int:
                item.has_trainable_base = trainable.may_be_trainable(*item.base.data)
            elif type(item) is Exp:  # later it is no longer known how a tracer was made
                item.quarter_turns = quarter_turns(item.coeff)
            entry = Entry(item, current_line())
            self._queued[id(item)] = _Queued(item, entry, find_top_trace(()))
            self.add(entry)

    def remove(self, item: Any) -> None:
        if id(item) not in self._queued:
            return
        _, entry, trace = self._queued[id(item)]
        here = find_top_trace(())
        if here is trace or not is_applied(item):
            del self._queued[id(item)]
            entry.alive = False
            return
        if here is not self._trace:
            self.flush()
        self.is_contested = True
        primitives.dequeue_p.bind(entry=entry)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What was queued before stays so, as when PennyLane records on a queue of its own."""
        outer, self._queued = self._queued, {}
        try:
            yield
        finally:
            outer.update(self._queued)
            self._queued = outer

    def line_of(self, item: Any) -> Line | None:
        return self._queued[id(item)].entry.line if id(item) in self._queued else None

    def update_info(self, item: Any, **_: Any) -> None:
        """Nothing reads annotations."""

    def get_info(self, item: Any) -> dict[str, Any]:
        return {}

    def add(self, entry: Entry) -> None:
        entry.is_queued = True
        if not (self._buffering and find_top_trace(()) is self._trace):
            self.flush()
        if self._buffering:
            self._pending.append(entry)
        elif isinstance(entry.item, _DYNAMIC):
            if find_top_trace(()) is not self._trace:
                raise refusal(
                    f"{type(entry.item).__name__} cannot be inside a loop or jit of JAX's"
                )
            self._pending.append(entry)
        else:
            apply([entry])  # an operator is queued before it is fully built, so it stays as it is

    def unwrap(self, start: Entry) -> Any:
        """If just one operator has followed the start of a scope, takes the start back and gives
        that operator."""
        inside = list(itertools.takewhile(lambda e: e is not start, reversed(self._pending)))
        alive = [entry.item for entry in inside if entry.alive]
        is_whole = len(inside) < len(self._pending)  # none of the scope has been bound yet
        if not is_whole or len(alive) != 1 or not isinstance(alive[0], Operator):
            return None
        start.alive = False
        return alive[0]

    def flush(self) -> None:
        """Binds what is buffered, in the trace in which it was queued."""
        if find_top_trace(()) is not self._trace:
            self._buffering = False
        pending, self._pending = self._pending, []
        if pending:
            with set_current_trace(self._trace), QueuingManager.stop_recording():
                self._bind(pending)

    def _bind(self, entries: list[Entry]) -> None:
        run: list[Entry] = []
        for entry in entries:
            if not entry.alive:
                continue
            item = entry.item
            if gate := as_gate(item):
                if gate.name != "GlobalPhase" or len(item.wires) == len(gate.wires):
                    entry.item = gate  # else the wires that it only names would be forgotten
            elif isinstance(item, Allocate) and self._trace is not self._root:
                apply(run)
                run = []
                _allocate_again(entry)
                continue
            elif isinstance(item, _DYNAMIC):
                apply(run)
                run = []
                self._bind_dynamic(item, entry.line)
                continue
            elif not is_applied(item):
                continue
            run.append(entry)
        apply(run)

    def _bind_dynamic(self, op: Any, line: Line | None) -> None:
        """PennyLane's own form of measurement and feed-forward, which its transforms produce."""
        if isinstance(op, Conditional):
            taken = self.value_of(op.meas_val) != 0
            lax.cond(
                taken, lambda: self._bind([Entry(op.base, line, is_queued=True)]), lambda: None
            )
            return
        if isinstance(op, PauliMeasure):
            outcome = primitives.measure_word(op.pauli_word, op.wires.labels, op.postselect, line)
        else:
            averaged = not str(op.meas_uid).startswith(ONE_TRAJECTORY)
            outcome = primitives.measure(op.wires[0], op.reset, op.postselect, averaged, line)
        self._outcomes[op.meas_uid] = outcome

    def value_of(self, value: Any) -> Any:
        """A `MeasurementValue` as a tracer; anything else as it is."""
        if not isinstance(value, MeasurementValue):
            return value
        if any(m.meas_uid not in self._outcomes for m in value.measurements):
            raise refusal("This mid-circuit measurement is not part of the QNode that uses it")
        outcomes = [self._outcomes[m.meas_uid] for m in value.measurements]
        try:
            return value.processing_fn(*outcomes)
        except jax.errors.ConcretizationTypeError:  # it is written with Python's `or` or `if`
            table = jax.numpy.array([result for _, result in value.items()])
            return table.reshape((2,) * len(outcomes))[tuple(outcomes)]

    @contextmanager
    def body(self) -> Iterator[None]:
        """Records into the trace that has just begun."""
        outer, self._trace = self._trace, find_top_trace(())
        try:
            yield
            self.flush()
        finally:
            self._trace, self._pending = outer, []


def _allocate_again(entry: Entry) -> None:
    """A body has the same qubits each time, so it resets them unless it has restored them."""
    op = entry.item
    if op.restored or op.state != "zero":
        apply([entry])
        return
    apply([Entry(Allocate(op.wires, state="any", restored=False), entry.line)])
    for wire in op.wires:
        primitives.measure(wire, True, None, True, entry.line)


@contextmanager
def recording() -> Iterator[Recorder]:
    recorder = Recorder()
    try:
        with on_top(recorder):
            yield recorder
            recorder.flush()
    finally:
        if not recorder._buffering:
            forget_cached_traces()


def active_recorder() -> Recorder | None:
    queue = QueuingManager.active_context()
    return queue if isinstance(queue, Recorder) else None


def is_staging() -> bool:
    """Whether control flow is compiled here, rather than run as Python.

    Not so under another queue, such as a transform's: a compiled loop would lose its gates to it.
    """
    queue = QueuingManager.active_context()
    return is_capturing() and (queue is None or isinstance(queue, Recorder))


def flush() -> None:
    """To be called before binding a body with gates that was traced earlier."""
    if recorder := active_recorder():
        recorder.flush()


def dequeue(arguments: Any) -> None:
    """Operators that are passed to a transformed function are its to apply, as in PennyLane."""
    for leaf in flatten(arguments, lambda x: isinstance(x, Operator))[0]:
        QueuingManager.remove(leaf)


def _keep_order(function: Callable[..., Any]) -> Callable[..., Any]:
    recorder = active_recorder()
    if recorder is None:
        return function
    recorder.flush()

    def body(*arguments: Any) -> Any:
        with recorder.body():
            return function(*arguments)

    return body


def _settle(traced: functions.Traced) -> functions.Traced:
    recorder = active_recorder()
    return settled(traced) if recorder is not None and recorder.is_contested else traced


functions.BODY_WRAPPERS.append(_keep_order)
functions.BODY_FINISHERS.append(_settle)
