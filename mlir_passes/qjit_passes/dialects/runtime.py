"""The `runtime` dialect: calls out of the compiled program."""

from xdsl.ir import Operation

from qjit_passes.dialects.define import define
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.effects import ALL, COMPUTES, PURE, Effects


def _call(op: Operation) -> Effects:
    return Effects(reads=ALL, allocates=ALL, observable=attribute(op, "observable", False))


define(
    "runtime.call",
    """(operands) -> results: calls the native `symbol(context, operands..., results...)`.
    A scalar operand goes by value, a complex one or an array by address; every result is written
    through an address. With a `what` attribute, the last argument is the site for error messages.
    Optional: `observable`.""",
    _call,
    ("symbol",),
)
define(
    "runtime.callback",
    """(operands) -> results: calls the program's Python callback number `index`, which error
    messages call `what`. Optional: `observable`.""",
    _call,
    ("index", "what"),
)
define("runtime.math", "(scalars) -> float: the pure C function `symbol`.", PURE, ("symbol",))
define("runtime.estimate_rsqrt", "(float) -> float: the x86 estimate of 1/sqrt.", PURE)
define(
    "runtime.assert",
    "(i1): stops the call with the message `what` unless the operand is true.",
    Effects(observable=True),
    ("what",),
)
define(
    "runtime.lapack",
    """(arrays) -> arrays: calls a Fortran `routine` once for each index of the arrays' first axis.
    `arguments` has a word for each of its arguments: a letter; an integer; `read`, the next
    operand; `result`, the next result, zeroed; `update`, the next result, which starts as a copy of
    the next operand; `scratch:BYTES`; or `work:DTYPE`, a workspace and its length, as the routine
    asks. Optional: `largest`, a bound on those lengths.""",
    COMPUTES,
    ("routine", "arguments"),
)
