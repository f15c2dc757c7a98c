"""Assembles a Jacobian from its rows or its columns, and chooses between them."""

from collections.abc import Callable, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from qjit_passes.autodiff.arrays import converted, new_zeros
from qjit_passes.autodiff.refusals import refusal
from qjit_passes.dialects.gradient import REQUESTS
from qjit_passes.dialects.mpi import couples_ranks
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import elementwise
from qjit_passes.ir.module import Functions, walk
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import (
    element_of,
    is_buffer,
    is_handle,
    kind_of,
    real_type,
    shape_of,
    size_of,
)

Product = tuple[Values, Values]
"""Values to be passed on, and the product of the Jacobian with the seeds."""

# A column costs a run of the circuit on a doubled state, and a row little more than one sweep.
_ROWS_PER_CIRCUIT_COLUMN = 4


def _directions(types: Sequence[Attribute], positions: Sequence[int]) -> int:
    return sum(size_of(types[i]) * (1 + (kind_of(types[i]) == "complex")) for i in positions)


def prefers_forward(functions: Functions, op: Operation) -> bool:
    """Whether a `gradient.jacobian` is better found by columns than by rows.

    Rows share one run of the function. Each column repeats it, so it must have no visible effect.
    """
    callee = functions.callee(op)
    rows = _directions(callee.function_type.outputs.data, attribute(op, "of"))
    columns = _directions(callee.function_type.inputs.data, attribute(op, "wrt"))
    reached = functions.reachable([callee])
    lacking = {key for f in reached for key in ("no_jvp", "no_vjp") if key in f.attributes}
    if not rows or not columns:
        return False
    ops = [inner for function in reached for inner in walk(function.body.block)]
    if any(map(couples_ranks, ops)):  # a column would move every rank's argument at once
        if attribute(op, "mode") == "forward":
            message = "A second derivative cannot pass through both MPI and a custom derivative"
            raise refusal(next(filter(couples_ranks, ops)), f"{message}; use jvp of grad")
        return False
    if attribute(op, "mode") == "forward" or len(lacking) == 1:
        return attribute(op, "mode") == "forward" or "no_vjp" in lacking
    if any(inner.name in REQUESTS for inner in ops):  # a row of these repeats the function too
        return columns <= rows
    if functions.is_observable(op):
        return False
    has_circuit = any(is_handle(result) for inner in ops for result in inner.results)
    return rows > columns * (_ROWS_PER_CIRCUIT_COLUMN if has_circuit else 1)


def _unit(b: Builder, type: Attribute, index: SSAValue, number: complex) -> SSAValue:
    """`number` at one flat index, and zero elsewhere."""
    value = b.constant(number, element_of(type))
    if not is_buffer(type):
        return value
    unit = new_zeros(b, type)
    b.store(value, b.view(unit, [size_of(type)]), [index])
    return unit


def _combine(
    b: Builder, along_real: SSAValue, along_imaginary: SSAValue, type: Attribute
) -> SSAValue:
    """A complex derivative from the real ones for the seeds 1 and i. It is so in both modes."""

    def element(real: SSAValue, imaginary: SSAValue) -> SSAValue:
        x, y = (converted(Scalar(b, part), real_type(type)) for part in (real, imaginary))
        return x.complex(-y, type).value

    return elementwise(b, element, along_real, along_imaginary)


def assemble_jacobian(
    b: Builder,
    op: Operation,
    callee: FuncOp,
    kind: str,
    product: Callable[[Values], Product],
    passed_on: Sequence[Attribute] = (),
) -> Product:
    """The blocks of a `gradient.jacobian`, from a "vjp" or "jvp" `product` with each unit vector.

    Also returns what the last product passed on, which has the types `passed_on`.
    """
    inputs = [callee.function_type.inputs.data[i] for i in attribute(op, "wrt")]
    outputs = [callee.function_type.outputs.data[i] for i in attribute(op, "of")]
    types = op.result_types[len(callee.function_type.outputs) :]
    pairs = [(row, column) for row in outputs for column in inputs]
    blocks = [
        b.empty([size_of(row), size_of(column)], element_of(type))
        for (row, column), type in zip(pairs, types, strict=True)
    ]
    seeded = outputs if kind == "vjp" else inputs

    def sweep(which: int, index: SSAValue) -> Values:
        def along(number: complex) -> Product:
            unit = _unit(b, seeded[which], index, number)
            return product([unit if i == which else b.zeros(t) for i, t in enumerate(seeded)])

        values, lines = along(1)
        others = along(1j)[1] if kind_of(seeded[which]) == "complex" else None
        for i, line in enumerate(lines):
            block = blocks[which * len(inputs) + i if kind == "vjp" else i * len(inputs) + which]
            element = element_of(block)
            if others is not None:
                line = _combine(b, line, others[i], element)
            elif element_of(line) != element:
                line = elementwise(b, lambda x, to=element: converted(Scalar(b, x), to).value, line)
            size = size_of(line)
            zero = b.index(0)
            shape, at = ([1, size], [index, zero]) if kind == "vjp" else ([size, 1], [zero, index])
            if is_buffer(line):
                b.write_slice(b.view(line, shape), block, at)
            else:
                b.store(line, block, at)
        return values

    values: Values = [b.zeros(type) for type in passed_on]
    for which, type in enumerate(seeded):
        if size_of(type) == 1:
            values = sweep(which, b.index(0))
        elif size_of(type):
            values = b.loop(size_of(type), values, lambda i, *_, which=which: sweep(which, i))
    return values, [b.reshape(block, shape_of(t)) for block, t in zip(blocks, types, strict=True)]
