"""A state vector that is split over MPI ranks. docs/mpi.md describes the scheme.

Every rank logs and fuses the same gates. Only what touches the state is replaced, through the
simulator's `Partition`: each replacement moves data if it must, and then runs the simulator's own
function on the rank's share.
"""

from qjit_runtime import core, mpi, threads
from qjit_runtime.backends import statevector
from qjit_runtime.kernel import Library

LIBRARY = Library(__name__, [core.LIBRARY, threads.LIBRARY, statevector.LIBRARY, mpi.LIBRARY])
