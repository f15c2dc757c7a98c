"""`vmap`: JAX's, except that what has an effect happens once for each element."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
from jax import lax

from qjit_frontend.classical.regions import call
from qjit_frontend.tracing.functions import name_of, trace
from qjit_frontend.tracing.state import converted, is_capturing


def vmap(
    fn: Callable[..., Any] | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_size: int | None = None,
) -> Callable[..., Any]:
    """Maps a function over axes of its arguments, by the rules of `jax.vmap`.

    Classical code is vectorised. A function that draws shots, measures or prints runs once for each
    element, so its samples are independent even where its arguments are the same.

    >>> import jax.numpy as jnp
    >>> import qjit
    >>> scale = qjit.vmap(lambda factor, x: factor * x, in_axes=(None, 0))
    >>> qjit.qjit(scale)(2.0, jnp.arange(3.0)).tolist()
    [0.0, 2.0, 4.0]
    """
    if fn is None:
        return partial(vmap, in_axes=in_axes, out_axes=out_axes, axis_size=axis_size)
    batch = partial(jax.vmap, in_axes=in_axes, out_axes=out_axes, axis_size=axis_size)

    @wraps(fn, assigned=("__module__", "__name__", "__qualname__", "__doc__"), updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        keeps_some = None in jax.tree.leaves(out_axes, is_leaf=lambda axis: axis is None)
        if not is_capturing() or keeps_some:
            return batch(converted(fn))(*args, **kwargs)
        axis = object()

        def one(*args: Any, **kwargs: Any) -> Any:
            # JAX would not batch a call that has no mapped operand, so the index is one.
            index = lax.axis_index(axis)
            traced = trace(lambda _: converted(fn)(*args, **kwargs), [index], name_of(fn))
            operands = [*traced.closure, index]
            if traced.function.jaxpr.effects:
                return traced.out_tree.unflatten(call(traced.function, operands))
            return traced.out_tree.unflatten(traced.function(*operands))

        return batch(one, axis_name=axis)(*args, **kwargs)

    del mapped.__wrapped__  # the annotations describe one element, not the batch
    return mapped
