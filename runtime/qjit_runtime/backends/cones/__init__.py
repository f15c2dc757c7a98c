"""Light cones: each readout runs only the gates that can affect it, on registers of their own.

Where one state for all the qubits is cheaper, the calls are passed on to that instead.
"""

from functools import partial

from qjit_runtime import core, maps
from qjit_runtime.backends import density, journal, statevector
from qjit_runtime.kernel import Library

LIBRARY = Library(
    __name__,
    [core.LIBRARY, maps.LIBRARY, journal.LIBRARY, statevector.LIBRARY, density.LIBRARY],
    prepare=partial(journal.complete_record, prefix="qjit_cones_"),
)
