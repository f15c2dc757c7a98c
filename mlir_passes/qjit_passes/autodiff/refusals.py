"""What is said when there is no derivative. A missing rule is never a zero."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ops import Runtime
from qjit_runtime.errors import DifferentiableCompileError

_WAY_OUT = "if it should count as a constant, pass its arguments through jax.lax.stop_gradient"


def refusal(op: Operation, message: str) -> Exception:
    return error_at(op, message, DifferentiableCompileError)


def no_rule(op: Operation) -> Exception:
    if op.name == Runtime.CALLBACK:
        what = attribute(op, "what")
        return refusal(op, f"There is no derivative of {what}. Give it fwd and bwd or, {_WAY_OUT}")
    name = attribute(op, "what", attribute(op, "symbol", op.name))
    return refusal(op, f"The operation '{name}' has no derivative; {_WAY_OUT}")


def check_own_rule(function: FuncOp, mode: str, wrt: tuple[int, ...]) -> None:
    """Checks that the rule which a function brings for a mode covers these arguments."""
    if (reason := attribute(function, f"no_{mode}")) is not None:
        raise refusal(function, f"This operation cannot be differentiated: {reason}")
    if not set(wrt) <= set(attribute(function, "wrt")):
        raise refusal(
            function,
            "A function with a custom derivative closes over a value that is differentiated; "
            "pass that value as an argument",
        )
