"""Builds a `parallel.map`."""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp

from qjit_passes.ir.attributes import Symbol
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.types import element_of, shape_of
from qjit_passes.ops import Parallel


def build_map(
    b: Builder, callee: FuncOp, operands: Values, count: int, mapped: Sequence[int]
) -> Values:
    rows = callee.function_type.outputs
    stacks = [b.array_type((count, *shape_of(row)), element_of(row)) for row in rows]
    attributes = {"callee": Symbol(callee.sym_name.data), "count": count, "mapped": tuple(mapped)}
    return b.op(Parallel.MAP, operands, stacks, **attributes).results
