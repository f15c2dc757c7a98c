"""Rules for the powers of operators.

In PennyLane a fractional power is the principal root of the matrix, unless a parameter is
trainable: then it is the base's own `pow`, which scales an angle even once that has wrapped round.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.core import Tracer
from pennylane.exceptions import PowUndefinedError
from pennylane.ops.op_math import Adjoint, Controlled, Exp, Pow

from qjit_frontend.quantum.operators.expansion import (
    Expander,
    expands,
    is_complex_variable,
    matrix_of,
)
from qjit_frontend.quantum.primitives import Start, as_array
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.blame import NEEDS_CONCRETE_VALUE
from qjit_runtime.gates import GATES, OPERATORS

# The eigenvalues of these are 1 and exp(+-i * rate * angle).
_RATES: dict[type, float] = {
    **{getattr(qml, name): GATES[name].rate for name in OPERATORS},
    **dict.fromkeys((qml.U1, qml.PCPhase, qml.FermionicSWAP), 1),
    **dict.fromkeys((qml.CPhaseShift00, qml.CPhaseShift01, qml.CPhaseShift10), 1),
}


def _by_its_own_rule(out: Expander, op: Any) -> bool:
    if isinstance(op.base, Controlled) and isinstance(op.base.base, Exp):  # its `pow` would fail
        with out.inside(Start(op.base.control_wires, op.base.control_values)):
            out.apply(op.base.base.pow(op.z))
        return True
    try:
        parts = op.base.pow(op.z)
    except (PowUndefinedError, *NEEDS_CONCRETE_VALUE):
        return False
    out.apply(*(parts if isinstance(parts, list | tuple) else [parts]))  # `Exp` gives no list
    return True


@expands(Pow)
def _power(out: Expander, op: Any) -> None:
    z = op.z
    if z.dtype.kind in "iu" if isinstance(z, Tracer) else np.all(np.round(z) == z):
        if not _by_its_own_rule(out, op):
            _whole_power(out, op)
    elif getattr(op, "has_trainable_base", False) and _by_its_own_rule(out, op):
        return
    elif not op.has_matrix:
        out.decompose(op)
    elif tracers_in((op.data, z)) or tracers_in(op.wires):
        _principal_power(out, op.base, out.unbatched(as_array(z, np.float64), 0, op.name))
    else:
        out.matrix(op.matrix(), op.wires, op.name)


def _whole_power(out: Expander, op: Any) -> None:
    z, base = op.z, op.base
    is_large = not isinstance(z, Tracer) and np.ndim(z) == 0 and abs(z) >= 4 ** len(op.wires) * 4
    if is_large and base.has_matrix and len(op.wires) <= 8:  # repeated squaring is less work
        matrix = out.unbatched(base.matrix(wire_order=op.wires), 2, op.name)
        out.matrix(qml.math.linalg.matrix_power(matrix, int(z)), op.wires, op.name)
        return
    count = out.unbatched(as_array(z, np.int64), 0, op.name)
    out.when(count > 0, lambda: out.repeat(count, lambda: out.apply(base)))
    out.when(count < 0, lambda: out.repeat(-count, lambda: out.apply(Adjoint(base))))


def _principal_power(out: Expander, base: Any, z: Any) -> None:
    """By forms that have a derivative where there are any, which eigenvectors have not."""
    rotation = base.base if isinstance(base, Adjoint) else base
    if isinstance(base, Controlled):
        with out.inside(Start(base.control_wires, base.control_values)):
            _principal_power(out, base.base, z)
    elif (rate := _RATES.get(type(rotation))) and not is_complex_variable(rotation.data[0]):
        phase = rate * out.unbatched(out.real(rotation.data[0], base.name), 0, base.name)
        angle = jnp.arctan2(jnp.sin(phase), jnp.cos(phase)) * z / rate
        angle = angle if rotation is base else -angle
        out.apply(qml.ops.functions.bind_new_parameters(rotation, [angle]))
    elif isinstance(base, qml.DiagonalQubitUnitary):
        diagonal = out.unbatched(as_array(base.data[0], np.complex128), 1, base.name)
        out.matrix(diagonal**z, base.wires, base.name, diagonal=True)
    else:
        is_exponential = isinstance(base, Exp) and not tracers_in(base.base.data)
        matrix = as_array(matrix_of(base.base if is_exponential else base), np.complex128)
        matrix = out.unbatched(matrix, 2, base.name)
        numbers = jnp if isinstance(matrix, Tracer) else np
        values, vectors = numbers.linalg.eig(matrix)
        if is_exponential:
            values = jnp.exp(out.unbatched(base.coeff, 0, base.name) * values)
        # Rounding must not carry an eigenvalue of -1 across the branch cut.
        is_on_cut = (abs(values.imag) < 1e-14) & (values.real < 0)
        powers = jnp.where(is_on_cut, (-values) ** z * jnp.exp(1j * np.pi * z), values**z)
        out.matrix((vectors * powers) @ numbers.linalg.inv(vectors), base.wires, base.name)
