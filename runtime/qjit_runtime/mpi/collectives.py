"""The calls that programs make. All take a communicator, and most a datatype and `count` elements.

`count` is that of one rank's part. MPI counts in C ints, so longer messages go in pieces. A rank
that receives nothing gets zeros.
"""

from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, export, i32, inline
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.mpi.binding import DATATYPES, SUM, bound, call, communicator, to_c, traffic

_TAG = 32767  # the highest that every library allows, and so unlikely to be the user's
_STATUS_WORDS = 8


def _bytes(datatype: int, count: int) -> int:
    return k.table(dtype.itemsize for dtype in DATATYPES)[datatype] * count


def _longest() -> int:
    return traffic[0].longest_message


@inline
def _piece(datatype: int, count: int, first: int) -> tuple[int, int]:
    """The count and the type of the piece of a message that starts at an element."""
    return min(count - first, _longest()), bound[0].datatypes[datatype]


@inline
def _operation(op: int) -> int:
    return bound[0].sum if op == SUM else to_c("Op", op)


def _ask(ctx: Context, question: str, comm: int, site: int) -> int:
    answer = k.stack(i32)
    call(ctx, site, question, communicator(ctx, comm, site), answer)
    return answer[0]


@export
def qjit_mpi_rank(ctx: Context, comm: int, site: int) -> int:
    return _ask(ctx, "Comm_rank", comm, site)


@export
def qjit_mpi_size(ctx: Context, comm: int, site: int) -> int:
    return _ask(ctx, "Comm_size", comm, site)


@inline
def _is_me(ctx: Context, comm: int, rank: int, site: int) -> bool:
    """Also checks the rank, which not every library does."""
    size = qjit_mpi_size(ctx, comm, site)
    if not 0 <= rank < size:
        fail(ctx, ValueError, site, "invalid rank {}: the communicator has {} ranks", rank, size)
    return rank == qjit_mpi_rank(ctx, comm, site)


@export
def qjit_mpi_barrier(ctx: Context, comm: int, site: int) -> None:
    call(ctx, site, "Barrier", communicator(ctx, comm, site))


@export
def qjit_mpi_allreduce(
    ctx: Context, comm: int, datatype: int, count: int, given: Ptr, result: Ptr, op: int, site: int
) -> None:
    for first in range(0, count, _longest()):
        at, piece = _bytes(datatype, first), _piece(datatype, count, first)
        how = _operation(op), communicator(ctx, comm, site)
        call(ctx, site, "Allreduce", given + at, result + at, *piece, *how)


@export
def qjit_mpi_reduce(
    ctx: Context,
    comm: int,
    datatype: int,
    count: int,
    given: Ptr,
    result: Ptr,
    root: int,
    op: int,
    site: int,
) -> None:
    is_root = _is_me(ctx, comm, root, site)
    for first in range(0, count, _longest()):
        at, piece = _bytes(datatype, first), _piece(datatype, count, first)
        how = _operation(op), root, communicator(ctx, comm, site)
        call(ctx, site, "Reduce", given + at, result + at, *piece, *how)
    if result and not is_root:
        k.clear(result, _bytes(datatype, count))


@export
def qjit_mpi_bcast(
    ctx: Context,
    comm: int,
    datatype: int,
    count: int,
    given: Ptr,
    result: Ptr,
    root: int,
    site: int,
) -> None:
    if _is_me(ctx, comm, root, site):
        k.copy(result, given, _bytes(datatype, count))
    for first in range(0, count, _longest()):
        at, piece = _bytes(datatype, first), _piece(datatype, count, first)
        call(ctx, site, "Bcast", result + at, *piece, root, communicator(ctx, comm, site))


@export
def qjit_mpi_sendrecv(
    ctx: Context,
    comm: int,
    datatype: int,
    count: int,
    given: Ptr,
    result: Ptr,
    dest: int,
    source: int,
    site: int,
) -> None:
    """Either partner may be MPI_PROC_NULL. A wildcard would leave the reverse sweep no address."""
    nobody, status, received = bound[0].nobody, k.stack(int, _STATUS_WORDS), k.stack(i32)
    leaves = dest != nobody and not _is_me(ctx, comm, dest, site)
    if source != nobody:
        _is_me(ctx, comm, source, site)
    elif result:
        k.clear(result, _bytes(datatype, count))
    for first in range(0, count, _longest()):
        at, (length, type) = _bytes(datatype, first), _piece(datatype, count, first)
        outgoing = given + at, 0 if dest == nobody else length, type, dest, _TAG
        incoming = result + at, 0 if source == nobody else length, type, source, _TAG
        call(ctx, site, "Sendrecv", *outgoing, *incoming, communicator(ctx, comm, site), status)
        call(ctx, site, "Get_count", status, type, received)
        if source != nobody and received[0] != length:
            message = "rank {} sent less than the {} elements that this rank expects"
            fail(ctx, ValueError, site, message, source, count)
        traffic[0].bytes_sent += leaves * _bytes(datatype, length)
        traffic[0].messages_sent += leaves


@export
def qjit_mpi_allgather(
    ctx: Context, comm: int, datatype: int, count: int, given: Ptr, result: Ptr, site: int
) -> None:
    if count <= _longest():
        piece = _piece(datatype, count, 0)
        call(ctx, site, "Allgather", given, *piece, result, *piece, communicator(ctx, comm, site))
        return
    for rank in range(qjit_mpi_size(ctx, comm, site)):
        row = result + rank * _bytes(datatype, count)
        qjit_mpi_bcast(ctx, comm, datatype, count, given, row, rank, site)


@export
def qjit_mpi_reduce_scatter(
    ctx: Context, comm: int, datatype: int, count: int, given: Ptr, result: Ptr, site: int
) -> None:
    size = qjit_mpi_size(ctx, comm, site)
    if size * count <= _longest():
        piece, how = _piece(datatype, count, 0), (bound[0].sum, communicator(ctx, comm, site))
        call(ctx, site, "Reduce_scatter_block", given, result, *piece, *how)
        return
    for rank in range(size):
        row = given + rank * _bytes(datatype, count)
        target = result if _is_me(ctx, comm, rank, site) else None
        qjit_mpi_reduce(ctx, comm, datatype, count, row, target, rank, SUM, site)  # type: ignore[arg-type]


@inline
def _pass_on(
    ctx: Context, comm: int, message: tuple[int, int, Ptr, Ptr], source: int, dest: int, site: int
) -> None:
    """One rank sends to another, and the rest do nothing."""
    sends, receives = _is_me(ctx, comm, source, site), _is_me(ctx, comm, dest, site)
    datatype, count, given, result = message
    partners = dest if sends else bound[0].nobody, source if receives else bound[0].nobody
    target = result if receives else None
    qjit_mpi_sendrecv(ctx, comm, datatype, count, given, target, *partners, site)  # type: ignore[arg-type]


@export
def qjit_mpi_scatter(
    ctx: Context,
    comm: int,
    datatype: int,
    count: int,
    given: Ptr,
    result: Ptr,
    root: int,
    site: int,
) -> None:
    _is_me(ctx, comm, root, site)
    if count <= _longest():
        piece = _piece(datatype, count, 0)
        call(
            ctx, site, "Scatter", given, *piece, result, *piece, root, communicator(ctx, comm, site)
        )
        return
    for rank in range(qjit_mpi_size(ctx, comm, site)):
        row = given + rank * _bytes(datatype, count)
        _pass_on(ctx, comm, (datatype, count, row, result), root, rank, site)


@export
def qjit_mpi_gather(
    ctx: Context,
    comm: int,
    datatype: int,
    count: int,
    given: Ptr,
    result: Ptr,
    root: int,
    site: int,
) -> None:
    size = qjit_mpi_size(ctx, comm, site)
    if not _is_me(ctx, comm, root, site):
        k.clear(result, size * _bytes(datatype, count))
    if count <= _longest():
        piece = _piece(datatype, count, 0)
        call(
            ctx, site, "Gather", given, *piece, result, *piece, root, communicator(ctx, comm, site)
        )
        return
    for rank in range(size):
        row = result + rank * _bytes(datatype, count)
        _pass_on(ctx, comm, (datatype, count, given, row), rank, root, site)
