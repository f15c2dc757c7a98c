"""The `gradient` dialect: derivatives of functions, which the `differentiate` stage expands.

`wrt` lists the callee's arguments that vary and `of` the results that are differentiated. Each op
returns the callee's own results first. Complex derivatives follow JAX's convention.

A function may bring its own rules as attributes, which then stand for its body. With `wrt` and
`of` attributes of its own:

- `jvp`: a function (arguments, tangents) -> (results, tangents);
- `jvp_early`: arguments -> (results, residuals), and `jvp_late`: (residuals, tangents) -> tangents,
  which `simplify` makes of it;
- `forward`: arguments -> (results, residuals), and `backward`: (residuals, cotangents) ->
  gradients;
- `no_jvp` or `no_vjp`: the sentence to raise when that rule is needed;
- `user_rule`: the rules are the user's, so they may not be the true derivatives.

A function marked `checkpoint` is run again when its derivative is needed, instead of being taped.
"""

from typing import Any

from xdsl.ir import Operation
from xdsl.traits import SymbolTable

from qjit_passes.dialects.define import define
from qjit_passes.dialects.standard import call_effects
from qjit_passes.ir.attributes import Symbol, attribute
from qjit_passes.ir.effects import PURE
from qjit_passes.ops import Gradient


def called(op: Operation) -> Any:
    """The type of the function that an op names, or None."""
    return getattr(SymbolTable.lookup_symbol(op, attribute(op, "callee")), "function_type", None)


def _check_request(op: Operation) -> str | None:
    if (callee := called(op)) is None:
        return "names no function of the module"
    inputs, outputs = [*callee.inputs], [*callee.outputs]
    wrt, of = attribute(op, "wrt"), attribute(op, "of")
    if not (set(wrt) <= set(range(len(inputs))) and set(of) <= set(range(len(outputs)))):
        return "names an argument or a result that its callee does not have"
    varied, derived = [inputs[i] for i in wrt], [outputs[i] for i in of]
    seeds, found = {
        Gradient.JVP: (varied, derived),
        Gradient.VJP: (derived, varied),
        Gradient.JACOBIAN: ([], [*op.result_types][len(outputs) :][: len(wrt) * len(of)]),
    }[op.name]
    fits = [*op.operand_types] == [*inputs, *seeds] and [*op.result_types] == [*outputs, *found]
    return None if fits else f"does not have the types that follow from its callee's, {callee}"


for _name, _meaning in {
    Gradient.JVP: "Takes arguments and tangents, and gives results and tangents.",
    Gradient.VJP: "Takes arguments and cotangents, and gives results and gradients.",
    Gradient.JACOBIAN: """Gives results and blocks: one block for each of `of`, and in that for
    each of `wrt`, shaped as the result followed by the argument. Either side may be complex, but
    not both. The `mode` "forward" insists on columns.""",
}.items():
    _needs = {"callee": Symbol, "wrt": tuple, "of": tuple}
    define(_name, "(any*) -> any*", _meaning, call_effects, _needs, {"mode": str}, _check_request)
define(Gradient.STOP, "(number) -> number", "The same number, with no derivative.", PURE)

REQUESTS = frozenset({Gradient.JVP, Gradient.VJP, Gradient.JACOBIAN})
