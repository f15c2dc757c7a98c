"""A tape's operators as a script for a back end, by the rules that compiled circuits follow."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.allocation import Allocate

from qjit_frontend.quantum.operators.channels import NOISE
from qjit_frontend.quantum.operators.expansion import Expander, preparation
from qjit_frontend.quantum.operators.gates import as_gate
from qjit_frontend.quantum.operators.observables import Word, word_masks
from qjit_frontend.quantum.primitives import End, Entry, Start
from qjit_passes.circuit.gates import Gate
from qjit_runtime.backends.interface import SHAPES
from qjit_runtime.backends.script import SITE, Jet, Script
from qjit_runtime.gates import encode

DYNAMIC = (qml.ops.MidMeasure, qml.ops.PauliMeasure, qml.ops.Conditional, qml.Projector, Allocate)
COMPILED = (*DYNAMIC, *NOISE, qml.pulse.ParametrizedEvolution)


class NeedsCompiling(Exception):
    """A circuit cannot be listed beforehand, as when its outcomes may steer it."""


@lru_cache(maxsize=4096)
def _header(name: str, wires: int, controls: Any, adjoint: bool, word: str) -> list[int]:
    targets = wires - len(controls)
    return encode(name, wires=targets, controls=controls, adjoint=adjoint, word=word, site=SITE)


class Listing(Expander):
    """Gives a qubit to each of `labels`, and to any other wire when it is first used."""

    def __init__(self, labels: Iterable[Hashable]) -> None:
        super().__init__(None)
        self.script = Script()
        self.places = {label: k for k, label in enumerate(labels)}
        self.varied: list[int] = []
        """How many real parameters each of the active calls has."""
        self.readouts: list[int] = []
        """How many active calls come before each readout."""
        self._touched: set[int] = set()
        self._depth = self._parameters = 0
        self._is_varying = False

    def positions(self, wires: Iterable[Hashable]) -> list[int]:
        places = self.places
        return [places.setdefault(wire, len(places)) for wire in wires]

    def apply(self, *ops: Any) -> None:
        for op in ops:
            if gate := (op if type(op) is Gate else as_gate(op)):
                self._pending.append(Entry(gate, None))
                self._parameters += len(gate.parameters)
            elif isinstance(op, COMPILED):
                raise NeedsCompiling
            else:
                super().apply(op)

    def apply_varied(self, op: Any) -> int:
        """For a gate, or an operator that is one array. Gives its first parameter's number."""
        if not as_gate(op):
            self.flush()
        first, self._is_varying = self._parameters, True
        self.apply(op)
        self._is_varying = False
        return first

    def unbatched(self, value: Any, rank: int, what: str) -> Any:
        if np.ndim(value) > rank:  # it broadcasts without saying so
            raise NeedsCompiling
        return value

    def flush(self) -> None:
        gates, self._pending = [entry.item for entry in self._pending], []
        if not gates:
            return
        headers = [_header(gate.name, len(gate.wires), *gate[3:6]) for gate in gates]
        wires = self.positions(wire for gate in gates for wire in gate.wires)
        given = [x for gate in gates for x in gate.parameters]
        numbers = np.array(
            [x if type(x) is float else self.unbatched(x, 0, "") for x in given], float
        )
        self._touched.update(wires)
        self.varied += [len(numbers)]
        self.script.call("gates", len(gates), headers, wires, Jet([numbers]), 1)

    def _array(self, shape: str, entries: Any, wires: Sequence[Any]) -> None:
        entries, places = np.ascontiguousarray(entries), self.positions(wires)
        self._touched.update(places)
        if self._is_varying:
            self.varied.append(2 * entries.size)
            self._parameters += 2 * entries.size
        arguments = len(places), places, Jet([entries]), int(self._is_varying), SITE
        self.script.call("matrix", SHAPES[shape], *arguments)

    def matrix(self, entries: Any, wires: Sequence[Any], what: str, diagonal: bool = False) -> None:
        entries = self._entries(entries, wires, what, 1 if diagonal else 2)
        self._array("diagonal" if diagonal else "matrix", entries, wires)

    def evolve(self, exponents: Any, words: Sequence[Word], what: str, is_unitary: bool) -> None:
        self.flush()
        wires, masks = word_masks(words)
        places, entries = self.positions(wires), Jet([np.array(exponents, complex)])
        self._touched.update(places)
        self.script.call(
            "evolve", len(places), places, len(masks), masks, int(is_unitary), entries, 0, SITE
        )

    def prepare(self, state: Any, wires: Sequence[Any], what: str) -> None:
        state = self._entries(state, wires, what, 1)
        if self._depth or not self._touched.isdisjoint(self.positions(wires)):
            self.apply(*preparation(self, state, wires, what))
        else:
            self._array("state", state, wires)

    def start(self, scope: Start) -> None:
        self.flush()
        self._depth += 1
        if scope.wires is None:
            self.script.call("adjoint")
        else:
            values = [int(bool(value)) for value in scope.values]
            self.script.call("control", len(values), self.positions(scope.wires), values, SITE)

    def end(self, scope: End) -> None:
        self.flush()
        self._depth -= 1
        self.script.call("end_control" if scope.controlled else "end_adjoint")

    def repeat(self, count: Any, body: Callable[[], None]) -> None:
        for _ in range(count):
            body()

    def for_each(self, body: Callable[..., None], *arrays: Any) -> None:
        for rows in zip(*arrays, strict=True):
            body(*rows)
