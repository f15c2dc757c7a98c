"""Starts MPI on demand, and ends the job when one of its ranks fails."""

import ctypes
import dis
import functools
import sys
import threading
import time
import traceback
from collections import Counter
from types import FrameType
from typing import Any, NoReturn

_SECONDS_FOR_OUTPUT = 0.2  # a launcher drops what it has not yet forwarded when a rank aborts
SLOTS, SLOT_SHIFT = 2**16, 32
LIVE_HANDLES = (ctypes.c_int64 * SLOTS)()

_uses: Counter[int] = Counter()
_exits: list[FrameType] = []
"""The main program's frame, if its last `sys.exit` was a failure."""


def start() -> Any:
    """mpi4py's module `MPI`."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        raise ImportError(
            'qjit.mpi needs mpi4py and an MPI library: pip install "qjit[mpi]", and also '
            "pip install mpich unless this machine has an MPI of its own"
        ) from error
    if MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
        _watch_exit()
    return MPI


@functools.cache
def _watch_exit() -> None:
    """Python tells no exit handler the status with which it ends."""
    plain = sys.exit

    @functools.wraps(plain)
    def exit(status: Any = None, /) -> NoReturn:
        if threading.current_thread() is threading.main_thread():
            *_, (outermost, _) = traceback.walk_stack(sys._getframe())
            _exits[:] = [outermost] if status not in (None, 0) else []
        plain(status)

    sys.exit = exit


def _has_failed() -> bool:
    """A `SystemExit` that was caught has let the main program come to its end."""
    last = [dis.opname[frame.f_code.co_code[frame.f_lasti]] for frame in _exits]
    has_exited = any(not name.startswith("RETURN") for name in last)
    return has_exited or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


def require_threads() -> None:
    if start().Query_thread() < start().THREAD_SERIALIZED:
        raise RuntimeError(
            "Under jax.jit, MPI is called from one of XLA's threads, so mpi4py.rc.thread_level "
            'must be "serialized" or "multiple"'
        )


@functools.cache
def _attribute() -> int:
    """The key of a communicator's tagged handle. MPI calls back when it frees one that has it."""

    def forget(comm: Any, key: int, handle: int) -> None:
        LIVE_HANDLES[handle >> SLOT_SHIFT & (SLOTS - 1)] = 0

    return start().Comm.Create_keyval(delete_fn=forget)


def handle_of(comm: Any) -> int:
    """The Fortran form of a communicator. MPI gives that out again once it is freed, so it is
    tagged with a slot of `LIVE_HANDLES` and a count of that slot's uses."""
    if comm in (start().COMM_WORLD, start().COMM_SELF):
        return comm.py2f()
    if (handle := comm.Get_attr(_attribute())) is None:
        slot = next(slot for slot in range(1, SLOTS) if not LIVE_HANDLES[slot])
        _uses[slot] += 1
        tag = _uses[slot] % 2**15 * SLOTS + slot
        handle = LIVE_HANDLES[slot] = tag << SLOT_SHIFT | comm.py2f() % 2**SLOT_SHIFT
        comm.Set_attr(_attribute(), handle)
    return handle


def abort_if_failed() -> None:
    """To run at exit. `MPI_Finalize` would wait for the other ranks, which wait for this one."""
    mpi = sys.modules.get("mpi4py.MPI")
    if not (_has_failed() and mpi and mpi.Is_initialized() and not mpi.Is_finalized()):
        return
    if mpi.COMM_WORLD.size > 1:
        print(f"qjit: rank {mpi.COMM_WORLD.rank} failed, so the job ends", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_SECONDS_FOR_OUTPUT)
        mpi.COMM_WORLD.Abort(1)
