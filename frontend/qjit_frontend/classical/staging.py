"""Traces the bodies of loops and branches, settles their types and binds their primitives.

The decorators of `control_flow` and autograph's statements are both written with these. A loop's
state is one pytree.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray

from qjit_frontend.classical.regions import branch_p, for_loop_p, while_loop_p
from qjit_frontend.classical.values import freeze, layout_of, promoted, thaw, truth
from qjit_frontend.quantum.capture import conditional_results
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.blame import decided_by
from qjit_frontend.tracing.functions import Traced, trace
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import stands_for

_INDEX = ShapedArray((), np.dtype(np.int64), weak_type=True)


def _trace_body(
    body: Callable[..., Any], state: Any, bounds: Sequence[Any] = ()
) -> tuple[Traced, list[Any], tuple[Any, ...]]:
    """Traces `body(state)`, or with bounds `body(index, state)`, widening the state's types until
    they hold what it returns. Gives the body, the initial values and their types.
    """
    leaves, structure = jax.tree.flatten(freeze(state))
    avals, leading = [jax.typeof(leaf) for leaf in leaves], [_INDEX] * bool(bounds)

    def flat(*values: Any) -> Any:
        trainable.inherit(values[len(leading) :], leaves)
        for value, first in zip(values, [None] * len(leading) + leaves, strict=True):
            stands_for(value, first, *bounds)
        return freeze(body(*values[: len(leading)], thaw(structure, values[len(leading) :])))

    def describe(leaf: int) -> str:
        return f"The value {layout_of(structure).path(leaf)} that a loop carries".replace("  ", " ")

    while True:
        traced = trace(flat, [*leading, *avals], "body")
        if traced.out_tree != structure:
            given, returned = layout_of(structure), layout_of(traced.out_tree)
            raise refusal(f"A loop's body takes {given} but returns {returned}", TypeError)
        pairs = enumerate(zip(avals, traced.function.out_avals, strict=True))
        wider = [promoted(pair, partial(describe, leaf)) for leaf, pair in pairs]
        if all(old.dtype == new.dtype for old, new in zip(avals, wider, strict=True)):
            break
        avals = wider
    inits = [
        leaf if jax.typeof(leaf).dtype == aval.dtype else lax.convert_element_type(leaf, aval.dtype)
        for leaf, aval in zip(leaves, avals, strict=True)
    ]
    return traced, inits, tuple(wider)


def as_bound(value: Any) -> Any:
    aval = jax.typeof(value)
    if aval.shape or aval.dtype.kind not in "iub":
        raise refusal(f"A loop's bounds must be integers, not {aval.str_short()}", TypeError)
    return value if aval.dtype == _INDEX.dtype else lax.convert_element_type(value, _INDEX.dtype)


def stage_for(
    bounds: Sequence[Any], body: Callable[[Any, Any], Any], state: Any, whole: Sequence[Any] = ()
) -> Any:
    """`for i in range(*bounds): state = body(i, state)`, for a start, a stop and a step.

    If it is a part of a loop, `whole` has the bounds of that.
    """
    if not isinstance(bounds[2], jax.core.Tracer) and bounds[2] == 0:
        raise refusal("The step of a loop must not be zero", ValueError)
    known, bounds = whole or bounds, [as_bound(bound) for bound in bounds]
    with decided_by(known):
        traced, inits, results = _trace_body(body, state, known)
    final = for_loop_p.bind(*bounds, *traced.closure, *inits, body=traced.function, results=results)
    return thaw(traced.out_tree, final)


def stage_while(test: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`while test(state): state = body(state)`."""
    traced, inits, results = _trace_body(body, state)

    def flat_test(*values: Any) -> Any:
        for value, first in zip(values, freeze(state).numbers, strict=True):
            stands_for(value, first)
        return truth(test(thaw(traced.out_tree, values)))

    tested = trace(flat_test, results, "test")
    final = while_loop_p.bind(
        *tested.closure,
        *traced.closure,
        *inits,
        test=tested.function,
        body=traced.function,
        results=results,
    )
    return thaw(traced.out_tree, final)


def trace_branch(branch: Callable[[], Any]) -> Traced:
    return trace(lambda: freeze(conditional_results.packed(branch())), [], "branch")


def _with_all_measurements(branches: Sequence[Traced]) -> Sequence[Traced]:
    """Branches that return different measurements, made to return a choice among them all."""
    rivals = [
        conditional_results.packs_in(thaw(b.out_tree, b.function.out_avals)) for b in branches
    ]
    if not rivals[0] or len(set(map(len, rivals))) > 1:
        return branches

    def replay(branch: Traced) -> Any:
        return conditional_results.widened(
            thaw(branch.out_tree, branch.function(*branch.closure)), rivals
        )

    return [trace_branch(partial(replay, branch)) for branch in branches]


def stage_branches(predicates: Sequence[Any], branches: Sequence[Traced]) -> Any:
    """The result of the first branch whose traced bool is true, or else of the one branch more."""
    if any(other.out_tree != branches[0].out_tree for other in branches):
        branches = _with_all_measurements(branches)
    structure = branches[0].out_tree
    for other in branches:
        if other.out_tree != structure:
            found = f"{layout_of(structure)} and {layout_of(other.out_tree)}"
            raise refusal(f"All branches must return the same structure, not {found}", TypeError)

    def describe(leaf: int) -> str:
        return f"The result {layout_of(structure).path(leaf)} of a branch".replace("  ", " ")

    functions = tuple(branch.function for branch in branches)
    columns = enumerate(zip(*(function.out_avals for function in functions), strict=True))
    results = tuple(promoted(avals, partial(describe, leaf)) for leaf, avals in columns)
    closures = [value for branch in branches for value in branch.closure]
    values = branch_p.bind(*predicates, *closures, branches=functions, results=results)
    return conditional_results.unpacked(thaw(structure, values))
