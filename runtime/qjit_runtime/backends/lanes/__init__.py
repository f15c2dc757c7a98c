"""A batch of small circuits that differ only in their angles, with one in each lane of a vector.

The caller applies the gates of all the circuits, and then makes the readouts of all. In both rounds
it ends each circuit with `next`. There are only `gates`, scopes, `paulis` and `probs`, with no
shots, and only first derivatives.
"""

from qjit_runtime import core, threads
from qjit_runtime.backends import statevector
from qjit_runtime.backends.interface import FUNCTIONS, fill_record
from qjit_runtime.kernel import Library


def _prepare(addresses: dict[str, int]) -> None:
    fill_record(addresses, "qjit_lanes_", dict.fromkeys(FUNCTIONS, addresses["qjit_lanes_refuse"]))


LIBRARY = Library(__name__, [core.LIBRARY, threads.LIBRARY, statevector.LIBRARY], prepare=_prepare)
