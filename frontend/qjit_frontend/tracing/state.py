"""What holds while a program is being captured."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

from qjit_frontend.compat.jax import use_double_precision

use_double_precision()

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
    # We hold tracers beyond their trace on purpose, and no constant goes to any device.
    unguarded = jax.check_tracer_leaks(False), jax.transfer_guard("allow")
    with _CAPTURING(active), jax.enable_x64(True), setting(_CACHE, {}), unguarded[0], unguarded[1]:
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
    return _CACHE.get({})


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of a user's function: under autograph, its converted form."""
    convert = CONVERTER.get()
    return function if convert is None else convert(function)
