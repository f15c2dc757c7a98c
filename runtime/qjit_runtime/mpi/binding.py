"""All that differs between MPI libraries, so that one build of the kernels serves them all.

In C a handle is an `int` in MPICH and a pointer in Open MPI. Programs hold the Fortran form of a
handle instead, which is an integer in both. It also stays the same from one run to the next, so a
cached program stays valid.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, Struct, attributes, embedded, i32, inline, kernel, u8, variable
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.mpi import session

DATATYPES = tuple(
    map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"))
)
"""The kernels take a datatype as its position here."""
INT64, FLOAT64 = (DATATYPES.index(np.dtype(code)) for code in ("i8", "f8"))
SUM = -1
"""Stands for the handle of `MPI_SUM`, which the compiler does not know."""

_LONGEST_MESSAGE = 2**31 - 1  # in elements: counts are C ints
_LONGEST_ERROR = 4096  # more than any library's MPI_MAX_ERROR_STRING

# The parameters of each function: p is a pointer, i an int and h a handle.
_FUNCTIONS = {
    "Allgather": "pihpihh",
    "Allreduce": "ppihhh",
    "Barrier": "h",
    "Bcast": "pihih",
    "Comm_rank": "hp",
    "Comm_size": "hp",
    "Error_string": "ipp",
    "Gather": "pihpihih",
    "Get_count": "php",
    "Reduce": "ppihhih",
    "Reduce_scatter_block": "ppihhh",
    "Scatter": "pihpihih",
    "Sendrecv": "pihiipihiihp",
    "Comm_f2c": "i",
    "Op_f2c": "i",
}


class _Binding(Struct):
    has_wide_handles: int
    nobody: int  # MPI_PROC_NULL
    sum: int
    live_handles: Ptr[int]
    datatypes: Ptr[int] = embedded(len(DATATYPES))
    functions: Ptr[Ptr] = embedded(len(_FUNCTIONS))


class Traffic(Struct):
    longest_message: int
    bytes_sent: int  # by `sendrecv`, to other ranks
    messages_sent: int


class TrafficFields(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in Traffic.__annotations__)


bound: Ptr[_Binding] = variable("qjit_mpi_binding", _Binding)
traffic: Ptr[Traffic] = variable("qjit_mpi_traffic", Traffic)
_error_text: Ptr[int] = variable("qjit_mpi_error_text", u8, _LONGEST_ERROR)


def bind(addresses: dict[str, int]) -> None:
    """Fills in the variables of the loaded kernels."""
    mpi = session.start()
    library = ctypes.CDLL(mpi.__file__)  # its dependencies are not in the global namespace
    is_wide = mpi._sizeof(mpi.Comm) > 4

    def address(name: str) -> int | None:
        if name.endswith("_f2c") and not is_wide:  # where it is a macro that does nothing
            return 0
        if name.endswith("_f2c") and not hasattr(library, f"MPI_{name}"):  # MPI 5's standard ABI
            name = name.replace("f2c", "fromint")
        return ctypes.cast(library[f"MPI_{name}"], ctypes.c_void_p).value

    datatypes = [mpi.Datatype.fromcode(dtype.char) for dtype in DATATYPES]
    words = [
        is_wide,
        mpi.PROC_NULL,
        mpi.SUM.handle,
        ctypes.addressof(session.LIVE_HANDLES),
        *(datatype.handle for datatype in datatypes),
    ]
    words += map(address, _FUNCTIONS)
    (ctypes.c_int64 * len(words)).from_address(addresses["qjit_mpi_binding"])[:] = words
    TrafficFields.from_address(addresses["qjit_mpi_traffic"]).longest_message = _LONGEST_MESSAGE


def _function(name: str, handle: Any, result: Any = i32) -> Any:
    parameters = [{"p": Ptr, "i": i32, "h": handle}[letter] for letter in _FUNCTIONS[name]]
    address = bound[0].functions[list(_FUNCTIONS).index(name)]
    return k.cast(Callable[parameters, result], address)


@inline
def to_c(kind: str, handle: int) -> int:
    """The C form of a "Comm" or an "Op"."""
    return _function(f"{kind}_f2c", int, int)(handle) if bound[0].has_wide_handles else handle


@inline
def communicator(ctx: Context, handle: int, site: int) -> int:
    """The C form of what `session.handle_of` gave."""
    slot = handle >> session.SLOT_SHIFT & (session.SLOTS - 1)
    if handle >> session.SLOT_SHIFT > 0 and bound[0].live_handles[slot] != handle:
        fail(ctx, RuntimeError, site, "the communicator has been freed")
    return to_c("Comm", handle)


@attributes("noinline cold")
@kernel
def _raise(ctx: Context, code: int, site: int) -> None:
    length = k.stack(i32)
    length[0] = 0
    _function("Error_string", int)(code, _error_text, length)
    for i in range(length[0]):
        if _error_text[i] == ord("{") or _error_text[i] == ord("}"):  # it will be a format
            _error_text[i] = ord("|")
    fail(ctx, RuntimeError, site, _error_text)  # type: ignore[arg-type]


@inline
def call(ctx: Context, site: int, name: str, *arguments: Any) -> None:
    """Calls `MPI_<name>`, with handles in their C form, and raises if it fails."""
    if bound[0].has_wide_handles:
        code = _function(name, int)(*arguments)
    else:
        code = _function(name, i32)(*arguments)
    if code:
        _raise(ctx, code, site)
