"""NumPy's functions on traced values, as PennyLane programs are written: they become JAX's."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from qjit_frontend.compat.numpy import undispatched
from qjit_frontend.tracing import trainable
from qjit_frontend.tracing.aliases import check_other_names
from qjit_frontend.tracing.trainable import Status

# `array * tracer` arrives as a ufunc too, and must remain the tracer's own operator.
_REFLECTED: dict[Any, str] = {
    **{np.add: "radd", np.subtract: "rsub", np.multiply: "rmul", np.true_divide: "rtruediv"},
    **{np.remainder: "rmod", np.bitwise_and: "rand", np.bitwise_or: "ror", np.bitwise_xor: "rxor"},
    **{np.equal: "eq", np.not_equal: "ne", np.less: "gt", np.less_equal: "ge"},
    **{np.greater: "lt", np.greater_equal: "le"},
}


def _is_traced(value: Any) -> bool:
    return (
        any(map(_is_traced, value))
        if isinstance(value, list | tuple)
        else isinstance(value, Tracer)
    )


def _call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """JAX's functions refuse a list in the place of an array."""
    try:
        return function(*args, **kwargs)
    except TypeError:
        if not any(isinstance(arg, list | tuple) for arg in args):
            raise
    arrays = [jnp.array(arg) if isinstance(arg, list) or _is_traced(arg) else arg for arg in args]
    return function(*arrays, **kwargs)


def _counterpart(path: str) -> Any:
    found: Any = jnp
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def ufunc(tracer: Any, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """A tracer's `__array_ufunc__`."""
    name = function.__name__
    if "out" in kwargs and kwargs["out"][0] is args[0]:  # `array += tracer` rebinds the name
        del kwargs["out"]
        check_other_names(args[0])
    if method == "__call__" and function in _REFLECTED and not isinstance(args[0], Tracer):
        left = jnp.array(args[0]) if isinstance(args[0], list | tuple) else args[0]
        return getattr(tracer, f"__{_REFLECTED[function]}__")(left)
    found = _counterpart(name if method == "__call__" else f"{name}.{method}")
    if found is None and method == "__call__":
        found = getattr(jax.scipy.special, name, None)
    if found is None or "out" in kwargs:
        raise jax.errors.TracerArrayConversionError(tracer)
    return _call(found, args, kwargs)


def array_function(tracer: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """A tracer's `__array_function__`. Much of NumPy works as it is, by the tracer's methods."""
    try:
        return undispatched(function)(*args, **kwargs)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        found = _counterpart(f"{function.__module__}.{function.__name__}".removeprefix("numpy."))
        if found is None:
            raise
    return _call(found, args, kwargs)


def pennylane_function(path: str, plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Stands in for the function of `pennylane.numpy` with that name."""
    found = _counterpart(path)
    if found is None or not _is_traced((*args, *kwargs.values())):
        return plain(*args, **kwargs)
    requires_grad = kwargs.pop("requires_grad", None)
    if path in ("array", "asarray"):
        found = jnp.array  # a new tracer, which can have a mark of its own
        if requires_grad is None and trainable.status_of(*jax.tree.leaves(args)) is Status.PLAIN:
            requires_grad = True
    result = _call(found, args, kwargs)
    if requires_grad is not None:
        trainable.mark_tensor(result, requires_grad)
    return result
