"""Reductions and running totals along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, element, mapped, reshape, stopped
from qjit_frontend.lowering.conversion import convert, from_index
from qjit_frontend.lowering.elementwise import FORMULAS, Formula, formula_for
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.tracing.functions import Function
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import Operand, generic, whole
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.sizes import is_static, smallest
from qjit_passes.ir.types import element_of, element_type, shape_of, size_of
from qjit_passes.ops import Math

_OPERATIONS = {"sum": "add", "prod": "mul"}


def neutral(operation: str, dtype: np.dtype) -> Any:
    """The number that an operation such as "add" or "max" leaves others unchanged by."""
    if operation not in ("min", "max"):
        return {"mul": 1, "and": -1}.get(operation, 0)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if operation == "max" else np.iinfo(dtype).max
    if dtype.kind == "b":
        return operation == "min"
    return -math.inf if operation == "max" else math.inf


def fold(
    b: Builder,
    domain: Sequence[int],
    kept: Sequence[int],
    inputs: Sequence[Operand],
    inits: Values,
    step: Callable[..., Sequence[Scalar]],
) -> list[SSAValue]:
    """Runs `totals = step(*elements, *totals)` over the dimensions that are not `kept`."""
    shape = [domain[d] for d in kept]
    totals = [Operand(arrays.full(b, shape or [1], x), tuple(kept) or (None,)) for x in inits]

    def body(*values: SSAValue) -> Values:
        return [total.value for total in step(*[Scalar(b, value) for value in values])]

    return [reshape(b, total, shape) for total in generic(b, domain, inputs, totals, body)]


def _kept(array: SSAValue, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(shape_of(array))) if axis not in axes]


def _reduce(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    b, aval, axes = scope.b, equation.outvars[0].aval, equation.params["axes"]
    name = equation.primitive.name.removeprefix("reduce_")
    operation = _OPERATIONS.get(name, name)
    formula = formula_for(operation, aval)
    shape = [shape_of(array)[axis] for axis in _kept(array, axes)]
    if size_of(array) == math.prod(shape):
        return reshape(b, array, shape)
    if math.prod(shape) == 1 and (known := arrays.known_elements(b, array)):
        return reshape(b, reduce(formula, [Scalar(b, x) for x in known]).value, shape)
    init = b.constant(neutral(operation, aval.dtype), element_of(array))
    domain, kept = shape_of(array), _kept(array, axes)
    return fold(b, domain, kept, [whole(array)], [init], lambda x, total: [formula(total, x)])[0]


rule("reduce_sum", "reduce_and", "reduce_or", "reduce_xor")(_reduce)


@rule("reduce_prod")
def _product(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue | Values:
    """JAX's derivative halves the array again and again, for which it needs its size."""
    if not scope.order or is_static(shape_of(array)):
        return rules_from_jax(_reduce)(scope, equation, array)

    def by_running_products(x: Any) -> Any:
        for axis in sorted(equation.params["axes"], reverse=True):
            padding = [(int(k == axis), 0, 0) for k in range(x.ndim)]
            running = jax.lax.cumprod(jax.lax.pad(x, x.dtype.type(1), padding), axis)
            x = jax.lax.dynamic_index_in_dim(running, x.shape[axis], axis, keepdims=False)
        return x

    return scope.inline(by_running_products, [equation.invars[0].aval], [array])


@rule("reduce_max", "reduce_min")
def _extreme(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue | Values:
    """The derivative is the mean of those of the elements that tie."""
    b, kind = scope.b, equation.outvars[0].aval.dtype.kind
    if not scope.order or kind != "f" or not equation.params["axes"]:
        return rules_from_jax(_reduce)(scope, equation, array)
    extreme = _reduce(scope, equation, arrays.stop_gradient(scope, array))
    kept = _kept(array, equation.params["axes"])
    spread = Operand(extreme, tuple(kept)) if kept else Operand(reshape(b, extreme, [1]), (None,))
    zero = b.constant(0, element_of(array))

    def over_ties(term: Formula) -> SSAValue:
        def step(x: Scalar, best: Scalar, total: Scalar) -> list[Scalar]:
            return [total + x.equals(best).select(term(x), 0)]

        return fold(b, shape_of(array), kept, [whole(array), spread], [zero], step)[0]

    def change(x: Scalar) -> Scalar:  # zero or an infinity, with the derivative of x
        return x - FORMULAS["is_finite", "f"](x).select(stopped(x), 0)

    changes, ties = over_ties(change), over_ties(lambda x: x.like(1))
    return mapped(b, lambda best, total, count: best + total / count, extreme, changes, ties)


@rule("argmax", "argmin")
def _position_of_extreme(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    """The first of the extremes; a NaN beats every number."""
    b, dtype, (axis,) = scope.b, equation.invars[0].aval.dtype, equation.params["axes"]
    operation = equation.primitive.name.removeprefix("arg")
    beats = FORMULAS["gt" if operation == "max" else "lt", dtype.kind]
    index_dtype, domain = equation.outvars[0].aval.dtype, shape_of(array)

    def step(x: Scalar, best: Scalar, where: Scalar) -> list[Scalar]:
        wins = beats(x, best)
        if dtype.kind == "f":
            wins |= x.compare("uno", x) & best.equals(best)
        here = from_index(b, arrays.positions(b, domain)[axis], index_dtype)
        return [wins.select(x, best), wins.select(here, where)]

    inits = [
        b.constant(neutral(operation, dtype), element_of(array)),
        b.constant(0, element_type(index_dtype)),
    ]
    inputs = [whole(arrays.stop_gradient(scope, array))]
    return fold(b, domain, _kept(array, [axis]), inputs, inits, step)[1]


def apply_scalar_function(scope: Scope, function: Function, operands: Values) -> list[SSAValue]:
    """A traced function of scalars, applied to the elements of arrays of one shape."""
    b, shape = scope.b, shape_of(operands[0])
    size = math.prod(shape)
    if size == 1:
        results = scope.run(function, [reshape(b, x, ()) for x in operands])
    else:
        if not is_static(shape):
            scope.need_static(
                [*scope.translation.names], "This update needs the sizes of its arrays"
            )
        avals = [jax.ShapeDtypeStruct((size,), aval.dtype) for aval in function.in_avals]
        flat = [reshape(b, x, [size]) for x in operands]
        results = scope.inline(jax.vmap(function), avals, flat)
    return [reshape(b, result, shape) for result in results]


@rule("reduce")
def _reduce_by_function(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    b, axes, shape = scope.b, equation.params["dimensions"], equation.outvars[0].aval.shape
    inputs, inits = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    count = math.prod(shape_of(inputs[0])[axis] for axis in axes)
    order = [*axes, *_kept(inputs[0], axes)]
    stacks = [reshape(b, arrays.transpose(b, x, order), [count, *shape]) for x in inputs]
    function = Function.of(equation.params["jaxpr"])

    def step(k: Index, *totals: SSAValue) -> Values:
        rows = [arrays.take_row(b, stack, k) for stack in stacks]
        return apply_scalar_function(scope, function, [*totals, *rows])

    return arrays.repeat(b, count, [arrays.full(b, shape, init) for init in inits], step)


def around(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """A shape as (the axes before one, that axis, the axes after it)."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _running(formula: Formula, scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    b, shape, backwards = scope.b, shape_of(array), equation.params["reverse"]
    outer, length, inner = around(shape, equation.params["axis"])

    def line(number: Index, totals: SSAValue) -> Values:
        i, j = arrays.unravel(number, (outer, inner))

        def step(k: Index, total: SSAValue, totals: SSAValue) -> Values:
            at = [i, length - 2 - k if backwards else k + 1, j]
            total = formula(Scalar(b, total), Scalar(b, element(b, totals, at))).value
            return total, b.store(total, totals, [arrays.value_of(b, index) for index in at])

        first = element(b, totals, [i, length - 1 if backwards else 0, j])
        return arrays.repeat(b, length - 1, [first, totals], step)[1:]

    lines = reshape(b, array, (outer, length, inner))
    count = outer * inner * smallest(length, 1)
    return reshape(b, arrays.repeat(b, count, [lines], line)[0], shape)


def _log_add_exp(x: Scalar, y: Scalar) -> Scalar:
    gap = x - y
    total = x.apply("max", y) + (-gap.op(Math.ABSF)).apply("exp").apply("log1p")
    return gap.compare("uno", gap).select(x + y, total)  # equal infinities, or a NaN


@rule("cumsum", "cumprod")
def _cumulative(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    name = equation.primitive.name.removeprefix("cum")
    formula = formula_for(_OPERATIONS.get(name, name), equation.outvars[0].aval)
    return _running(formula, scope, equation, array)


rule("cummax", "cummin")(rules_from_jax(_cumulative))
rule("cumlogsumexp")(rules_from_jax(partial(_running, _log_add_exp)))


@rule("dot_general")
def _dot_general(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
    """The domain is the result's axes (batch, left, right), then the contracted ones."""
    b, aval = scope.b, equation.outvars[0].aval
    contracted, batch = equation.params["dimension_numbers"]
    times = formula_for("mul", aval)
    pairs = zip(operands, equation.invars, strict=True)
    operands = tuple(convert(b, x, atom.aval.dtype, aval.dtype) for x, atom in pairs)
    if not all(map(shape_of, operands)):
        return mapped(b, times, *operands)
    rank = len(aval.shape)
    free = iter(range(len(batch[0]), rank))
    inputs = []
    for array, summed, shared in zip(operands, contracted, batch, strict=True):
        places = {axis: k for k, axis in enumerate(shared)}
        places |= {axis: rank + k for k, axis in enumerate(summed)}
        axes = range(len(shape_of(array)))
        inputs.append(Operand(array, tuple(places[a] if a in places else next(free) for a in axes)))
    domain = [*scope.shape(aval), *(shape_of(operands[0])[axis] for axis in contracted[0])]
    return contract(b, domain, range(rank), inputs, aval)


def contract(
    b: Builder, domain: Sequence[int], kept: Sequence[int], inputs: Sequence[Operand], aval: Any
) -> SSAValue:
    """The sum of the products of two operands over the dimensions that are not `kept`."""
    times, plus = formula_for("mul", aval), formula_for("add", aval)
    zero = b.constant(0, element_type(aval.dtype))
    return fold(b, domain, kept, inputs, [zero], lambda x, y, total: [plus(total, times(x, y))])[0]
