"""Creates ops in one function. Uses xDSL's `create`, which skips its slow constructors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, LocationAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from qjit_passes.dialects.define import DECLARED, op_class
from qjit_passes.ir import types
from qjit_passes.ir.attributes import (
    Symbol,
    array_attribute,
    constant_value,
    scalar_attribute,
    to_attribute,
)
from qjit_passes.ir.sizes import Size, UnknownSizesError, is_static
from qjit_passes.ir.types import I1, I32, I64, INDEX, Extent, element_of, is_buffer, shape_of
from qjit_passes.ops import Arith, Complex, Func, Memory, MemRef, Scf, Tensor

Values = Sequence[SSAValue]


@cache
def _properties(name: str) -> tuple[frozenset[str], dict[str, Attribute]]:
    """The names of an op's properties, and the defaults that some of them have."""
    if name in DECLARED:
        return frozenset(), {}
    declared = op_class(name).get_irdl_definition().properties  # type: ignore[attr-defined]
    defaults = {key: p.default_value for key, p in declared.items() if p.default_value is not None}
    return frozenset(declared), defaults


@cache
def segments(*sizes: int) -> Attribute:
    """The `operandSegmentSizes` of an op with several groups of operands."""
    return DenseArrayBase.from_list(I32, sizes)


def types_of(values: Iterable[SSAValue]) -> list[Attribute]:
    return [value.type for value in values]


@dataclass
class _Index:
    """Has just the arithmetic that a `Size` needs."""

    b: "Builder"
    value: SSAValue

    def _with(self, name: str, other: Any) -> "_Index":
        operands = [self.value, self.b.index(getattr(other, "value", other))]
        return _Index(self.b, self.b.value(name, operands))

    def __add__(self, other: Any) -> "_Index":
        return self._with(Arith.ADDI, other)

    def __mul__(self, other: Any) -> "_Index":
        return self._with(Arith.MULI, other)

    __radd__ = __add__


def _dim(array: Any, axis: int) -> SSAValue:
    """It is read where the array is made, so it never keeps an old version of that alive."""
    if not isinstance(array, SSAValue):
        raise UnknownSizesError("This derivative needs sizes that are known only at run time")
    name, owner = MemRef.DIM if is_buffer(array) else Tensor.DIM, array.owner
    block, anchor = (
        (owner, owner.first_op) if isinstance(owner, Block) else (owner.parent, owner.next_op)
    )
    known = anchor and anchor.next_op
    if (
        known
        and known.name == name
        and (known.operands[0], constant_value(known.operands[1])) == (array, axis)
    ):
        return known.results[0]
    number = op_class(Arith.CONSTANT).create(
        result_types=[INDEX], properties={"value": scalar_attribute(axis, INDEX)}
    )
    dim = op_class(name).create(operands=[array, number.results[0]], result_types=[INDEX])
    assert block is not None
    block.add_ops([number, dim]) if anchor is None else block.insert_ops_before(
        [number, dim], anchor
    )
    return dim.results[0]


class Builder:
    """Inserts ops at a point in a function; constants are pooled at the function's start.

    Array methods serve tensors and buffers alike. An update returns the updated array, which for a
    buffer is the buffer itself.
    """

    def __init__(self, function: FuncOp, on_buffers: bool = False) -> None:
        self.function = function
        self.on_buffers = on_buffers
        self.block = function.body.block
        self.anchor: Operation | None = None
        self.location: LocationAttr = function.location
        self._constants: dict[object, SSAValue] = {}
        self.fetch: Callable[[SSAValue], SSAValue] = lambda size: size
        """Brings a size into this function, for a builder that may be given another's arrays."""

    @contextmanager
    def inside(self, block: Block, anchor: Operation | None = None) -> Iterator[None]:
        """Inserts before `anchor`, or at the end of the block."""
        saved = self.block, self.anchor, self.location
        self.block, self.anchor = block, anchor
        try:
            yield
        finally:
            self.block, self.anchor, self.location = saved

    @contextmanager
    def before(self, op: Operation) -> Iterator[None]:
        """Inserts before an op, and gives new ops its source line."""
        assert op.parent is not None
        with self.inside(op.parent, op):
            self.location = op.location
            yield

    @contextmanager
    def after(self, op: Operation) -> Iterator[None]:
        """Inserts after an op, and gives new ops its source line."""
        assert op.parent is not None
        with self.inside(op.parent, op.next_op):
            self.location = op.location
            yield

    def insert(self, op: Operation) -> Operation:
        if self.anchor is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.anchor)
        return op

    def op(
        self,
        name: str,
        operands: Values = (),
        results: Sequence[Attribute] = (),
        blocks: Sequence[Block] = (),
        /,
        **attributes: Any,
    ) -> Operation:
        """Any op by name. Attributes are xDSL's, or what `to_attribute` takes; None is left out."""
        names, defaults = _properties(name)
        op = op_class(name).create(
            operands=operands,
            result_types=results,
            properties=defaults,
            regions=[Region(block) for block in blocks],
            location=self.location,
        )
        for key, value in attributes.items():
            if value is not None:
                table = op.properties if key in names else op.attributes
                table[key] = value if isinstance(value, Attribute) else to_attribute(value)
        return self.insert(op)

    def value(
        self, name: str, operands: Values, type: Attribute | None = None, /, **attributes: Any
    ) -> SSAValue:
        """An op with one result, by default of its last operand's type."""
        result = operands[-1].type if type is None else type
        return self.op(name, operands, [result], **attributes).results[0]

    def clone(self, op: Operation, mapping: dict[SSAValue, SSAValue]) -> Operation:
        """A copy of an op, with operands looked up in `mapping` and results entered there."""
        copy = op.clone if op.regions else op.clone_without_regions
        return self.insert(copy(mapping, clone_name_hints=False))

    # Constants

    def _pooled(self, key: object, make: Callable[[], SSAValue]) -> SSAValue:
        found = self._constants.get(key)
        if found is None or found.owner.parent is None:  # a pass may have erased it as unused
            entry = self.function.body.block
            with self.inside(entry, entry.first_op):
                self.location = self.function.location
                found = self._constants[key] = make()
        return found

    def constant(self, number: Any, type: Attribute) -> SSAValue:
        """A `Size` may stand for an integer too."""
        if isinstance(number, Size):
            index = self._computed(number)
            return index if type == INDEX else self.value(Arith.INDEX_CAST, [index], type)
        name = Complex.CONSTANT if types.kind_of(type) == "complex" else Arith.CONSTANT
        return self._pooled(
            (repr(number), type),  # by text, which tells 0.0 from -0.0 and equates NaNs
            lambda: self.value(name, (), type, value=scalar_attribute(number, type)),
        )

    def _computed(self, size: Size) -> SSAValue:
        def apply(name: str, *operands: Any) -> _Index:
            return _Index(
                self, self.value(name, [self.index(getattr(x, "value", x)) for x in operands])
            )

        return size.evaluate(lambda atom: _Index(self, self._atom(atom)), apply).value

    def prefetch(self, shape: Sequence[Any]) -> None:
        """Fetches all that a shape is computed from, and builds nothing here."""
        for size in shape:
            if isinstance(size, Size):
                size.evaluate(lambda atom: bool(self._atom(atom)), lambda *_: 0)

    def _atom(self, atom: Any) -> SSAValue:
        return self.fetch(_dim(*atom) if isinstance(atom, Extent) else atom)

    def _sizes(self, shape: Sequence[Any]) -> list[SSAValue]:
        return [self._computed(size) for size in shape if isinstance(size, Size)]

    def index(self, value: int | Size | SSAValue) -> SSAValue:
        """An `index` from a Python int, a size or a signed integer."""
        if not isinstance(value, SSAValue):
            return self.constant(value, INDEX)
        if value.type == INDEX:
            return value
        known = constant_value(value)
        return self.value(Arith.INDEX_CAST, [value], INDEX) if known is None else self.index(known)

    def array(self, data: np.ndarray) -> SSAValue:
        """A constant array."""
        type = self.array_type(data.shape, types.element_type(data.dtype))
        name = Memory.CONSTANT if self.on_buffers else Arith.CONSTANT
        value = array_attribute(data, type)
        return self._pooled(value, lambda: self.value(name, (), type, value=value))

    def zeros(self, model: Attribute | SSAValue) -> SSAValue:
        """A scalar zero, or a read-only buffer of zeros. Only a value gives dynamic sizes."""
        type = model.type if isinstance(model, SSAValue) else model
        if not is_buffer(type):
            return self.constant(0, type)
        if types.is_dynamic(type):
            return self.value(Memory.ZEROS, self._sizes(shape_of(model)), type)
        return self._pooled(type, lambda: self.value(Memory.ZEROS, (), type))

    def placeholder(self, type: Attribute) -> SSAValue:
        """Some value of a type, which will not be read."""
        sizes = [self.index(0) for _ in types.dynamic_axes(type)]
        return self.value(Memory.ZEROS, sizes, type) if sizes else self.zeros(type)

    def unread(self, shape: Sequence[Any], element: Attribute) -> SSAValue:
        """An array of which only the shape matters."""
        if self.on_buffers and not is_static(shape):
            return self.value(Memory.ZEROS, self._sizes(shape), self.array_type(shape, element))
        return (
            self.zeros(self.array_type(shape, element))
            if self.on_buffers
            else self.empty(shape, element)
        )

    # Arrays

    def array_type(self, shape: Sequence[Any], element: Attribute) -> Attribute:
        return (types.memref_type if self.on_buffers else types.tensor_type)(tuple(shape), element)

    def empty(self, shape: Sequence[Any], element: Attribute) -> SSAValue:
        """An array whose contents are undefined."""
        type, sizes = self.array_type(shape, element), self._sizes(shape)
        if self.on_buffers:
            return self.value(
                MemRef.ALLOC, sizes, type, operandSegmentSizes=segments(len(sizes), 0)
            )
        return self.value(Tensor.EMPTY, sizes, type)

    def from_elements(self, elements: Values, shape: Sequence[Any]) -> SSAValue:
        element = elements[0].type
        if not self.on_buffers:
            return self.value(Tensor.FROM_ELEMENTS, elements, self.array_type(shape, element))
        buffer = self.empty(shape, element)
        for value, position in zip(elements, np.ndindex(*shape), strict=True):
            self.store(value, buffer, position)
        return buffer

    def load(self, array: SSAValue, indices: Sequence[int | SSAValue]) -> SSAValue:
        """One element. The indices must be in range."""
        name = MemRef.LOAD if is_buffer(array) else Tensor.EXTRACT
        return self.value(name, [array, *map(self.index, indices)], element_of(array))

    def store(
        self, value: SSAValue, array: SSAValue, indices: Sequence[int | SSAValue]
    ) -> SSAValue:
        """The array with one element replaced. The indices must be in range."""
        operands = [value, array, *map(self.index, indices)]
        if not is_buffer(array):
            return self.value(Tensor.INSERT, operands, array.type)
        self.op(MemRef.STORE, operands)
        return array

    def write_slice(
        self,
        source: SSAValue,
        array: SSAValue,
        offsets: Sequence[int | SSAValue],
        strides: Sequence[int] | None = None,
    ) -> SSAValue:
        """The array with a window replaced by a source of equal rank. The window must fit."""
        rank = len(offsets)
        operands = [source, array, *map(self.index, offsets)]
        steps = (1,) * rank if strides is None else tuple(strides)
        if is_buffer(array):
            self.op(Memory.WRITE_SLICE, operands, strides=steps)
            return array
        sizes = self._sizes(shape := shape_of(source))
        return self.value(
            Tensor.INSERT_SLICE,
            [*operands, *sizes],
            array.type,
            static_offsets=(DYNAMIC_INDEX,) * rank,
            static_sizes=tuple(DYNAMIC_INDEX if isinstance(n, Size) else n for n in shape),
            static_strides=steps,
            operandSegmentSizes=segments(1, 1, rank, len(sizes), 0),
        )

    def reshape(self, value: SSAValue, shape: Sequence[Any]) -> SSAValue:
        """The same elements in another shape. A scalar stands for shape (), both in and out."""
        if not types.is_array(value):
            return self.from_elements([value], shape) if len(shape) else value
        if not len(shape):
            return self.load(value, [0] * len(shape_of(value)))
        return self.view(value, shape)

    def view(self, array: SSAValue, shape: Sequence[Any]) -> SSAValue:
        """An array as an array of another shape."""
        if tuple(shape) == shape_of(array):
            return array
        type = types.with_shape(array, shape)
        if type == array.type and len(types.dynamic_axes(type)) == 1 and 0 not in shape:
            return array
        if is_buffer(array):
            return self.value(Memory.RESHAPE, [array, *self._sizes(shape)], type)
        if is_static(shape):
            return self.value(Tensor.RESHAPE, [array, self.array(np.array(shape, np.int64))], type)
        return self.value(
            Tensor.RESHAPE,
            [array, self.from_elements([*map(self.index, shape)], [len(shape)])],
            type,
        )

    def like(self, value: SSAValue, model: SSAValue) -> SSAValue:
        """A value in the shape of another one, which has the same elements."""
        is_same = value.type is model.type and not types.is_dynamic(model)
        return value if is_same else self.view(value, shape_of(model))

    def copy(self, buffer: SSAValue) -> SSAValue:
        """A new buffer with the same contents."""
        fresh = self.empty(shape_of(buffer), element_of(buffer))
        self.op(MemRef.COPY, [buffer, fresh])
        return fresh

    # Control flow

    def region(
        self, arguments: Sequence[Attribute], body: Callable[..., Values], end: str = Scf.YIELD
    ) -> Block:
        """A block that yields what `body` returns for the block's arguments."""
        block = Block(arg_types=arguments)
        with self.inside(block):
            self.op(end, body(*block.args))
        return block

    def branch(
        self, condition: SSAValue, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> Values:
        blocks = [self.region((), then), self.region((), otherwise)]
        assert blocks[0].last_op is not None
        return self.op(Scf.IF, [condition], blocks[0].last_op.operand_types, blocks).results

    def loop(self, count: int | SSAValue, inits: Values, body: Callable[..., Values]) -> Values:
        """Runs `carried = body(i, *carried)` for the `index` i from 0 up to `count`."""
        bounds = [self.index(0), self.index(count), self.index(1)]
        block = self.region([INDEX, *types_of(inits)], body)
        return self.op(Scf.FOR, [*bounds, *inits], types_of(inits), [block]).results

    def while_loop(self, first: SSAValue, inits: Values, body: Callable[..., Values]) -> Values:
        """Runs `go_on, *carried = body(*carried)` while `go_on`, which starts as `first`."""
        block = self.region([I1, *types_of(inits)], lambda _, *carried: body(*carried))
        return self.while_op([first, *inits], block).results[1:]

    def while_op(self, inits: Values, body: Block) -> Operation:
        """The one form of `scf.while` that we use: its first carried value is its condition."""
        carried = types_of(inits)
        test = self.region(carried, lambda *values: [values[0], *values], Scf.CONDITION)
        return self.op(Scf.WHILE, inits, carried, [test, body])

    def call(self, callee: FuncOp, operands: Values) -> Values:
        results, name = callee.function_type.outputs.data, Symbol(callee.sym_name.data)
        updates = callee.attributes.get("updates")
        return self.op(Func.CALL, operands, results, callee=name, updates=updates).results

    def i64(self, value: int | SSAValue) -> SSAValue:
        """An `i64` from a Python int, an `index` or a signed integer."""
        if not isinstance(value, SSAValue):
            return self.constant(value, I64)
        if value.type == I64:
            return value
        return self.value(Arith.INDEX_CAST if value.type == INDEX else Arith.EXTSI, [value], I64)
