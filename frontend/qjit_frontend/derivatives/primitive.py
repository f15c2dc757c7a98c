"""The primitives that ask for a derivative, and JAX's own transformations of our primitives.

JAX cannot see into a QNode. Under `jax.grad` or `jax.jvp` such a primitive gets a linear
companion that lowers to `gradient.jvp` and transposes to `gradient.vjp`; under `jax.vmap` it
becomes a loop.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching
from xdsl.ir import SSAValue

from qjit_frontend.lowering.engine import Scope, rule, type_of
from qjit_frontend.tracing.functions import Function, trace
from qjit_frontend.tracing.state import capture_cache
from qjit_passes.ir.attributes import Symbol
from qjit_passes.ir.builder import Values

Positions = tuple[int, ...]

derivative_p = Primitive("derivative")
"""Operands and results as in the `gradient` op that its `kind` names."""
tangent_p = Primitive("tangent")
"""(arguments, tangents) -> tangents of the results: linear in the tangents."""
whole_p = Primitive("whole")
"""Calls a `function` that has no effects, which JAX must differentiate as a whole."""
derivative_p.multiple_results = tangent_p.multiple_results = whole_p.multiple_results = True
whole_p.def_abstract_eval(lambda *_, function: function.out_avals)


def is_inexact(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jnp.inexact)


def inexact_positions(avals: Sequence[Any]) -> Positions:
    return tuple(i for i, aval in enumerate(avals) if is_inexact(aval))


def _derived_avals(kind: str, function: Function, wrt: Positions, of: Positions) -> list[Any]:
    all_inputs, all_outputs = function.in_avals, function.out_avals
    inputs, outputs = [all_inputs[i] for i in wrt], [all_outputs[i] for i in of]
    if kind != "jacobian":
        return [ShapedArray(a.shape, a.dtype) for a in (outputs if kind == "jvp" else inputs)]
    return [
        ShapedArray(y.shape + x.shape, (y if y.dtype.kind == "c" else x).dtype)
        for y in outputs
        for x in inputs
    ]


@derivative_p.def_effectful_abstract_eval
def _derivative_type(*_: Any, function: Function, **request: Any) -> tuple[list[Any], Any]:
    return function.out_avals + _derived_avals(function=function, **request), function.jaxpr.effects


tangent_p.def_abstract_eval(lambda *_, **request: _derived_avals("jvp", **request))


def _lower(
    scope: Scope, operands: Values, kind: str, function: Function, wrt: Positions, of: Positions
) -> Values:
    callee = Symbol(scope.outline(function, scope.order + 1).sym_name.data)
    results = map(type_of, function.out_avals + _derived_avals(kind, function, wrt, of))
    sizes = scope.passed_sizes()
    wrt = tuple(i + len(sizes) for i in wrt)
    return scope.b.op(
        f"gradient.{kind}", [*sizes, *operands], [*results], callee=callee, wrt=wrt, of=of
    ).results


@rule("derivative")
def _derivative(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    return _lower(scope, operands, **equation.params)


@rule("tangent")
def _tangent(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    results = _lower(scope, operands, "jvp", **equation.params)
    return results[len(results) - len(equation.outvars) :]


@rule("whole")
def _whole(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    return scope.b.call(
        scope.outline(equation.params["function"]), [*scope.passed_sizes(), *operands]
    )


def map_as_a_whole(one: Callable[[Any], Any], rows: Any) -> Any:
    """`lax.map`, which `jax.grad` does not take apart, so that its circuits can run together."""
    traced = trace(lambda: jax.lax.map(one, rows), [], "batch")
    if traced.function.jaxpr.effects:
        return traced.out_tree.unflatten(traced.function(*traced.closure))
    return traced.out_tree.unflatten(whole_p.bind(*traced.closure, function=traced.function))


def _transpose(cotangents: Sequence[Any], *operands: Any, **request: Any) -> list[Any]:
    arguments = operands[: len(operands) - len(request["wrt"])]
    seeds = map(ad.instantiate_zeros, cotangents)
    results = derivative_p.bind(*arguments, *seeds, kind="vjp", **request)
    gradients = results[len(request["function"].out_avals) :]
    pairs = zip(operands[len(arguments) :], gradients, strict=True)
    return [None] * len(arguments) + [g if ad.is_undefined_primal(t) else None for t, g in pairs]


def _jvp(
    primitive: Primitive, primals: Sequence[Any], tangents: Sequence[Any], **params: Any
) -> Any:
    results = primitive.bind(*primals, **params)
    # Many calls of one subroutine share one derivative.
    traces, key = capture_cache(), (primitive, *params.items(), *map(jax.typeof, primals))
    if key not in traces:
        traces[key] = trace(partial(primitive.bind, **params), primals, primitive.name).function
    function = traces[key]
    wrt = tuple(i for i in inexact_positions(function.in_avals) if type(tangents[i]) is not ad.Zero)
    of = inexact_positions(function.out_avals) if wrt else ()
    changes = [ad.Zero(aval.to_tangent_aval()) for aval in function.out_avals]
    if of:
        found = tangent_p.bind(
            *primals, *(tangents[i] for i in wrt), function=function, wrt=wrt, of=of
        )
        for i, change in zip(of, found, strict=True):
            changes[i] = change
    return results, changes


def batch_in_turn(
    primitive: Primitive, operands: Sequence[Any], axes: Sequence[Any], **params: Any
) -> Any:
    mapped = {i: jnp.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def one(rows: dict[int, Any]) -> Any:
        return primitive.bind(*(rows.get(i, x) for i, x in enumerate(operands)), **params)

    results = (map_as_a_whole if primitive.name == "register" else jax.lax.map)(one, mapped)
    return results, [0] * len(results)


def make_transformable(primitive: Primitive) -> None:
    """Lets JAX differentiate and batch one of our primitives, which must have multiple results."""
    ad.primitive_jvps[primitive] = partial(_jvp, primitive)
    batching.primitive_batchers[primitive] = partial(batch_in_turn, primitive)


make_transformable(derivative_p)
make_transformable(tangent_p)
make_transformable(whole_p)
ad.primitive_transposes[tangent_p] = _transpose
