"""Runs Python functions on abstract values, to get their jaxprs."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.core import Tracer
from jax.extend.core import Var
from jax.tree_util import PyTreeDef

from qjit_frontend.compat.jax import held_weakly, new_effect, variable_of
from qjit_frontend.tracing.dimensions import as_value
from qjit_frontend.tracing.state import capture_cache

if sys.version_info >= (3, 14):
    import annotationlib

COUPLES_RANKS = new_effect("MPI")
"""The effect of code whose results may vary with the arguments of another process."""


@held_weakly
@dataclass(frozen=True, eq=False)
class Function:
    """A traced function of flat values, which can be the parameter of a primitive.

    Its first arguments are the outer tracers that it closed over. Concrete constants stay inside,
    where the compiler can see them. Two are equal only if they are the same object.
    """

    name: str
    jaxpr: Any
    constants: Sequence[Any]
    """A value for each of the jaxpr's constant variables; None where it is an argument."""
    origins: Mapping[Any, Any] = field(default_factory=dict)
    """For each of those arguments, the variable of the outer trace that it stands for."""

    @staticmethod
    def of(jaxpr: Any, name: str = "") -> "Function":
        """A closed jaxpr, or an open one without constants, as a `Function`."""
        if isinstance(jaxpr, Function):
            return jaxpr
        return Function(name, getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ()))

    def __repr__(self) -> str:
        return f"{self.name}{self.jaxpr}"

    @property
    def inputs(self) -> list[Any]:
        pairs = zip(self.jaxpr.constvars, self.constants, strict=True)
        return [variable for variable, value in pairs if value is None] + list(self.jaxpr.invars)

    @property
    def in_avals(self) -> list[Any]:
        return [variable.aval for variable in self.inputs]

    @property
    def out_avals(self) -> list[Any]:
        return [variable.aval for variable in self.jaxpr.outvars]

    def __call__(self, *arguments: Any) -> list[Any]:
        """Replays the equations in the current trace."""
        remaining = iter(arguments)
        constants = [next(remaining) if value is None else value for value in self.constants]
        return jax.core.eval_jaxpr(self.jaxpr, constants, *remaining)


@dataclass(frozen=True)
class Traced:
    function: Function
    closure: list[Any]
    """The outer tracers, to be passed before the function's own arguments."""
    out_tree: PyTreeDef
    ranges: Sequence[Any] = ()
    """Of a branch: for each result its range, if it is a number of Python's."""


def name_of(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", function)  # a partial, or a QNode
    return str(getattr(function, "__name__", getattr(inner, "__name__", type(inner).__name__)))


def abstract(value: Any) -> jax.ShapeDtypeStruct:
    """What tracing needs to know of a value or an aval."""
    if isinstance(value, jax.ShapeDtypeStruct):
        return value
    aval = value if isinstance(value, jax.core.ShapedArray) else jax.typeof(value)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


BODY_WRAPPERS: list[Callable[[Callable[..., Any]], Callable[..., Any]]] = []
"""Applied to each function just before it is traced: buffered gates must stay on their side."""
BODY_FINISHERS: list[Callable[[Traced], Traced]] = []
"""Applied to each trace once it has ended."""


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 an annotation is lazy, and may name something that does not exist."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def closed_over(tracer: Any) -> Any:
    """The outer tracer, if any, that one of an ended trace stood for. JAX has forgotten it."""
    variable = variable_of(tracer)
    return capture_cache().get(closed_over, {}).get(variable) if type(variable) is Var else None


def trace(function: Callable[..., Any], arguments: Sequence[Any], name: str = "") -> Traced:
    """Traces `function(*arguments)`, for flat values or avals. It may return any pytree."""
    trees = []
    name = name or name_of(function)
    for wrap in BODY_WRAPPERS:
        function = wrap(function)

    def flat(*values: Any) -> list[Any]:  # a new object each time, so JAX never reuses a trace
        leaves, tree = jax.tree.flatten(function(*values))
        trees.append(tree)
        return [*map(as_value, leaves)]

    flat.__name__ = flat.__qualname__ = name
    closed = jax.make_jaxpr(flat)(*map(abstract, arguments))
    constants = [None if isinstance(value, Tracer) else value for value in closed.consts]
    closure = [value for value in closed.consts if isinstance(value, Tracer)]
    pairs = zip(closed.jaxpr.constvars, closed.consts, strict=True)
    lifted = {own: value for own, value in pairs if isinstance(value, Tracer)}
    capture_cache().setdefault(closed_over, {}).update(lifted)
    origins = {own: variable_of(value) for own, value in lifted.items()}
    traced = Traced(Function(name, closed.jaxpr, constants, origins), closure, trees[0])
    for finish in BODY_FINISHERS:
        traced = finish(traced)
    return traced


def rebind(equation: Any, *operands: Any) -> list[Any]:
    """Applies an equation's primitive, with its parameters, to other operands."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def live_equations(jaxpr: Any) -> Iterator[Any]:
    """Those that a result or an effect depends on, with those within them."""
    needed = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            yield from with_inner_equations(equation)


def with_inner_equations(equation: Any) -> Iterator[Any]:
    yield equation
    for value in equation.params.values():
        for part in value if type(value) is tuple else [value]:
            if hasattr(inner := getattr(part, "jaxpr", part), "eqns"):
                yield from live_equations(inner)
