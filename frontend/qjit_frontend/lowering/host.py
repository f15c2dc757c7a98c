"""Calls from compiled code back into Python: the user's callbacks, and rare primitives in XLA."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.engine import (
    ANY_OTHER,
    Equation,
    Scope,
    from_stored,
    rule,
    spec_of,
    to_stored,
    type_of,
)
from qjit_frontend.tracing.dimensions import is_dynamic
from qjit_frontend.tracing.functions import abstract, name_of, rebind
from qjit_frontend.tracing.source import refusal
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Runtime
from qjit_runtime.program import Callback


def call_host(
    scope: Scope,
    function: Callable[..., Sequence[Any]],
    operands: Values,
    in_avals: Sequence[Any],
    out_avals: Sequence[Any],
    what: str,
    observable: bool = False,
) -> Values:
    """Calls a Python function of arrays at run time. `what` names it in the IR and in errors."""

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        return list(map(to_stored, function(*map(from_stored, arrays, in_avals)), out_avals))

    if any(map(is_dynamic, out_avals)):
        scope.need_static(out_avals, f"The results of {what} need their sizes")
    specs = ([spec_of(aval) for aval in avals] for avals in (in_avals, out_avals))
    callbacks = scope.translation.callbacks
    callbacks.append(Callback(call, *specs))
    return scope.b.op(
        Runtime.CALLBACK,
        operands,
        [type_of(aval) for aval in out_avals],
        index=len(callbacks) - 1,
        what=what,
        observable=observable or None,
    ).results


def call_for(
    scope: Scope,
    equation: Equation,
    operands: Values,
    function: Callable[..., Any],
    what: str,
    observable: bool = False,
) -> Values:
    """`call_host` in place of an equation."""
    avals = ([atom.aval for atom in atoms] for atoms in (equation.invars, equation.outvars))
    in_avals, out_avals = avals
    observable |= bool(equation.effects)
    return call_host(scope, function, operands, in_avals, out_avals, what, observable)


@rule("pure_callback", "io_callback", "debug_callback")
def _callback(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    callback, line = equation.params["callback"], scope.line
    name = name_of(getattr(callback, "callback_func", callback))
    expected = [(variable.aval.shape, variable.aval.dtype) for variable in equation.outvars]

    def checked(*arrays: Any) -> list[np.ndarray]:
        results = [np.asarray(result) for result in callback(*map(jnp.array, arrays))]
        found = [(result.shape, result.dtype) for result in results]
        if found != expected:
            message = f"The callback '{name}' returned {_show(found)}, not {_show(expected)}"
            raise refusal(message, TypeError, line)
        return results

    return call_for(scope, equation, operands, checked, f"the callback '{name}'")


def _show(types: Sequence[tuple[Sequence[int], Any]]) -> str:
    return ", ".join(f"{dtype}{list(shape)}" for shape, dtype in types) or "nothing"


@rule("debug_print")
def _debug_print(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    show = partial(equation.primitive.impl, **equation.params)
    return call_for(scope, equation, operands, show, "jax.debug.print")


@rule(ANY_OTHER)
@rules_from_jax
def through_xla(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    """Runs one primitive in XLA. It is compiled at its first call, and refused now if XLA would."""
    name = equation.primitive.name
    function = jax.jit(partial(rebind, equation))
    try:
        function.lower(*(abstract(atom.aval) for atom in equation.invars))
    except Exception as error:
        raise scope.refusal(f"The operation '{name}' is not supported") from error
    return call_for(scope, equation, operands, function, f"'{name}' in XLA")
