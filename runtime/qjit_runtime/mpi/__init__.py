"""Native calls of the MPI library that mpi4py has loaded. Importing this does not start MPI."""

from qjit_runtime import core
from qjit_runtime.kernel import Library
from qjit_runtime.mpi import binding

LIBRARY = Library(__name__, [core.LIBRARY], prepare=binding.bind)


def traffic() -> binding.TrafficFields:
    """The fields of `binding.Traffic`, to read and write."""
    return binding.TrafficFields.from_address(LIBRARY.addresses["qjit_mpi_traffic"])
