"""Measurements that users define, by their `process_state` or `process_samples`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pennylane.measurements import SampleMeasurement, StateMeasurement
from pennylane.wires import Wires

from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.blame import culprits
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import capturing
from qjit_passes.ir.attributes import Line


def source_of(measurement: Any, has_shots: bool, line: Line | None) -> str:
    """The kind of measurement, on all the wires, of which it is a function."""
    takes_samples = isinstance(measurement, SampleMeasurement)
    if takes_samples and (has_shots or not isinstance(measurement, StateMeasurement)):
        return "sample"
    if isinstance(measurement, StateMeasurement):
        return "state"
    message = "is neither a StateMeasurement nor a SampleMeasurement"
    raise refusal(f"The measurement {type(measurement).__name__} {message}", line=line)


def processed(measurement: Any, kind: str, value: Any, wires: Sequence[Any]) -> Any:
    """Its result for a state or for samples. What cannot be traced, Python does at run time."""
    method = measurement.process_state if kind == "state" else measurement.process_samples

    def process(value: Any) -> Any:
        with own_queues():
            return method(value, Wires(wires))

    try:
        return jax.tree.map(jnp.asarray, process(value))
    except Exception as error:
        if tracers_in(measurement) or not culprits(error):
            raise

    def in_python(value: Any) -> Any:
        return jax.tree.map(np.asarray, process(np.asarray(value)))

    with capturing(False), jax.ensure_compile_time_eval():
        model = in_python(np.eye(1, value.size, dtype=value.dtype).reshape(value.shape))
    return jax.pure_callback(in_python, model, value)
