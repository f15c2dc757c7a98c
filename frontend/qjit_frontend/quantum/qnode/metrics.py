"""The full metric tensor of a circuit, from the derivatives of its state.

PennyLane's transforms make a circuit for each pair of parameters. This takes a run for each one.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from pennylane.allocation import Allocate
from pennylane.measurements import Shots

from qjit_frontend.quantum.capture.recording import record_tape
from qjit_frontend.quantum.operators.channels import NOISE
from qjit_frontend.quantum.qnode.routes import is_replaceable
from qjit_frontend.quantum.qnode.transforms import transform_name
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.specialisation import Obstacle
from qjit_frontend.tracing.state import converted
from qjit_runtime.process import memory_limit

_FACTORS = {"metric_tensor": 1, "adjoint_metric_tensor": 1, "quantum_fisher": 4}
_EXPANSIONS = ("_expand_metric_tensor", "_expand_trainable_multipar")
_NOT_UNITARY = (*NOISE, qml.ops.MidMeasure, qml.ops.Conditional, qml.Projector, Allocate)
_ARRAYS = (jax.Array, np.ndarray, float)


def _is_full_metric(qnode: qml.QNode) -> bool:
    transforms = [x for x in qnode.compile_pipeline if transform_name(x) not in _EXPANSIONS]
    if len(transforms) != 1 or transform_name(last := transforms[0]) not in _FACTORS:
        return False
    chooses = last.args or any(last.kwargs.get(key) is not None for key in ("approx", "argnum"))
    return not chooses and bool(last.kwargs.get("hybrid", True))


def metric_from_tangents(
    qnode: qml.QNode, function: Callable[[], Any], shots: Shots, args: Any, kwargs: Any
) -> Any:
    """What a QNode gives whose only transform is such a metric. None for any other."""
    if shots or not (is_replaceable(qnode.device) and _is_full_metric(qnode)):
        return None
    last = qnode.compile_pipeline[-1]
    argnums = np.atleast_1d(last.kwargs.get("argnums", 0)).tolist()
    if not all(i < len(args) and isinstance(args[i], _ARRAYS) for i in argnums):
        return None
    if isinstance(recorded := record_tape(function, shots), Obstacle):
        return None
    tape, count = recorded[0], sum(np.size(args[i]) for i in argnums)
    is_plain = not any(isinstance(op, _NOT_UNITARY) for op in tape.operations)
    if (
        not is_plain
        or tape.batch_size
        or tracers_in(tape.wires)
        or 64 * count << len(tape.wires) > memory_limit()
    ):
        return None

    @qml.qnode(qml.device("qjit.qubit", wires=tape.wires))
    def amplitudes(*varied: Any) -> Any:
        given = dict(enumerate(args)) | dict(zip(argnums, varied, strict=True))
        converted(qnode.func)(*given.values(), **kwargs)
        return qml.state()

    def block(state: Any, changes: Any) -> Any:
        rows = changes.reshape(len(state), -1)
        along = state.conj() @ rows
        metric = rows.conj().T @ rows - jnp.outer(along.conj(), along)
        return _FACTORS[transform_name(last)] * metric.real.reshape(changes.shape[1:] * 2)

    varied = [jnp.asarray(args[i], float) for i in argnums]
    changes, state = jax.jacfwd(lambda *x: (amplitudes(*x),) * 2, range(len(varied)), has_aux=True)(
        *varied
    )
    blocks = tuple(block(state, x) for x in changes)
    return blocks if len(blocks) > 1 else blocks[0]
