"""Finds the cheapest way to make each gate from those of a set."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from qjit_passes.circuit.angles import eighths_in
from qjit_passes.circuit.decomposition.rules import decompositions, flip_with_one_borrowed
from qjit_passes.circuit.gates import CONTROLLED, Gate, H, angles_of, with_controls_shown
from qjit_passes.circuit.steps import fault, made_from
from qjit_runtime.gates import GATES

_NAMED = {form: name for name, form in CONTROLLED.items()}
_ANY_ANGLE = 0.123456789
_COST_OF_A_RULE = 1e-6  # so that a gate always costs more than its parts, and the search ends


class OwnRule(NamedTuple):
    """One of the user's, for the gates with a name. If it `is_fixed`, they have no other."""

    name: str
    is_fixed: bool
    apply: Callable[[Gate], list[Gate]]


def normal(gate: Gate) -> Gate:
    """One spelling for each gate: `CNOT`, not a controlled X, and no inverse that need not be."""
    name, angles, wires, controls, adjoint, word, origin = with_controls_shown(gate)
    angles, kind = angles_of(gate) if angles else (), GATES[name]
    if adjoint and (kind.rate or kind.is_own_inverse):
        angles, adjoint = tuple(-x for x in angles), False
    if all(controls) and (name, len(controls)) in _NAMED:
        name, controls = _NAMED[name, len(controls)], ()
    return Gate(name, angles, wires, controls, adjoint, word, origin)


def name_of(gate: Gate) -> str:
    """PennyLane's, for a gate that is `normal`."""
    name = f"Adjoint({gate.name})" if gate.adjoint else gate.name
    if gate.controls:
        return "MultiControlledX" if name == "PauliX" else f"C({name})"
    return name


def _kind(gate: Gate) -> Hashable:
    """All that the choice of a rule depends on."""
    return gate.name, tuple(map(eighths_in, gate.parameters)), len(gate.wires), *gate[3:6]


def _example(gate: Gate) -> Gate:
    counts = map(eighths_in, gate.parameters)
    angles = tuple(_ANY_ANGLE if count is None else count * math.pi / 4 for count in counts)
    return gate._replace(parameters=angles, wires=tuple(range(len(gate.wires))), origin=None)


class GateSet:
    """Names with their costs. A global phase is always allowed."""

    def __init__(self, costs: Mapping[str, float], own_rules: Sequence[OwnRule] = ()) -> None:
        self.costs, self.own_rules = {"GlobalPhase": 0.0, **costs}, own_rules
        self._cheapest: dict[Hashable, float] = {}
        self._chosen: dict[Hashable, int] = {}

    def _ways(self, gate: Gate) -> Iterator[list[Gate]]:
        own = [rule for rule in self.own_rules if rule.name == name_of(gate)]
        fixed = [rule for rule in own if rule.is_fixed]
        yield from (rule.apply(gate) for rule in fixed or own)
        yield from () if fixed else decompositions(gate)

    def cost(self, gate: Gate) -> float:
        """Infinite for a gate that cannot be made."""
        kind = _kind(gate := normal(gate))
        if kind not in self._cheapest:
            self._solve(gate)
        return self._cheapest[kind]

    def _solve(self, gate: Gate) -> None:
        """Finds all the kinds that a gate leads to, and lowers their costs until none falls."""
        cheapest, waiting = self._cheapest, [gate]
        ways: list[tuple[Hashable, int, list[Hashable]]] = []
        while waiting:
            if (kind := _kind(gate := waiting.pop())) in cheapest:
                continue
            cheapest[kind] = self.costs.get(name_of(gate), math.inf)
            for number, parts in enumerate(
                self._ways(_example(gate)) if cheapest[kind] == math.inf else ()
            ):
                waiting += (parts := [*map(normal, parts)])
                ways.append((kind, number, [*map(_kind, parts)]))
        has_fallen = True
        while has_fallen:
            has_fallen = False
            for kind, number, kinds in reversed(ways):
                cost = sum(map(cheapest.__getitem__, kinds)) + _COST_OF_A_RULE
                if cost < cheapest[kind]:
                    cheapest[kind], self._chosen[kind], has_fallen = cost, number, True

    def decompose(self, gate: Gate, qubits: int = 0) -> list[Gate]:
        """It may borrow one of the `qubits`, in whatever state that is."""
        found, waiting = [], [normal(gate)]
        while waiting:
            part = waiting.pop()
            if name_of(part) in self.costs:
                found.append(part)
                continue
            parts = _borrowing(part, qubits) if not self.own_rules else None
            if parts is None and self.cost(part) == math.inf:
                names = ", ".join(sorted(self.costs))
                raise fault(gate, f"{name_of(normal(gate))} cannot be made of the gates {names}")
            if parts is None:
                parts = next(islice(self._ways(part), self._chosen[_kind(part)], None))
            waiting += map(normal, made_from(gate, reversed(parts)))
        return found


def _borrowing(gate: Gate, qubits: int) -> list[Gate] | None:
    """With a further qubit, an X or Z with many controls takes only Toffolis, and few of them."""
    if gate.name not in ("PauliX", "PauliZ") or len(gate.controls) < 3 or not all(gate.controls):
        return None
    spare = next((wire for wire in range(qubits) if wire not in gate.wires), None)
    if spare is None or not gate.has_fixed_wires:
        return None
    *controls, target = gate.wires
    turn = [H(target)] * (gate.name == "PauliZ")
    return [*turn, *flip_with_one_borrowed(controls, target, spare), *turn]
