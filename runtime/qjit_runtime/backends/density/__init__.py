"""The density-matrix back end: a state vector with a row bit and a column bit for each qubit.

The simulator does all but the channels and the readouts, with its fusion, threads and derivatives.
"""

from qjit_runtime import core, threads
from qjit_runtime.backends import statevector
from qjit_runtime.backends.interface import FUNCTIONS, fill_record
from qjit_runtime.kernel import Library


def _prepare(addresses: dict[str, int]) -> None:
    inherited = {name: statevector.LIBRARY.addresses[f"qjit_sim_{name}"] for name in FUNCTIONS}
    fill_record(addresses, "qjit_density_", inherited)


LIBRARY = Library(__name__, [core.LIBRARY, threads.LIBRARY, statevector.LIBRARY], prepare=_prepare)
