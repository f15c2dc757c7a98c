"""Functions that bring their own derivative rules from JAX.

This serves a user's `custom_jvp` and `custom_vjp`, and primitives such as a matrix factorisation
whose implementation is no guide to their derivative. The one equation is bound again under
`jax.jvp` and `jax.vjp`, and what JAX makes of it becomes functions in the module, which the
`gradient` dialect lets stand for the body.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import jax
from jax.extend.core import Literal
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import variable_of
from qjit_frontend.derivatives.primitive import Positions, inexact_positions
from qjit_frontend.lowering.engine import Equation, Rule, Scope, type_of
from qjit_frontend.tracing.dimensions import names_in, release
from qjit_frontend.tracing.functions import Function, abstract, rebind, trace
from qjit_passes.ir.attributes import Symbol, set_attributes
from qjit_passes.ir.builder import Values
from qjit_passes.ir.types import is_array, kind_of, shape_of


class _Rules:
    """Traces the rules of a function of flat values."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        avals: list[Any],
        wrt: Positions,
        of: Positions,
        closed_over: dict[Any, int],
    ) -> None:
        """`closed_over` has the argument that each variable of an outer trace has become."""
        self.name, self.function, self.avals, self.wrt, self.of = name, function, avals, wrt, of
        self.closed_over = closed_over

    def _trace(self, rule: Callable[..., Any], avals: Sequence[Any], role: str) -> Function:
        """A rule whose first arguments are the function's, from which it gets what it closes over.

        A user's rule runs only now, when the traces of those values have long ended.
        """
        refused = TypeError("its rule closes over a traced value; pass that as an argument")
        try:
            traced = trace(rule, avals, f"{self.name}.{role}")
        except jax.errors.UnexpectedTracerError:  # newer versions of JAX never allow it
            raise refused from None
        if not traced.closure:
            return traced.function
        sources = [self.closed_over.get(variable_of(value), -1) for value in traced.closure]
        if -1 in sources:
            raise refused

        def closed(*values: Any) -> Any:
            return traced.function(*(values[i] for i in sources), *values)

        return trace(closed, avals, traced.function.name).function

    def _of_varied(self, arguments: Sequence[Any], *varied: Any) -> tuple[list[Any], list[Any]]:
        chosen = dict(zip(self.wrt, varied, strict=True))
        results = self.function(*(chosen.get(i, x) for i, x in enumerate(arguments)))
        return [results[i] for i in self.of], results

    def _pullback(self, arguments: Sequence[Any]) -> tuple[list[Any], Any, list[Any]]:
        varied = [arguments[i] for i in self.wrt]
        return jax.vjp(partial(self._of_varied, arguments), *varied, has_aux=True)

    def _forward_rule(self, push: Callable[..., Any]) -> dict[str, Function]:
        def flat(*values: Any) -> Any:
            return push(values[: len(self.avals)], values[len(self.avals) :])

        avals = [*self.avals, *(self.avals[i] for i in self.wrt)]
        return {"jvp": self._trace(flat, avals, "jvp")}

    def jvp(self) -> dict[str, Function]:
        def push(arguments: Sequence[Any], tangents: Sequence[Any]) -> Any:
            varied = tuple(arguments[i] for i in self.wrt)
            found = jax.jvp(partial(self._of_varied, arguments), varied, tangents, has_aux=True)
            return found[2], found[1]

        return self._forward_rule(push)

    def jvp_by_transposing(self) -> dict[str, Function]:
        """For a `custom_vjp`, which a Hessian meets in forward mode."""

        def push(arguments: Sequence[Any], tangents: Sequence[Any]) -> Any:
            chosen, pullback, results = self._pullback(arguments)
            return results, jax.linear_transpose(pullback, chosen)(tangents)

        return self._forward_rule(push)

    def vjp(self) -> dict[str, Function]:
        found: dict[str, Any] = {}
        fixed = max(self.closed_over.values(), default=-1) + 1

        def forward(*arguments: Any) -> Any:
            chosen, pullback, results = self._pullback(arguments)
            residuals, found["tree"] = jax.tree.flatten(pullback)
            residuals = [*arguments[:fixed], *residuals]
            found["avals"] = [abstract(value) for value in (*residuals, *chosen)]
            return results, residuals

        def backward(*values: Any) -> Any:
            count = fixed + found["tree"].num_leaves
            return found["tree"].unflatten(values[fixed:count])(list(values[count:]))

        return {
            "forward": self._trace(forward, self.avals, "forward"),
            "backward": self._trace(backward, found["avals"], "backward"),
        }


def _attach(
    scope: Scope,
    target: FuncOp,
    mode: str,
    rules: Callable[[], dict[str, Function]],
    adapt: Callable[[Function], Function],
) -> None:
    """Enters the rules for a mode, or else why they cannot be traced and translated."""
    try:
        made = {
            key: replace(scope, sizes={}).outline(adapt(rule), scope.order - 1)
            for key, rule in rules().items()
        }
    except Exception as error:  # whether it matters is known only after activity analysis
        release(names_in(error), "a derivative's rule needs the sizes of its arrays")
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        set_attributes(target, **{f"no_{mode}": reason})
    else:
        set_attributes(target, **{key: Symbol(rule.sym_name.data) for key, rule in made.items()})


def call_with_rules(
    scope: Scope,
    equation: Equation,
    operands: Values,
    primal: Rule,
    model: Callable[..., Sequence[Any]] | None = None,
    adapt: Callable[[Function], Function] = lambda rule: rule,
) -> SSAValue | Values:
    """Translates an equation by `primal`, with the derivatives that JAX gives to `model`.

    The model is a JAX function of the operands; by default, the equation's own primitive. Each
    traced rule passes through `adapt` before it is translated.
    """
    avals = [atom.aval for atom in equation.invars]
    # JAX has no rule for what a custom call closes over.
    fixed = equation.params.get("num_consts", 0)
    varying = [i for i in inexact_positions(avals) if not isinstance(equation.invars[i], Literal)]
    wrt = tuple(i for i in varying if i >= fixed)
    of = inexact_positions([atom.aval for atom in equation.outvars])
    if not (scope.order and varying and of):
        return primal(scope, equation, *operands)

    def body(inner: Scope, *values: SSAValue) -> Values:
        results = primal(inner, equation, *values)
        return [results] if isinstance(results, SSAValue) else results

    name = equation.primitive.name
    is_exact = _is_from_jax(equation) and _is_symmetric_if_need_be(scope, equation, operands)
    key = _key(equation, wrt, is_exact)
    function = scope.define(name, [type_of(aval) for aval in avals], body, key=key)
    if "wrt" not in function.attributes:
        set_attributes(function, wrt=wrt, of=of)
        if not is_exact:
            set_attributes(function, user_rule=True)
        rules = _Rules(
            name,
            model or partial(rebind, equation),
            avals,
            wrt,
            of,
            _closed_over(scope, equation.invars[:fixed]),
        )
        is_custom_vjp = name == "custom_vjp_call"
        jvp = rules.jvp_by_transposing if is_custom_vjp else rules.jvp
        inner = replace(scope, is_rule=_is_from_jax(equation))
        _attach(inner, function, "jvp", jvp, adapt)
        _attach(inner, function, "vjp", rules.vjp, adapt)
    return scope.b.call(function, operands)


def _closed_over(scope: Scope, atoms: Sequence[Any]) -> dict[Any, int]:
    """The position of each variable, under its own name and those that it had in outer traces."""
    positions = {}
    for position, atom in enumerate(atoms):
        while atom is not None and not isinstance(atom, Literal):
            positions[atom] = position
            atom = scope.translation.origins.get(atom)
    return positions


def _is_from_jax(equation: Equation) -> bool:
    """Whether the rule is JAX's own, as for a primitive or `jax.nn.relu`, and so is exact."""
    if not equation.primitive.name.startswith("custom_"):
        return not equation.primitive.name.endswith("callback")
    body = equation.params.get("call_jaxpr")
    file = body and body.jaxpr.debug_info.func_filename
    return body is None or (file or "").startswith(os.path.join(jax.__path__[0], ""))


def _is_symmetric_if_need_be(scope: Scope, equation: Equation, operands: Values) -> bool:
    """Some rules are true derivatives only along symmetric matrices, as `(x + x.T) / 2` is."""
    if equation.primitive.name not in ("cholesky", "eigh") or scope.is_rule:
        return True
    half = scope.made_by(operands[0], "div")
    total = half and not is_array(half[1][1]) and scope.made_by(half[1][0], "add")
    if not total:
        return False
    matrix, mirrored = total[1]
    conjugate = scope.made_by(mirrored, "conj")
    swap = scope.made_by(conjugate[1][0] if conjugate else mirrored, "transpose")
    if not swap or swap[1][0] is not matrix or (kind_of(matrix) == "complex") != bool(conjugate):
        return False
    *batch, row, column = range(len(shape_of(matrix)))
    return tuple(swap[0].params["permutation"]) == (*batch, column, row)


def _key(equation: Equation, *variant: Any) -> Any:
    """Equations that are the same but for their operands share one function."""
    avals = (atom.aval for atom in equation.invars)
    key = (equation.primitive, *equation.params.items(), *avals, *variant)
    try:
        hash(key)
    except TypeError:
        return None
    return key


def rules_from_jax(primal: Rule) -> Rule:
    """Decorates a lowering rule, so that its derivatives are JAX's for that primitive."""

    @wraps(primal)
    def lower(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
        return call_with_rules(scope, equation, operands, primal)

    return lower
