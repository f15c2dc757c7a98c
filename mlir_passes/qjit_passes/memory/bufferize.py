"""The `bufferize` stage: tensors become buffers, updated in place where the old value is dead.

    %new = tensor.insert %x into %old[%i]        memref.store %x, %old[%i]

Afterwards no function writes a constant, or an argument that is not among its `updates`, and once
memory has been written under one name no older name for it is used again. Differentiation relies on
both. Nothing is freed yet.
"""

from collections.abc import Callable

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseIntOrFPElementsAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute, error_at, set_attributes
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.module import Functions, erase, maker, replace, retype, set_type, walk
from qjit_passes.ir.sizes import is_static
from qjit_passes.ir.types import (
    element_of,
    given_sizes,
    is_dynamic,
    is_tensor,
    memref_type,
    shape_of,
)
from qjit_passes.memory.aliases import base_of, bypass_unchanged
from qjit_passes.memory.arguments import (
    copies_with_writable_arguments,
    drop_given_back,
    only_called,
)
from qjit_passes.memory.in_place import Copies, needed_copies
from qjit_passes.memory.sinking import sink_updates
from qjit_passes.ops import Arith, Func, Linalg, Memory, MemRef, Tensor


def _constant(b: Builder, op: Operation) -> Values:
    type, data = op.results[0].type, op.properties["value"].data  # type: ignore[attr-defined]
    return [b.value(Memory.CONSTANT, (), type, value=DenseIntOrFPElementsAttr(type, data))]  # type: ignore[arg-type]


def _insert_slice(b: Builder, op: Operation) -> Values:
    source, destination, *dynamic = op.operands
    offsets, strides = attribute(op, "static_offsets"), attribute(op, "static_strides")
    shape = tuple(n if is_static([n]) else DYNAMIC_INDEX for n in shape_of(source))
    if attribute(op, "static_sizes") != shape or DYNAMIC_INDEX in strides:
        raise error_at(op, "A slice must have static strides and the shape of its source")
    remaining = iter(dynamic)
    starts = [next(remaining) if offset == DYNAMIC_INDEX else offset for offset in offsets]
    return [b.write_slice(source, destination, starts, strides)]


def _generic(b: Builder, op: Operation) -> Values:
    body = op.regions[0].detach_block(0)
    b.op(op.name, op.operands, [], [body], **op.properties)
    return op.operands[len(op.operands) - len(op.results) :]


def _reshape(b: Builder, op: Operation) -> Values:
    return [b.like(base_of(op.operands[0]), op.results[0])]


def _take_sizes(b: Builder, op: Operation) -> None:
    """Gives a reshape its dynamic sizes as operands, before their tensor becomes a buffer."""
    shape, sizes = op.operands[1], given_sizes(op.results[0])
    if sizes is None:
        raise error_at(op, "The sizes of a tensor.reshape must come from a tensor.from_elements")
    with b.before(op):
        replace(op, [b.value(Memory.RESHAPE, [op.operands[0], *sizes], op.results[0].type)])
    if shape.first_use is None:
        erase(shape.owner)  # type: ignore[arg-type]


def _call(b: Builder, op: Operation) -> Values:
    returns = attribute(op, "returns", (-1,) * len(op.results))
    pairs = [*zip(op.results, returns, strict=True)]
    attributes = {name: value for name, value in op.attributes.items() if name != "returns"}
    types = [result.type for result, i in pairs if i < 0]
    fresh = iter(b.op(op.name, op.operands, types, **op.properties, **attributes).results)
    return [
        next(fresh)
        if i < 0
        else op.operands[i]
        if is_dynamic(r)
        else b.like(base_of(op.operands[i]), r)
        for r, i in pairs
    ]


# Each row builds the op on buffers. All other ops work on both, and only change their types.
_ON_BUFFERS: dict[str, Callable[[Builder, Operation], Values]] = {
    Arith.CONSTANT: _constant,
    Func.CALL: _call,
    Linalg.GENERIC: _generic,
    Tensor.DIM: lambda b, op: [b.value(MemRef.DIM, op.operands)],
    Memory.RESHAPE: _reshape,
    Tensor.EMPTY: lambda b, op: [b.zeros(op.results[0])],
    Tensor.EXTRACT: lambda b, op: [b.load(op.operands[0], op.operands[1:])],
    Tensor.FROM_ELEMENTS: lambda b, op: [b.from_elements(op.operands, shape_of(op.results[0]))],
    Tensor.INSERT: lambda b, op: [b.store(op.operands[0], op.operands[1], op.operands[2:])],
    Tensor.INSERT_SLICE: _insert_slice,
    Tensor.RESHAPE: _reshape,
}


def _contents_matter(op: Operation, index: int) -> bool:
    if maker(base_of(op.operands[index]), Memory.ZEROS):
        return False  # it was a `tensor.empty`
    return not (op.name == Linalg.GENERIC and Generic(op).is_map)


def _retype(values: Values) -> bool:
    tensors = [value for value in values if is_tensor(value)]
    for value in tensors:
        set_type(value, memref_type(shape_of(value), element_of(value)))
    return bool(tensors)


def _private(b: Builder, op: Operation, index: int) -> SSAValue:
    shared = op.operands[index]
    if _contents_matter(op, index):
        return b.copy(shared)
    return b.empty(shape_of(shared), element_of(shared))


def _bufferize(function: FuncOp, copies: Copies) -> None:
    entry = function.body.block
    b = Builder(function, on_buffers=True)
    _retype(entry.args)
    for op in walk(entry):
        if op.name == Tensor.RESHAPE and is_dynamic(op.results[0]):
            _take_sizes(b, op)
    for op in walk(entry):
        for region in op.regions:
            _retype(region.block.args if region.blocks else ())
        on_tensors = _retype(op.results) or op.name in (Tensor.EXTRACT, Tensor.DIM)
        if on_tensors or op in copies:
            with b.before(op):
                for index in copies.get(op, ()):
                    op.operands[index] = _private(b, op, index)
                if op.name in _ON_BUFFERS:
                    replace(op, _ON_BUFFERS[op.name](b, op))
    bypass_unchanged(function)
    for op in reversed(walk(entry)):
        if op.name in (Memory.CONSTANT, Memory.ZEROS, Memory.RESHAPE) and (
            op.results[0].first_use is None
        ):
            erase(op)


def bufferize(module: ModuleOp) -> None:
    functions = Functions(module)
    private = only_called(functions)
    conventions: dict[FuncOp, dict[str, tuple[int, ...]]] = {}

    def convert(function: FuncOp) -> dict[str, tuple[int, ...]]:
        """Callees come first, since they decide what a call does to its operands."""
        if function in conventions:
            private.discard(function)  # if it is unfinished, it is recursive
            return conventions[function]
        conventions[function] = {}
        for op in walk(function.body.block):
            if op.name == Func.CALL:
                set_attributes(op, **convert(functions.callee(op)))
        sink_updates(function.body.block, functions)
        if function in private:
            _bufferize(function, copies_with_writable_arguments(function))
            conventions[function] = drop_given_back(function)
        else:
            _bufferize(function, needed_copies(function))
        retype(function)
        return conventions[function]

    for function in functions:
        convert(function)
