"""What the trace back end has kept of a circuit, as PennyLane's operators or resources."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.ops import MidMeasure
from pennylane.resource.resource import resources_from_tape
from pennylane.tape import QuantumScript

from qjit_frontend.quantum.operators.gates import without_scopes
from qjit_frontend.quantum.primitives import End, Start
from qjit_passes.circuit.gates import Gate
from qjit_runtime.backends.trace.reading import Event, Kind, Reading
from qjit_runtime.gates import CHANNEL_NAMES, GATES, decode, decode_word

_ARRAYS = {"matrix": qml.QubitUnitary, "diagonal": qml.DiagonalQubitUnitary, "state": qml.StatePrep}


def _labelled(positions: Sequence[int], labels: Sequence[Hashable]) -> list[Hashable]:
    """Qubits beyond the device's own are work wires, which the compiler has allocated."""
    return [labels[k] if k < len(labels) else f"work{k - len(labels)}" for k in positions]


def _channel(name: str, data: np.ndarray, wires: Sequence[Hashable]) -> Any:
    if name in ("QubitChannel", "QubitDensityMatrix"):
        matrices = data.reshape(-1, 2 ** len(wires), 2 ** len(wires)).copy()
        return getattr(qml, name)([*matrices] if name == "QubitChannel" else matrices[0], wires)
    if name == "PauliError":
        return qml.PauliError("".join("IXYZ"[int(k)] for k in data.real[1:]), data.real[0], wires)
    return getattr(qml, name)(*data.real.tolist(), wires=wires)


def _item(event: Event, labels: Sequence[Hashable]) -> Any:
    name, wires = event.name, _labelled(event.wires, labels)
    if name in GATES:
        return Gate(
            name, tuple(event.words.view(float).tolist()), tuple(wires), *decode(event.header)
        )
    if name in _ARRAYS:
        entries = event.words.view(complex).copy()
        return _ARRAYS[name](
            entries.reshape(2 ** len(wires), -1) if name == "matrix" else entries, wires
        )
    if name in CHANNEL_NAMES:
        return _channel(name, event.words.view(complex), wires)
    if name == "evolve":
        coefficients, masks = np.split(event.words, 2)
        letters = [decode_word(x, z, len(wires)) for x, z in masks.reshape(-1, 2).tolist()]
        words = [
            qml.pauli.PauliWord(dict(zip(wires, word, strict=True))).operation(wires)
            for word in letters
        ]
        return qml.exp(qml.dot(coefficients.view(complex), words))
    if name == "measure":  # the outcome stands as a postselection, which replays it
        reset, outcome = event.header[5:7]
        return MidMeasure(qml.wires.Wires(wires), bool(reset), None if outcome < 0 else outcome)
    return {"control": Start(wires, event.words), "adjoint": Start(), "end": End(False)}[name]


def operations_in(reading: Reading, labels: Sequence[Hashable]) -> list[Any]:
    return without_scopes(_item(event, labels) for event in reading.events())


def _example(kind: Kind) -> tuple[Any, int]:
    """An operator that has the name of all those of a kind, and their number of wires."""

    def values(of: Kind, count: int) -> tuple[bool, ...]:
        return (not of.has_false_control, *[True] * count)[:count]

    size, scope = kind.wires + kind.controls, kind.scope
    items: list[Any]
    if gate := GATES.get(kind.name):
        word, controls = "Z" * kind.wires * gate.has_word, values(kind, kind.controls)
        angles = (0.0,) * gate.parameters
        items = [Gate(kind.name, angles, tuple(range(size)), controls, kind.is_inverted, word)]
    elif kind.name in _ARRAYS:
        entries = {"matrix": np.eye(2), "diagonal": np.ones(2), "state": np.eye(2)[0]}[kind.name]
        items = [_ARRAYS[kind.name](entries, [0])]
    elif kind.name == "evolve":
        items = [qml.exp(qml.X(0))]
    else:
        items = [MidMeasure(qml.wires.Wires(0))]
    while scope is not None:
        start = Start(range(size, size + scope.wires), values(scope, scope.wires))
        items = [Start() if scope.name == "adjoint" else start, *items, End(False)]
        size, scope = size + scope.wires, scope.scope
    return without_scopes(items)[0], size


def name_and_size(kind: Kind) -> tuple[str, int]:
    """As `qml.specs` would give them."""
    if kind.name in CHANNEL_NAMES:
        return kind.name, kind.wires
    op, size = _example(kind)
    return next(iter(resources_from_tape(QuantumScript([op]), False).gate_types)), size


def resources_in(
    reading: Reading, labels: Sequence[Hashable], ending: QuantumScript, has_depth: bool
) -> Any:
    """What `qml.specs` would count. `ending` has the measurements."""
    types: Counter[str] = Counter()
    sizes: Counter[int] = Counter()
    for kind, count in reading.counts():
        name, size = name_and_size(kind)
        types[name] += count
        sizes[size] += count
    used = ending.copy(operations=[qml.Identity(_labelled(reading.wires, labels))])
    depth = reading.depth if has_depth else None
    return replace(
        resources_from_tape(used, False),
        gate_types=dict(types),
        gate_sizes=dict(sizes),
        depth=depth,
    )
