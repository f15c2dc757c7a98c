"""Assembles a Jacobian from its rows or its columns."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Attribute, Operation, SSAValue

from qjit_passes.autodiff.arrays import converted, new_zeros
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import elementwise
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import (
    element_of,
    is_buffer,
    kind_of,
    real_type,
    shape_of,
    size_of,
)

Product = tuple[Values, Values]
"""Values to be passed on, and the product of the Jacobian with the seeds."""


def _unit(b: Builder, model: Any, index: SSAValue, number: complex) -> SSAValue:
    """`number` at one flat index, and zero elsewhere."""
    value = b.constant(number, element_of(model))
    if not is_buffer(model):
        return value
    unit = new_zeros(b, model)
    b.store(value, b.view(unit, [size_of(model)]), [index])
    return unit


def _combine(
    b: Builder, along_real: SSAValue, along_imaginary: SSAValue, type: Attribute
) -> SSAValue:
    """A complex derivative from the real ones for the seeds 1 and i. It is so in both modes."""

    def element(real: SSAValue, imaginary: SSAValue) -> SSAValue:
        x, y = (converted(Scalar(b, part), real_type(type)) for part in (real, imaginary))
        return x.complex(-y, type).value

    return elementwise(b, element, along_real, along_imaginary)


class Assembly:
    """The blocks of a `gradient.jacobian`, from a "vjp" or a "jvp" with each unit vector."""

    def __init__(
        self, b: Builder, op: Operation, kind: str, arguments: Values, results: Sequence[Any]
    ) -> None:
        """The `results` are the function's, or their types if those are static."""
        self.b, self.is_by_rows = b, kind == "vjp"
        inputs: list[Any] = [arguments[i] for i in attribute(op, "wrt")]
        outputs = [results[i] for i in attribute(op, "of")]
        self.types = op.result_types[len(results) :]
        pairs = [(row, column) for row in outputs for column in inputs]
        self.shapes = [(*shape_of(row), *shape_of(column)) for row, column in pairs]
        self.blocks = [
            b.empty([size_of(row), size_of(column)], element_of(type))
            for (row, column), type in zip(pairs, self.types, strict=True)
        ]
        self.seeded, self.width = outputs if self.is_by_rows else inputs, len(inputs)

    def _seeds(self, which: int, index: SSAValue) -> list[Values]:
        """The unit vector at one element of one value: one, or two if that is complex."""
        b, type = self.b, self.seeded[which]
        return [
            [
                _unit(b, t, index, one) if i == which else b.zeros(t)
                for i, t in enumerate(self.seeded)
            ]
            for one in ((1, 1j) if kind_of(type) == "complex" else (1,))
        ]

    def _write(self, which: int, index: SSAValue, products: Sequence[Values]) -> None:
        b, zero = self.b, self.b.index(0)
        for i, (line, *imaginary) in enumerate(zip(*products, strict=True)):
            row, column = (which, i) if self.is_by_rows else (i, which)
            block = self.blocks[row * self.width + column]
            element, size = element_of(block), size_of(line)
            if imaginary:
                line = _combine(b, line, imaginary[0], element)
            elif element_of(line) != element:
                line = elementwise(b, lambda x, to=element: converted(Scalar(b, x), to).value, line)
            shape, at = (
                ([1, size], [index, zero]) if self.is_by_rows else ([size, 1], [zero, index])
            )
            if is_buffer(line):
                b.write_slice(b.view(line, shape), block, at)
            else:
                b.store(line, block, at)

    def _finished(self) -> Values:
        return [*map(self.b.reshape, self.blocks, self.shapes)]

    def in_turn(
        self, product: Callable[[Values], Product], passed_on: Sequence[Attribute] = ()
    ) -> Product:
        """Also returns what the last product passed on, which has the types `passed_on`."""
        b = self.b

        def sweep(which: int, index: SSAValue) -> Values:
            found = [*map(product, self._seeds(which, index))]
            self._write(which, index, [lines for _, lines in found])
            return found[0][0]

        values: Values = [b.zeros(type) for type in passed_on]
        for which, type in enumerate(self.seeded):
            if size_of(type) == 1:
                values = sweep(which, b.index(0))
            elif size_of(type):
                values = b.loop(size_of(type), values, lambda i, *_, which=which: sweep(which, i))
        return values, self._finished()

    def at_once(self, products: Callable[[list[Values]], Sequence[Values]]) -> Values:
        """`products` takes all the unit vectors."""
        places = [
            (w, self.b.index(i)) for w, t in enumerate(self.seeded) for i in range(size_of(t))
        ]
        groups = [self._seeds(*place) for place in places]
        found = iter(products([seeds for group in groups for seeds in group]))
        for place, group in zip(places, groups, strict=True):
            self._write(*place, [next(found) for _ in group])
        return self._finished()
