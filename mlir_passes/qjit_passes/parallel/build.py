"""Builds a `parallel.map`."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from qjit_passes.ir.attributes import Symbol, attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.types import element_of, shape_of
from qjit_passes.ops import Parallel


def build_map(
    b: Builder, callee: FuncOp, operands: Values, count: Any, mapped: Sequence[int]
) -> Values:
    """A `count` that is a `Size` must be the length of the first operand that is mapped."""
    rows = callee.function_type.outputs
    stacks = [b.array_type((count, *shape_of(row)), element_of(row)) for row in rows]
    attributes = {
        "callee": Symbol(callee.sym_name.data),
        "count": count if type(count) is int else None,
        "mapped": tuple(mapped),
    }
    return b.op(Parallel.MAP, operands, stacks, **attributes).results


def count_of(op: Operation) -> Any:
    if "count" in op.attributes:
        return attribute(op, "count")
    return shape_of(op.operands[attribute(op, "mapped")[0]])[0]
