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

from qjit_passes.dialects.define import define
from qjit_passes.dialects.standard import call_effects
from qjit_passes.ir.effects import PURE

_REQUEST = ("callee", "wrt", "of")

define("gradient.jvp", "(arguments, tangents) -> (results, tangents).", call_effects, _REQUEST)
define("gradient.vjp", "(arguments, cotangents) -> (results, gradients).", call_effects, _REQUEST)
define(
    "gradient.jacobian",
    """(arguments) -> (results, blocks): one block for each of `of`, and in that for each of `wrt`,
    shaped as the result followed by the argument. Either side may be complex, but not both.
    Optional: `mode`, "forward" to insist on columns.""",
    call_effects,
    _REQUEST,
)
define("gradient.stop", "(scalar) -> scalar: the same number, with no derivative.", PURE)

REQUESTS = frozenset({"gradient.jvp", "gradient.vjp", "gradient.jacobian"})
