"""Rules for matrices, states, and operators that are made of other operators."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.core import Tracer
from pennylane.allocation import Allocate, Deallocate
from pennylane.ops.op_math import Adjoint, Controlled, Prod
from pennylane.tape import QuantumScript

from qjit_frontend.quantum.operators.expansion import Expander, expands
from qjit_frontend.quantum.primitives import (
    Qubit,
    Start,
    allocation_p,
    as_array,
    measure,
    positions,
)


@expands(qml.Barrier, qml.WireCut, qml.Snapshot)
def _marker(out: Expander, op: Any) -> None:
    """These leave the state as it is."""


@expands(QuantumScript)
def _tape(out: Expander, tape: Any) -> None:
    out.apply(*tape.operations)


@expands(qml.GlobalPhase)
def _global_phase(out: Expander, op: Any) -> None:
    """Of a subclass or a complex angle, which PennyLane's empty decomposition would drop."""
    out.gate("GlobalPhase", (), out.real(op.data[0], op.name))


@expands(qml.QubitUnitary)
def _unitary(out: Expander, op: Any) -> None:
    out.matrix(op.data[0], op.wires, op.name)


@expands(qml.DiagonalQubitUnitary)
def _diagonal(out: Expander, op: Any) -> None:
    out.matrix(op.data[0], op.wires, op.name, diagonal=True)


@expands(qml.SpecialUnitary, qml.BlockEncode)
def _by_matrix(out: Expander, op: Any) -> None:
    out.matrix(out.own_row(op).matrix(), op.wires, op.name)


@expands(qml.PCPhase)
def _projector_controlled_phase(out: Expander, op: Any) -> None:
    inside, size = op.hyperparameters["dimension"]
    angle = out.unbatched(op.data[0], 0, op.name)
    phases = qml.math.exp(1j * angle * np.where(np.arange(size) < inside, 1, -1))
    out.matrix(phases, op.wires, op.name, diagonal=True)


@expands(qml.StatePrep)
def _state(out: Expander, op: Any) -> None:
    state = op.data[0]
    out.prepare(state.toarray()[0] if hasattr(state, "toarray") else state, op.wires, op.name)


@expands(qml.MottonenStatePreparation)
def _mottonen(out: Expander, op: Any) -> None:
    """Its circuit depends only on the direction of the vector, and so must its derivative."""
    state = out.unbatched(as_array(op.data[0], np.complex128), 1, op.name)
    norm = qml.math.linalg.norm(state)
    out.check(~(abs(norm - 1) > 1e-3), f"{op.name} needs a state of norm 1")
    out.prepare(state / norm, op.wires, op.name)


@expands(qml.BasisState)
def _basis_state(out: Expander, op: Any) -> None:
    bits = out.unbatched(as_array(op.data[0], np.int64), 1, op.name)
    if not isinstance(bits, Tracer):
        for wire, bit in zip(op.wires, bits, strict=True):
            out.gate("PauliX" if bit else "Identity", [wire])
        return

    def set_bit(bit: Any, place: Any) -> None:
        out.when(bit == 1, lambda: out.gate("PauliX", [Qubit(place)]))

    out.check(jnp.all((bits == 0) | (bits == 1)), f"{op.name} needs a state of zeros and ones")
    out.for_each(set_bit, bits, positions(op.wires, op.name, out.line))


@dataclass(eq=False)
class Postselection:
    """What a `Projector` means when it is applied as a gate."""

    wires: tuple[Any, ...]
    bits: Any


@expands(Postselection)
def _postselection(out: Expander, op: Postselection) -> None:
    if isinstance(op.bits, Tracer) or len(op.bits) != len(op.wires):
        raise out.refusal("As a gate, a Projector needs a basis state that is known when compiling")
    out.flush()
    for wire, bit in zip(op.wires, op.bits, strict=True):
        measure(wire, False, int(bit), True, out.line)


@expands(Allocate, Deallocate)
def _allocation(out: Expander, op: Any) -> None:
    out.flush()
    allocation_p.bind(wires=op.wires.labels, line=out.line, **op.hyperparameters)


@expands(Adjoint)
def _adjoint(out: Expander, op: Any) -> None:
    with out.inside(Start()):
        out.apply(op.base)


@expands(Controlled)
def _controlled(out: Expander, op: Any) -> None:
    with out.inside(Start(op.control_wires, op.control_values)):
        out.apply(op.base)


@expands(Prod)
def _product(out: Expander, op: Any) -> None:
    out.apply(*reversed(op.operands))
