"""JAX's own loops, branches and calls.

Bodies are translated in the scope around them, so they may hold gates.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import scan_counts
from qjit_frontend.derivatives.custom import call_with_rules
from qjit_frontend.lowering import arrays, lanes
from qjit_frontend.lowering.arrays import Index
from qjit_frontend.lowering.engine import Equation, Scope, rule, type_of
from qjit_frontend.lowering.parallel import outline_batch, suits_threads
from qjit_frontend.tracing.functions import Function
from qjit_passes.ir.attributes import constant_value, set_attributes
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import element_of, is_inexact, shape_of
from qjit_passes.parallel.build import build_map

LIBRARY_FUNCTIONS: dict[str, Callable[[Function], Function]] = {}
"""By the name of one of JAX's own jitted functions, what to make of its body."""


def split(values: Sequence[Any], *counts: int) -> list[list[Any]]:
    """Runs of the given lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(values[start : start + count]))
        start += count
    return [*parts, list(values[start:])]


@rule("jit", "call", "closed_call", "eval_jaxpr", "composite", "custom_vmap_call")
def _inline(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    params = equation.params
    key = next(key for key in ("jaxpr", "call_jaxpr", "call") if key in params)
    function = Function.of(params[key])
    if adapt := LIBRARY_FUNCTIONS.get(params.get("name")):
        function = adapt(function)
    varies = any(is_inexact(x) and constant_value(x) is None for x in operands)
    if not (varies or equation.effects):  # as with most random draws, which need no rules then
        scope = replace(scope, order=0)
    return scope.run(function, operands)


@rule("custom_jvp_call", "custom_vjp_call")
def _custom_call(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
    def primal(inner: Scope, equation: Equation, *values: SSAValue) -> Values:
        return _inline(replace(inner, order=0), equation, *values)  # type: ignore[return-value]

    return call_with_rules(scope, equation, operands, primal)


@rule("call_hi_primitive")
def _expanded(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
    """A primitive that JAX itself defines by others."""

    def primal(inner: Scope, equation: Equation, *values: SSAValue) -> Values:
        expand = partial(equation.primitive.to_lojax, **equation.params)
        return replace(inner, order=0).inline(expand, [a.aval for a in equation.invars], values)

    return call_with_rules(scope, equation, operands, primal)


@rule("remat2")
def _checkpoint(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    function = Function.of(equation.params["jaxpr"], "checkpoint")
    if not scope.order or (scope.register is not None and equation.effects):
        return scope.run(function, operands)
    callee = scope.define_with_sizes(
        function.name,
        types_of(operands),
        lambda inner, *values: inner.run(function, values),
        key=("checkpoint", function.jaxpr),
    )
    set_attributes(callee, checkpoint=True)
    return scope.b.call(callee, [*scope.passed_sizes(), *operands])


def _for_cpu(platforms: Sequence[Sequence[str] | None]) -> int:
    """Which of the cases of `lax.platform_dependent` is ours; the default is None."""
    named = [k for k, names in enumerate(platforms) if names is not None and "cpu" in names]
    return named[0] if named else list(platforms).index(None)


@rule("platform_index")
def _platform_index(scope: Scope, equation: Equation) -> SSAValue:
    return scope.constant(_for_cpu(equation.params["platforms"]), equation.outvars[0].aval)


def choose(b: Builder, index: SSAValue, cases: Sequence[Callable[[], Values]]) -> Values:
    """Runs one of the cases, found by bisection. An index past either end means the case there."""

    def among(low: int, high: int) -> Values:
        if high - low == 1:
            return cases[low]()
        middle = (low + high) // 2
        is_high = Scalar(b, index) >= middle
        return b.branch(is_high.value, lambda: among(middle, high), lambda: among(low, middle))

    known = constant_value(index)
    return among(0, len(cases)) if known is None else cases[min(max(known, 0), len(cases) - 1)]()


@rule("cond")
def _cond(scope: Scope, equation: Equation, index: SSAValue, *operands: SSAValue) -> Values:
    cases = [partial(scope.run, branch, operands) for branch in equation.params["branches"]]
    if platforms := equation.params.get("branches_platforms"):
        return cases[_for_cpu(platforms)]()
    return choose(scope.b, index, cases)


def while_loop(
    b: Builder, test: Callable[[Values], SSAValue], body: Callable[[Values], Values], inits: Values
) -> Values:
    def step(*carried: SSAValue) -> Values:
        results = body(carried)
        return [test(results), *results]

    return b.while_loop(test(inits), inits, step)


@rule("while")
def _while(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    b, params = scope.b, equation.params
    for_test, for_body, inits = split(operands, params["cond_nconsts"], params["body_nconsts"])
    (verdict,) = params["cond_jaxpr"].out_avals

    def test(carried: Values) -> SSAValue:
        return scope.run(params["cond_jaxpr"], [*for_test, *carried])[0]

    def body(carried: Values) -> Values:
        return scope.run(params["body_jaxpr"], [*for_body, *carried])

    if not verdict.shape:
        return while_loop(b, test, body, inits)

    # Under `vmap` each element has its own condition, and keeps its values once that fails.
    def masked_body(carried: Values) -> Values:
        going, *old = carried
        axes = range(len(verdict.shape))
        new = [
            arrays.mapped(b, Scalar.select, arrays.broadcast(b, going, shape_of(x), axes), y, x)
            for x, y in zip(old, body(old), strict=True)
        ]
        return [test(new), *new]

    def any_going(carried: Values) -> SSAValue:
        return scope.inline(jnp.any, [verdict], carried[:1])[0]

    return while_loop(b, any_going, masked_body, [test(inits), *inits])[1:]


@rule("scan")
def _scan(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    b, params, length = scope.b, equation.params, scope.size(equation.params["length"])
    constants, inits, inputs = split(operands, *scan_counts(params))

    def loop(body: Callable[[Values], Values], results: Sequence[Any]) -> Values:
        outputs = [b.empty(scope.shape(x.aval), element_of(type_of(x.aval))) for x in results]

        def step(count: Index, *carried: SSAValue) -> Values:
            k = length - 1 - count if params["reverse"] else count
            state, stacks = split(carried, len(inits))
            rows = [arrays.take_row(b, stack, k) for stack in inputs]
            state, rows = split(body([*constants, *state, *rows]), len(inits))
            pairs = zip(rows, stacks, strict=True)
            return [*state, *(arrays.put_row(b, row, stack, k) for row, stack in pairs)]

        return arrays.repeat(b, length, [*inits, *outputs], step)

    stacked = equation.outvars[len(inits) :]
    if inits or (item := outline_batch(scope, equation)) is None:
        return loop(partial(scope.run, params["jaxpr"]), stacked)
    constants[:0] = sizes = scope.passed_sizes()
    operands = (*sizes, *operands)
    if alloc := lanes.register_to_share(scope, item, length, len(constants)):
        register = lanes.new_register(b, alloc)
        loop(partial(lanes.half_of_item, scope, item, register, False), [])
        return loop(partial(lanes.half_of_item, scope, item, register, True), stacked)
    if suits_threads(scope, item, length, constants):
        return build_map(b, item, operands, length, range(len(constants), len(operands)))
    return loop(partial(b.call, item), stacked)
