"""Lets NumPy and `pennylane.numpy` take traced values."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import pennylane as qml

from qjit_frontend.compat.jax import StagedTracer
from qjit_frontend.tracing.state import is_capturing


class _MethodWhile:
    """A method that a class has only at times. NumPy looks for its protocols at every call."""

    def __init__(self, method: Callable[..., Any], applies: Callable[[], bool]) -> None:
        self._method, self._applies = method, applies

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if not self._applies():
            raise AttributeError
        return self._method.__get__(instance, owner)


def dispatch_numpy(
    ufunc: Callable[..., Any], function: Callable[..., Any], applies: Callable[[], bool]
) -> None:
    """A QNode may apply `np.arcsin` to its arguments. While `applies()`, NumPy hands it over."""
    StagedTracer.__array_ufunc__ = _MethodWhile(ufunc, applies)  # type: ignore[attr-defined]
    StagedTracer.__array_function__ = _MethodWhile(function, applies)  # type: ignore[attr-defined]
    plain = qml.numpy.tensor.__array_ufunc__

    def give_way(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        """PennyLane's arrays would wrap NumPy's `NotImplemented` in an array."""
        if applies() and any(isinstance(arg, StagedTracer) for arg in args):
            return NotImplemented
        return plain(self, *args, **kwargs)

    qml.numpy.tensor.__array_ufunc__ = give_way


def dispatch_pennylane_numpy(stand_in: Callable[..., Any]) -> None:
    """`pennylane.numpy` is what PennyLane's cost functions are written in, and takes no tracers."""

    def switched(path: str, plain: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(plain)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_capturing():
                return stand_in(path, plain, *args, **kwargs)
            return plain(*args, **kwargs)

        return call

    wrapped = qml.numpy.sin.__code__
    for prefix, module in (("", qml.numpy), ("linalg.", qml.numpy.linalg), ("fft.", qml.numpy.fft)):
        for name, plain in list(vars(module).items()):
            if getattr(plain, "__code__", None) is wrapped:
                setattr(module, name, switched(prefix + name, plain))


def undispatched(function: Any) -> Callable[..., Any]:
    """What one of NumPy's functions does for arguments that do not take it over."""
    return function._implementation
