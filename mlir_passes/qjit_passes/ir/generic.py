"""`linalg.generic`, the one op behind every whole-array computation.

A generic runs a scalar body at each point of a rectangular domain. An operand's *access* says, for
each of its axes, which dimension of the domain indexes it, or None for the constant 0. Any other
pattern (slices, gathers) is a load in the body, at indices computed from `linalg.index`. A body
holds no regions and no calls.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap

from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ir.builder import Builder, Values, segments, types_of
from qjit_passes.ir.types import I1, INDEX, Shape, element_of, is_array, shape_of
from qjit_passes.ops import Arith, Complex, Linalg

Access = tuple[int | None, ...]

LARGE_CONTRACTION = 2048
"""From this many multiplications on, BLAS is faster than loops in line."""

_UNUSED_FLAGS = ("fastmath", "overflowFlags")
_SUMS_OF_PRODUCTS = {(Arith.MULF, Arith.ADDF), (Complex.MUL, Complex.ADD)}


class Operand(NamedTuple):
    array: SSAValue
    access: Access


def identity(rank: int) -> Access:
    return tuple(range(rank))


def whole(array: SSAValue) -> Operand:
    """An operand whose axes are the domain's dimensions, in order."""
    return Operand(array, identity(len(shape_of(array))))


def form_of(op: Operation, operands: Sequence[Hashable]) -> tuple[Hashable, ...]:
    """Equal for ops without regions that do the same, given what stands for their operands."""
    properties = [value for name, value in op.properties.items() if name not in _UNUSED_FLAGS]
    return op.name, *operands, *properties, *op.attributes.items(), *op.result_types


class Generic:
    """The parts of a `linalg.generic`."""

    def __init__(self, op: Operation) -> None:
        self.op = op
        maps = [m.data for m in op.properties["indexing_maps"].data]  # type: ignore[attr-defined]
        self.operands = [
            Operand(array, tuple(self._dimension(e) for e in m.results))
            for array, m in zip(op.operands, maps, strict=True)
        ]
        count = attribute(op, "operandSegmentSizes")[0]
        self.inputs, self.outputs = self.operands[:count], self.operands[count:]
        self.body: Block = op.regions[0].block
        *self.steps, end = self.body.ops
        self.yielded: Values = tuple(end.operands)
        self.accumulators: Values = self.body.args[count:]
        extents: dict[int | None, Any] = {}
        for array, access in self.operands:
            for dimension, size in zip(access, shape_of(array), strict=True):
                if type(extents.get(dimension)) is not int:
                    extents[dimension] = size
        self.domain: Shape = tuple(extents[d] for d in range(maps[0].num_dims))

    def _dimension(self, expression: AffineExpr) -> int | None:
        if isinstance(expression, AffineDimExpr):
            return expression.position
        if expression == AffineConstantExpr(0):
            return None
        raise error_at(self.op, f"The index expression {expression} is not supported")

    @property
    def work(self) -> Any:
        return math.prod(self.domain)

    @property
    def is_map(self) -> bool:
        """Whether it computes each element of one output once, without reading the old value."""
        return (
            len(self.outputs) == 1
            and self.outputs[0].access == identity(len(self.domain))
            and self.accumulators[0].first_use is None
        )

    @property
    def is_contraction(self) -> bool:
        """Whether it is `output += first * second`, as every matrix product is."""
        if len(self.inputs) != 2 or len(self.outputs) != 1 or len(self.steps) != 2:
            return False
        product, total = self.steps
        return (
            (product.name, total.name) in _SUMS_OF_PRODUCTS
            and set(product.operands) == set(self.body.args[:2])
            and set(total.operands) == {product.results[0], self.accumulators[0]}
            and self.yielded[0] is total.results[0]
        )

    def form(self, outer: Callable[[SSAValue], Hashable]) -> tuple[Hashable, ...]:
        """Equal for generics that do the same. `outer` describes each value from outside."""
        numbers: dict[SSAValue, int] = {value: i for i, value in enumerate(self.body.args)}
        rows: list[Hashable] = [len(self.inputs), *map(repr, self.domain)]
        rows += [(outer(array), access) for array, access in self.operands]
        for op in self.body.ops:
            rows.append(
                form_of(op, [numbers[v] if v in numbers else (outer(v),) for v in op.operands])
            )
            numbers.update(dict.fromkeys(op.results, len(numbers)))
        return tuple(rows)

    def captured(self) -> list[SSAValue]:
        """The values from outside that the body uses."""
        used = dict.fromkeys(v for op in self.body.ops for v in op.operands)
        return [v for v in used if v.owner is not self.body and v.owner.parent is not self.body]


@lru_cache(maxsize=4096)
def _properties(rank: int, accesses: tuple[Access, ...], inputs: int) -> dict[str, Attribute]:
    def expression(dimension: int | None) -> AffineExpr:
        return AffineConstantExpr(0) if dimension is None else AffineDimExpr(dimension)

    maps = [AffineMapAttr(AffineMap(rank, 0, tuple(map(expression, a)))) for a in accesses]
    iterators = [
        IteratorTypeAttr.parallel()
        if all(d in access for access in accesses[inputs:])
        else IteratorTypeAttr.reduction()
        for d in range(rank)
    ]
    return {
        "indexing_maps": ArrayAttr(maps),
        "iterator_types": ArrayAttr(iterators),
        "operandSegmentSizes": segments(inputs, len(accesses) - inputs),
    }


def assemble(
    b: Builder, domain: Shape, inputs: Sequence[Operand], outputs: Sequence[Operand], body: Block
) -> Values:
    """A generic around a finished body. Returns the updated outputs."""
    covered = {d for operand in (*inputs, *outputs) for d in operand.access}
    missing = tuple(d for d in range(len(domain)) if d not in covered)
    if missing:  # MLIR reads the domain from the operands' shapes, so add one that is never read
        shape = [domain[d] for d in missing]
        extent = b.unread(shape, I1)
        body.insert_arg(I1, len(inputs))
        inputs = [*inputs, Operand(extent, missing)]
    operands = [*inputs, *outputs]
    written = [operand.array for operand in outputs]
    op = b.op(
        Linalg.GENERIC,
        [operand.array for operand in operands],
        [] if b.on_buffers else types_of(written),
        [body],
        **_properties(len(domain), tuple(operand.access for operand in operands), len(inputs)),
    )
    return written if b.on_buffers else op.results


def generic(
    b: Builder,
    domain: Sequence[int],
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    body: Callable[..., Values],
) -> Values:
    """Runs `new_outputs = body(*inputs, *old_outputs)` on elements. Returns the updated outputs."""
    elements = [element_of(operand.array) for operand in (*inputs, *outputs)]
    return assemble(b, tuple(domain), inputs, outputs, b.region(elements, body, Linalg.YIELD))


def position(b: Builder, dimension: int) -> SSAValue:
    """Inside a body: the `index` along one dimension of the domain."""
    return b.value(Linalg.INDEX, (), INDEX, dim=dimension)


def tabulate(
    b: Builder,
    shape: Sequence[int],
    inputs: Sequence[Operand],
    element: Callable[..., SSAValue],
) -> SSAValue:
    """A new array of `element(*inputs)`."""
    block = Block(arg_types=[element_of(operand.array) for operand in inputs])
    with b.inside(block):
        result = element(*block.args)
        b.op(Linalg.YIELD, [result])
    block.insert_arg(result.type, len(inputs))
    return assemble(b, tuple(shape), inputs, [whole(b.empty(shape, result.type))], block)[0]


def full(b: Builder, shape: Sequence[int], value: SSAValue) -> SSAValue:
    return tabulate(b, shape, [], lambda: value)


def elementwise(b: Builder, function: Callable[..., SSAValue], *values: SSAValue) -> SSAValue:
    """A scalar function of scalars, or of arrays of equal rank whose unit axes broadcast."""
    shapes = [shape_of(value) for value in values if is_array(value)]
    if not shapes:
        return function(*values)
    shape = [next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True)]
    inputs = [
        Operand(v, tuple(d if n != 1 or shape[d] == 1 else None for d, n in enumerate(shape_of(v))))
        for v in values
        if is_array(v)
    ]

    def element(*elements: SSAValue) -> SSAValue:
        remaining = iter(elements)
        return function(*(next(remaining) if is_array(v) else v for v in values))

    return tabulate(b, shape, inputs, element)


def read_slice(
    b: Builder,
    array: SSAValue,
    offsets: Sequence[int | SSAValue],
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
) -> SSAValue:
    """A new array with the elements of a window. The window must fit; strides may be negative."""
    starts = [b.index(offset) for offset in offsets]

    def index(axis: int) -> SSAValue:
        if shape[axis] == 1:
            return starts[axis]
        step = position(b, axis)
        if strides is not None and strides[axis] != 1:
            step = b.value(Arith.MULI, [step, b.index(strides[axis])])
        return b.value(Arith.ADDI, [step, starts[axis]])

    return tabulate(b, shape, [], lambda: b.load(array, [index(a) for a in range(len(shape))]))
