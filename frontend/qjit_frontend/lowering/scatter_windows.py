"""Updates that JAX defines on whole arrays, done on the windows that they touch.

`x.at[i].divide(v)` is `x / ones.at[i].multiply(v)`, and so with `power`; and the derivative of
`x.at[i].max(v)` is shared among ties by a rule on all of `x`. Here the touched windows are gathered
into a small array, JAX's definition is applied to that, and the result is written back.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering import elementwise  # noqa: F401  (its rules are wrapped below)
from qjit_frontend.lowering.engine import RULES, Equation, Rule, Scope, rule
from qjit_frontend.lowering.indexing import scatter
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Values
from qjit_passes.ir.types import is_inexact

Update = Callable[[Array, Array, Array], Array]
"""(rows, the row that each update goes to, updates) -> new rows."""


class _Touched:
    """The windows of a scatter, as the rows of a matrix."""

    def __init__(self, equation: Equation) -> None:
        self.avals = array, indices, updates = [atom.aval for atom in equation.invars]
        self.mode, self.numbers = equation.params["mode"], equation.params["dimension_numbers"]
        numbers = self.numbers
        dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
        sizes = (updates.shape[axis] for axis in numbers.update_window_dims)
        self.window = [1 if axis in dropped else next(sizes) for axis in range(array.ndim)]
        batching = numbers.scatter_indices_batching_dims
        self.order = [*batching, *(a for a in range(indices.ndim - 1) if a not in batching)]
        self.rows = math.prod(indices.shape[:-1])
        self.batches = math.prod(indices.shape[axis] for axis in batching)

    @property
    def are_few(self) -> bool:
        """Whether windows are equal or disjoint, and comparing them all is less than the array."""
        array, _, updates = self.avals
        if not updates.size or any(
            self.window[a] > 1 for a in self.numbers.scatter_dims_to_operand_dims
        ):
            return False
        return self.rows**2 // self.batches + 4 * updates.size < array.size

    def _firsts(self, indices: Array) -> Array:
        """For each row, the first one with the same window."""
        if self.rows == self.batches:
            return jnp.arange(self.rows)
        if self.mode == lax.GatherScatterMode.CLIP:
            sizes = np.take(self.avals[0].shape, self.numbers.scatter_dims_to_operand_dims)
            indices = jnp.clip(indices, 0, sizes - 1)
        count = self.rows // self.batches
        starts = indices.transpose(*self.order, -1).reshape(self.batches, count, -1)
        is_same = jnp.all(starts[:, :, None] == starts[:, None], axis=-1)
        return (jnp.argmax(is_same, axis=-1) + count * jnp.arange(self.batches)[:, None]).ravel()

    def updated(self, update: Update, array: Array, indices: Array, updates: Array) -> Array:
        numbers = self.numbers
        old = lax.gather(
            array, indices, lax.GatherDimensionNumbers(*numbers), self.window, mode="clip"
        )
        row_axes = [axis for axis in range(updates.ndim) if axis not in numbers.update_window_dims]
        order = [*(row_axes[axis] for axis in self.order), *numbers.update_window_dims]
        old, updates = old.transpose(order), updates.transpose(order)
        firsts = self._firsts(indices)
        new = update(old.reshape(self.rows, -1), firsts, updates.reshape(self.rows, -1))[firsts]
        windows = new.reshape(old.shape).transpose(np.argsort(order))
        return lax.scatter(array, indices, windows, numbers, mode=self.mode)

    def lower(self, scope: Scope, update: Update, operands: Values) -> SSAValue:
        return scope.inline(partial(self.updated, update), self.avals, operands)[0]


@rule(*(f"scatter{dash}{name}" for dash in "-_" for name in ("min", "max")))
def _extreme(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
    """With one window only two values can tie, which `min` and `max` already treat as JAX does."""
    touched, name = _Touched(equation), equation.primitive.name[-3:]
    if touched.rows == touched.batches or not (scope.order and is_inexact(operands[0])):
        return scatter(scope, equation, *operands)
    if touched.are_few:
        return touched.lower(scope, lambda x, at, y: getattr(x.at[at], name)(y), operands)
    return rules_from_jax(scatter)(scope, equation, *operands)


def _by_scattered_ones(
    operation: Callable[..., Any],
    plain: Rule,
    scope: Scope,
    equation: Equation,
    *operands: SSAValue,
) -> SSAValue | Values:
    """An operation for which a second operand of 1 changes nothing."""
    product = scope.made_by(operands[1], "scatter-mul", "scatter_mul")
    fill = product and scope.made_by(product[1][0], "broadcast_in_dim")
    if not (product and fill and operands[0].type == operands[1].type and is_inexact(operands[0])):
        return plain(scope, equation, *operands)
    touched = _Touched(product[0])
    if not (touched.are_few and np.array_equal(constant_value(fill[1][0]), 1)):
        return plain(scope, equation, *operands)

    def update(rows: Array, at: Array, updates: Array) -> Array:
        return operation(rows, jnp.ones_like(rows).at[at].multiply(updates))

    return touched.lower(scope, update, [operands[0], *product[1][1:]])


RULES["div"] = partial(_by_scattered_ones, lax.div, RULES["div"])
RULES["pow"] = partial(_by_scattered_ones, lax.pow, RULES["pow"])
