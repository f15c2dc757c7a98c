"""What the choice of a method depends on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import Shots

from qjit_frontend.compat.pennylane import is_applied
from qjit_frontend.quantum.lowering.limits import has_traced_angle, why_not_clifford
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.operators.channels import NOISE, is_pauli_channel
from qjit_frontend.quantum.operators.gates import as_gate
from qjit_frontend.quantum.primitives import End, Entry, Start, entries_of
from qjit_frontend.quantum.qnode.devices import DeviceKind
from qjit_frontend.tracing.source import refusal
from qjit_passes.circuit.gates import Gate

_CLIFFORD_TEMPLATES = (qml.BasisState, qml.Barrier, qml.Permute, qml.WireCut)


@dataclass
class Survey:
    kind: DeviceKind
    qubits: int
    steps: Sequence[Any]
    channels: Sequence[Entry]
    is_noisy: bool
    requests: Sequence[Request]
    shots: Shots
    measures: int
    follows_one_trajectory: bool
    can_use_frames: bool
    """Whether all the shots can be found from one run."""
    is_folded: bool
    is_split: bool
    has_differences: bool
    """Whether the user has asked for finite differences."""
    is_single: bool
    truncation: tuple[int, float]
    not_clifford: str | None
    """What an earlier attempt at the stabiliser method has met."""


def channels_in(steps: Sequence[Any], is_folded: bool) -> list[Entry]:
    found, depth = [], 0
    for entry in entries_of(steps):
        item = base = entry.item
        depth += isinstance(item, Start) - isinstance(item, End)
        while isinstance(base, qml.ops.Adjoint | qml.ops.Controlled):
            base = base.base
        if isinstance(base, NOISE):
            found.append(entry)
            if (depth or base is not item) and not is_folded:
                message = f"{base.name} is not unitary, so it cannot be in ctrl or adjoint"
                raise refusal(message, DeviceError, entry.line)
    return found


def first_not_clifford(
    steps: Sequence[Any], is_hopeful: bool, takes_traced_angles: bool
) -> str | None:
    """If it `is_hopeful`, an operator that is no gate is taken to expand to Clifford gates."""
    for entry in entries_of(steps):
        item = entry.item
        if not is_applied(item) or isinstance(item, (End, *_CLIFFORD_TEMPLATES)):
            continue
        if gate := item if type(item) is Gate else as_gate(item):
            reason = why_not_clifford(gate)
            if has_traced_angle(gate) and not takes_traced_angles:
                reason = f"the angle of {gate.name} is not known when compiling"
        elif isinstance(item, Start):
            reason = "what is in qml.ctrl is not a Clifford gate" if item.wires else None
        elif isinstance(item, NOISE):
            reason = None if is_pauli_channel(item) else f"{item.name} is no Pauli channel"
        else:
            reason = (
                None
                if is_hopeful
                else f"{getattr(item, 'name', 'a projector')} may not be Clifford"
            )
        if reason:
            return f"{reason} ({entry.line})" if entry.line else reason
    return None
