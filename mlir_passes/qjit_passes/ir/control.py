"""One view of `scf.for`, `scf.while` and `scf.if`, and of how values pass through them.

A loop has *slots*: each has an initial value, an argument of the body, a value that the body
yields, and a result. Our `scf.while` tests its first slot and does nothing else before its body,
so both loops are alike.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, OpResult, SSAValue

from qjit_passes.ir.attributes import constant_value, error_at
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.module import append_argument, append_result, erase, terminator, walk
from qjit_passes.ops import Scf

LOOPS = frozenset({Scf.FOR, Scf.WHILE})
CONTROL_FLOW = LOOPS | {Scf.IF}


class Slot(NamedTuple):
    init: SSAValue
    argument: SSAValue
    yielded: SSAValue
    result: SSAValue


def blocks_of(op: Operation) -> list[Block]:
    """The blocks that hold the work of an op with regions: a loop's body, or both branches."""
    if op.name == Scf.WHILE:
        test = op.regions[0].block
        if not test.args or tuple(terminator(test).operands) != (test.args[0], *test.args):
            raise error_at(op, "An scf.while must test its first argument and pass all of them on")
        return [op.regions[1].block]
    for region in op.regions:
        if not region.blocks:  # MLIR's text may leave out an empty `else`
            region.add_block(Block([terminator(op.regions[0].block).clone()]))
    return [region.block for region in op.regions]


def first_slot(loop: Operation) -> int:
    """How many operands come before the initial values."""
    return len(loop.operands) - len(loop.results)


def trip_count(loop: Operation) -> int | None:
    """How often a loop's body runs, if that is known."""
    if loop.name != Scf.FOR:
        return None
    start, stop, step = map(constant_value, loop.operands[:3])
    if None in (start, stop, step) or step <= 0:
        return None
    return max(0, -((start - stop) // step))


def slots(loop: Operation) -> list[Slot]:
    (body,) = blocks_of(loop)
    arguments = body.args[len(body.args) - len(loop.results) :]
    columns = loop.operands[first_slot(loop) :], arguments, terminator(body).operands, loop.results
    return [Slot(*row) for row in zip(*columns, strict=True)]


def flows(op: Operation) -> list[tuple[SSAValue, SSAValue]]:
    """Pairs of a value and another name that a loop or branch may give it."""
    if op.name in LOOPS:
        return [
            (source, target)
            for slot in slots(op)
            for source in (slot.init, slot.yielded)
            for target in (slot.argument, slot.result)
        ]
    if op.name == Scf.IF:
        ends = [terminator(block).operands for block in blocks_of(op)]
        return [pair for end in ends for pair in zip(end, op.results, strict=True)]
    return []


def block_of(value: SSAValue) -> Block:
    """The block in which a value is defined."""
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    assert block is not None
    return block


def used_by(op: Operation) -> list[SSAValue]:
    """The operands of an op, and the values from outside that its regions use."""
    if not op.regions:
        return list(op.operands)
    inner = [nested for region in op.regions for block in region.blocks for nested in walk(block)]
    blocks = {nested.parent for nested in inner}
    used = dict.fromkeys(value for user in (op, *inner) for value in user.operands)
    return [value for value in used if block_of(value) not in blocks]


def enclosing(op: Operation) -> list[Operation]:
    """The ops around an op, innermost first."""
    found = []
    while (parent := op.parent_op()) is not None:
        found.append(op := parent)
    return found


def widen(op: Operation, value: SSAValue) -> SSAValue:
    """Gives a loop one more slot, or a branch one more result, and returns that result.

    `value` is the slot's initial value, and what every block yields until `set_yield` is called.
    """
    blocks = blocks_of(op)
    if op.name == Scf.WHILE:
        test = terminator(op.regions[0].block)
        test.operands = [*test.operands, append_argument(op.regions[0].block, value.type)]
    if op.name in LOOPS:
        op.operands = [*op.operands, value]
        append_argument(blocks[0], value.type)
    for end in map(terminator, blocks):
        end.operands = [*end.operands, value]
    return append_result(op, value.type)


def argument_for(result: SSAValue) -> SSAValue:
    """The argument of a loop's body that is in the same slot as a result."""
    assert isinstance(result, OpResult)
    return blocks_of(result.op)[0].args[result.index - len(result.op.results)]


def set_yield(block: Block, result: SSAValue, value: SSAValue) -> None:
    """Sets what one block of a loop or branch yields for one of its results."""
    assert isinstance(result, OpResult)
    terminator(block).operands[result.index] = value


def rebuild(
    b: Builder,
    op: Operation,
    *,
    drop: Iterable[int] = (),
    inits: Values = (),
    yields: Sequence[Values] = (),
) -> Operation:
    """Replaces a loop or branch by one without the results in `drop`, and with more at the end.

    `yields` has the new values for each block. For new slots of a loop the caller has already added
    the arguments to its body.
    """
    dropped = set(drop)
    kept = [i for i in range(len(op.results)) if i not in dropped]
    blocks = blocks_of(op)
    for block, extra in zip(blocks, yields or [()] * len(blocks), strict=True):
        end = terminator(block)
        end.operands = [*(end.operands[i] for i in kept), *extra]
        assert block.parent is not None
        block.parent.detach_block(block)
    operands = list(op.operands)
    if op.name in LOOPS:
        start = first_slot(op)
        operands[start:] = [*(operands[start + i] for i in kept), *inits]
        arguments = blocks[0].args[op.name == Scf.FOR :]
        for i in dropped:
            blocks[0].erase_arg(arguments[i], safe_erase=False)
    with b.before(op):
        if op.name == Scf.WHILE:
            new = b.while_op(operands, blocks[0])
        else:
            new = b.op(op.name, operands, types_of(terminator(blocks[0]).operands), blocks)
    new.attributes = op.attributes
    for i, result in zip(kept, new.results, strict=False):
        op.results[i].replace_all_uses_with(result)
    erase(op)
    return new
