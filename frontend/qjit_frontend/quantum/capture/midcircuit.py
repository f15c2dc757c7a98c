"""Mid-circuit measurement."""

import operator
import uuid
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.core import Tracer
from pennylane.exceptions import QuantumFunctionError
from pennylane.ops import MeasurementValue, MidMeasure

from qjit_frontend.compat.jax import StagedTracer, operands_of
from qjit_frontend.compat.patching import wrap_in_place
from qjit_frontend.quantum import primitives
from qjit_frontend.quantum.capture.recorder import ONE_TRAJECTORY, active_recorder, is_staging
from qjit_frontend.tracing.attempts import try_for_value
from qjit_frontend.tracing.source import current_line, refusal
from qjit_frontend.tracing.state import capture_cache


class Outcome(StagedTracer):
    """A traced bool or integer with the operators of PennyLane's `MeasurementValue`.

    A plain bool would make `m0 + m1` a logical or, and a plain integer would make `~(m0 * m1)`
    negative. So what is computed from outcomes is again an `Outcome`.
    """

    __slots__ = ()
    __module__ = StagedTracer.__module__  # by which PennyLane knows an array of JAX's

    @property
    def wires(self) -> qml.wires.Wires:
        """Those that were measured."""
        measured, waiting = capture_cache().get(Outcome, {}), [self]
        found = []
        while waiting:
            if id(value := waiting.pop()) in measured:
                found.append(measured[id(value)][1])
            else:
                waiting += operands_of(value)[::-1]
        return qml.wires.Wires.all_wires(found)

    def __neg__(self) -> Any:
        return _as_outcome(-_number(self))

    def __invert__(self) -> Any:
        return _as_outcome(jnp.logical_not(self))


def _as_outcome(value: Any) -> Any:
    if type(value) is StagedTracer and value.dtype.kind in "bi" and not value.shape:
        value.__class__ = Outcome
    return value


def _number(outcome: Any) -> Any:
    """A plain tracer of an integer. A conversion might give back the outcome itself."""
    return jnp.add(outcome, np.int64(0))


def _define_operators() -> None:
    def counting(apply: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
        return (
            lambda m, x: _as_outcome(apply(_number(m), x)),
            lambda m, x: _as_outcome(apply(x, _number(m))),
        )

    def logical(name: str) -> Callable[[Any, Any], Any]:
        """With a traced integer that is no outcome, as in `m | (bits << 1)`, it stays bitwise."""
        bitwise = getattr(StagedTracer, f"__{name}__")

        def apply(m: Any, x: Any) -> Any:
            if type(x) is StagedTracer and x.dtype != bool:
                return bitwise(m, x)
            return _as_outcome(getattr(jnp, f"logical_{name}")(m, x))

        return apply

    def comparison(plain: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        return lambda m, x: _as_outcome(plain(m, x))

    for name in ("add", "sub", "mul", "mod"):
        forward, reflected = counting(getattr(operator, name))
        setattr(Outcome, f"__{name}__", forward)
        setattr(Outcome, f"__r{name}__", reflected)
    for name in ("and", "or", "xor"):
        setattr(Outcome, f"__{name}__", logical(name))
    for name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
        setattr(Outcome, name, comparison(getattr(StagedTracer, name)))


_define_operators()


def _measure(wires: Any, reset: bool, postselect: int | None, averaged: bool) -> Any:
    wires = qml.wires.Wires(wires)
    if len(wires) != 1:
        raise refusal(f"measure takes one wire, not {len(wires)}", QuantumFunctionError)
    if isinstance(reset, Tracer) or isinstance(postselect, Tracer):
        try_for_value([reset, postselect], "a measurement's reset or postselect is traced")
        raise refusal("The reset and postselect of a measurement must be known when compiling")
    if postselect not in (None, 0, 1):
        raise refusal(f"postselect must be None, 0 or 1, not {postselect!r}", ValueError)
    if not qml.QueuingManager.recording():
        raise refusal("measure can only be used inside a QNode", QuantumFunctionError)
    recorder = active_recorder()
    if recorder is None or not is_staging():
        name = ("" if averaged else ONE_TRAJECTORY) + str(uuid.uuid4())
        return MeasurementValue([MidMeasure(wires, reset, postselect, meas_uid=name)])
    recorder.flush()
    kept = None if postselect is None else int(postselect)
    outcome = primitives.measure(wires[0], bool(reset), kept, averaged, current_line())
    capture_cache().setdefault(Outcome, {})[id(outcome)] = outcome, wires
    return jnp.not_equal(outcome, 0)


def measure(wires: Any, reset: bool = False, postselect: int | None = None) -> Any:
    """Measures one wire in the middle of a circuit, and returns the outcome as a boolean.

    Without shots the QNode follows one random trajectory, so its results are conditional on the
    outcome; use `qml.measure` for the exact average over outcomes. `reset` puts the wire back into
    state 0, and `postselect` keeps only the outcome 0 or 1.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def bell():
    ...     qml.Hadamard(0)
    ...     qml.CNOT([0, 1])
    ...     return qjit.measure(0) == qjit.measure(1)
    >>> bool(bell())
    True
    """
    return _measure(wires, reset, postselect, averaged=False)


def pennylane_measure(wires: Any, reset: bool = False, postselect: int | None = None) -> Any:
    """`qml.measure`, whose outcomes are averaged over where the QNode's results allow it."""
    return _as_outcome(_measure(wires, reset, postselect, averaged=True))


def stage_pauli_measurements() -> None:
    """`qml.pauli_measure` does not ask the active compiler, as `qml.measure` does."""

    def staged(plain: Callable[..., Any]) -> Callable[..., Any]:
        def pauli_measure(pauli_word: str, wires: Any, postselect: int | None = None) -> Any:
            value, recorder = plain(pauli_word, wires, postselect), active_recorder()
            if recorder is None or not is_staging():
                return value
            if postselect not in (None, 0, 1):
                raise refusal(f"postselect must be None, 0 or 1, not {postselect!r}", ValueError)
            recorder.flush()
            outcome = recorder.value_of(value)
            capture_cache().setdefault(Outcome, {})[id(outcome)] = outcome, value.wires
            return _as_outcome(jnp.not_equal(outcome, 0))

        return pauli_measure

    wrap_in_place(qml.pauli_measure, staged)
