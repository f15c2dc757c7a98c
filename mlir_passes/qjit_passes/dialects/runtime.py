"""The `runtime` dialect: calls out of the compiled program."""

from xdsl.ir import Operation

from qjit_passes.dialects.define import define
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.effects import ALL, COMPUTES, PURE, Effects
from qjit_passes.ops import Runtime


def _call(op: Operation) -> Effects:
    return Effects(reads=ALL, allocates=ALL, observable=attribute(op, "observable", False))


define(
    Runtime.CALL,
    "(any*) -> any*",
    """Calls the native `symbol(context, operands..., results...)`. A scalar operand goes by value,
    a complex one or an array by address; every result is written through an address. With a `what`
    attribute, the last argument is the site for error messages.""",
    _call,
    {"symbol": str},
    {"what": str, "observable": bool},
)
define(
    Runtime.CALLBACK,
    "(data*) -> data*",
    "Calls the program's Python callback number `index`, which error messages call `what`.",
    _call,
    {"index": int, "what": str},
    {"observable": bool},
)
define(Runtime.MATH, "(number*) -> number", "The pure C function `symbol`.", PURE, {"symbol": str})
define(Runtime.ESTIMATE_RSQRT, "(number) -> number", "1/sqrt, in IR that was saved.", PURE)
define(
    Runtime.ASSERT,
    "(i1)",
    """Stops the call with the message `what` unless the operand is true.
    It raises a `RuntimeError`, or `of_value` a `ValueError`, or `of_memory` a `MemoryError`.""",
    Effects(observable=True),
    {"what": str},
    {"of_value": bool, "of_memory": bool},
)
define(
    Runtime.LAPACK,
    "(number[]*) -> number[]*",
    """Calls a Fortran `routine` once for each index of the arrays' first axis.
    `arguments` has a word for each of its arguments: a letter; an integer; `read`, the next
    operand; `result`, the next result, zeroed; `update`, the next result, which starts as a copy of
    the next operand; `scratch:BYTES`; or `work:DTYPE`, a workspace and its length, as the routine
    asks. `largest` is a bound on those lengths.""",
    COMPUTES,
    {"routine": str, "arguments": str},
    {"largest": int},
)
