"""`vmap`: JAX's, except that what has an effect happens once for each element."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import numpy as np
from jax import lax

from qjit_frontend.classical.regions import call
from qjit_frontend.tracing.functions import name_of, trace
from qjit_frontend.tracing.state import converted, is_capturing


def _shortened(args: tuple[Any, ...], in_axes: Any, size: int) -> tuple[Any, ...]:
    def shorten(axis: int | None, argument: Any) -> Any:
        def leaf(x: Any) -> Any:
            is_longer = (
                axis is not None and -np.ndim(x) <= axis < np.ndim(x) and np.shape(x)[axis] > size
            )
            return lax.slice_in_dim(x, 0, size, axis=axis % np.ndim(x)) if is_longer else x  # type: ignore[operator]

        return jax.tree.map(leaf, argument)

    axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    return jax.tree.map(shorten, axes, args, is_leaf=lambda axis: axis is None)


def vmap(
    fn: Callable[..., Any] | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_size: int | None = None,
) -> Callable[..., Any]:
    """Maps a function over axes of its arguments, by the rules of `jax.vmap`.

    Classical code is vectorised. A function that draws shots, measures or prints runs once for each
    element, so its samples are independent even where its arguments are the same. With an
    `axis_size` below the batch's, only the first elements are taken.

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
        if axis_size is not None:
            args = _shortened(args, in_axes, axis_size)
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
