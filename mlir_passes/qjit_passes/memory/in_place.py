"""Decides which updates of tensors can happen in place.

An update may overwrite its destination if that memory belongs to the function, was made in the same
iteration of the same loop, and is not read afterwards under any name. Its result then counts as new
memory, since every older name is dead; that keeps the analysis linear.

A loop's slot whose tensor is updated in the body is *exclusive*: the loop takes over its initial
value, and each iteration hands on memory that nothing else names. Other slots are only read.
"""

from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.ir.control import LOOPS, blocks_of, first_slot, slots, used_by
from qjit_passes.ir.effects import effects_of, written_by
from qjit_passes.ir.module import Functions, terminator, walk
from qjit_passes.ir.types import is_handle, is_tensor
from qjit_passes.memory.aliases import ancestors, entering, is_allocation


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
        self.copies: dict[Operation, list[int]] = {}
        self.loop: Operation | None = None
        self.skipped: list[range] = []
        """Positions in the `else` blocks of the branches whose `then` block we are in."""

    def name(self, value: SSAValue, memories: set[_Memory]) -> None:
        self.memories[value] = memories
        for memory in memories - {_READ_ONLY}:
            memory.names.append(value)

    def held_by(self, values: list[SSAValue]) -> set[_Memory]:
        return {memory for value in values for memory in self.memories.get(value, [_READ_ONLY])}

    def is_read_later(self, memory: _Memory, op: Operation, index: int) -> bool:
        for name in memory.names:
            for use in name.uses:
                at = self.position[use.operation]
                if (
                    at >= self.position[op]
                    and (use.operation, use.index) != (op, index)
                    and not any(at in skipped for skipped in self.skipped)
                ):
                    return True
        return False

    def take_over(self, op: Operation, index: int) -> None:
        """Lets an op have an operand's memory for itself, or notes that it needs a copy."""
        for memory in self.held_by([op.operands[index]]):
            if (
                memory is _READ_ONLY
                or memory.loop is not self.loop
                or self.is_read_later(memory, op, index)
            ):
                self.copies.setdefault(op, []).append(index)
                return

    def visit(self, block: Block) -> None:
        for op in block.ops:
            if op.name in LOOPS:
                self.visit_loop(op)
            elif op.name == "scf.if":
                self.visit_branch(op)
            else:
                self.visit_op(op)

    def visit_op(self, op: Operation) -> None:
        for result in filter(is_tensor, op.results):
            source = effects_of(op).aliases.get(result.index)
            if source is None:
                # An empty tensor may be shared, so each update of one gets its own buffer.
                if is_allocation(result) and op.name != "tensor.empty":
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
        for result in filter(is_tensor, op.results):
            self.name(result, self.held_by([end.operands[result.index] for end in ends]))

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
        for result in filter(is_tensor, op.results):
            if result.index in exclusive:
                self.name(result, {_Memory(outer)})
            else:
                self.name(result, self.held_by(entering(result)) | {_READ_ONLY})


def needed_copies(function: FuncOp) -> dict[Operation, list[int]]:
    """For each op, the positions of the operands that it must not overwrite or take over."""
    analysis = _Analysis(function)
    analysis.visit(function.body.block)
    return analysis.copies


def _destinations(op: Operation, functions: Functions) -> list[SSAValue]:
    """The tensors that an op would update, if it is free to move."""
    inner = [op, *(nested for region in op.regions for nested in walk(region.block))]
    written = [v for nested in inner for v in written_by(nested) if is_tensor(v)]
    written = [v for v in written if getattr(v.owner, "name", "") != "tensor.empty"]
    if not written or not op.regions:
        return written
    used = used_by(op)
    if any(map(is_handle, used)) or any(map(functions.is_observable, inner)):
        return []
    reached = set(ancestors(written))
    return [value for value in used if value in reached]


def sink_updates(block: Block, functions: Functions) -> None:
    """Moves each update below the reads of the old value, where nothing needs it sooner.

    In `a.at[i].set(a[j]).at[j].set(a[i])` the read of `a[i]` follows the first update, which would
    then have to copy the array.
    """
    ops = list(block.ops)
    order: dict[Operation | None, float] = {op: i for i, op in enumerate(ops)}

    def users(values: list[SSAValue]) -> list[Operation]:
        found = (block.find_ancestor_op_in_block(u.operation) for v in values for u in v.uses)
        return [op for op in found if op is not None]

    for op in reversed(ops):
        if op.name in LOOPS or op.name == "scf.if":
            for inner in blocks_of(op):
                sink_updates(inner, functions)
        if not any(map(is_tensor, op.results)):
            continue
        last = max(users(_destinations(op, functions)), key=order.__getitem__, default=op)
        if last is op or last.next_op is None:
            continue
        if all(order[user] > order[last] for user in users(list(op.results))):
            order[op] = (order[last] + order[last.next_op]) / 2
            op.detach()
            block.insert_op_after(op, last)
