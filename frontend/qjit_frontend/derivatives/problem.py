"""A call to be differentiated, flattened: its traced function, and which values vary."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import PyTreeDef

from qjit_frontend.classical.values import freeze, is_numeric, thaw
from qjit_frontend.derivatives.primitive import derivative_p, is_inexact
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.functions import name_of, trace
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import converted
from qjit_runtime.errors import DifferentiableCompileError

Argnums = int | tuple[int, ...]


def _chosen(args: Sequence[Any], argnums: Argnums, name: str) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else argnums
    if not all(-len(args) <= number < len(args) for number in numbers):
        message = f"argnums is {argnums}, but '{name}' is given {len(args)} arguments by position"
        raise refusal(message, ValueError)
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        raise refusal(f"argnums names an argument twice: {argnums}", ValueError)
    return positions


def _check_argument(value: Any, where: str) -> None:
    for path, leaf in jax.tree.leaves_with_path(value):
        if not is_numeric(leaf) or not is_inexact(jax.typeof(leaf)):
            found = jax.typeof(leaf).dtype if is_numeric(leaf) else type(leaf).__name__
            raise refusal(
                f"Only floating-point arguments can be differentiated, but {where}"
                f"{jax.tree_util.keystr(path)} is {found}; convert it, or leave it out of argnums",
                DifferentiableCompileError,
            )


class Problem:
    """`function(*args, **kwargs)` as a function of the arguments in `argnums`.

    The other arguments are closed over, so they may be any Python values. With `has_aux` the
    function returns a pair, whose second part is passed on and not differentiated.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Argnums,
        has_aux: bool = False,
    ) -> None:
        self.name = name_of(function)
        positions = _chosen(args, argnums, self.name)
        for position in positions:
            _check_argument(args[position], f"argument {position} of '{self.name}'")
        chosen = tuple(args[position] for position in positions)
        in_tree: PyTreeDef
        self.inputs, in_tree = jax.tree.flatten(chosen)
        self.in_tree: PyTreeDef = in_tree.children()[0] if isinstance(argnums, int) else in_tree

        def flat(*leaves: Any) -> Any:
            trainable.mark(leaves, trainable.Status.TRAINABLE)
            given = dict(zip(positions, in_tree.unflatten(leaves), strict=True))
            result = converted(function)(
                *(given.get(i, arg) for i, arg in enumerate(args)), **kwargs
            )
            if not has_aux:
                return result, None
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise refusal(f"With has_aux, '{self.name}' must return a pair", TypeError)
            return result[0], freeze(result[1])

        self._traced = trace(flat, self.inputs, self.name)
        self.out_tree, self._aux_tree = self._traced.out_tree.children()
        self.in_avals = [jax.typeof(leaf) for leaf in self.inputs]
        self.out_avals = self._traced.function.out_avals[: self.out_tree.num_leaves]
        for aval in self.out_avals:
            if not is_inexact(aval):
                raise self.refusal(
                    f"returns {aval.dtype} values, such as samples or counts, which have no "
                    "derivative; only floating-point results can be differentiated"
                )

    @property
    def jaxpr(self) -> Any:
        return self._traced.function.jaxpr

    def refusal(self, predicate: str) -> Exception:
        return refusal(f"'{self.name}' {predicate}", DifferentiableCompileError)

    def evaluate(self, inputs: Sequence[Any]) -> list[Any]:
        """The flat results, and the auxiliary ones after them, at any point."""
        return self._traced.function(*self._traced.closure, *inputs)

    def derive(self, kind: str, vectors: Sequence[Any] = ()) -> tuple[list[Any], list[Any]]:
        """The flat results, and the flat derivative that the `gradient` op of this kind gives."""
        function, closure = self._traced.function, self._traced.closure
        wrt = tuple(range(len(closure), len(closure) + len(self.inputs)))
        of = tuple(range(len(self.out_avals)))
        operands = [*closure, *self.inputs, *vectors]
        found = derivative_p.bind(*operands, kind=kind, function=function, wrt=wrt, of=of)
        return found[: len(function.out_avals)], found[len(function.out_avals) :]

    def value(self, results: Sequence[Any]) -> Any:
        return self.out_tree.unflatten(results[: len(self.out_avals)])

    def aux(self, results: Sequence[Any]) -> Any:
        return thaw(self._aux_tree, results[len(self.out_avals) :])

    def vectors(self, given: Any, avals: Sequence[Any], what: str) -> list[Any]:
        """Tangents or cotangents, flattened and in the types of the values that they go with."""
        leaves = jax.tree.leaves(given)
        if len(leaves) != len(avals):
            message = f"'{self.name}' needs {len(avals)} {what}, but {len(leaves)} are given"
            raise refusal(message, TypeError)
        for leaf, aval in zip(leaves, avals, strict=True):
            if jnp.shape(leaf) != aval.shape:
                message = f"One of the {what} has shape {jnp.shape(leaf)} instead of {aval.shape}"
                raise refusal(message, ValueError)
            if jnp.iscomplexobj(leaf) and aval.dtype.kind != "c":
                raise refusal(f"One of the {what} is complex, but its value is real", TypeError)
        return [jnp.asarray(leaf, aval.dtype) for leaf, aval in zip(leaves, avals, strict=True)]
