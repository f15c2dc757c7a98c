"""The arithmetic that derivatives need, on scalars and buffers alike."""

from xdsl.ir import Attribute, SSAValue

from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import Operand, full, generic, whole
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import (
    Shape,
    bytes_of,
    element_of,
    is_buffer,
    kind_of,
    real_type,
    shape_of,
)
from qjit_passes.ops import Arith


def new_zeros(b: Builder, model: SSAValue | Attribute) -> SSAValue:
    """A zero, or a new buffer of zeros. Only a value gives dynamic sizes."""
    zero = b.constant(0, element_of(model))
    return full(b, shape_of(model), zero) if is_buffer(model) else zero


def converted(x: Scalar, type: Attribute) -> Scalar:
    """A number in another precision."""
    if x.type == type:
        return x
    if kind_of(type) == "complex":
        real, imag = (converted(part, real_type(type)) for part in (x.real, x.imag))
        return real.complex(imag, type)
    return x.op(Arith.EXTF if bytes_of(type) > bytes_of(x.type) else Arith.TRUNCF, type=type)


def plus(b: Builder, first: SSAValue, second: SSAValue) -> SSAValue:
    return (Scalar(b, first) + second).value


def add_into(b: Builder, total: SSAValue, term: SSAValue) -> SSAValue:
    """The sum of two values. A buffer `total` is updated in place."""
    if not is_buffer(total):
        return plus(b, total, term)
    generic(b, shape_of(total), [whole(term)], [whole(total)], lambda x, old: [plus(b, old, x)])
    return total


def contract_into(
    b: Builder, domain: Shape, total: Operand, first: Operand, second: Operand
) -> None:
    """`total += first * second`, in the form that is recognised as a matrix product."""

    def body(x: SSAValue, y: SSAValue, old: SSAValue) -> Values:
        return [plus(b, old, (Scalar(b, x) * y).value)]

    generic(b, domain, [first, second], [total], body)
