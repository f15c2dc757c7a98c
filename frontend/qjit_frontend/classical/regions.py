"""The primitives that hold traced functions: loops, branches and calls.

Unlike JAX's own they count as Python's `range` does, promote the types of their results, and have
a reverse derivative whatever their trip count. A body's operands start with what it closed over.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching
from xdsl.ir import SSAValue

from qjit_frontend import quantum
from qjit_frontend.derivatives.primitive import batch_in_turn, make_transformable
from qjit_frontend.lowering.control import choose, split, while_loop
from qjit_frontend.lowering.conversion import convert
from qjit_frontend.lowering.engine import Equation, Scope, rule, stored_dtype, type_of
from qjit_frontend.quantum.lowering.register import current_circuit
from qjit_frontend.tracing.dimensions import (
    is_dimension,
    is_dynamic,
    named,
    names_in,
    new_name,
    origins_of,
)
from qjit_frontend.tracing.functions import Function, trace
from qjit_passes.ir.attributes import constant_value, set_attributes
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.sizes import atom
from qjit_passes.ir.types import I32, shape_of
from qjit_passes.ops import Arith, Runtime


def _primitive(name: str) -> Primitive:
    """One whose `results` are a parameter, and which has the effects of its functions."""

    def abstract_eval(*_: Any, results: Sequence[Any], **params: Any) -> tuple[list[Any], set[Any]]:
        functions = [f for f in jax.tree.leaves(params) if isinstance(f, Function)]
        return list(results), {effect for f in functions for effect in f.jaxpr.effects}

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(abstract_eval)
    make_transformable(primitive)
    return primitive


for_loop_p = _primitive("for_loop")
"""(start, stop, step, closure, carried) -> carried, with `body`: (closure, index, carried)."""
while_loop_p = _primitive("while_loop")
"""(closure of `test`, closure of `body`, carried) -> carried."""
branch_p = _primitive("branch")
"""(predicates, closures) -> the results of the first of `branches` that applies, else the last."""
subroutine_p = _primitive("subroutine")
"""(arguments) -> the results of `function`. The optimiser may `inline` the call, or not."""


def _run_as(scope: Scope, equation: Equation, function: Function, operands: Values) -> Values:
    """Translates a body, and promotes its results to the types of the equation's."""
    columns = scope.run(function, operands), function.out_avals, equation.params["results"]
    return [
        _widened(
            scope.b, convert(scope.b, value, stored_dtype(found), stored_dtype(wanted)), wanted
        )
        for value, found, wanted in zip(*columns, strict=True)
    ]


def _widened(b: Builder, value: SSAValue, aval: Any) -> SSAValue:
    """An array in a type that may say less of its sizes."""
    if not is_dynamic(aval) or value.type == type_of(aval):
        return value
    pairs = zip(shape_of(value), aval.shape, strict=True)
    return b.view(value, [atom(b.index(n)) if is_dimension(wanted) else n for n, wanted in pairs])


def _first_values(b: Builder, equation: Equation, inits: Values) -> Values:
    return [_widened(b, *pair) for pair in zip(inits, equation.params["results"], strict=True)]


def _trip_count(b: Builder, start: Scalar, stop: Scalar, step: Scalar) -> int | SSAValue:
    bounds = [constant_value(x.value) for x in (start, stop, step)]
    if None not in bounds:
        return len(range(*bounds))
    if bounds[2] is None:
        b.op(Runtime.ASSERT, [(~step.equals(0)).value], what="The step of a for_loop is zero")
        rises = step > 0
        low, high, size = (
            rises.select(start, stop),
            rises.select(stop, start),
            step.apply("max", -step),
        )
    else:
        low, high = (start, stop) if bounds[2] > 0 else (stop, start)
        size = step.like(abs(bounds[2]))
        if abs(bounds[2]) == 1:
            return (high.apply("max", low) - low).value
    return (low < high).select((high - low - 1).op(Arith.DIVUI, size) + 1, 0).value


@rule("for_loop")
def _for_loop(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    b = scope.b
    bounds, closure, inits = split(operands, 3, len(operands) - 3 - len(equation.outvars))
    start, stop, step = (Scalar(b, bound) for bound in bounds)

    def iteration(count: SSAValue, *carried: SSAValue) -> Values:
        index = start + step * b.i64(count)
        return _run_as(scope, equation, equation.params["body"], [*closure, index.value, *carried])

    return b.loop(_trip_count(b, start, stop, step), _first_values(b, equation, inits), iteration)


@rule("while_loop")
def _while_loop(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    test, body = equation.params["test"], equation.params["body"]
    counts = [len(function.inputs) - len(equation.outvars) for function in (test, body)]
    for_test, for_body, inits = split(operands, *counts)
    return while_loop(
        scope.b,
        lambda carried: scope.run(test, [*for_test, *carried])[0],
        lambda carried: _run_as(scope, equation, body, [*for_body, *carried]),
        _first_values(scope.b, equation, inits),
    )


@rule("branch")
def _branch(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    b, branches = scope.b, equation.params["branches"]
    predicates, *closures = split(
        operands, len(branches) - 1, *(len(f.inputs) for f in branches[:-1])
    )
    cases = [
        partial(_run_as, scope, equation, *pair) for pair in zip(branches, closures, strict=True)
    ]
    if len(cases) == 2:
        return b.branch(predicates[0], *cases)
    number = Scalar(b, b.constant(len(predicates), I32))
    for k in reversed(range(len(predicates))):
        number = Scalar(b, predicates[k]).select(k, number)
    return choose(b, number.value, cases)


@rule("subroutine")
def _subroutine(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    function = equation.params["function"]
    register = [scope.register] if scope.register and quantum.has_gates(function.jaxpr) else []
    if register and current_circuit().scopes:  # its transformed gates depend on them
        return scope.run(function, operands)
    if register and current_circuit().settings.batch is not None:
        register.insert(0, current_circuit().lane)

    def body(inner: Scope, *values: SSAValue) -> Values:
        inner.register = values[-1] if register else None
        with current_circuit().on_lane(values[-2]) if len(register) > 1 else nullcontext():
            return inner.run(function, values[: len(operands)])

    types = [*map(type_of, function.in_avals), *types_of(register)]
    callee = scope.define_with_sizes(function.name, types, body, function)
    if not equation.params["inline"]:
        set_attributes(callee, noinline=True)
    return scope.b.call(callee, [*scope.passed_sizes(), *operands, *register])


def call(function: Function, operands: Sequence[Any], inline: bool = True) -> list[Any]:
    """Stages a call of a traced function."""
    given = set(names_in(*(aval.shape for aval in function.in_avals)))

    def own(size: Any) -> Any:  # each call has its own value of a size that the function computes
        names = set(names_in(size)) if is_dimension(size) else given
        return size if names <= given else named(new_name(origins_of(names)))

    fresh = cache(own)
    results = tuple(
        aval.update(shape=tuple(map(fresh, aval.shape))) if is_dynamic(aval) else aval
        for aval in function.out_avals
    )
    return subroutine_p.bind(*operands, function=function, inline=inline, results=results)


_BATCHED: WeakKeyDictionary[Function, dict[Any, Function]] = WeakKeyDictionary()


def _batch_subroutine(operands: Sequence[Any], axes: Sequence[Any], **params: Any) -> Any:
    """One batched function for all the calls: vectorised, or a loop if it has effects."""
    function = params["function"]

    def batched(*values: Any) -> Any:
        if function.jaxpr.effects:
            return batch_in_turn(subroutine_p, values, axes, **params)[0]
        return jax.vmap(function, tuple(axes))(*values)

    made, key = _BATCHED.setdefault(function, {}), (*axes, *map(np.shape, operands))
    if key not in made:
        made[key] = trace(batched, operands, f"{function.name}.batched").function
    results = call(made[key], operands, params["inline"])
    return results, [0] * len(results)


batching.primitive_batchers[subroutine_p] = _batch_subroutine
