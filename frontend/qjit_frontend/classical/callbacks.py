"""Python functions that compiled code calls at run time, and run-time assertions."""

import builtins
import inspect
from collections.abc import Callable
from functools import partial, update_wrapper, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import Primitive
from jax.interpreters import batching
from xdsl.ir import SSAValue

from qjit_frontend.classical.values import freeze, thaw
from qjit_frontend.compat.jax import effect, even_on_constants
from qjit_frontend.derivatives.custom import call_with_rules
from qjit_frontend.derivatives.primitive import make_transformable
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.lowering.host import call_for
from qjit_frontend.tracing.functions import Function, name_of, signature_of, trace
from qjit_frontend.tracing.numbers import checked_p
from qjit_frontend.tracing.source import current_line, refusal
from qjit_frontend.tracing.state import capturing, is_capturing
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Runtime
from qjit_runtime.errors import DifferentiableCompileError


def _is_traced(tree: Any) -> bool:
    return is_capturing() or any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def _result_type(kind: Any) -> jax.ShapeDtypeStruct:
    if isinstance(kind, type):
        return jax.ShapeDtypeStruct((), np.dtype(kind))
    return jax.ShapeDtypeStruct(np.shape(kind), getattr(kind, "dtype", np.result_type(kind)))


class PureCallback:
    """A Python function that compiled code may call. `fwd` and `bwd` give it a derivative."""

    def __init__(self, function: Callable[..., Any], result_type: Any) -> None:
        update_wrapper(self, function, updated=())
        self.runs_at_run_time = True  # so a `Snapshot` does not look into it
        self._function = function
        self._results = jax.tree.map(_result_type, result_type)
        self._forward: Callable[..., Any] | None = None
        self._backward: Callable[..., Any] | None = None

    def fwd(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates the forward rule: it takes the arguments and returns (result, residuals)."""
        self._forward = function
        return function

    def bwd(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates the backward rule: (residuals, cotangent) -> a gradient for each argument."""
        self._backward = function
        return function

    def _stage(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten(freeze((args, kwargs)))
        types = jax.tree.leaves(self._results)
        result_structure: Any = jax.tree.structure(self._results)
        name, line = name_of(self._function), current_line()

        def on_host(*values: Any) -> list[np.ndarray]:
            args, kwargs = thaw(structure, values)
            result = self._function(*args, **kwargs)
            try:
                parts = map(np.asarray, result_structure.flatten_up_to(result))
                pairs = zip(parts, types, strict=True)
                return [part.astype(type.dtype, casting="same_kind") for part, type in pairs]
            except (TypeError, ValueError) as error:
                message = f"The callback '{name}' returned {result!r}, not {self._results}"
                raise refusal(message, TypeError, line) from error

        on_host.__name__ = name
        results = jax.pure_callback(on_host, types, *leaves, vmap_method="sequential")
        return result_structure.unflatten(results)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _is_traced((args, kwargs)):
            return self._function(*args, **kwargs)
        forward, backward = self._forward, self._backward
        if forward is None and backward is None:
            return self._stage(*args, **kwargs)
        if forward is None or backward is None:
            missing = "fwd" if forward is None else "bwd"
            message = f"The callback '{name_of(self._function)}' needs a `{missing}` rule too"
            raise refusal(message, DifferentiableCompileError)
        if kwargs:
            bound = signature_of(self._function).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs

        def gradients(residuals: Any, cotangent: Any) -> tuple[Any, ...]:
            found = backward(residuals, cotangent)
            is_bare = len(args) == 1 and freeze(found).layout == freeze(args[0]).layout
            return (found,) if is_bare else tuple(found)

        function = jax.custom_vjp(wraps(self._function)(lambda *a: self._stage(*a, **kwargs)))
        function.defvjp(lambda *a: forward(*a, **kwargs), gradients)
        return function(*args)


def pure_callback(callback_fn: Callable[..., Any], result_type: Any = None) -> PureCallback:
    """Lets compiled code call a Python function that has no side effects.

    `result_type`, or else the return annotation, is a type such as `float`, a
    `jax.ShapeDtypeStruct`, or a pytree of those. To differentiate the function, decorate its rules
    with its `fwd` and `bwd`, as for `jax.custom_vjp`. An exception reaches the caller as itself.

    >>> import math
    >>> import qjit
    >>> @qjit.pure_callback
    ... def gamma(x) -> float:
    ...     return math.gamma(x)
    >>> float(qjit.qjit(lambda x: gamma(x + 1))(4.0))
    24.0
    """
    if result_type is None and (inspect.isfunction(callback_fn) or inspect.ismethod(callback_fn)):
        result_type = signature_of(callback_fn).return_annotation
        result_type = None if result_type is inspect.Signature.empty else result_type
        if isinstance(result_type, str):
            result_type = eval(result_type, inspect.unwrap(callback_fn).__globals__)
    if result_type is None:
        message = (
            f"The callback '{name_of(callback_fn)}' needs a result_type or a return annotation"
        )
        raise refusal(message, TypeError)
    return PureCallback(callback_fn, result_type)


def callback(callback_fn: Callable[..., Any]) -> Callable[..., None]:
    """Lets compiled code call a Python function for its side effects, in program order.

    >>> import qjit
    >>> seen = []
    >>> note = qjit.debug.callback(lambda x: seen.append(float(x)))
    >>> qjit.qjit(lambda x: note(2 * x))(1.5)
    >>> seen
    [3.0]
    """

    @wraps(callback_fn)
    def staged(*args: Any, **kwargs: Any) -> None:
        if _is_traced((args, kwargs)):
            with even_on_constants():
                jax.debug.callback(callback_fn, *args, **kwargs)
        else:
            callback_fn(*args, **kwargs)

    staged.runs_at_run_time = True  # type: ignore[attr-defined]
    return staged


def print(fmt: Any, *args: Any, **kwargs: Any) -> None:
    """Prints at run time: `fmt.format(*args, **kwargs)`, or the values if `fmt` is no string.

    >>> import qjit
    >>> qjit.qjit(lambda x: qjit.debug.print("x = {x:.1f}", x=x))(0.25)
    x = 0.2
    """

    def show(fmt: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(fmt, str) and (args or kwargs):
            builtins.print(fmt.format(*args, **kwargs))
        else:
            builtins.print(fmt, *args)

    callback(show)(fmt, *args, **kwargs)


assert_p = Primitive("assert")
assert_p.multiple_results = True
assert_p.def_effectful_abstract_eval(lambda condition, message: ([], {effect()}))
batching.primitive_batchers[assert_p] = lambda operands, _, message: (
    assert_p.bind(jnp.all(operands[0]), message=message),
    [],
)


@rule(checked_p.name)
def _checked(scope: Scope, equation: Equation, value: SSAValue, condition: SSAValue) -> Values:
    scope.b.op(Runtime.ASSERT, [condition], what=equation.params["message"])
    return [value]


@rule("assert")
def _assert(scope: Scope, equation: Equation, condition: SSAValue) -> Values:
    if scope.translation.assertions:
        scope.b.op(Runtime.ASSERT, [condition], what=equation.params["message"])
    return []


def debug_assert(condition: Any, error: str) -> None:
    """Raises `RuntimeError(error)` at run time unless the condition holds, in every element.

    `qjit(disable_assertions=True)` leaves the check out.

    >>> import qjit
    >>> @qjit.qjit
    ... def root(x):
    ...     qjit.debug_assert(x >= 0, "x is negative")
    ...     return x**0.5
    >>> float(root(4.0))
    2.0
    """

    def check(condition: Any) -> None:
        if not np.all(condition):
            raise RuntimeError(error)

    if is_capturing():
        with even_on_constants():
            assert_p.bind(jnp.all(jnp.asarray(condition)), message=str(error))
    else:
        callback(check)(condition)


accelerate_p = Primitive("accelerate")
"""(arguments) -> the results of `function`, which XLA runs on `device`."""
accelerate_p.multiple_results = True
accelerate_p.def_effectful_abstract_eval(
    lambda *_, function, device: (function.out_avals, function.jaxpr.effects)
)
make_transformable(accelerate_p)


def _on_device(function: Callable[..., Any], device: Any) -> Callable[..., Any]:
    compiled = jax.jit(function)
    return compiled if device is None else lambda *xs: compiled(*jax.device_put(xs, device))


@rule("accelerate")
def _accelerate(scope: Scope, equation: Equation, *operands: SSAValue) -> SSAValue | Values:
    function, device = equation.params["function"], equation.params["device"]

    def primal(inner: Scope, equation: Equation, *values: SSAValue) -> Values:
        what = f"'{function.name}' in XLA"
        return call_for(inner, equation, values, _on_device(function, device), what)

    def accelerated(derived: Function) -> Function:
        bind = partial(accelerate_p.bind, function=derived, device=device)
        return trace(bind, derived.in_avals, derived.name).function

    return call_with_rules(scope, equation, operands, primal, function, accelerated)


def accelerate(func: Callable[..., Any] | None = None, *, dev: Any = None) -> Callable[..., Any]:
    """Runs a classical function, and its derivatives, through `jax.jit` on the device `dev`.

    >>> import jax.numpy as jnp
    >>> import qjit
    >>> square = qjit.accelerate(jnp.square)
    >>> float(qjit.qjit(lambda x: square(x) + 1)(3.0))
    10.0
    """
    if func is None:
        return partial(accelerate, dev=dev)

    @wraps(func, updated=())
    def accelerated(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten(freeze((args, kwargs)))

        def flat(*values: Any) -> Any:
            args, kwargs = thaw(structure, values)
            return func(*args, **kwargs)

        if not is_capturing():
            return _on_device(flat, dev)(*leaves)
        with capturing(False):
            traced = trace(flat, leaves, name_of(func))
        results = accelerate_p.bind(*traced.closure, *leaves, function=traced.function, device=dev)
        return traced.out_tree.unflatten(results)

    return accelerated
