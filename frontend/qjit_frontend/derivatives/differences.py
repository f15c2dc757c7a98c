"""`method="fd"`: forward differences, for functions that have no derivative rules."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from qjit_frontend.classical.staging import stage_for
from qjit_frontend.derivatives.problem import Problem
from qjit_frontend.tracing.functions import COUPLES_RANKS

# For a first and a second derivative: near the square and the cube root of the rounding error,
# which balance it against the truncation error.
_STEPS = {np.dtype(np.float64): (1e-7, 1e-5), np.dtype(np.float32): (3e-4, 5e-3)}


def _slopes(problem: Problem, results: Sequence[Any], moved: Sequence[Any], h: float) -> list[Any]:
    pairs = zip(problem.evaluate(moved)[: len(problem.out_avals)], results, strict=False)
    return [(new - old) / h for new, old in pairs]


def _columns(problem: Problem, results: Sequence[Any], which: int, h: float) -> list[Any]:
    """The block of each result for one argument."""
    x = jnp.asarray(problem.inputs[which])

    def column(index: Any, blocks: list[Any]) -> list[Any]:
        moved = list(problem.inputs)
        moved[which] = x.ravel().at[index].add(h).reshape(x.shape)
        slopes = _slopes(problem, results, moved, h)
        return [block.at[..., index].set(s) for block, s in zip(blocks, slopes, strict=True)]

    blocks = [jnp.zeros((*y.shape, x.size), y.dtype) for y in problem.out_avals]
    if x.size:
        blocks = stage_for((0, x.size, 1), column, blocks)
    blocks = [block.reshape(block.shape[:-1] + x.shape) for block in blocks]
    return [block if block.dtype.kind == "c" else block.astype(x.dtype) for block in blocks]


def by_differences(
    problem: Problem, kind: str, vectors: Sequence[Any], h: float | None, order: int
) -> tuple[list[Any], list[Any]]:
    """As `Problem.derive`. `order` counts the differences that are nested, this one included."""
    if any(aval.dtype.kind == "c" for aval in problem.in_avals):
        raise problem.refusal("has a complex argument, which needs method='auto'")
    if COUPLES_RANKS in problem.effects and kind != "jvp":  # all ranks would take each step at once
        raise problem.refusal("communicates with other ranks, which needs method='auto'")
    if h is None:
        precisions = [np.finfo(aval.dtype).dtype for aval in problem.in_avals + problem.out_avals]
        h = max((_STEPS[dtype][order - 1] for dtype in precisions), default=1.0)
    results = problem.evaluate(problem.inputs)
    if kind == "jvp":
        moved = [x + h * t for x, t in zip(problem.inputs, vectors, strict=True)]
        return results, _slopes(problem, results, moved, h)
    columns = [_columns(problem, results, which, h) for which in range(len(problem.inputs))]
    if kind == "jacobian":
        return results, [block for row in zip(*columns, strict=True) for block in row]
    gradients = [
        sum(jnp.tensordot(c, block, c.ndim).real for c, block in zip(vectors, column, strict=True))
        for column in columns
    ]
    return results, [
        jnp.asarray(g, x.dtype) for g, x in zip(gradients, problem.in_avals, strict=True)
    ]
