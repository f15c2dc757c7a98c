"""Chooses how a circuit is simulated: the cheapest of the exact methods that can run it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import pennylane as qml
from jax.core import Tracer
from pennylane.exceptions import DeviceError
from pennylane.measurements import Shots

from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.operators.channels import NOISE
from qjit_frontend.quantum.primitives import End, Entry, Method, Start, entries_of
from qjit_frontend.tracing.source import refusal
from qjit_runtime.errors import CompileError
from qjit_runtime.process import memory_limit
from qjit_runtime.sizes import readable

FORCED: ContextVar[Method | None] = ContextVar("forced_method", default=None)

_BY_SHOTS = {"sample", "counts", "probs", "expval", "var", "value"}


class DeviceKind(NamedTuple):
    methods: Sequence[Method]
    takes_noise: bool = False
    is_mixed: bool = False
    """Whether its state is a density matrix even without noise."""
    is_replaceable: bool = False
    """Whether `qjit.qubit` takes the same tapes, and gives the same results."""


_EXACT = [Method.STATE_VECTOR, Method.DENSITY_MATRIX, Method.TRAJECTORIES]
_PURE = DeviceKind(_EXACT, is_replaceable=True)

# By exact class: a subclass, such as a transform makes of a device, may do anything.
_DEVICES = {
    "qjit.device.QjitQubit": _PURE._replace(takes_noise=True),
    "pennylane.devices.default_qubit.DefaultQubit": _PURE,
    "pennylane_lightning.lightning_qubit.lightning_qubit.LightningQubit": _PURE,
    "pennylane.devices.default_mixed.DefaultMixed": DeviceKind(_EXACT, True, is_mixed=True),
    "pennylane.devices.null_qubit.NullQubit": DeviceKind([]),
}


def kind_of(device: Any) -> DeviceKind | None:
    """None for a device that only its own code can stand for."""
    return _DEVICES.get(f"{type(device).__module__}.{type(device).__qualname__}")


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


@dataclass
class Survey:
    """What the choice depends on."""

    qubits: int
    channels: Sequence[Entry]
    is_noisy: bool
    requests: Sequence[Request]
    shots: Shots
    measures: int
    follows_one_trajectory: bool
    is_folded: bool
    is_split: bool


def _too_large(size: int) -> str | None:
    return (
        f"it needs {readable(size)}, and there are {readable(memory_limit())}"
        if size > memory_limit()
        else None
    )


def _state_vector(circuit: Survey) -> float | str:
    return "the circuit has noise" if circuit.is_noisy else 2.0 ** min(circuit.qubits, 500)


def _density_matrix(circuit: Survey) -> float | str:
    if circuit.is_split:
        return "it cannot be split over ranks"
    branches, shots = 2 ** min(circuit.measures, 60), circuit.shots.total_shots
    if isinstance(shots, int):
        branches = min(branches, shots)
    return _too_large(16 * 4**circuit.qubits) or 1.5 * branches * 4.0**circuit.qubits


def _trajectories(circuit: Survey) -> float | str:
    if kinds := [r.kind for r in circuit.requests if r.kind not in _BY_SHOTS]:
        return f"they cannot give {kinds[0]}"
    if any(isinstance(entry.item, qml.QubitDensityMatrix) for entry in circuit.channels):
        return "they cannot start from QubitDensityMatrix"
    if (circuit.follows_one_trajectory and circuit.shots) or circuit.is_folded:
        return "they cannot be folded, or follow single-branch statistics"
    if not circuit.shots:
        return "they need shots, which qml.set_shots gives"
    shots = circuit.shots.total_shots
    runs = 2.0**14 if isinstance(shots, Tracer) else shots
    return (
        _too_large(16 * 2**circuit.qubits * (not circuit.is_split))
        or 1.5 * (runs + 1) * 2.0**circuit.qubits
    )


_COSTS: dict[Method, Callable[[Survey], float | str]] = {
    Method.STATE_VECTOR: _state_vector,
    Method.DENSITY_MATRIX: _density_matrix,
    Method.TRAJECTORIES: _trajectories,
}
"""About how many amplitudes each gate updates, or else why the method cannot run a circuit."""


def choose_method(kind: DeviceKind, circuit: Survey) -> Method:
    if (circuit.channels and not kind.takes_noise) or not kind.methods:
        return Method.STATE_VECTOR  # for which a channel is refused by name
    forced = FORCED.get()
    costs = {method: _COSTS[method](circuit) for method in ([forced] if forced else kind.methods)}
    if possible := {method: cost for method, cost in costs.items() if not isinstance(cost, str)}:
        return min(possible, key=possible.__getitem__)
    reasons = "".join(f"\n  {method.value}: {reason}" for method, reason in costs.items())
    message = f"No method can simulate this circuit of {circuit.qubits:,} qubits:{reasons}"
    raise refusal(message, MemoryError if " and there are " in reasons else CompileError)
