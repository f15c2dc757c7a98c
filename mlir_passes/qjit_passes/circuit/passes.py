"""The circuit passes, and how they reach every gate of a register whose `alloc` names them."""

from collections import defaultdict
from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.circuit import peephole
from qjit_passes.circuit.tables import unpack_tables
from qjit_passes.circuit.wires import Wires, runs
from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import CONTROL_FLOW, flows
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import Functions, is_call, walk
from qjit_passes.ops import Quantum

PASSES: dict[str, Callable[[Wires, list[Operation]], None]] = {
    "cancel_inverses": peephole.cancel_inverses,
    "merge_rotations": peephole.merge_rotations,
}
"""Each is given an empty view and a run of gates."""


def names_of(register: SSAValue, functions: Functions) -> list[SSAValue]:
    """A register, and what it is called in the loops and functions that it is passed to."""

    def passed_as(value: SSAValue) -> list[SSAValue]:
        found: list[SSAValue] = []
        for use in value.uses:
            if is_call(op := use.operation):
                found.append(functions.callee(op).body.block.args[use.index])
            elif op.name in CONTROL_FLOW:
                found += [target for source, target in flows(op) if source is value]
        return found

    return reachable([register], passed_as)


def run_passes(functions: Functions) -> list[FuncOp]:
    """Gives the functions that have had a pass."""
    asked: dict[SSAValue, list[str]] = defaultdict(list)
    for op in walk(functions.module.body.block):
        if op.name == Quantum.ALLOC and (names := attribute(op, "passes", "").split()):
            if unknown := [name for name in names if name not in PASSES]:
                raise error_at(op, f"There is no pass called '{unknown[0]}'")
            for register in names_of(op.results[0], functions):
                asked[register] += names
    changed = []
    for function in functions if asked else ():
        unpack_tables(function, asked)
        b, registers = Builder(function), {run[0].operands[0] for run in runs(function)}
        for turn in range(max((len(asked.get(x, ())) for x in registers), default=0)):
            for run in runs(function):
                for name in asked.get(run[0].operands[0], [])[turn : turn + 1]:
                    PASSES[name](Wires(b), run)
        changed += [function] * (not registers.isdisjoint(asked))
    return changed
