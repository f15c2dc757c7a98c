"""The devices whose circuits run on our back ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qjit_frontend.quantum.primitives import Method


class DeviceKind(NamedTuple):
    methods: Sequence[Method]
    takes_noise: bool = False
    is_mixed: bool = False
    """Whether its state is a density matrix even without noise."""
    is_replaceable: bool = False
    """Whether `qjit.qubit` takes the same tapes, and gives the same results."""
    falls_back: bool = False
    """Whether its own code is called for a circuit that our back ends refuse."""
    is_clifford: bool = False
    grows: bool = False
    """Whether, given no wires, it has all those up to the highest that a run-time label names."""


_EXACT = [Method.STATE_VECTOR, Method.DENSITY_MATRIX, Method.TRAJECTORIES, Method.STABILISER]
_PURE = DeviceKind(_EXACT, is_replaceable=True)

# By exact class: a subclass, such as a transform makes of a device, may do anything.
_DEVICES = {
    "qjit.device.QjitQubit": _PURE._replace(takes_noise=True, grows=True),
    "pennylane.devices.default_qubit.DefaultQubit": _PURE,
    "pennylane_lightning.lightning_qubit.lightning_qubit.LightningQubit": _PURE._replace(
        grows=True
    ),
    "pennylane.devices.default_mixed.DefaultMixed": DeviceKind(_EXACT, True, is_mixed=True),
    "pennylane.devices.default_clifford.DefaultClifford": DeviceKind(
        _EXACT, True, falls_back=True, is_clifford=True
    ),
    "pennylane.devices.default_tensor.DefaultTensor": DeviceKind(
        [Method.STATE_VECTOR, Method.STABILISER, Method.MPS], falls_back=True
    ),
    "pennylane.devices.null_qubit.NullQubit": DeviceKind([], falls_back=True),
}


def kind_of(device: Any) -> DeviceKind | None:
    """None for a device that only its own code can stand for."""
    return _DEVICES.get(f"{type(device).__module__}.{type(device).__qualname__}")
