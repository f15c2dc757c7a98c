"""Lets a function update an array that it is given and gives back, instead of copying it.

    func @set(%a, %i) -> tensor {                 func @set(%a, %i) {updates = [0]} {
      %b = tensor.insert %x into %a[%i]     ->      memref.store %x, %a[%i]
      return %b                                     return

The call is then an update like any other: it is the caller that copies, and only if it still needs
the old value. An array that is given back unchanged is not copied at all.
"""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from qjit_passes.ir.attributes import set_attributes, symbols
from qjit_passes.ir.control import CONTROL_FLOW, LOOPS, blocks_of, first_slot, slots
from qjit_passes.ir.effects import effects_of, written_by
from qjit_passes.ir.module import Functions, is_public, terminator, walk
from qjit_passes.ir.types import is_buffer, is_dynamic, is_tensor
from qjit_passes.memory.aliases import base_of
from qjit_passes.memory.in_place import Copies, needed_copies
from qjit_passes.ops import Func


def only_called(functions: Functions) -> set[FuncOp]:
    """The functions whose convention is ours to choose: only plain calls name them."""
    others = (op for op in walk(functions.module.body.block) if op.name != Func.CALL)
    named = {name for op in others for name in symbols(op)}
    return {
        function
        for function in functions
        if not is_public(function)
        and function.sym_name.data not in named
        and function.attributes.keys() <= {"noinline"}
    }


def _given_back(function: FuncOp, copies: Copies) -> set[SSAValue]:
    """The arguments whose memory is returned, on every path."""
    roots: dict[SSAValue, SSAValue] = {}

    def root(value: SSAValue) -> SSAValue:
        return roots.get(value, value)

    def follow(block: Block) -> None:
        for op in block.ops:
            copied = copies.get(op, ())
            if op.name not in CONTROL_FLOW:
                for result, operand in effects_of(op).aliases.items():
                    if op.results and operand not in copied:
                        roots[op.results[result]] = root(op.operands[operand])
                continue
            for inner in blocks_of(op):
                follow(inner)
            ends = [*map(terminator, blocks_of(op))]
            if op.name in LOOPS:
                for i, slot in enumerate(slots(op)):
                    is_copied = first_slot(op) + i in copied or i in copies.get(ends[0], ())
                    if root(slot.yielded) is slot.argument and not is_copied:
                        roots[slot.result] = root(slot.init)
            else:
                for result, *sides in zip(op.results, *(e.operands for e in ends), strict=True):
                    if root(sides[0]) is root(sides[1]):
                        roots[result] = root(sides[0])

    entry = function.body.block
    follow(entry)
    returned = map(root, filter(is_tensor, terminator(entry).operands))
    return {value for value in returned if value.owner is entry}


def copies_with_writable_arguments(function: FuncOp) -> Copies:
    """As `needed_copies`, where each argument that can be given back may be written."""
    writable = _given_back(function, {})
    while True:
        copies = needed_copies(function, writable)
        remaining = writable and writable & _given_back(function, copies)
        if remaining == writable:
            return copies
        writable = remaining


def drop_given_back(function: FuncOp) -> dict[str, tuple[int, ...]]:
    """Stops a function on buffers from returning its arguments.

    Gives the attributes that say so on a call that is still on tensors.
    """
    entry = function.body.block
    end = terminator(entry)
    free: dict[SSAValue, int] = {value: i for i, value in enumerate(entry.args) if is_buffer(value)}
    # The caller could not tell the sizes of another view of its argument.
    bases = [result if is_dynamic(result) else base_of(result) for result in end.operands]
    returns = tuple(free.pop(base, -1) for base in bases)
    if max(returns, default=-1) < 0:
        return {}
    end.operands = [result for result, i in zip(end.operands, returns, strict=True) if i < 0]
    written = {base_of(value) for op in walk(entry) for value in written_by(op)}
    updates = tuple(i for i in sorted(returns) if i >= 0 and entry.args[i] in written)
    if not updates:
        return {"returns": returns}
    set_attributes(function, updates=updates)
    return {"returns": returns, "updates": updates}
