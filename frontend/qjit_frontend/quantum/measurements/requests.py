"""What a QNode is asked to return, without PennyLane's classes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from pennylane import measurements as mp
from pennylane.operation import Operator
from pennylane.ops import MeasurementValue, SymbolicOp
from pennylane.ops.qubit.observables import BasisStateProjector

from qjit_frontend.compat.jax import maker_of, operands_of
from qjit_frontend.compat.pennylane import dtype_asked_of
from qjit_frontend.quantum.measurements.custom import source_of
from qjit_frontend.quantum.operators.observables import Observable, split_observable
from qjit_frontend.quantum.primitives import check
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.source import refusal
from qjit_passes.ir.attributes import Line

_KINDS: dict[type, str] = {
    mp.ExpectationMP: "expval",
    mp.VarianceMP: "var",
    mp.ProbabilityMP: "probs",
    mp.SampleMP: "sample",
    mp.CountsMP: "counts",
    mp.StateMP: "state",
    mp.DensityMatrixMP: "density_matrix",
    mp.PurityMP: "purity",
    mp.VnEntropyMP: "vn_entropy",
    mp.MutualInfoMP: "mutual_info",
    mp.ClassicalShadowMP: "classical_shadow",
    mp.ShadowExpvalMP: "shadow_expval",
}

_LOGICAL = ("eq", "lt", "le", "gt", "ge", "and", "or", "xor", "not")


@dataclass(eq=False)
class Request:
    kind: str
    """PennyLane's name of the measurement, or "value" for a classical result."""
    line: Line | None
    wires: tuple[Any, ...] = ()
    """Empty for all the device's wires, unless there is an observable or a value."""
    observable: Observable | None = None
    operator: Any = None
    """The observable as it was written, where its eigenbasis may be needed."""
    value: Any = None
    """A classical result, or what mid-circuit measurements gave: a number or a vector of bits."""
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_of_wires(self) -> bool:
        return self.observable is None and self.value is None

    @property
    def is_of_all_wires(self) -> bool:
        """Planning gives it their labels, unless their number is known only at run time."""
        return self.is_of_wires and not self.wires


def _outcomes(values: Any, value_of: Callable[[Any], Any]) -> Any:
    if isinstance(values, list):
        return jnp.stack([jnp.asarray(value_of(value), np.int64) for value in values])
    value = jnp.asarray(value_of(values))
    if value.ndim > 1:
        raise refusal(f"Cannot measure a value of shape {value.shape}", ValueError)
    return value


def _is_comparison(value: Any) -> bool:
    """An outcome itself is a bool here too, but an integer to PennyLane."""
    name = maker.primitive.name if (maker := maker_of(value)) else ""
    if name == "ne" and (source := maker_of(operands_of(value)[0])):
        return source.primitive.name != "measure"
    return value.dtype == bool and name in _LOGICAL


def _check_projectors(op: Any, line: Line | None) -> None:
    """PennyLane checks only a basis state that is not traced."""
    if isinstance(op, BasisStateProjector) and tracers_in(op.data):
        bits = jnp.asarray(op.data[0])
        check(jnp.all((bits == 0) | (bits == 1)), "Projector needs a state of zeros and ones", line)
    elif op.pauli_rep is None:
        for part in [op.base] if isinstance(op, SymbolicOp) else getattr(op, "operands", ()):
            _check_projectors(part, line)


def describe(
    result: Any, line: Line | None, value_of: Callable[[Any], Any], has_shots: bool
) -> Request:
    """The request for one leaf of what a quantum function returned."""
    if isinstance(result, Operator):
        raise refusal(f"A QNode cannot return {result.name} itself; measure it", TypeError, line)
    if not isinstance(result, mp.MeasurementProcess):
        value = value_of(result)
        return Request(
            "value", line, value=value if isinstance(value, Tracer) else jnp.asarray(value)
        )
    kind = _KINDS.get(type(result))
    if kind is None:
        return Request(source_of(result, has_shots, line), line, options={"custom": result})

    options = {
        name: getattr(result, name, None) for name in ("log_base", "seed", "k", "all_outcomes")
    }
    request = Request(kind, line, options=options | {"dtype": dtype_asked_of(result)})
    outcomes = result.obs if result.mv is None else result.mv
    if outcomes is not None and not isinstance(outcomes, Operator):
        request.value = _outcomes(outcomes, value_of)
        request.options["is_comparison"] = _is_comparison(request.value)
        if isinstance(outcomes, MeasurementValue) and len(outcomes.measurements) <= 10:
            request.options["levels"] = tuple(np.unique(result.eigvals()))
        return request
    if kind == "shadow_expval":
        is_list = isinstance(result.H, list | tuple)
        request.options["observables"] = [
            *map(split_observable, result.H if is_list else [result.H])
        ]
    request.wires = result.wires.labels
    if kind == "mutual_info":
        request.options["first"] = len(result.raw_wires[0])
    if result.obs is not None:
        _check_projectors(result.obs, line)
        request.observable = split_observable(result.obs)
        request.operator = None if kind == "expval" else result.obs
    else:
        request.options["eigvals"] = result.eigvals()
        if kind in ("expval", "var") and request.options["eigvals"] is None:
            message = f"{kind} has no observable; a compiled branch or loop cannot return one"
            raise refusal(message, ValueError, line)
    return request
