"""Which names may stand for the same memory, from the ops' declared aliases and control flow."""

from collections.abc import Callable, Iterable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import (
    CONTROL_FLOW,
    LOOPS,
    block_of,
    blocks_of,
    enclosing,
    first_slot,
    rebuild,
    slots,
)
from qjit_passes.ir.effects import allocated_by, effects_of
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import terminator
from qjit_passes.ir.types import dynamic_axes, is_dynamic, is_mutable, shape_of
from qjit_passes.ops import Memory


def base_of(value: SSAValue) -> SSAValue:
    """A buffer as it was before any reshaping; any other value is its own base."""
    while type(value) is OpResult and value.op.name == Memory.RESHAPE:
        value = value.op.operands[0]
    return value


def sources(value: SSAValue) -> list[SSAValue]:
    """The values that this one may be another name for, one step back."""
    if isinstance(value, BlockArgument):
        op = value.block.parent_op()
        if op is None or op.name not in LOOPS:
            return []
        index = value.index - (len(value.block.args) - len(op.results))
        if index < 0:
            return []
    else:
        assert isinstance(value, OpResult)
        op, index = value.op, value.index
    if op.name not in CONTROL_FLOW:
        operand = effects_of(op).aliases.get(index)
        return [] if operand is None else [op.operands[operand]]
    yielded = [terminator(block).operands[index] for block in blocks_of(op)]
    return [op.operands[first_slot(op) + index], *yielded] if op.name in LOOPS else yielded


def ancestors(
    values: Iterable[SSAValue], through: Callable[[SSAValue], bool] = lambda _: True
) -> list[SSAValue]:
    """The values and, for those that `through` accepts, their sources, and so on."""
    return reachable(values, lambda value: sources(value) if through(value) else ())


def origins(value: SSAValue) -> list[SSAValue]:
    """The allocations, arguments and constants that a value may be."""
    return [found for found in ancestors([value]) if not sources(found)]


def is_allocation(value: SSAValue) -> bool:
    return isinstance(value, OpResult) and value in allocated_by(value.op)


def may_be_allocation(value: SSAValue) -> bool:
    """False for an argument, a constant or what a tape lends, and for their views."""
    base = base_of(value)
    return is_allocation(base) or bool(sources(base))


def is_inside(value: SSAValue, op: Operation) -> bool:
    """Whether a value is defined in one of an op's regions."""
    parent = block_of(value).parent_op()
    return parent is not None and (parent is op or op in enclosing(parent))


def entering(result: OpResult) -> list[SSAValue]:
    """The values from before a loop or branch that one of its results may be."""

    def within(value: SSAValue) -> bool:
        return value is result or is_inside(value, result.op)

    return [value for value in ancestors([result], within) if not within(value)]


def _unchanged(op: Operation) -> dict[int, SSAValue]:
    """Results of a loop or branch that are the same memory on every path, with that memory."""
    if op.name in LOOPS:
        return {
            index: slot.init
            for index, slot in enumerate(slots(op))
            if is_mutable(slot.init) and base_of(slot.yielded) is slot.argument
            if len(dynamic_axes(slot.init)) < 2 or shape_of(slot.yielded) == shape_of(slot.argument)
        }
    then, otherwise = (terminator(block).operands for block in blocks_of(op))
    return {
        index: base_of(first)
        for index, (first, second) in enumerate(zip(then, otherwise, strict=True))
        if is_mutable(first) and base_of(first) is base_of(second)
        if not is_dynamic(first) or base_of(first) is first is second
    }


def _innermost_first(block: Block) -> list[Operation]:
    """The loops and branches, each after those within it, and otherwise in program order."""
    found = []
    for op in block.ops:
        if op.name in CONTROL_FLOW:
            found += [inner for side in blocks_of(op) for inner in _innermost_first(side)]
            found.append(op)
    return found


def bypass_unchanged(function: FuncOp) -> None:
    """Stops passing a buffer through a loop or branch that only updates it in place."""
    b = Builder(function, on_buffers=True)
    for op in _innermost_first(function.body.block):  # backwards, a chain would be quadratic
        if not (unchanged := _unchanged(op)):
            continue
        carried = slots(op) if op.name in LOOPS else []
        for index, buffer in unchanged.items():
            result = op.results[index]
            with b.before(op):
                same = buffer if is_dynamic(result) else b.like(buffer, result)
            result.replace_all_uses_with(same)
            if carried:
                carried[index].argument.replace_all_uses_with(same)
        rebuild(b, op, drop=unchanged)
