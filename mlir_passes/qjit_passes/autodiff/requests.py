"""Builds the ops that ask for a derivative, which derivatives themselves may need."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from qjit_passes.ir.attributes import Symbol
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ops import Gradient

Positions = tuple[int, ...]


class Caller(NamedTuple):
    """What the two halves of a function's derivative must know of the code between them."""

    is_outermost: bool
    """Nothing runs between them."""
    lost: Positions = ()
    """Buffers that are overwritten, and of which the first half should tape what it needs."""
    repeated: tuple[tuple[int, int], ...] = ()
    """Pairs of a buffer and an earlier one that is the same, and so has the same adjoint."""


DRIVER = Caller(is_outermost=True)


def request(
    b: Builder,
    kind: str,
    callee: FuncOp,
    operands: Values,
    wrt: Positions,
    of: Positions,
) -> tuple[Values, Values]:
    """Builds a `jvp` or a `vjp`. Returns the callee's results, and the tangents or gradients."""
    inputs, outputs = callee.function_type.inputs.data, callee.function_type.outputs.data
    derived = [outputs[i] for i in of] if kind == Gradient.JVP else [inputs[i] for i in wrt]
    name = Symbol(callee.sym_name.data)
    op = b.op(kind, operands, [*outputs, *derived], callee=name, wrt=wrt, of=of)
    return op.results[: len(outputs)], op.results[len(outputs) :]


def spread(
    b: Builder, values: Values, at: Positions, to: Positions, models: Sequence[Attribute | SSAValue]
) -> Values:
    """A value for each position in `to`: the one given for it in `at`, or zeros."""
    given = dict(zip(at, values, strict=True))
    return [given[i] if i in given else b.zeros(models[i]) for i in to]
