"""What is known of the QNode that is being translated: its settings, and where its wires are."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from pennylane.allocation import DynamicWire
from pennylane.exceptions import WireError
from xdsl.ir import Block, Operation, SSAValue

from qjit_frontend.quantum.primitives import Settings, Start
from qjit_frontend.quantum.tracer_substitution import Frozen
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import respecialise
from qjit_passes.ir.attributes import Line
from qjit_passes.ir.builder import Values


class OpenScope(NamedTuple):
    """The start of a `ctrl` or an `adjoint`, with the operands that its tracers come from."""

    start: Start
    frozen: Frozen
    operands: Values
    avals: list[Any]


class Circuit:
    """Qubits that are allocated on the way come after the visible ones."""

    def __init__(self, settings: Settings, alloc: Operation, lane: SSAValue) -> None:
        self.settings = settings
        self.alloc = alloc
        self.lane = lane
        """Which of the broadcast circuits is running."""
        self.start: Block | None = None
        """The block of the quantum function's own code, which runs once from state 0."""
        self.qubits = len(settings.labels)
        self._positions = {label: i for i, label in enumerate(settings.labels)}
        self._spare: list[int] = []
        self._restored: set[Hashable] = set()
        self.scopes: list[OpenScope] = []
        """Kept only if there is a `transform`."""

    def _need_fixed_width(self, what: str) -> None:
        if self.settings.width is not None:
            reason = f"{what} adds wires to the device's, so it needs their number"
            respecialise(reason, has_static_sizes=True)

    def position(self, label: Any, what: str, line: Line | None) -> int:
        found = self._positions.get(label)
        if found is not None:
            return found
        if isinstance(label, DynamicWire):
            raise refusal(f"{what} acts on a wire that is not allocated", WireError, line)
        self._need_fixed_width(what)
        wires = self.settings.device_wires
        if wires is not None and label not in wires:
            message = f"{what} acts on wire {label!r}, but the device has only the wires {[*wires]}"
            raise refusal(message, WireError, line)
        self._positions[label] = self.qubits
        self.qubits += 1
        return self.qubits - 1

    def allocate(self, wires: Sequence[Hashable], restored: bool, is_repeated: bool) -> None:
        """Code that is repeated must not spoil a spare qubit, which earlier code would reuse."""
        self._need_fixed_width("allocate")
        spare = self._spare if restored or not is_repeated else []
        for wire in wires:
            self._positions[wire] = spare.pop() if spare else self.qubits
            self.qubits = max(self.qubits, self._positions[wire] + 1)
        if restored:
            self._restored.update(wires)

    def deallocate(self, wires: Sequence[Hashable]) -> None:
        """Only a qubit that is back in state 0 is used again."""
        for wire in wires:
            position = self._positions.pop(wire)
            if wire in self._restored:
                self._spare.append(position)

    @contextmanager
    def on_lane(self, lane: SSAValue) -> Iterator[None]:
        """For the code of a subroutine, which is given the lane as an argument."""
        outer, self.lane = self.lane, lane
        try:
            yield
        finally:
            self.lane = outer


CIRCUIT: ContextVar[Circuit] = ContextVar("circuit")
current_circuit = CIRCUIT.get
