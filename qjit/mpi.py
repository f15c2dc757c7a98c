"""Communication between MPI ranks, as native calls in compiled code, with derivatives.

Data may be any pytree of arrays. `comm` is one of mpi4py's communicators, by default
`MPI.COMM_WORLD`, and `op` a reduction, by default `MPI.SUM`; either may be an argument of the
compiled function. Under `grad`, every rank gets the derivative, with respect to its own arguments,
of the sum of all ranks' results.

MPI starts at the first use. The examples here show a job of one rank.
"""

import atexit
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qjit.decorator import qjit
from qjit.staged import run_staged
from qjit_frontend.classical.values import is_numeric
from qjit_frontend.mpi.handles import Op, as_communicator, as_reduction, is_handle
from qjit_frontend.mpi.mapping import map_over_ranks
from qjit_frontend.mpi.primitives import send, signal
from qjit_frontend.mpi.reductions import reduce_array
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import is_capturing
from qjit_passes.ops import Mpi
from qjit_runtime.mpi.session import abort_if_failed, start

__all__ = [
    "Op",
    "allgather",
    "allreduce",
    "barrier",
    "bcast",
    "rank",
    "reduce",
    "scatter",
    "sendrecv",
    "size",
    "vmap",
]

atexit.register(abort_if_failed)


def _staged(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, as part of the program being traced or else as a program of its own."""
    compiled = qjit(function)
    return lambda *args: function(*args) if is_capturing() else compiled(*args)


def _each(move: Callable[[Any], Any], tree: Any) -> Any:
    """A datatype beside an array, as in mpi4py's `[x, MPI.DOUBLE]`, is passed through."""

    def one(leaf: Any) -> Any:
        if is_handle(leaf):
            return leaf
        if not is_numeric(leaf):
            raise refusal(f"Only arrays can be sent, not a {type(leaf).__name__}", TypeError)
        return move(jnp.asarray(leaf))

    return jax.tree.map(one, tree)


def _as_rank(number: Any, name: str) -> Any:
    if not is_numeric(number) or jnp.shape(number) or jnp.result_type(number).kind not in "iu":
        raise refusal(f"{name} must be one integer, not {number!r}", TypeError)
    return jnp.asarray(number, jnp.int64)


def _with_reduction(x: Any, op: Any) -> tuple[Any, Any]:
    """MPI cannot sum booleans, and `_reduce` may see only at run time that it is to sum."""
    if op is None or (is_handle(op) and op == start().SUM):
        x = jax.tree.map(
            lambda x: x + 0 if is_numeric(x) and jnp.result_type(x).kind == "b" else x, x
        )
    return x, as_reduction(op)


@_staged
def _reduce(x: Any, op: Any, comm: Any, *root: Any) -> Any:
    roots = [_as_rank(number, "root") for number in root]
    return _each(lambda array: reduce_array(array, op, comm, *roots), x)


@_staged
def _bcast(x: Any, root: Any, comm: Any) -> Any:
    return _each(lambda array: send(Mpi.BCAST, array, comm, _as_rank(root, "root")), x)


@_staged
def _allgather(x: Any, comm: Any) -> Any:
    return _each(lambda array: send(Mpi.ALLGATHER, array, comm), x)


@_staged
def _scatter(x: Any, root: Any, comm: Any) -> Any:
    def deal(rows: Any) -> Any:
        if rows.shape[:1] != (comm.size,):
            message = f"scatter needs a row for each of {comm.size} ranks, on every rank"
            raise refusal(f"{message}, but an array has the shape {rows.shape}", ValueError)
        return send(Mpi.SCATTER, rows, comm, _as_rank(root, "root"))

    return _each(deal, x)


@_staged
def _sendrecv(x: Any, dest: Any, source: Any, comm: Any) -> Any:
    partners = _as_rank(dest, "dest"), _as_rank(source, "source")
    return _each(lambda array: send(Mpi.SENDRECV, array, comm, *partners), x)


@_staged
def _barrier(comm: Any) -> None:
    signal(Mpi.BARRIER, comm)


@_staged
def _rank(comm: Any) -> Any:
    return comm.rank


def allreduce(x: Any, op: Any = None, comm: Any = None) -> Any:
    """The ranks' values combined, element by element, on every rank.

    `op` is one of MPI's reductions or a `qjit.mpi.Op`. Ties in `MPI.MAX` and `MPI.MIN` share the
    derivative equally, as in JAX.

    >>> import qjit
    >>> from mpi4py import MPI
    >>> slope = qjit.qjit(qjit.grad(lambda x, op: qjit.mpi.allreduce(x * x, op)))
    >>> print(slope(3.0, MPI.SUM), slope(3.0, MPI.MAX))
    6.0 6.0
    """
    return _reduce(*_with_reduction(x, op), as_communicator(comm))


def reduce(x: Any, op: Any = None, root: Any = 0, comm: Any = None) -> Any:
    """The same as `allreduce` on the root, and zeros on the other ranks.

    >>> import qjit
    >>> print(qjit.qjit(lambda x: qjit.mpi.reduce(x, root=0))(2.0))
    2.0
    """
    return _reduce(*_with_reduction(x, op), as_communicator(comm), root)


def bcast(x: Any, root: Any = 0, comm: Any = None) -> Any:
    """The root's value, on every rank. The others' values give only the shapes and dtypes.

    >>> import qjit
    >>> print(qjit.qjit(qjit.mpi.bcast)({"rate": 0.5})["rate"])
    0.5
    """
    return _bcast(x, root, as_communicator(comm))


def allgather(x: Any, comm: Any = None) -> Any:
    """All the ranks' values, stacked along a new first axis, on every rank.

    >>> import jax.numpy as jnp
    >>> import qjit
    >>> qjit.qjit(qjit.mpi.allgather)(jnp.arange(3)).tolist()
    [[0, 1, 2]]
    """
    return _allgather(x, as_communicator(comm))


def scatter(x: Any, root: Any = 0, comm: Any = None) -> Any:
    """Row r of the root's value, on rank r. The others' values give only the shapes and dtypes.

    >>> import jax.numpy as jnp
    >>> import qjit
    >>> qjit.qjit(qjit.mpi.scatter)(jnp.ones((qjit.mpi.size(), 2))).tolist()
    [1.0, 1.0]
    """
    return _scatter(x, root, as_communicator(comm))


def sendrecv(x: Any, dest: Any, source: Any, comm: Any = None) -> Any:
    """Sends `x` to the rank `dest`, and returns what `source` sends, which has the same shapes.

    Either may be `MPI.PROC_NULL`, from which come zeros.

    >>> import qjit
    >>> @qjit.qjit
    ... def from_the_left(x):
    ...     rank, size = qjit.mpi.rank(), qjit.mpi.size()
    ...     return qjit.mpi.sendrecv(x, dest=(rank + 1) % size, source=(rank - 1) % size)
    >>> print(from_the_left(4.0))
    4.0
    """
    return _sendrecv(x, dest, source, as_communicator(comm))


def barrier(comm: Any = None) -> None:
    """Waits until all ranks have come here.

    >>> import qjit
    >>> qjit.qjit(lambda: qjit.mpi.barrier())()
    """
    _barrier(as_communicator(comm))


def rank(comm: Any = None) -> Any:
    """This process's rank. In compiled code it is a traced integer, so all ranks share a program.

    >>> import qjit
    >>> print(qjit.qjit(lambda: qjit.mpi.rank() + 1)())
    1
    """
    found = _rank(as_communicator(comm))
    return found if is_capturing() else int(found)


def size(comm: Any = None) -> int:
    """The number of ranks. It is a Python int in compiled code too, so shapes may depend on it.

    >>> import qjit
    >>> qjit.mpi.size()
    1
    """
    return as_communicator(comm).size


def vmap(
    fn: Callable[..., Any] | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_size: int | None = None,
    comm: Any = None,
) -> Callable[..., Any]:
    """`qjit.vmap`, with the batch split over the ranks. It need not divide evenly.

    Every rank must give the same arguments. Each gets the whole result and, under `grad`, the whole
    gradient, as in a single process.

    >>> import jax.numpy as jnp
    >>> import qjit
    >>> errors = qjit.mpi.vmap(lambda w, x: (w * x - 1) ** 2, in_axes=(None, 0))
    >>> loss = lambda w: errors(w, jnp.arange(3.0)).sum()
    >>> print(qjit.qjit(qjit.grad(loss))(1.0))
    4.0
    """
    if fn is None:
        options = {"in_axes": in_axes, "out_axes": out_axes, "axis_size": axis_size, "comm": comm}
        return functools.partial(vmap, **options)

    def stage(args: Any, kwargs: Any) -> Any:
        return map_over_ranks(fn, args, kwargs, in_axes, out_axes, axis_size, as_communicator(comm))

    def mapped(*args: Any, **kwargs: Any) -> Any:
        return run_staged(stage, name_of(fn), args, kwargs)

    mapped.__name__, mapped.__doc__ = name_of(fn), fn.__doc__
    return mapped
