"""Moves each update of a tensor below the reads of the old value, so that it can happen in place.

In `a.at[i].set(a[j]).at[j].set(a[i])` the read of `a[i]` follows the first update, which would then
have to copy the array. Whatever needs the new value before that read moves down with the update.
An update that only one side of a branch wants, as in accepting a proposal, moves into that side.
"""

from fractions import Fraction

from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.ir.control import CONTROL_FLOW, blocks_of, used_by
from qjit_passes.ir.effects import written_by
from qjit_passes.ir.module import Functions, maker, walk
from qjit_passes.ir.types import is_handle, is_tensor
from qjit_passes.memory.aliases import ancestors, is_inside
from qjit_passes.ops import Scf, Tensor

_LARGEST_MOVE = 100  # ops; a bound keeps the pass linear


def _with_nested(op: Operation) -> list[Operation]:
    return [op, *(nested for region in op.regions for nested in walk(region.block))]


def _destinations(op: Operation) -> list[SSAValue]:
    """The tensors from before an op that it would update."""
    written = [v for nested in _with_nested(op) for v in written_by(nested) if is_tensor(v)]
    if op.name in CONTROL_FLOW:
        reached = ancestors(written, lambda value: is_inside(value, op))
        written = [value for value in reached if not is_inside(value, op)]
    return [value for value in written if not maker(value, Tensor.EMPTY)]


class _Sinker:
    def __init__(self, block: Block, functions: Functions) -> None:
        self.block, self.functions = block, functions
        self.order: dict[Operation, int | Fraction] = {op: i for i, op in enumerate(block.ops)}

    def users(self, values: list[SSAValue]) -> list[Operation]:
        found = (self.block.find_ancestor_op_in_block(u.operation) for v in values for u in v.uses)
        return [op for op in found if op is not None]

    def may_move(self, op: Operation) -> bool:
        if any(map(is_handle, (*used_by(op), *op.results))):
            return False
        return not any(map(self.functions.is_observable, _with_nested(op)))

    def enter_branch(self, update: Operation) -> None:
        uses = [use.operation for use in update.results[0].uses]
        branch = self.block.find_ancestor_op_in_block(uses[0]) if uses else None
        for side in blocks_of(branch) if branch and branch.name == Scf.IF else ():
            if all(map(side.is_ancestor, uses)):
                update.detach()
                side.insert_op_before(update, next(iter(side.ops)))

    def sink(self, update: Operation) -> None:
        order, readers = self.order, set(self.users(_destinations(update))) - {update}
        last = max(readers, key=order.__getitem__, default=update)
        following = last.next_op
        if order[last] <= order[update] or following is None:
            return
        moving = [update]
        for op in moving:
            if op in readers or len(moving) > _LARGEST_MOVE or not self.may_move(op):
                return
            sooner = {user for user in self.users([*op.results]) if order[user] <= order[last]}
            moving += sooner.difference(moving)
        gap = Fraction(order[following] - order[last], len(moving) + 1)
        for count, op in enumerate(sorted(moving, key=order.__getitem__), start=1):
            order[op] = order[last] + count * gap
            op.detach()
            self.block.insert_op_before(op, following)


def sink_updates(block: Block, functions: Functions) -> None:
    sinker = _Sinker(block, functions)
    for op in reversed(list(block.ops)):
        if op.name in (Tensor.INSERT, Tensor.INSERT_SLICE):
            sinker.enter_branch(op)
    for op in reversed(list(block.ops)):
        if op.name in CONTROL_FLOW:
            for inner in blocks_of(op):
                sink_updates(inner, functions)
        if any(map(is_tensor, op.results)):
            sinker.sink(op)
