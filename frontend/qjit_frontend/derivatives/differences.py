"""`method="fd"`: forward differences, for functions that have no derivative rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from qjit_frontend.classical.staging import stage_for
from qjit_frontend.derivatives.problem import Problem
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.tracing.functions import COUPLES_RANKS, live_equations
from qjit_passes.ir.builder import Values

# By the order of the derivative: near the square, cube and fourth root of the rounding error, which
# balance it against the truncation error.
_STEPS = {np.dtype(np.float64): (1e-7, 1e-5, 2e-4), np.dtype(np.float32): (3e-4, 5e-3)}


@dataclass(eq=False)
class _Step:
    """One of our choosing. It is settled late, since differences around this one need it larger."""

    size: float
    order: int


_step_p = Primitive("step")
_step_p.def_impl(lambda step: step.size)
_step_p.def_abstract_eval(lambda step: jax.typeof(0.0))


@rule("step")
def _step(scope: Scope, equation: Equation) -> Values:
    return scope.inline(lambda: equation.params["step"].size, [], [])


def _default_step(problem: Problem) -> Any:
    found = [step.params for step in live_equations(problem.jaxpr)]
    inner = [params["step"] for params in found if isinstance(params.get("step"), _Step)]
    in_qnode = any(
        getattr(params.get("settings"), "method", "") == "finite-diff" for params in found
    )
    order = 1 + max([in_qnode, *(step.order for step in inner)])
    tables = [_STEPS[np.finfo(aval.dtype).dtype] for aval in problem.in_avals + problem.out_avals]
    if any(order > len(table) for table in tables):
        raise problem.refusal(
            f"would lose all digits in differences of order {order}; use method='auto'"
        )
    size = max((table[order - 1] for table in tables), default=1.0)
    for step in inner:
        step.size = max(step.size, size)
    return _step_p.bind(step=_Step(size, order))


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
    problem: Problem, kind: str, vectors: Sequence[Any], h: Any
) -> tuple[list[Any], list[Any]]:
    """As `Problem.derive`."""
    if any(aval.dtype.kind == "c" for aval in problem.in_avals):
        raise problem.refusal("has a complex argument, which needs method='auto'")
    if (
        COUPLES_RANKS in problem.jaxpr.effects and kind != "jvp"
    ):  # all ranks would take each step at once
        raise problem.refusal("communicates with other ranks, which needs method='auto'")
    if h is None:
        h = _default_step(problem)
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
