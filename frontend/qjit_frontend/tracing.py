"""Runs Python functions on abstract values, to get their jaxprs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
from jax.core import Tracer
from jax.interpreters.partial_eval import DynamicJaxprTracer
from jax.tree_util import PyTreeDef

from qjit_frontend.source import raising_line, with_line

# Results are float64 by default, and with x64 off `jnp.array(0.1)` would have lost its digits
# before it reached us.
jax.config.update("jax_enable_x64", True)

# Part of the key of JAX's trace cache. A jitted helper that was first called outside a capture
# would otherwise come back without its gates, and the reverse order would hand ours to XLA.
_CAPTURING = jax.make_user_context(default_value=False)
_CACHE: ContextVar[dict[Hashable, Any]] = ContextVar("capture_cache")
CONVERTER: ContextVar[Callable[..., Any] | None] = ContextVar("converter", default=None)


def is_capturing() -> bool:
    """Whether this thread is tracing a program for this compiler."""
    return bool(_CAPTURING.value)


@contextmanager
def capturing(active: bool = True) -> Iterator[None]:
    """Traces a program for this compiler, or else, within such a trace, a part of it for XLA."""
    with _CAPTURING(active), jax.enable_x64(True), setting(_CACHE, {}):
        yield


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def capture_cache() -> dict[Hashable, Any]:
    """A table that lasts as long as the present capture."""
    return _CACHE.get()


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of a user's function: under autograph, its converted form."""
    convert = CONVERTER.get()
    return function if convert is None else convert(function)


@cache
def effect() -> Any:
    """An effect that JAX allows in control flow. Without one it drops an unused equation."""
    (found,) = jax.make_jaxpr(lambda: jax.debug.callback(lambda: None))().effects
    return found


def new_effect(name: str) -> Any:
    """Another such effect, which can be told from the rest.

    JAX admits an effect to control flow by its class, and offers no public way to add one. A
    subclass of one that it admits inherits the permission.
    """
    return type(f"{name}Effect", (type(effect()),), {"__repr__": lambda _: name})()


COUPLES_RANKS = new_effect("MPI")
"""The effect of code whose results may vary with the arguments of another process."""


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


def trace(function: Callable[..., Any], arguments: Sequence[Any], name: str = "") -> Traced:
    """Traces `function(*arguments)`, for flat values or avals. It may return any pytree."""
    trees = []
    name = name or name_of(function)
    for wrap in BODY_WRAPPERS:
        function = wrap(function)

    def flat(*values: Any) -> list[Any]:  # a new object each time, so JAX never reuses a trace
        leaves, tree = jax.tree.flatten(function(*values))
        trees.append(tree)
        return leaves

    flat.__name__ = flat.__qualname__ = name
    closed = jax.make_jaxpr(flat)(*map(abstract, arguments))
    constants = [None if isinstance(value, Tracer) else value for value in closed.consts]
    closure = [value for value in closed.consts if isinstance(value, Tracer)]
    pairs = zip(closed.jaxpr.constvars, closed.consts, strict=True)
    origins = {own: variable_of(value) for own, value in pairs if isinstance(value, Tracer)}
    traced = Traced(Function(name, closed.jaxpr, constants, origins), closure, trees[0])
    for finish in BODY_FINISHERS:
        traced = finish(traced)
    return traced


def variable_of(tracer: Any) -> Any:
    """The jaxpr variable that a tracer stands for, which outlives its trace."""
    return getattr(tracer, "val", tracer)


def operands_of(tracer: Any) -> Sequence[Any]:
    """What a tracer of a running trace is computed from; nothing if it is an argument."""
    if not isinstance(tracer, DynamicJaxprTracer):
        return ()
    if tracer.parent is not None:
        return tracer.parent.in_tracers
    outer = tracer._trace.get_const(tracer)
    return () if outer is None else [outer]


def sources_of(tracers: Sequence[Any]) -> list[Any]:
    """The tracers, and all that they are computed from."""
    found, waiting = {}, list(tracers)
    while waiting:
        if id(tracer := waiting.pop()) not in found:
            found[id(tracer)] = tracer
            waiting += operands_of(tracer)
    return list(found.values())


EXHAUSTED = (RecursionError, MemoryError)
"""After these a loop is not tried again in Python: at every level, that would take for ever."""


class Retrace(BaseException):
    """Asks for the capture to start again, with the entries of a dict in its cache."""


_ADVICE = {
    jax.errors.TracerBoolConversionError: (
        "Python cannot branch on a value that is known only at run time; "
        "pass autograph=True to qjit, or use qjit.cond or qjit.while_loop"
    ),
    jax.errors.TracerIntegerConversionError: (
        "Python needs an integer here, and this one is known only at run time; for a loop, pass "
        "autograph=True to qjit or use qjit.for_loop; else index a JAX array, or make it static"
    ),
    jax.errors.TracerArrayConversionError: (
        "NumPy cannot take a value that is known only at run time; "
        "use jax.numpy, and jnp.asarray for an array that such a value indexes"
    ),
    jax.errors.ConcretizationTypeError: (
        "Python needs a number here, and this one is known only at run time; "
        "use jax.numpy in place of math, or make the argument static"
    ),
}


def trace_program(function: Callable[..., Any], avals: Sequence[Any], name: str) -> Traced:
    """Traces a whole program for this compiler."""
    entries: dict[Hashable, Any] = {}
    while True:
        try:
            with capturing(), setting(CONVERTER, None):
                capture_cache().update(entries)
                return trace(function, avals, name)
        except Retrace as request:
            (entries,) = request.args
        except tuple(_ADVICE) as error:
            # JAX's own text would point into this module, as if it were the user's function.
            error.args = (next(text for kind, text in _ADVICE.items() if isinstance(error, kind)),)
            with_line(error, raising_line(error.__traceback__))
            raise


def rebind(equation: Any, *operands: Any) -> list[Any]:
    """Applies an equation's primitive, with its parameters, to other operands."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]
