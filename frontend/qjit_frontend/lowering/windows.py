"""Sliding windows: convolutions and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, mapped, plus, reshape, times, transpose
from qjit_frontend.lowering.conversion import convert
from qjit_frontend.lowering.elementwise import formula_for
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.lowering.reductions import apply_scalar_function, contract, fold, neutral
from qjit_frontend.lowering.shapes import pad
from qjit_frontend.tracing.functions import Function
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import Operand
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import element_of, shape_of

_SHARED_PATCHES = 4
"""With this many output features or more, copying the windows out for a matrix product pays."""


def _padding(edges: Sequence[tuple[int, int]], dilation: Sequence[int]) -> list[Any]:
    return [(low, high, step - 1) for (low, high), step in zip(edges, dilation, strict=True)]


@rule("conv_general_dilated")
def _convolution(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue:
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


class _Pool:
    """Windows that slide over an array. Each tap reads the same place in every window."""

    def __init__(self, b: Builder, equation: Equation, shape: Sequence[int]) -> None:
        """`shape` has the number of windows along each axis."""
        params, ones = equation.params, [1] * len(shape)
        self.b, self.shape = b, shape
        self.window, self.strides = params["window_dimensions"], params["window_strides"]
        self.dilation = params.get("window_dilation", ones)
        self.padding = _padding(params["padding"], params.get("base_dilation", ones))

    def start(self, tap: Index) -> list[Index]:
        return list(map(times, arrays.unravel(tap, self.window), self.dilation))

    def read(self, padded: SSAValue, tap: Index) -> SSAValue:
        return arrays.read_window(self.b, padded, self.start(tap), self.shape, self.strides)

    def reduce(self, inputs: Values, inits: Values, combine: Callable[..., Values]) -> Values:
        """Runs `totals = combine(*totals, *elements)`, on whole arrays, for each tap."""
        b = self.b
        padded = [pad(b, x, init, self.padding) for x, init in zip(inputs, inits, strict=True)]

        def step(tap: Index, *totals: SSAValue) -> Values:
            return combine(*totals, *(self.read(array, tap) for array in padded))

        totals = [arrays.full(b, self.shape, init) for init in inits]
        return arrays.repeat(b, math.prod(self.window), totals, step)

    def choose(self, operation: str, aval: Any, keys: SSAValue, values: SSAValue) -> SSAValue:
        """From each window, the value that goes with the first "max" or "min" of the keys."""
        b, beats = self.b, formula_for("gt" if operation == "max" else "lt", aval)

        def combine(best: SSAValue, chosen: SSAValue, key: SSAValue, value: SSAValue) -> Values:
            wins = mapped(b, lambda x, y: beats(x, y) | ~x.equals(x), key, best)
            return [
                mapped(b, Scalar.select, wins, *pair) for pair in ((key, best), (value, chosen))
            ]

        worst = b.constant(neutral(operation, aval.dtype), element_of(keys))
        unset = worst if values is keys else b.constant(0, element_of(values))
        return self.reduce([keys, values], [worst, unset], combine)[1]


@rule("reduce_window_sum")
def _window_sum(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    b, aval = scope.b, equation.outvars[0].aval
    zero, add = b.constant(0, element_of(array)), formula_for("add", aval)
    return _Pool(b, equation, aval.shape).reduce([array], [zero], lambda *x: [mapped(b, add, *x)])


@rule("reduce_window_max", "reduce_window_min")
def _window_extreme(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue:
    aval, operation = equation.outvars[0].aval, equation.primitive.name[-3:]
    return _Pool(scope.b, equation, aval.shape).choose(operation, aval, array, array)


@rule("reduce_window")
def _window_by_function(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    function = Function("combine", equation.params["jaxpr"], equation.params["consts"])
    pool, count = _Pool(scope.b, equation, equation.outvars[0].aval.shape), len(operands) // 2
    return pool.reduce(
        operands[:count], operands[count:], lambda *x: apply_scalar_function(scope, function, x)
    )


def _selected(equation: Equation) -> str:
    return "max" if equation.params["select_prim"].name == "ge" else "min"


@rule("select_and_gather_add")
def _pooled_tangent(
    scope: Scope, equation: Equation, tangent: SSAValue, keys: SSAValue
) -> SSAValue:
    """What `jax.jvp` makes of a maximum over windows."""
    aval = equation.outvars[0].aval
    return _Pool(scope.b, equation, aval.shape).choose(_selected(equation), aval, keys, tangent)


@rule("select_and_scatter_add")
def _pooled_gradient(
    scope: Scope, equation: Equation, source: SSAValue, keys: SSAValue
) -> SSAValue:
    """What `jax.grad` makes of it: each window's cotangent goes to the element that it chose."""
    b, aval = scope.b, equation.outvars[0].aval
    (everywhere,) = scope.inline(lambda: jnp.arange(aval.size).reshape(aval.shape), [], [])
    winners = _Pool(b, equation, shape_of(source)).choose(
        _selected(equation), aval, keys, everywhere
    )

    def scatter(at: Any, values: Any) -> Any:
        return jnp.zeros(aval.size, aval.dtype).at[at].add(values).reshape(aval.shape)

    types = [jax.ShapeDtypeStruct(shape_of(source), dtype) for dtype in (np.int64, aval.dtype)]
    return scope.inline(scatter, types, [winners, source])[0]
