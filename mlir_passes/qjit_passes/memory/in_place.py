"""Decides which updates of tensors can happen in place.

An update may overwrite its destination if that memory belongs to the function, was made in the same
iteration of the same loop, and is not read afterwards under any name. Its result then counts as new
memory, since every older name is dead. So does memory that only the results of a loop or branch
still name; that keeps the analysis linear.

A loop's slot whose tensor is updated in the body is *exclusive*: the loop takes over its initial
value, and each iteration hands on memory that nothing else names. Other slots are only read.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from qjit_passes.ir.control import LOOPS, blocks_of, first_slot, slots
from qjit_passes.ir.effects import effects_of, written_by
from qjit_passes.ir.module import terminator, walk
from qjit_passes.ir.types import is_tensor
from qjit_passes.memory.aliases import ancestors, entering, is_allocation
from qjit_passes.ops import Scf, Tensor

Copies = dict[Operation, list[int]]
"""For each op, the positions of the operands that it must not overwrite or take over."""


@dataclass(eq=False)
class _Memory:
    loop: Operation | None
    """The innermost loop in which it was made."""
    names: list[SSAValue] = field(default_factory=list)


_READ_ONLY = _Memory(None)


class _Analysis:
    def __init__(self, function: FuncOp) -> None:
        ops = walk(function.body.block)
        self.position = {op: i for i, op in enumerate(ops)}
        self.updated = set(ancestors(v for op in ops for v in written_by(op) if is_tensor(v)))
        self.memories: dict[SSAValue, set[_Memory]] = {}
        self.copies: Copies = {}
        self.loop: Operation | None = None
        self.skipped: list[range] = []
        """Positions in the `else` blocks of the branches whose `then` block we are in."""

    def name(self, value: SSAValue, memories: set[_Memory]) -> None:
        self.memories[value] = memories
        for memory in memories - {_READ_ONLY}:
            memory.names.append(value)

    def held_by(self, values: list[SSAValue]) -> set[_Memory]:
        return {memory for value in values for memory in self.memories.get(value, [_READ_ONLY])}

    def is_free(self, memory: _Memory, op: Operation, index: int | None = None) -> bool:
        """Whether memory is ours and unused from an op on, but for its operand at `index`."""
        if memory is _READ_ONLY or memory.loop is not self.loop:
            return False
        for name in memory.names:
            for use in name.uses:
                at = self.position[use.operation]
                if (
                    at >= self.position[op]
                    and (use.operation, use.index) != (op, index)
                    and not any(at in skipped for skipped in self.skipped)
                ):
                    return False
        return True

    def take_over(self, op: Operation, index: int) -> None:
        """Lets an op have an operand's memory for itself, or notes that it needs a copy."""
        if not all(self.is_free(m, op, index) for m in self.held_by([op.operands[index]])):
            self.copies.setdefault(op, []).append(index)

    def name_results(self, op: Operation, paths: list[dict[OpResult, set[_Memory]]]) -> None:
        """Names the results of a loop or branch, given what they hold on each path through it.

        Memory that has no other name left is replaced by one for each set of results that share it.
        """
        assert op.next_op is not None
        renewed: dict[tuple[SSAValue, ...], _Memory] = defaultdict(lambda: _Memory(self.loop))
        held: dict[OpResult, set[_Memory]] = defaultdict(set)
        for path in paths:
            holders: dict[_Memory, list[OpResult]] = defaultdict(list)
            for result, memories in path.items():
                for memory in memories:
                    holders[memory].append(result)
            for memory, results in holders.items():
                current = renewed[tuple(results)] if self.is_free(memory, op.next_op) else memory
                for result in results:
                    held[result].add(current)
        for result, memories in held.items():
            self.name(result, memories)

    def visit(self, block: Block) -> None:
        for op in block.ops:
            if op.name in LOOPS:
                self.visit_loop(op)
            elif op.name == Scf.IF:
                self.visit_branch(op)
            else:
                self.visit_op(op)

    def visit_op(self, op: Operation) -> None:
        for result in filter(is_tensor, op.results):
            source = effects_of(op).aliases.get(result.index)
            if source is None:
                # An empty tensor may be shared, so each update of one gets its own buffer.
                if is_allocation(result) and op.name != Tensor.EMPTY:
                    self.name(result, {_Memory(self.loop)})
            elif op.operands[source] in written_by(op):
                self.take_over(op, source)
                self.name(result, {_Memory(self.loop)})
            else:
                self.name(result, self.held_by([op.operands[source]]))

    def visit_branch(self, op: Operation) -> None:
        then, otherwise = blocks_of(op)
        ends = terminator(then), terminator(otherwise)
        self.skipped.append(range(self.position[ends[0]] + 1, self.position[ends[1]] + 1))
        self.visit(then)
        self.skipped.pop()
        self.visit(otherwise)
        results = [*filter(is_tensor, op.results)]
        paths = [{r: self.held_by([end.operands[r.index]]) for r in results} for end in ends]
        self.name_results(op, paths)

    def visit_loop(self, op: Operation) -> None:
        (body,) = blocks_of(op)
        carried = slots(op)
        exclusive = [i for i, slot in enumerate(carried) if slot.argument in self.updated]
        for i in exclusive:
            self.take_over(op, first_slot(op) + i)
            self.name(carried[i].argument, {_Memory(op)})
        outer, self.loop = self.loop, op
        self.visit(body)
        for i in exclusive:
            self.take_over(terminator(body), i)
        self.loop = outer
        for i in exclusive:
            self.name(op.results[i], {_Memory(outer)})
        others = [r for r in op.results if is_tensor(r) and r.index not in exclusive]
        self.name_results(op, [{r: self.held_by(entering(r)) | {_READ_ONLY} for r in others}])


def needed_copies(function: FuncOp, writable: Iterable[SSAValue] = ()) -> Copies:
    """Which updates must copy, if the `writable` arguments count as the function's own memory."""
    analysis = _Analysis(function)
    for argument in writable:
        analysis.name(argument, {_Memory(None)})
    analysis.visit(function.body.block)
    return analysis.copies
