"""The matrix of an operator whose definition cannot be traced, made by Python at run time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.quantum.tracer_substitution import as_number, map_tracers, tracers_in

_STEP = 2.0**-8
_CENTRAL_DIFFERENCE = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}


def host_matrix(op: Any) -> Any:
    """If its parameters are real scalars it has a derivative, by differences of sixth order."""
    tracers = tracers_in(op)
    result = jax.ShapeDtypeStruct((2 ** len(op.wires),) * 2, np.complex128)

    def in_python(*arrays: Any) -> np.ndarray:
        given = dict(zip(map(id, tracers), map(as_number, arrays), strict=True))
        with own_queues():
            known = map_tracers(lambda tracer: given[id(tracer)], op)
            return np.asarray(qml.matrix(known, wire_order=known.wires), np.complex128)

    def matrix(*values: Any) -> Any:
        return jax.pure_callback(in_python, result, *values)

    varied = [i for i, tracer in enumerate(tracers) if tracer.dtype.kind in "fc"]
    if any(tracers[i].shape or tracers[i].dtype != np.float64 for i in varied):
        return matrix(*tracers)
    smooth = jax.custom_jvp(matrix)

    @smooth.defjvp
    def derivative(values: Any, tangents: Any) -> tuple[Any, Any]:
        def moved(i: int, steps: int) -> Any:
            return smooth(*values[:i], values[i] + steps * _STEP, *values[i + 1 :])

        change = jnp.zeros(result.shape, result.dtype)
        for i in varied:
            for k, weight in _CENTRAL_DIFFERENCE.items():
                change += (moved(i, k) - moved(i, -k)) * (weight / _STEP * tangents[i])
        return smooth(*values), change

    return smooth(*tracers)
