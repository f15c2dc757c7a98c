"""A circuit by wire, which is what a circuit pass works on.

A *run* is gates on one register with nothing between them that could use it. Each body of a loop,
a branch or a subroutine has runs of its own. A wire that is known only at run time may be any
wire, so a gate on one, like a gate on no wire, is taken to be on all of them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from qjit_passes.circuit.gates import Gate, build_gate, read_gate
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.module import erase, walk
from qjit_passes.ops import Quantum


def runs(function: FuncOp) -> Iterator[list[Operation]]:
    run: list[Operation] = []
    for op in walk(function.body.block):
        is_gate = op.name == Quantum.GATE
        if run:
            register = run[0].operands[0]
            if is_gate:
                ends = op.operands[0] is not register or op.parent is not run[0].parent
            else:
                ends = op.name.startswith("scf.") or register in op.operands
            if ends:
                yield run
                run = []
        if is_gate:
            run.append(op)
    if run:
        yield run


class Node(NamedTuple):
    position: int
    gate: Gate
    op: Operation


class Wires:
    """The gates of a run so far, as a stack for each wire. A pass appends them one at a time."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._count = 0
        self._stacks: dict[int | None, list[Node]] = {None: []}

    def _stacks_of(self, gate: Gate) -> list[list[Node]]:
        keys = gate.wires if gate.has_fixed_wires and gate.wires else (None,)
        return [self._stacks.setdefault(key, []) for key in keys]

    def before(self, gate: Gate) -> Node | None:
        """The latest gate that may share a wire with this one."""
        own, anywhere = self._stacks_of(gate), self._stacks[None]
        near = self._stacks.values() if own[0] is anywhere else [*own, anywhere]
        return max((stack[-1] for stack in near if stack), key=lambda n: n.position, default=None)

    def append(self, op: Operation) -> None:
        self._count += 1
        node = Node(self._count, read_gate(op), op)
        for stack in self._stacks_of(node.gate):
            stack.append(node)

    def replace(self, last: Node, op: Operation, gates: Sequence[Gate]) -> None:
        """Puts gates in place of an op that is not yet appended, and of the gate `before` it."""
        for stack in self._stacks_of(last.gate):
            stack.pop()
        with self.b.before(op):
            for gate in gates:
                self.append(build_gate(self.b, op.operands[0], gate))
        erase(last.op)
        erase(op)
