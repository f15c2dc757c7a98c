"""What the ops of a circuit are called, and their counts as PennyLane's resources."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from pennylane.resource import SpecsResources
from xdsl.ir import Block, Operation

from qjit.inspection.watching import Outlined
from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.quantum.inspection.traces import name_and_size
from qjit_frontend.tracing.source import refusal
from qjit_passes.circuit.gates import Gate
from qjit_passes.circuit.pauli.rotations import denominator, is_rotation
from qjit_passes.circuit.steps import Circuit, Measurement
from qjit_passes.circuit.wires import commute
from qjit_passes.evaluation.counting import Tally, count
from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.types import size_of
from qjit_passes.ops import Quantum
from qjit_runtime.backends.trace.reading import Kind

_LONGEST_LAYER = 4096


class Named(NamedTuple):
    name: str
    size: int


class Resources(SpecsResources):
    """Equals PennyLane's, and has the same fields and dictionary."""

    doubts: Sequence[str] = ()
    """Why some counts may not be exact."""
    magic_states = 0

    @property
    def is_exact(self) -> bool:
        return not self.doubts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SpecsResources) and self.to_dict() == other.to_dict()

    def to_pretty_str(self, preindent: int = 0) -> str:
        notes = [f"Magic states: {self.magic_states}"] * bool(self.magic_states)
        notes += [f"Not exact: {doubt}" for doubt in self.doubts]
        return "\n".join([super().to_pretty_str(preindent), *(" " * preindent + x for x in notes)])


def _family(circuit: Circuit, step: Any) -> str | None:
    """The name of a Pauli rotation or measurement, without its weight."""
    is_pauli_based = attribute(circuit.alloc, "pauli_based", False)
    if type(step) is Measurement and (is_pauli_based or step.op.name == Quantum.PAULI_MEASURE):
        return "PPM"
    if is_pauli_based and is_rotation(step):
        return f"PPR-pi/{k}" if (k := denominator(step)) else "PPR-Phi"
    return None


def kind_of(circuit: Circuit, step: Any) -> Named | Kind | None:
    """None for a step that is no gate, such as a loop."""
    if family := _family(circuit, step):
        return Named(f"{family}-w{len(step.wires)}", len(step.wires))
    if type(step) is Gate:
        count = len(step.controls)
        return Kind(
            step.name, len(step.wires) - count, count, step.adjoint, not all(step.controls), None
        )
    op = step.op
    if op.name == Quantum.CHANNEL and attribute(op, "form") == "named":
        return Named(attribute(op, "what"), size_of(op.operands[-1]))
    if op.name in (Quantum.MATRIX, Quantum.EVOLVE):
        name, wires = attribute(op, "shape", "evolve"), op.operands[2]
        return Kind(name, size_of(wires), 0, False, False, None)
    return Kind("measure", 1, 0, False, False, None) if type(step) is Measurement else None


def op_of(step: Any) -> Operation:
    return step.origin if type(step) is Gate else step.op


def _kinds(circuit: Circuit, block: Block) -> Iterator[tuple[Operation, Hashable]]:
    for step in circuit.read(block):
        if kind := kind_of(circuit, step):
            yield op_of(step), kind
        elif step.op.name == Quantum.PREPARE:
            yield step.op, attribute(step.op, "state")


@cache
def _name(kind: Kind) -> Named:
    with own_queues():
        return Named(*name_and_size(kind))


def name_of(kind: Named | Kind, scopes: Sequence[Operation] = ()) -> Named:
    if isinstance(kind, Named):
        return kind
    scope = None
    for start in scopes:
        values = constant_value(start.operands[-1]) if start.name == Quantum.CONTROL else ()
        wires = size_of(start.operands[1]) if start.name == Quantum.CONTROL else 0
        has_false_control = values is not None and not all(values)
        scope = Kind(start.name.removeprefix("quantum."), wires, 0, False, has_false_control, scope)
    return _name(kind._replace(scope=scope))


def _tallies(outlined: Outlined, kinds: Any) -> list[Tally]:
    tallies = count(outlined.evaluator, outlined.arguments, kinds)
    if not tallies:
        raise refusal("No QNode is reached with these arguments", ValueError)
    for doubt in (doubt for tally in tallies for doubt in tally.doubts):
        warnings.warn(f"The counts are not exact: {doubt}", stacklevel=4)
    return tallies


def resources_of(outlined: Outlined) -> list[Resources]:
    """For one run of each circuit that the program has."""
    found = []
    for circuit, counts, doubts in _tallies(outlined, _kinds):
        types: Counter[str] = Counter()
        sizes: Counter[int] = Counter()
        for (scopes, kind), number in counts.items():
            if isinstance(kind, Named | Kind):
                name, size = name_of(kind, scopes)
                types[name] += number
                sizes[size] += number
        ending = outlined.outline.endings[attribute(circuit.end, "circuit")]  # type: ignore[arg-type]
        found.append(Resources(dict(types), dict(sizes), ending.measurements, circuit.qubits))
        found[-1].doubts, found[-1].magic_states = doubts, counts[(), "magic"]
    return found


def _pauli_kinds(circuit: Circuit, block: Block) -> Iterator[tuple[Operation, Hashable]]:
    """A layer is steps of one family which follow each other and commute."""
    layer: list[Any] = []
    for step in circuit.read(block):
        family = _family(circuit, step)
        if family is not None:
            yield op_of(step), Named(family, len(step.wires))
            joins = 0 < len(layer) < _LONGEST_LAYER and _family(circuit, layer[0]) == family
            if not (joins and all(commute(step, other) for other in layer)):
                yield op_of(step), family
                layer = []
            layer.append(step)
        elif step.wires != ():
            layer = []


def pauli_counts(outlined: Outlined) -> dict[str, dict[str, int]]:
    reports = {}
    for number, (circuit, counts, _) in enumerate(_tallies(outlined, _pauli_kinds)):
        report = Counter(logical_qubits=circuit.qubits)
        for (_, kind), times in counts.items():
            family: Any = kind.name if isinstance(kind, Named) else kind
            stem = family.removeprefix("PPR-").replace("/", "").lower()
            key = stem if stem == "ppm" else f"{stem}_ppr"
            if not isinstance(kind, Named):
                report[f"depth_{key}"] += times
            elif stem == "ppm":
                report["num_of_ppm"] += times
            else:
                report[key] += times
                report[f"max_weight_{stem}"] = max(report[f"max_weight_{stem}"], kind.size)
        name = outlined.outline.endings[attribute(circuit.end, "circuit")].name  # type: ignore[arg-type]
        reports[f"{name}_{number}"] = dict(sorted(report.items()))
    return reports
