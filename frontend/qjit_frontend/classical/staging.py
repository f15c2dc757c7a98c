"""Traces the bodies of loops and branches, settles their types and binds their primitives.

The decorators of `control_flow` and autograph's statements are both written with these. A loop's
state is one pytree.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray

from qjit_frontend.classical.regions import branch_p, for_loop_p, while_loop_p
from qjit_frontend.classical.values import freeze, layout_of, promoted, thaw, truth
from qjit_frontend.compat.jax import weakly_typed
from qjit_frontend.quantum.capture import conditional_results
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.attempts import Loop, holders, need_python, stands_for
from qjit_frontend.tracing.blame import decided_by
from qjit_frontend.tracing.dimensions import (
    CARRIED,
    as_value,
    named,
    names_in,
    new_name,
    origins_of,
)
from qjit_frontend.tracing.functions import Traced, trace, with_inner_equations
from qjit_frontend.tracing.numbers import (
    ANY,
    Range,
    as_number,
    checked,
    checks_made,
    joined,
    range_of,
)
from qjit_frontend.tracing.sizes import origins
from qjit_frontend.tracing.source import current_line, refusal
from qjit_frontend.tracing.specialisation import specialisation
from qjit_frontend.tracing.state import setting

_INDEX = ShapedArray((), np.dtype(np.int64), weak_type=True)
_MOST_ITERATIONS = 2**40


class _Body(NamedTuple):
    traced: Traced
    inits: list[Any]
    types: tuple[Any, ...]
    are_numbers: list[bool]
    """Which of the carried values stay numbers of Python's."""
    cost: float

    def enter(self, values: Sequence[Any], loop: Loop, sources: Sequence[Any]) -> None:
        """Declares other tracers for the carried values: those of a test, or the last ones."""
        for value, is_number, source in zip(values, self.are_numbers, sources, strict=True):
            stands_for(value, loop.holder, source)
            as_number(value, ANY if is_number else None)


def _index_range(start: Any, stop: Any, step: Any) -> Range:
    (first, last), steps = (
        [range_of(x) or _range_of_array(x) for x in (start, stop)],
        range_of(step),
    )
    rises, falls = bool(steps and steps[0] > 0), bool(steps and steps[1] < 0)
    reach = _MOST_ITERATIONS * max(map(abs, steps or ANY))
    low = first[0] if rises else max(min(first[0], last[0] + 1), first[0] - reach)
    high = first[1] if falls else min(max(first[1], last[1] - 1), first[1] + reach)
    return low, high


def _range_of_array(bound: Any) -> Range:
    return ANY if isinstance(bound, jax.core.Tracer) else (int(bound), int(bound))


def _cost(traced: Traced, inputs: Sequence[Any]) -> float:
    """About how many equations an unrolled iteration leaves. Python's own work is cheap."""
    pairs = zip(traced.function.inputs, [*traced.closure, *inputs], strict=True)
    staged, cost = {id(variable) for variable, x in pairs if holders(x) is None}, 0.1
    for equation in traced.function.jaxpr.eqns:
        is_staged = equation.effects or not staged.isdisjoint(map(id, equation.invars))
        staged.update(map(id, equation.outvars if is_staged else ()))
        cost += sum(1 for _ in with_inner_equations(equation)) * (1 if is_staged else 0.05)
    return cost


@dataclass
class _Settled:
    """The types at which a loop arrived, and those within it.

    When a body is traced again its types have only grown, so an inner loop may start from these.
    Otherwise a nest of sums that start from 0 would be traced twice as often at each level.
    """

    key: Any = None
    avals: Sequence[Any] = ()
    inner: list["_Settled"] = field(default_factory=list)
    position: int = 0

    def next_inner(self, key: Any) -> "_Settled":
        if [each.key for each in self.inner[self.position : self.position + 1]] != [key]:
            self.inner[self.position :] = [_Settled(key)]
        self.position += 1
        return self.inner[self.position - 1]


_AROUND: ContextVar[_Settled | None] = ContextVar("around", default=None)


def _trace_body(
    body: Callable[..., Any], state: Any, loop: Loop, resizes: bool
) -> tuple[_Body, list[Any]]:
    """Traces `body(state)`, or with bounds `body(index, state)`, widening the state's types until
    they hold what it returns. Also gives the tracers that stood for the state.
    """
    leaves, structure = jax.tree.flatten(freeze(state))
    if any(type(leaf) is int and not ANY[0] < leaf < ANY[1] for leaf in leaves):
        need_python("an integer needs more than 64 bits")
    avals, leading = [jax.typeof(leaf) for leaf in leaves], [_INDEX] * bool(loop.bounds)
    are_numbers = [range_of(leaf) is not None for leaf in leaves]
    inputs: list[Any] = []
    outputs: list[Any] = []

    def flat(*values: Any) -> Any:
        indices, carried = values[: len(leading)], values[len(leading) :]
        trainable.inherit(carried, leaves)
        for index in indices:
            stands_for(as_number(index, _index_range(*loop.bounds)), loop.holder, *loop.bounds)
        for value, first, is_number in zip(carried, leaves, are_numbers, strict=True):
            stands_for(
                as_number(value, ANY if is_number else None), loop.holder, first, *loop.bounds
            )
        result = freeze(body(*indices, thaw(structure, carried)))
        inputs[:], outputs[:] = values, result.numbers
        return result

    def describe(leaf: int) -> str:
        return f"The value {layout_of(structure).path(leaf)} that a loop carries".replace("  ", " ")

    own: set[str] = set()

    def join(old: Any, new: Any) -> Any:
        """Each size that changes gets a name of its own, once."""
        if not own.isdisjoint(names_in(old)):
            return old
        found = origins_of(names_in(old, new)) | (origins(*loop.bounds, *leaves) or set())
        own.add(name := new_name(found | {CARRIED}))
        return named(name)

    key = current_line(), structure, [aval.shape for aval in avals]
    settled = (_AROUND.get() or _Settled()).next_inner(key)
    for leaf, earlier in enumerate(settled.avals):
        if earlier.dtype != avals[leaf].dtype:
            avals[leaf] = promoted(
                (avals[leaf], earlier.update(shape=avals[leaf].shape)), partial(describe, leaf)
            )
    while True:
        checks, settled.position = checks_made(), 0
        with setting(_AROUND, settled):
            traced = trace(flat, [*leading, *avals], "body")
        if traced.out_tree != structure:
            given, returned = layout_of(structure), layout_of(traced.out_tree)
            raise refusal(f"A loop's body takes {given} but returns {returned}", TypeError)
        pairs = enumerate(zip(avals, traced.function.out_avals, strict=True))
        wider = [
            promoted(pair, partial(describe, leaf), join if resizes else None)
            for leaf, pair in pairs
        ]
        # An integer that has become an array's may wrap, so it must not have been checked.
        lost = [k for k, x in enumerate(outputs) if are_numbers[k] and range_of(x) is None]
        for k in lost:
            are_numbers[k] = False
        is_misread = checks_made() > checks and any(avals[k].dtype == np.int64 for k in lost)
        if not is_misread and all(
            (old.dtype, old.shape) == (new.dtype, new.shape)
            for old, new in zip(avals, wider, strict=True)
        ):
            break
        avals = wider
    settled.avals = wider
    carried = inputs[len(leading) :]
    for value, following in zip(carried, outputs, strict=True):
        stands_for(value, loop.holder, following)
    inits = [
        leaf if jax.typeof(leaf).dtype == aval.dtype else lax.convert_element_type(leaf, aval.dtype)
        for leaf, aval in zip(leaves, avals, strict=True)
    ]
    cost = _cost(traced, inputs) if loop.attempt else math.inf
    return _Body(traced, inits, tuple(wider), are_numbers, cost), carried


def as_bound(value: Any) -> Any:
    value = as_value(value)
    aval = jax.typeof(value)
    if aval.shape or aval.dtype.kind not in "iub":
        raise refusal(f"A loop's bounds must be integers, not {aval.str_short()}", TypeError)
    return value if aval.dtype == _INDEX.dtype else lax.convert_element_type(value, _INDEX.dtype)


def _may_exceed_signed(bound: Any) -> bool:
    is_large = isinstance(bound, jax.core.Tracer) or np.any(bound >= 2**63)
    return bool(is_large and getattr(bound, "dtype", None) == np.uint64)


def _stage_from_zero(bounds: Sequence[Any], body: Any, state: Any, code: Any) -> Any:
    """Only the distance between such bounds need fit, unless the body uses its index."""
    start, stop, step = (jax.numpy.asarray(as_bound(bound)) for bound in bounds)
    first, last = (jax.numpy.asarray(bound, float) for bound in bounds[:2])
    fault = "a loop's index needs more than 64 bits"
    span = checked(stop - start, abs(last - first) < 2.0**63, bounds, fault)

    def shifted(offset: Any, state: Any) -> Any:
        index = weakly_typed(start + offset, int)
        fits = (index < 0) == (first + offset < 0)
        return body(as_number(checked(index, fits, bounds, fault)), state)

    return stage_for((0, span, step), shifted, state, code=(body, code))


def stage_for(
    bounds: Sequence[Any],
    body: Callable[[Any, Any], Any],
    state: Any,
    whole: Sequence[Any] = (),
    code: Any = (),
    resizes: bool = False,
) -> Any:
    """`for i in range(*bounds): state = body(i, state)`, for a start, a stop and a step.

    If it is a part of a loop, `whole` has the bounds of that. `code` is the user's functions that
    `body` calls, if it is not theirs itself. If it `resizes`, its arrays may change their sizes.
    """
    if not isinstance(bounds[2], jax.core.Tracer) and bounds[2] == 0:
        raise refusal("The step of a loop must not be zero", ValueError)
    if not whole and any(map(_may_exceed_signed, bounds[:2])):
        return _stage_from_zero(bounds, body, state, code)
    known, bounds = whole or bounds, [as_bound(bound) for bound in bounds]
    loop = Loop(known, body, state, code)
    with decided_by(known), loop.staging():
        found, carried = _trace_body(body, state, loop, resizes)
    traced = found.traced
    loop.weigh([traced.function], found.cost)
    final = for_loop_p.bind(
        *bounds, *traced.closure, *found.inits, body=traced.function, results=found.types
    )
    found.enter(final, loop, carried)
    return thaw(traced.out_tree, final)


def stage_while(
    test: Callable[[Any], Any],
    body: Callable[[Any], Any],
    state: Any,
    code: Any = (),
    resizes: bool = False,
) -> Any:
    """`while test(state): state = body(state)`."""
    loop = Loop((), test, body, state, code)
    verdicts: list[Any] = []

    def flat_test(*values: Any) -> Any:
        found.enter(values, loop, carried)
        verdicts.append(truth(test(thaw(traced.out_tree, values))))
        return verdicts[0]

    with loop.staging():
        found, carried = _trace_body(body, state, loop, resizes)
        traced = found.traced
        tested = trace(flat_test, found.types, "test")
    for value in carried:
        stands_for(value, loop.holder, *verdicts)
    loop.weigh([traced.function, tested.function], found.cost, *verdicts)
    final = while_loop_p.bind(
        *tested.closure,
        *traced.closure,
        *found.inits,
        test=tested.function,
        body=traced.function,
        results=found.types,
    )
    found.enter(final, loop, carried)
    return thaw(traced.out_tree, final)


def trace_branch(branch: Callable[[], Any]) -> Traced:
    ranges: list[Range | None] = []

    def flat() -> Any:
        result = freeze(conditional_results.packed(branch()))
        ranges.extend(map(range_of, result.numbers))
        return result

    return replace(trace(flat, [], "branch"), ranges=ranges)


def replay(branch: Traced) -> Any:
    """What a traced branch returns, computed in the present trace."""
    outputs = branch.function(*branch.closure)
    for k, bounds in enumerate(branch.ranges):
        is_literal = bounds and not isinstance(outputs[k], jax.core.Tracer)
        outputs[k] = np.asarray(outputs[k]).item() if is_literal else as_number(outputs[k], bounds)
    return thaw(branch.out_tree, outputs)


def _with_all_measurements(branches: Sequence[Traced]) -> Sequence[Traced]:
    """Branches that return different measurements, made to return a choice among them all."""
    rivals = [
        conditional_results.packs_in(thaw(b.out_tree, b.function.out_avals)) for b in branches
    ]
    if not rivals[0] or len(set(map(len, rivals))) > 1:
        return branches

    def widened(branch: Traced) -> Any:
        return conditional_results.widened(replay(branch), rivals)

    return [trace_branch(partial(widened, branch)) for branch in branches]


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
    deciders = origins(*predicates) if any(aval.shape for aval in functions[0].out_avals) else None

    @cache
    def join(*sizes: Any) -> Any:
        return named(new_name(origins_of(names_in(*sizes)) | (deciders or set())))

    may_differ = deciders is not None and not specialisation().has_static_sizes
    results = tuple(
        promoted(avals, partial(describe, leaf), join if may_differ else None)
        for leaf, avals in columns
    )
    closures = [value for branch in branches for value in branch.closure]
    values = branch_p.bind(*predicates, *closures, branches=functions, results=results)
    for value, *ranges in zip(values, *(branch.ranges for branch in branches), strict=True):
        as_number(value, joined(ranges))
    return conditional_results.unpacked(thaw(structure, values))
