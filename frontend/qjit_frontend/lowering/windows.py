"""Sliding windows: convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import JaxprEqn
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, mapped, plus, reshape, times, transpose
from qjit_frontend.lowering.conversion import convert
from qjit_frontend.lowering.elementwise import formula_for
from qjit_frontend.lowering.engine import Scope, rule
from qjit_frontend.lowering.reductions import apply_scalar_function, contract, fold, neutral
from qjit_frontend.lowering.shapes import pad
from qjit_frontend.tracing import Function
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import Operand
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import element_of, shape_of

_SHARED_PATCHES = 4
"""With this many output features or more, copying the windows out for a matrix product pays."""


def _padding(edges: Sequence[tuple[int, int]], dilation: Sequence[int]) -> list[Any]:
    return [(low, high, step - 1) for (low, high), step in zip(edges, dilation, strict=True)]


@rule("conv_general_dilated")
def _convolution(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> SSAValue:
    """The domain is (group, batch, place..., feature out; feature in, tap...)."""
    b, params, aval = scope.b, equation.params, equation.outvars[0].aval
    *specs, out_spec = params["dimension_numbers"]
    image, kernel = (
        transpose(b, convert(b, array, atom.aval.dtype, aval.dtype), spec)
        for array, atom, spec in zip(operands, equation.invars, specs, strict=True)
    )
    zero = b.constant(0, element_of(image))
    image = pad(
        b, image, zero, [(0, 0, 0)] * 2 + _padding(params["padding"], params["lhs_dilation"])
    )
    by_batch = params["batch_group_count"] > 1
    groups = params["batch_group_count"] * params["feature_group_count"]
    batch, features, *places = (aval.shape[axis] for axis in out_spec)
    _, channels, *taps = shape_of(kernel)
    rank = len(places)
    domain = [groups, batch, *places, features // groups, channels, *taps]
    out, kept = rank + 2, range(rank + 3)
    weights = Operand(
        reshape(b, kernel, [groups, features // groups, channels, *taps]),
        (0, *range(out, len(domain))),
    )

    def pixel(group: Index, sample: Index, *rest: Index) -> SSAValue:
        channel = rest[rank]
        if by_batch:
            sample = plus(times(group, batch), sample)
        else:
            channel = plus(times(group, channels), channel)
        steps = rest[:rank], params["window_strides"], rest[rank + 1 :], params["rhs_dilation"]
        at = [plus(times(p, s), times(t, d)) for p, s, t, d in zip(*steps, strict=True)]
        return arrays.element(b, image, [sample, channel, *at])

    def accumulate(weight: Scalar, total: Scalar) -> list[Scalar]:
        at = arrays.positions(b, domain)
        product = formula_for("mul", aval)(weight, weight.like(pixel(*at[:out], *at[out + 1 :])))
        return [formula_for("add", aval)(total, product)]

    if domain[out] < _SHARED_PATCHES:
        (result,) = fold(b, domain, kept, [weights], [zero], accumulate)
    else:
        access = tuple(d for d in range(len(domain)) if d != out)
        patches = arrays.from_indices(b, [domain[d] for d in access], pixel)
        result = contract(b, domain, kept, [Operand(patches, access), weights], aval)
    result = reshape(
        b, transpose(b, result, [1, 0, out, *range(2, out)]), [batch, features, *places]
    )
    return transpose(b, result, [list(out_spec).index(axis) for axis in range(aval.ndim)])


def _pool(
    b: Builder, equation: JaxprEqn, inputs: Values, inits: Values, combine: Callable[..., Values]
) -> Values:
    """Runs `totals = combine(*totals, *elements)`, on whole arrays, for each tap of the window."""
    params, shape = equation.params, equation.outvars[0].aval.shape
    config = _padding(params["padding"], params["base_dilation"])
    padded = [pad(b, array, init, config) for array, init in zip(inputs, inits, strict=True)]

    def step(tap: Index, *totals: SSAValue) -> Values:
        offsets = arrays.unravel(tap, params["window_dimensions"])
        starts = list(map(times, offsets, params["window_dilation"]))
        strides = params["window_strides"]
        return combine(*totals, *(arrays.read_window(b, x, starts, shape, strides) for x in padded))

    totals = [arrays.full(b, shape, init) for init in inits]
    return arrays.repeat(b, math.prod(params["window_dimensions"]), totals, step)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _reduce_window(scope: Scope, equation: JaxprEqn, array: SSAValue) -> Values:
    b, aval = scope.b, equation.outvars[0].aval
    operation = equation.primitive.name.removeprefix("reduce_window_").replace("sum", "add")

    def combine(total: Scalar, x: Scalar) -> Scalar:
        if operation == "add":
            return formula_for("add", aval)(total, x)
        # The derivative goes to the first of the elements that tie.
        beats = formula_for("gt" if operation == "max" else "lt", aval)(x, total)
        return (beats | ~x.equals(x)).select(x, total)

    init = b.constant(neutral(operation, aval.dtype), element_of(array))
    return _pool(b, equation, [array], [init], lambda *pair: [mapped(b, combine, *pair)])


@rule("reduce_window")
def _reduce_window_by_function(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    function = Function("combine", equation.params["jaxpr"], equation.params["consts"])
    count = len(operands) // 2

    def combine(*values: SSAValue) -> Values:
        return apply_scalar_function(scope, function, values)

    return _pool(scope.b, equation, operands[:count], operands[count:], combine)
