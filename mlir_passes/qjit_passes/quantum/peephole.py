"""Peephole passes on the gates of a register whose `quantum.alloc` asks for them.

Each pass is a rule for two gates that follow each other on the same wires. It applies within any
run of gates, so also inside loops and branches. A wire known only at run time is taken to overlap
every other wire.
"""

from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.module import erase
from qjit_passes.ir.scalar import Scalar
from qjit_passes.quantum.gates import Gate, build_gate, read_gate, scalar_of
from qjit_passes.quantum.tables import runs
from qjit_runtime.simulator.gates import GATES

Rule = Callable[[Builder, Gate, Gate], list[Gate] | None]
"""The gates that replace two of one kind on the same wires, or None to keep them."""

_SELF_INVERSE = {
    *("Identity", "PauliX", "PauliY", "PauliZ", "Hadamard"),
    *("CNOT", "CY", "CZ", "CH", "SWAP", "ECR", "CSWAP", "Toffoli", "CCZ"),
}
_SYMMETRIC = {
    *("CZ", "CCZ", "SWAP", "ISWAP", "SISWAP", "ControlledPhaseShift"),
    *("IsingXX", "IsingYY", "IsingZZ", "IsingXY", "MultiRZ"),
}
# Two of these in a row are one, with the sum of the angles. PSWAP also swaps, so it is not.
_ROTATIONS = {name for name, gate in GATES.items() if gate.parameters == 1} - {"PSWAP"}


def _cancel_inverses(b: Builder, first: Gate, second: Gate) -> list[Gate] | None:
    opposite = first.adjoint != second.adjoint and first.parameters == second.parameters
    return [] if opposite or first.name in _SELF_INVERSE else None


def _merge_rotations(b: Builder, first: Gate, second: Gate) -> list[Gate] | None:
    if first.name not in _ROTATIONS:
        return None
    x, y = first.parameters[0], second.parameters[0]
    if isinstance(x, SSAValue) or isinstance(y, SSAValue):
        x, y = Scalar(b, scalar_of(b, x)), Scalar(b, scalar_of(b, y))
    angle = x + y if first.adjoint == second.adjoint else x - y
    if isinstance(angle, Scalar):
        return [first._replace(parameters=(angle.value,))]
    return [first._replace(parameters=(angle,))] if angle else []


PASSES: dict[str, Rule] = {"cancel_inverses": _cancel_inverses, "merge_rotations": _merge_rotations}


def _signature(gate: Gate) -> tuple[object, ...]:
    count = len(gate.controls)
    targets = gate.wires[count:]
    controls = frozenset(zip(gate.wires[:count], gate.controls, strict=True))
    return gate.name, gate.word, controls, set(targets) if gate.name in _SYMMETRIC else targets


def _apply(b: Builder, run: list[Operation], rule: Rule) -> list[Operation]:
    """The ops of a run that are left after one pass."""
    kept: dict[Operation, tuple[int, Gate]] = {}
    # For each fixed wire, the gates that are still on it; under None, those on unknown wires.
    stacks: dict[int | None, list[Operation]] = {None: []}

    def stacks_of(gate: Gate) -> list[list[Operation]]:
        keys = gate.wires if gate.has_fixed_wires and gate.wires else (None,)
        return [stacks.setdefault(key, []) for key in keys]

    for position, op in enumerate(run):
        gate, register = read_gate(op), op.operands[0]
        own = stacks_of(gate)
        near = stacks.values() if own[0] is stacks[None] else [*own, stacks[None]]
        last = max((stack[-1] for stack in near if stack), key=lambda o: kept[o][0], default=None)
        if last is not None and _signature(kept[last][1]) == _signature(gate):
            with b.before(op):
                replacement = rule(b, kept[last][1], gate)
                made = [build_gate(b, register, new) for new in replacement or ()]
            if replacement is not None:
                for stack in own:
                    stack.pop()
                del kept[last]
                erase(last)
                erase(op)
                if not replacement:
                    continue
                op, gate = made[0], replacement[0]
        kept[op] = position, gate
        for stack in own:
            stack.append(op)
    return list(kept)


def run_passes(function: FuncOp) -> bool:
    """Runs the passes that each register names. Tells whether any gate went."""
    b = Builder(function)
    changed = False
    for run in runs(function):
        register, length = run[0].operands[0], len(run)
        if isinstance(register, OpResult):
            for name in attribute(register.op, "passes", "").split():
                if name not in PASSES:
                    raise error_at(register.op, f"There is no pass called '{name}'")
                run = _apply(b, run, PASSES[name])
        changed |= len(run) < length
    return changed
