"""Reads and updates at indices that are known only at run time.

Every index is clamped before it reaches a load or a store. Where JAX fills or drops instead, the
clamped access is made all the same and a select discards it, so the loops have no branches.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from jax import lax
from jax.core import ShapedArray
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.arrays import Index, element, mapped, read_window, write_window
from qjit_frontend.lowering.conversion import to_index
from qjit_frontend.lowering.elementwise import formula_for
from qjit_frontend.lowering.engine import RULES, Equation, Scope, is_key, rule
from qjit_frontend.lowering.reductions import apply_scalar_function
from qjit_frontend.tracing.functions import Function
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.sizes import is_static, largest, smallest
from qjit_passes.ir.types import dtype_of, is_inexact, shape_of, size_of
from qjit_passes.ops import Runtime


def _clamp(b: Builder, index: Index, last: Any) -> Index:
    if isinstance(index, int) and not isinstance(last, int):
        index = Scalar(b, b.index(index))
    if isinstance(index, int):
        return min(max(index, 0), last)
    return index.apply("max", 0).apply("min", last) if last else 0


def _starts(
    scope: Scope, equation: Equation, indices: Values, window: Sequence[int]
) -> list[Index]:
    """Where the window of a dynamic slice starts: it is moved so that it fits."""
    atoms = equation.invars[len(equation.invars) - len(indices) :]
    b, columns = scope.b, (indices, atoms, scope.shape(equation.invars[0].aval), window)
    return [
        _clamp(b, to_index(b, index, atom.aval.dtype), size - width)
        for index, atom, size, width in zip(*columns, strict=True)
    ]


@rule("dynamic_slice")
def _dynamic_slice(scope: Scope, equation: Equation, array: SSAValue, *at: SSAValue) -> SSAValue:
    window = scope.shape(equation.outvars[0].aval)
    return read_window(scope.b, array, _starts(scope, equation, at, window), window)


@rule("dynamic_update_slice")
def _dynamic_update_slice(
    scope: Scope, equation: Equation, array: SSAValue, update: SSAValue, *at: SSAValue
) -> SSAValue:
    return write_window(scope.b, update, array, _starts(scope, equation, at, shape_of(update)))


class _Windows:
    """The windows of an array that a gather reads or a scatter updates, one for each index row."""

    def __init__(
        self,
        scope: Scope,
        equation: Equation,
        indices: SSAValue,
        window: Sequence[int],
        indexed: Sequence[int],
        batching: dict[int, int],
    ) -> None:
        """`indexed` has the axis of each index; `batching` maps axes to those of the indices."""
        self.b, self.indices, self.indexed, self.batching = scope.b, indices, indexed, batching
        self.dtype = equation.invars[1].aval.dtype
        shape = scope.shape(equation.invars[0].aval)
        self.room = [n - w for n, w in zip(shape, window, strict=True)]

    def count_if_fitting(self, count: Any) -> Any:
        """A number of windows, or 0 if the array turns out to be smaller than one."""
        open_ones = [room for room in self.room if not isinstance(room, int)]
        return count * math.prod(smallest(largest(room + 1, 0), 1) for room in open_ones)

    def locate(self, row: Sequence[Index], checked: bool) -> tuple[list[Index], bool | Scalar]:
        """Where a window starts once it has been moved to fit, and whether it fitted before."""
        starts: list[Index] = [0] * len(self.room)
        fits, tests = True, []
        for axis, source in self.batching.items():
            starts[axis] = row[source]
        for k, axis in enumerate(self.indexed):
            index = to_index(self.b, element(self.b, self.indices, [*row, k]), self.dtype)
            starts[axis] = _clamp(self.b, index, self.room[axis])
            if checked and isinstance(index, int) and isinstance(starts[axis], Scalar):
                index = Scalar(self.b, self.b.index(index))
            if checked and isinstance(index, int):
                fits &= index == starts[axis]
            elif checked and isinstance(index, Scalar):
                tests.append(index.compare("ule", self.room[axis]))
        return starts, reduce(and_, tests) if fits and tests else fits


@rule("gather")
def _gather(scope: Scope, equation: Equation, array: SSAValue, indices: SSAValue) -> SSAValue:
    b, params, aval = scope.b, equation.params, equation.outvars[0].aval
    numbers = params["dimension_numbers"]
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    windows = _Windows(
        scope,
        equation,
        indices,
        [*map(scope.size, params["slice_sizes"])],
        numbers.start_index_map,
        dict(batching),
    )
    shape = scope.shape(aval)
    if not is_static(windows.room):
        count = Scalar(b, b.index(math.prod(shape)))
        fits = count.equals(windows.count_if_fitting(math.prod(shape)))
        b.op(Runtime.ASSERT, [fits.value], what="An index is out of range for an empty axis")
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(windows.room)) if axis not in dropped]
    fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    # Out of range, a plain `x[indices]` reads the nearest element but gives it no gradient.
    loses_gradient = (
        scope.order > 0
        and is_inexact(array)
        and params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    )
    filler = None
    if fills and is_key(aval):
        filler = scope.keys(np.full(16, 255, np.uint8).view(dtype_of(array))[0, ...])
    elif fills:
        filler = scope.constant(params["fill_value"], ShapedArray((), aval.dtype))

    def read(*at: Index) -> SSAValue:
        row = [index for axis, index in enumerate(at) if axis not in numbers.offset_dims]
        where, fits = windows.locate(row, fills or loses_gradient)
        for axis, source in zip(kept, numbers.offset_dims, strict=True):
            where[axis] = arrays.plus(where[axis], at[source])
        found = element(b, array, where)
        if fits is True:
            return found
        otherwise = arrays.stopped(Scalar(b, found)).value if filler is None else filler
        return otherwise if fits is False else fits.select(found, otherwise).value

    return arrays.from_indices(b, shape, read)


def _combiner(scope: Scope, equation: Equation) -> Callable[[SSAValue, SSAValue], SSAValue] | None:
    """How a scatter makes a window from the old one and the update; None if it overwrites."""
    operation = equation.primitive.name.replace("_", "-").partition("-")[2]
    if operation:
        formula = formula_for(operation, equation.outvars[0].aval)
        return lambda old, new: mapped(scope.b, formula, old, new)
    jaxpr: Any = equation.params["update_jaxpr"]
    if jaxpr is None:
        return None
    function = Function("update", jaxpr, equation.params["update_consts"])
    return lambda old, new: apply_scalar_function(scope, function, [old, new])[0]


def scatter(
    scope: Scope, equation: Equation, array: SSAValue, indices: SSAValue, updates: SSAValue
) -> SSAValue:
    """Updates the windows in order, so the last of several writes to an element stays."""
    if size_of(updates) == 0:
        return array
    b, numbers = scope.b, equation.params["dimension_numbers"]
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    rank, sizes = len(shape_of(array)), shape_of(updates)
    kept = [axis for axis in range(rank) if axis not in dropped]
    axis_of = dict(zip(numbers.update_window_dims, kept, strict=True))
    window = [1] * rank
    for source, axis in axis_of.items():
        window[axis] = sizes[source]
    batching = zip(
        numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
    )
    windows = _Windows(
        scope, equation, indices, window, numbers.scatter_dims_to_operand_dims, dict(batching)
    )
    rows = shape_of(indices)[:-1]
    combine = _combiner(scope, equation)
    drops = equation.params["mode"] != lax.GatherScatterMode.CLIP

    def update_at(row: Sequence[Index], at: Sequence[Index]) -> SSAValue:
        rest = iter(row)
        where = [at[axis_of[d]] if d in axis_of else next(rest) for d in range(len(sizes))]
        return element(b, updates, where)

    def update(number: Index, array: SSAValue) -> Values:
        row = arrays.unravel(number, rows)
        starts, fits = windows.locate(row, drops)
        if fits is False:
            return [array]
        if math.prod(rows) == 1:
            new = arrays.reshape(b, updates, window)
        else:
            new = arrays.from_indices(b, window, lambda *at: update_at(row, at))
        if combine is not None or fits is not True:
            old = read_window(b, array, starts, window)
            new = new if combine is None else combine(old, new)
            new = new if fits is True else mapped(b, Scalar.select, fits.value, new, old)
        return [write_window(b, new, array, starts)]

    return arrays.repeat(b, windows.count_if_fitting(math.prod(rows)), [array], update)[0]


RULES["scatter"] = scatter
rule(*(f"scatter{dash}{name}" for dash in "-_" for name in ("add", "sub", "mul")))(scatter)
