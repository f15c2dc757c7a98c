"""The `runtime` dialect: calls out of the compiled program."""

from xdsl.ir import Operation

from qjit_passes.dialects.define import define
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.effects import ALL, PURE, Effects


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
define("runtime.math", "(scalars) -> f64: the pure C function `symbol`.", PURE, ("symbol",))
define(
    "runtime.assert",
    "(i1): stops the call with the message `what` unless the operand is true.",
    Effects(observable=True),
    ("what",),
)
