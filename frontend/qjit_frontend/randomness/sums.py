"""Sums within a sampler, in XLA's order: term by term, and a long row in pieces."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from xdsl.ir import SSAValue

from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.engine import RULES, SAMPLER_RULES, Equation, Scope
from qjit_frontend.lowering.reductions import fold
from qjit_frontend.randomness.algebra import Algebra
from qjit_frontend.randomness.functions import fused
from qjit_passes.ir.builder import Values
from qjit_passes.ir.generic import whole
from qjit_passes.ir.types import element_of, shape_of

_PIECE = 32
_RUNNING_PIECE = 16


def _pieces(rows: Any, size: int, before: int) -> Any:
    """The last axis as two, after zeros have been put at both its ends."""
    after = -(rows.shape[-1] + before) % size
    padded = jnp.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (before, after)])
    return padded.reshape(*rows.shape[:-1], -1, size)


def _sum(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue | Values:
    b, aval, axes = scope.b, equation.invars[0].aval, equation.params["axes"]
    # A sum that is differentiated must be one that may be reordered.
    if scope.order or aval.dtype.kind != "f" or len(axes) != 1 or not aval.size:
        return RULES["reduce_sum"](scope, equation, array)
    (axis,) = axes

    def by_pieces(x: Any) -> Any:
        before = -x.shape[axis] % _PIECE // 2
        return _pieces(jnp.moveaxis(x, axis, -1), _PIECE, before).sum(-1).sum(-1)

    if aval.shape[axis] > _PIECE:
        return scope.inline(by_pieces, [aval], [array])
    node = Algebra(scope, aval.shape).node(array)
    factors = [x.value for x in node.operands] if node.name == "mul" and not node.is_reused else []
    if {shape_of(x) for x in factors} != {aval.shape}:
        factors = [array, arrays.full(b, aval.shape, b.constant(1, element_of(array)))]
    kept, zero = [k for k in range(aval.ndim) if k != axis], b.constant(0, element_of(array))
    return fold(b, aval.shape, kept, list(map(whole, factors)), [zero], lambda *xs: [fused(*xs)])


def _totals(rows: Any, reverse: bool) -> Any:
    """Each running total along the last axis is a sum of its own, from its first term on."""
    size = rows.shape[-1]
    if size <= _RUNNING_PIECE:
        terms = np.tri(size, dtype=bool)
        return jnp.where(terms.T if reverse else terms, rows[..., None, :], 0).sum(-1)
    within = _totals(_pieces(rows, _RUNNING_PIECE, 0), reverse)
    ends, zero = within[..., 0 if reverse else -1], jnp.zeros_like(rows[..., :1])
    if reverse:
        others = jnp.concatenate([_totals(ends, reverse)[..., 1:], zero], -1)
    else:
        others = jnp.concatenate([zero, _totals(ends, reverse)[..., :-1]], -1)
    return (within + others[..., None]).reshape(*rows.shape[:-1], -1)[..., :size]


def _running_sum(scope: Scope, equation: Equation, array: SSAValue) -> SSAValue | Values:
    aval, axis = equation.invars[0].aval, equation.params["axis"]
    if scope.order or aval.dtype.kind != "f":
        return RULES["cumsum"](scope, equation, array)

    def totals(x: Any) -> Any:
        return jnp.moveaxis(
            _totals(jnp.moveaxis(x, axis, -1), equation.params["reverse"]), -1, axis
        )

    return scope.inline(totals, [aval], [array])


SAMPLER_RULES.update(reduce_sum=_sum, cumsum=_running_sum)
