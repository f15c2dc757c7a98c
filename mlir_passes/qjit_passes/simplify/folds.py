"""Rewrites that look at one op, loop or branch, and may build new ops.

A row gives the values that stand for the op's results, or None if the op stays.
"""

from collections.abc import Callable
from functools import reduce
from operator import mul

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.control import blocks_of, first_slot, slots, trip_count
from qjit_passes.ir.generic import Generic, identity
from qjit_passes.ir.module import maker, terminator
from qjit_passes.ir.scalar import INTEGER_PREDICATES, Scalar
from qjit_passes.ir.sizes import atom
from qjit_passes.ir.types import (
    I32,
    I64,
    INDEX,
    Extent,
    dynamic_axes,
    element_of,
    is_dynamic,
    is_mutable,
    shape_of,
    size_of,
)
from qjit_passes.ops import Arith, Linalg, Math, Memory, Scf, Tensor

_LOOK_BACK = 8  # updates that a read may skip; a bound keeps the pass linear


def _extract(b: Builder, op: Operation) -> Values | None:
    array, *indices = op.operands
    where = [constant_value(index) for index in indices]
    for _ in range(_LOOK_BACK):
        update = maker(array, Tensor.INSERT)
        if update is None:
            break
        if list(update.operands[2:]) == indices:
            return [update.operands[0]]
        there = [constant_value(index) for index in update.operands[2:]]
        if not any(
            None not in pair and pair[0] != pair[1] for pair in zip(where, there, strict=True)
        ):
            return None
        array = update.operands[1]  # only a known value will be taken from the older array
    shape = shape_of(array)
    if (
        None in where
        or is_dynamic(array)
        or not all(0 <= i < n for i, n in zip(where, shape, strict=True))
    ):
        return None
    if view := maker(array, Tensor.RESHAPE):
        array = view.operands[0]
    if elements := maker(array, Tensor.FROM_ELEMENTS):
        return [elements.operands[int(np.ravel_multi_index(where, shape))]]
    data = constant_value(array)
    if data is None:
        return None
    return [b.constant(data.reshape(shape)[tuple(where)].item(), element_of(array))]


def _reshape(b: Builder, op: Operation) -> Values | None:
    inner = maker(op.operands[0], op.name)
    if inner is not None:
        op.operands[0] = inner.operands[0]
    source, result = op.operands[0], op.results[0]
    is_same = source.type == result.type and (
        len(dynamic_axes(result)) < 2 or shape_of(source) == shape_of(result)
    )
    return [source] if is_same and not (is_dynamic(result) and 0 in shape_of(result)) else None


def _dim(b: Builder, op: Operation) -> Values | None:
    """Looks through the ops that make or update an array."""
    array, axis = op.operands[0], constant_value(op.operands[1])
    size = shape_of(array)[axis]
    return None if size == atom(Extent(array, axis)) else [b.index(size)]


def _power(b: Builder, op: Operation) -> Values | None:
    """`x ** 2.0` is as common as `x ** 2`, and the library's `pow` takes thirty times as long."""
    x, exponent = Scalar(b, op.operands[0]), constant_value(op.operands[1])
    if exponent not in (1, 2, 3, -1):
        return None
    return [(1 / x if exponent < 0 else reduce(mul, [x] * int(exponent))).value]


def _insert_slice(b: Builder, op: Operation) -> Values | None:
    source, destination = op.operands[:2]
    return [destination] if size_of(source) == 0 else None


def _generic(b: Builder, op: Operation) -> Values | None:
    body = op.regions[0].block
    if not op.results or (body.first_op is not body.last_op and all(map(size_of, op.operands))):
        return None
    generic = Generic(op)
    if not generic.work:
        return [output.array for output in generic.outputs]
    if generic.is_map and not generic.steps:
        for (array, access), element in zip(generic.inputs, generic.body.args, strict=False):
            copies = element is generic.yielded[0] and access == identity(len(generic.domain))
            if copies and array.type == op.results[0].type:
                return [array]
    return None


def _inline(b: Builder, block: Block, arguments: Values) -> Values:
    for argument, value in zip(block.args, arguments, strict=True):
        argument.replace_all_uses_with(value)
    *ops, end = block.ops
    for op in ops:
        op.detach()
        b.insert(op)
    return list(end.operands)


def _if(b: Builder, op: Operation) -> Values | None:
    known, blocks = constant_value(op.operands[0]), blocks_of(op)
    if known is not None:
        return _inline(b, blocks[not known], ())
    for result, first, second in zip(
        op.results, *(terminator(x).operands for x in blocks), strict=True
    ):
        if first is second and not is_mutable(first):
            result.replace_all_uses_with(first)
    return None


def _bypass_invariants(loop: Operation) -> None:
    for slot in slots(loop):
        if slot.yielded in (slot.argument, slot.init) and not is_mutable(slot.init):
            slot.argument.replace_all_uses_with(slot.init)
            slot.result.replace_all_uses_with(slot.init)


def _derive_counters(b: Builder, loop: Operation) -> None:
    """Computes `k` from the loop's own index where a slot does `k += constant`.

    Its range is then known, and differentiation need not tape it.
    """
    body = loop.regions[0].block
    if constant_value(loop.operands[0]) != 0 or constant_value(loop.operands[2]) != 1:
        return
    for slot in slots(loop):
        step = maker(slot.yielded, Arith.ADDI)
        if not step or step.operands[0] is not slot.argument or body.args[0].type != INDEX:
            continue
        if slot.init.type in (I64, INDEX) and constant_value(step.operands[1]) is not None:
            with b.inside(body, body.first_op):
                done = Scalar(b, b.i64(body.args[0]) if slot.init.type == I64 else body.args[0])
                slot.argument.replace_all_uses_with((done * step.operands[1] + slot.init).value)


def _for(b: Builder, op: Operation) -> Values | None:
    inits, trips = op.operands[first_slot(op) :], trip_count(op)
    if trips == 0:
        return inits
    if trips == 1:
        return _inline(b, op.regions[0].block, [op.operands[0], *inits])
    _bypass_invariants(op)
    _derive_counters(b, op)
    return None


def _bound(test: SSAValue, counter: SSAValue) -> SSAValue | None:
    """The `n` of `counter < n`."""
    compare = maker(test, Arith.CMPI)
    if compare is None or INTEGER_PREDICATES[attribute(compare, "predicate")] != "slt":
        return None
    return compare.operands[1] if compare.operands[0] is counter else None


def _as_counted(b: Builder, loop: Operation) -> Values | None:
    """`while i < n: i += 1`, which is how JAX spells a `fori_loop` with a run-time bound."""
    test, *others = slots(loop)
    for slot in others:
        step, stop = maker(slot.yielded, Arith.ADDI), _bound(test.init, slot.init)
        if not (
            step and stop and stop is _bound(test.yielded, slot.yielded) and stop.type in (I32, I64)
        ):
            continue
        if step.operands[0] is slot.argument and constant_value(step.operands[1]) == 1:
            body = loop.regions[1].detach_block(0)
            index = body.insert_arg(INDEX, 0)
            with b.inside(body, body.first_op):
                counter = b.value(Arith.INDEX_CAST, [index], slot.init.type)
            slot.argument.replace_all_uses_with(counter)
            bounds = b.index(slot.init), b.index(stop), b.index(1)
            return b.op(Scf.FOR, [*bounds, *loop.operands], loop.result_types, [body]).results
    return None


def _while(b: Builder, op: Operation) -> Values | None:
    if constant_value(op.operands[0]) is False:
        return list(op.operands)
    _bypass_invariants(op)
    return _as_counted(b, op)


FOLDS: dict[str, Callable[[Builder, Operation], Values | None]] = {
    Math.POWF: _power,
    Tensor.DIM: _dim,
    Tensor.EXTRACT: _extract,
    Tensor.RESHAPE: _reshape,
    Memory.RESHAPE: _reshape,
    Tensor.INSERT_SLICE: _insert_slice,
    Linalg.GENERIC: _generic,
    Scf.IF: _if,
    Scf.FOR: _for,
    Scf.WHILE: _while,
}
