"""Steps by wire, to find in constant time an earlier gate that can move up to a new one."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any

from qjit_passes.circuit.gates import Gate, with_controls_shown
from qjit_passes.circuit.wires import axes_of, commute
from qjit_runtime.gates import GATES

_LONGEST_SEARCH = 128
_ANY_WIRE, _ALL_STEPS = "any", "all"


def signature(gate: Gate) -> Hashable:
    """Equal for gates that differ at most in their parameters, and in being inverted."""
    if GATES[gate.name].is_symmetric and not gate.controls:
        return gate.name, frozenset(gate.wires)
    gate, count = with_controls_shown(gate), len(with_controls_shown(gate).controls)
    targets: Any = gate.wires[count:]
    if gate.word:
        targets = frozenset(pair for pair in zip(targets, gate.word, strict=True) if pair[1] != "I")
    elif GATES[gate.name].is_symmetric:
        targets = frozenset(targets)
    return gate.name, frozenset(zip(gate.wires, gate.controls, strict=False)), targets


def _lanes(step: Any) -> tuple[dict[Any, str], dict[Any, str]]:
    """The lanes that a step is entered in, and those that hold all that it may not commute with.

    Each comes with the step's axis there.
    """
    axes = {_ANY_WIRE: ""} if step.wires is None else axes_of(step)
    common = next(iter(axes.values())) if len(set(axes.values())) == 1 else ""
    if {int}.issuperset(map(type, axes)):
        return {**axes, _ALL_STEPS: common}, {**axes, _ANY_WIRE: common}
    return {_ANY_WIRE: common, _ALL_STEPS: common}, {_ALL_STEPS: common}


class Timeline:
    def __init__(self) -> None:
        self.steps: list[Any] = []
        """None for one that was removed."""
        self._alike: dict[Hashable, list[int]] = defaultdict(list)
        # A lane has groups of positions. A search passes at once over a group with its own axis.
        self._lanes: dict[Any, list[tuple[str, list[int]]]] = defaultdict(list)

    def append(self, step: Any) -> None:
        position = len(self.steps)
        self.steps.append(step)
        if type(step) is Gate:
            self._alike[signature(step)].append(position)
        for lane, axis in _lanes(step)[0].items():
            groups = self._lanes[lane]
            if not groups or groups[-1][0] != axis:
                groups.append((axis, []))
            groups[-1][1].append(position)

    def remove(self, position: int) -> None:
        """Takes out what `partner` has found."""
        gate, self.steps[position] = self.steps[position], None
        self._alike[signature(gate)].pop()
        for lane in _lanes(gate)[0]:
            groups = self._lanes[lane]
            while groups and self.steps[groups[-1][1][-1]] is None:
                groups[-1][1].pop()
                if not groups[-1][1]:
                    groups.pop()

    def _obstacles(self, gate: Gate, since: int) -> Iterator[Any]:
        """The later steps that may not commute with a gate, and a None for each unit of search."""
        for lane, axis in _lanes(gate)[1].items():
            for own, positions in reversed(self._lanes[lane]):
                if positions[-1] <= since:
                    break
                yield None
                for position in () if axis and own == axis else reversed(positions):
                    if position <= since:
                        break
                    yield self.steps[position]

    def can_pass(self, gate: Gate, since: int = -1) -> bool:
        """Whether a gate is sure to commute with all the steps after a position."""
        obstacles = self._obstacles(gate, since)
        near = islice(obstacles, _LONGEST_SEARCH)
        return all(x is None or commute(gate, x) for x in near) and next(obstacles, self) is self

    def partner(self, gate: Gate) -> int | None:
        """The position of the last gate with the same signature, if it can move to the end."""
        alike = self._alike.get(signature(gate))
        return alike[-1] if alike and self.can_pass(gate, alike[-1]) else None

    def remaining(self) -> list[Any]:
        return [step for step in self.steps if step is not None]
