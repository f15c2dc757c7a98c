"""Starts MPI on demand, and ends the job when one of its ranks fails."""

import sys
import time
from typing import Any

_SECONDS_FOR_OUTPUT = 0.2  # a launcher drops what it has not yet forwarded when a rank aborts


def start() -> Any:
    """mpi4py's module `MPI`."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        raise ImportError(
            'qjit.mpi needs mpi4py and an MPI library: pip install "qjit[mpi]", and also '
            "pip install mpich unless this machine has an MPI of its own"
        ) from error
    return MPI


def abort_if_failed() -> None:
    """To run at exit. `MPI_Finalize` would wait for the other ranks, which wait for this one."""
    mpi = sys.modules.get("mpi4py.MPI")
    has_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if not (has_failed and mpi and mpi.Is_initialized() and not mpi.Is_finalized()):
        return
    if mpi.COMM_WORLD.size > 1:
        print(f"qjit: rank {mpi.COMM_WORLD.rank} failed, so the job ends", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_SECONDS_FOR_OUTPUT)
        mpi.COMM_WORLD.Abort(1)
