"""Rules for the templates that the simulator has a single op for."""

from typing import Any

import numpy as np
import pennylane as qml

from qjit_frontend.quantum.operators.expansion import Expander, expands, is_complex_variable
from qjit_frontend.quantum.primitives import TARGET, Method, Start
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_passes.circuit.gates import Gate
from qjit_runtime.gates import WIDEST_MASK

_FEWEST_REFLECTED = 5  # on fewer wires the gates are fused with their neighbours


def _is_hidden() -> bool:
    return not TARGET.get().shows_parts and TARGET.get().method is not Method.STABILISER


@expands(qml.FlipSign)
def _flip_sign(out: Expander, op: Any) -> None:
    """A controlled Z keeps a real state real, as a phase of pi does not."""
    values = list(op.hyperparameters["arr_bin"])
    if not _is_hidden() or len(values) > WIDEST_MASK or tracers_in(values):
        with out.inside(Start(op.wires, values)):
            out.gate("GlobalPhase", (), np.pi)
        return
    bits = dict(zip(op.wires, map(bool, values), strict=True))
    target = max(bits, key=bits.__getitem__)
    flips = [] if bits.pop(target) else [Gate("PauliX", (), (target,))]
    out.apply(*flips, Gate("PauliZ", (), (*bits, target), (*bits.values(),)), *flips)


@expands(qml.GroverOperator)
def _grover(out: Expander, op: Any) -> None:
    target = TARGET.get()
    is_vector = target.method in (Method.STATE_VECTOR, Method.TRAJECTORIES) and not target.is_split
    if _is_hidden() and is_vector and len(op.wires) >= _FEWEST_REFLECTED:
        out.gate("ReflectionAboutMean", op.wires)
    else:
        out.decompose(op)


@expands(qml.FermionicSingleExcitation, qml.FermionicDoubleExcitation)
def _fermionic_excitation(out: Expander, op: Any) -> None:
    angle = out.real(op.data[0], op.name)
    if not _is_hidden() or is_complex_variable(angle):
        out.decompose(op)
        return
    strings = [*op.hyperparameters.values()] or [op.wires]
    ends = [wire for string in strings for wire in (string[0], string[-1])]
    between = [wire for string in strings for wire in string.labels[1:-1]]
    name = "SignedDoubleExcitation" if len(ends) == 4 else "SignedSingleExcitation"
    out.gate(name, ends + between, angle)
