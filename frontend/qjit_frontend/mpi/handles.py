"""mpi4py's communicators and reductions as values that can be traced.

Each becomes a pytree with one integer, the handle's Fortran form. So it may be a constant or an
argument alike, and no derivative reaches it.
"""

from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from qjit_frontend.classical.values import Static
from qjit_frontend.mpi.primitives import Communicator
from qjit_frontend.tracing.source import refusal
from qjit_runtime.mpi.session import handle_of, start


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Reduction:
    """One that the MPI library carries out. It may be a callback that mpi4py has registered."""

    handle: Any
    is_predefined: bool = field(metadata={"static": True})

    def __eq__(self, other: object) -> Any:
        return self.handle == as_reduction(other).handle if is_handle(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self.handle != as_reduction(other).handle if is_handle(other) else NotImplemented


@jax.tree_util.register_static
@dataclass(frozen=True)
class Op:
    """A reduction of your own, which is compiled and differentiated with the program.

    `function(a, b)` combines two arrays of one shape. It is applied to each array of a pytree, in
    the order of the ranks, so it need not be commutative.

    >>> import jax.numpy as jnp
    >>> import qjit
    >>> log_sum = qjit.mpi.Op(jnp.logaddexp)
    >>> print(qjit.grad(lambda x: qjit.mpi.allreduce(x, log_sum))(0.5))  # on one rank
    1.0
    """

    function: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise refusal(f"Op takes a function of two arrays, not {self.function!r}", TypeError)


@dataclass(frozen=True)
class _Kept:
    """A pytree without leaves that is put together again as the value itself."""

    value: Any


jax.tree_util.register_pytree_node(
    _Kept, lambda kept: ((), Static(kept.value)), lambda static, _: static.value
)


def is_handle(thing: Any) -> bool:
    """Whether this is one of mpi4py's objects. Asking does not start MPI."""
    return any(kind.__module__ == "mpi4py.MPI" for kind in type(thing).__mro__)


def as_communicator(comm: Any) -> Communicator:
    """None is `MPI.COMM_WORLD`."""
    if isinstance(comm, Communicator):
        return comm
    mpi = start()
    comm = mpi.COMM_WORLD if comm is None else comm
    if isinstance(comm, mpi.Comm) and not comm:
        raise refusal("The communicator is null, or has been freed", ValueError)
    if not isinstance(comm, mpi.Comm) or comm.Is_inter():
        message = f"comm must be an intracommunicator of mpi4py's, not a {type(comm).__name__}"
        raise refusal(message, TypeError)
    return Communicator(np.int64(handle_of(comm)), comm.size)


def ranks_for_state(comm: Any, wires: Sized | None) -> Communicator | None:
    """A communicator over which a state can be split; None if it has one rank."""
    ranks = as_communicator(comm)
    if wires is None:
        raise refusal("A device that is given comm needs a number of wires", ValueError)
    if ranks.size.bit_count() != 1:
        message = f"A state can be split only over a power of two of ranks, not {ranks.size}"
        raise refusal(message, ValueError)
    if ranks.size > 2 ** len(wires):
        message = f"A state of {len(wires)} wires has too few amplitudes for {ranks.size} ranks"
        raise refusal(message, ValueError)
    return ranks if ranks.size > 1 else None


def as_reduction(op: Any) -> Any:
    """A `Reduction` or an `Op`. None is `MPI.SUM`."""
    if isinstance(op, Reduction | Op):
        return op
    mpi = start()
    op = mpi.SUM if op is None else op
    if not isinstance(op, mpi.Op):
        message = f"op must be an MPI.Op such as MPI.SUM, or a qjit.mpi.Op, not {op!r}"
        raise refusal(message, TypeError)
    if not op:
        raise refusal("The reduction is null, or has been freed", ValueError)
    return Reduction(np.int64(op.py2f()), op.is_predefined)


def as_pytree(handle: Any) -> Any:
    """What a compiled function is given for one of mpi4py's objects.

    A datatype stays as it is: the arrays say what they hold, so no call needs one.
    """
    mpi = start()
    if isinstance(handle, mpi.Comm):
        return as_communicator(handle)
    if isinstance(handle, mpi.Op):
        return as_reduction(handle)
    return _Kept(handle) if isinstance(handle, mpi.Datatype) else handle
