"""A batch that is shared out among ranks, each of which has all the arguments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjit_frontend.classical import vmap
from qjit_frontend.classical.values import is_numeric
from qjit_frontend.mpi.primitives import Communicator, send, shared, signal
from qjit_frontend.tracing.functions import name_of, trace
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import converted
from qjit_passes.ops import Mpi


def _axes(axes: Any, tree: Any, name: str) -> list[int | None]:
    """The axis of each leaf of a pytree, from those of a prefix of it."""
    found: list[int | None] = []

    def spread(axis: int | None, subtree: Any) -> None:
        found.extend([axis] * len(jax.tree.leaves(subtree)))

    try:
        jax.tree.map(spread, axes, tree, is_leaf=lambda axis: axis is None)
    except ValueError:
        structure = jax.tree.structure(tree)
        raise refusal(f"{name} is {axes}, which does not fit {structure}", ValueError) from None
    return found


def _length(leaves: list[Any], axes: list[int | None], axis_size: int | None) -> int:
    lengths = set() if axis_size is None else {axis_size}
    for leaf, axis in zip(leaves, axes, strict=True):
        if axis is not None:
            if not is_numeric(leaf) or not -jnp.ndim(leaf) <= axis < jnp.ndim(leaf):
                message = f"An argument has no axis {axis} to map over; give it None in in_axes"
                raise refusal(message, ValueError)
            lengths.add(jnp.shape(leaf)[axis])
    if len(lengths) != 1:
        message = f"The mapped axes must have one length, but have {sorted(lengths) or 'none'}"
        raise refusal(message, ValueError)
    return lengths.pop()


def map_over_ranks(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    in_axes: Any,
    out_axes: Any,
    axis_size: int | None,
    comm: Communicator,
) -> Any:
    """Every rank takes a run of equal length, and past the batch's end repeats its last element.

    So the ranks run one program, and the results that are dropped are as finite as the others.
    """
    tree: Any
    leaves, tree = jax.tree.flatten((args, kwargs))
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    axes = _axes(in_axes, args, "in_axes") + _axes(0, kwargs, "in_axes")
    length = _length(leaves, axes, axis_size)
    run = -(-length // comm.size)
    mapped = {i: jnp.moveaxis(leaves[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def one(*rows: Any) -> Any:
        given = dict(zip(mapped, rows, strict=True))
        args, kwargs = tree.unflatten(given.get(i, leaf) for i, leaf in enumerate(leaves))
        return converted(function)(*args, **kwargs)

    # Traced on its own, the function shows all that it uses, arguments or not.
    avals = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in mapped.values()]
    traced = trace(one, avals, name_of(function))
    if traced.function.jaxpr.effects:  # it may draw shots
        signal(Mpi.RESEED, comm)
    closure = [shared(Mpi.SHARED_ARGUMENT, x, comm) for x in traced.closure]
    mine = jnp.minimum(comm.rank * run + jnp.arange(run), length - 1)
    rows = [
        jnp.take(shared(Mpi.SHARED_ARGUMENT, x, comm), mine, 0, mode="clip")
        for x in mapped.values()
    ]

    def on_rows(*row: Any) -> Any:
        return traced.function(*closure, *row)

    results = vmap(on_rows, in_axes=0, axis_size=run)(*rows)

    def whole(part: Any, axis: int | None) -> Any:
        if axis is None:
            raise refusal("Every result of qjit.mpi.vmap needs an axis in out_axes", ValueError)
        parts = send(Mpi.ALLGATHER, part, comm, replicated=True)
        return jnp.moveaxis(parts.reshape(comm.size * run, *part.shape[1:])[:length], 0, axis)

    axes = _axes(out_axes, traced.out_tree.unflatten(results), "out_axes")
    return traced.out_tree.unflatten(map(whole, results, axes))
