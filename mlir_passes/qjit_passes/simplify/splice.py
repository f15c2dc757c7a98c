"""Rebuilds a reader of arrays so that it computes chosen elements instead of loading them."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.generic import Access, Generic, Operand, assemble, identity, position
from qjit_passes.ir.module import maker, replace
from qjit_passes.ir.types import element_of, shape_of
from qjit_passes.ops import Linalg, Tensor

Indices = tuple[int | SSAValue | None, ...]
"""For each axis: a dimension of the reader's domain, a computed index, or None for 0."""

Producers = Callable[[SSAValue], Generic | None]
"""Gives the map that makes an array, if its body is to be spliced in."""


def follow(access: Access, point: Indices) -> Indices:
    return tuple([None if dimension is None else point[dimension] for dimension in access])


def _long_axes(array: SSAValue) -> list[int]:
    return [size for size in shape_of(array) if size != 1]


def unwrapped(array: SSAValue) -> SSAValue:
    """The array behind a reshape that only adds or removes axes of length 1."""
    view = maker(array, Tensor.RESHAPE)
    return view.operands[0] if view and _long_axes(view.operands[0]) == _long_axes(array) else array


def reindexed(indices: Indices, array: SSAValue, other: SSAValue) -> Indices:
    """The indices of the same element in an array that differs by axes of length 1."""
    moving = iter([i for i, size in zip(indices, shape_of(array), strict=True) if size != 1])
    return tuple([None if size == 1 else next(moving) for size in shape_of(other)])


class _Splicer:
    def __init__(self, b: Builder, producers: Producers, body: Block | None) -> None:
        self.b, self.producers, self.body = b, producers, body
        self.inputs: list[Operand] = []
        self._elements: dict[tuple[SSAValue, Indices], SSAValue] = {}

    def index(self, index: int | SSAValue | None) -> SSAValue:
        if isinstance(index, SSAValue):
            return index
        return self.b.index(0) if index is None else position(self.b, index)

    def element(self, array: SSAValue, indices: Indices) -> SSAValue:
        source = unwrapped(array)
        key = source, reindexed(indices, array, source)
        if key not in self._elements:
            self._elements[key] = self._find(*key)
        return self._elements[key]

    def _find(self, array: SSAValue, indices: Indices) -> SSAValue:
        producer = self.producers(array)
        if producer is not None:
            return self.run(producer, indices)[0]
        access = tuple([i for i in indices if not isinstance(i, SSAValue)])
        dimensions = [d for d in access if d is not None]
        fits = len(access) == len(indices) and len(set(dimensions)) == len(dimensions)
        if self.body is None or not (fits and dimensions):
            return self.b.load(array, [self.index(i) for i in indices])
        self.inputs.append(Operand(array, access))
        return self.body.insert_arg(element_of(array), len(self.inputs) - 1)

    def run(
        self, generic: Generic, point: Indices, accumulators: Sequence[SSAValue] = ()
    ) -> list[SSAValue]:
        """Copies a body, for one point of its domain. Returns what it yields."""
        values = dict(zip(generic.accumulators, accumulators, strict=False))
        for (array, access), argument in zip(generic.inputs, generic.body.args, strict=False):
            if argument.first_use is not None:
                values[argument] = self.element(array, follow(access, point))
        for op in generic.steps:
            if op.name == Linalg.INDEX:
                values[op.results[0]] = self.index(point[attribute(op, "dim")])
            elif op.name == Tensor.EXTRACT:
                array, *indices = (values.get(value, value) for value in op.operands)
                values[op.results[0]] = self.element(array, tuple(indices))
            else:
                self.b.clone(op, values)
        return [values.get(value, value) for value in generic.yielded]


def splice(b: Builder, reader: Operation, producers: Producers) -> Operation | None:
    """Replaces a generic or a `tensor.extract`. Returns the new generic."""
    with b.before(reader):
        if reader.name == Tensor.EXTRACT:
            array, *indices = reader.operands
            replace(reader, [_Splicer(b, producers, None).element(array, tuple(indices))])
            return None
        generic = Generic(reader)
        body = Block(arg_types=[value.type for value in generic.accumulators])
        splicer = _Splicer(b, producers, body)
        with b.inside(body):
            b.op(Linalg.YIELD, splicer.run(generic, identity(len(generic.domain)), body.args))
        replace(reader, assemble(b, generic.domain, splicer.inputs, generic.outputs, body))
        return body.parent_op()
