"""The `parallel` dialect: calls that are independent, and so can share the threads."""

from qjit_passes.dialects.define import define
from qjit_passes.dialects.gradient import called
from qjit_passes.ir.attributes import Symbol
from qjit_passes.ir.effects import COMPUTES
from qjit_passes.ops import Parallel

define(
    Parallel.MAP,
    "(any*) -> any[]*",
    """Makes `count` calls, in any order, and stacks each of their results.
    A call gets its own row of the operands at the positions `mapped`, and all of the others.
    Without a `count`, it is the length of the first of those. Rows have static shapes.
    The callee may not call Python or MPI. Each call has random numbers of its own.""",
    COMPUTES,
    {"callee": Symbol, "mapped": tuple},
    {"count": int},
    check=lambda op: None if called(op) else "names no function of the module",
)
