"""Reads and assigns items, where the array or the index may be traced."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from qjit_frontend.autograph.blocks import SNAPSHOTS
from qjit_frontend.autograph.speculation import prefer_python
from qjit_frontend.classical.values import is_numeric
from qjit_frontend.tracing.aliases import as_view, check_not_a_view, check_other_names
from qjit_frontend.tracing.inspections import check_index
from qjit_frontend.tracing.state import CONVERTER


def _has_tracers(*values: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values))


def _is_table(container: Any) -> bool:
    if isinstance(container, np.ndarray):
        return container.dtype.kind in "biufc"
    if not isinstance(container, list | tuple):
        return False
    leaves = jax.tree.leaves(container)
    return all(map(is_numeric, leaves)) and len({np.shape(leaf) for leaf in leaves}) == 1


def item(container: Any, index: Any) -> Any:
    """`container[index]`. A traced index may read a NumPy array, or a list of numbers."""
    if isinstance(container, np.ndarray | list | tuple) and _has_tracers(index):
        if not isinstance(container, np.ndarray):
            prefer_python("a list keeps each item's own type")
        if CONVERTER.get() is not None and _is_table(container):
            found = jnp.asarray(container)[index]
            is_view = isinstance(container, np.ndarray) and not any(
                map(np.ndim, jax.tree.leaves(index))
            )
            return as_view(found) if is_view else found
    return container[index]


class Attribute(NamedTuple):
    """A step to an item that is `.name` rather than `[key]`."""

    name: str


def _is_updated_by_copy(container: Any, *operands: Any) -> bool:
    if not isinstance(container, np.ndarray):
        if isinstance(container, Tracer):
            check_not_a_view(container)
        return isinstance(container, jax.Array | Tracer)
    is_outer = any(snapshot.reaches(container) for snapshot in SNAPSHOTS.get())
    if is_outer:
        prefer_python("other names for a NumPy array would not see its copy")
    if is_copied := is_outer or _has_tracers(operands):
        check_other_names(container)
    return is_copied


def _is_run_time_mask(step: Any, value: Any) -> bool:
    return isinstance(step, Tracer) and step.dtype == np.bool_ and not np.ndim(value)


def store(value: Any, container: Any, path: Sequence[Any], by: str = "") -> Any:
    """The container with an item replaced, or combined with the value `by` an in-place operator."""
    step, *rest = path
    if isinstance(step, Attribute):
        old = getattr(container, step.name)
        if (new := store(value, old, rest, by)) is not old:
            setattr(container, step.name, new)
        return container
    if _is_updated_by_copy(container, step, value, rest):
        container = jnp.asarray(container)
        check_index(container, step)
        if _is_run_time_mask(step, value) and not rest:
            mask = step.reshape(step.shape + (1,) * (container.ndim - step.ndim))
            value = getattr(operator, by)(container, value) if by else value
            return jnp.where(mask, jnp.asarray(value).astype(container.dtype), container)
    if rest:
        old = container[step]
        if (value := store(value, old, rest, by)) is old:
            return container
    elif by:
        value = getattr(operator, by)(container[step], value)
    if isinstance(container, jax.Array | Tracer):
        return container.at[step].set(jnp.asarray(value).astype(container.dtype))
    container[step] = value
    return container
