"""A matrix product state: a chain of tensors, whose bonds are cut to the size that matters.

It has first derivatives, by an adjoint sweep, which needs none of a decomposition.
"""

from qjit_runtime import core, maps
from qjit_runtime.backends import journal
from qjit_runtime.backends.mps import algebra, truncation
from qjit_runtime.kernel import Library


def _prepare(addresses: dict[str, int]) -> None:
    journal.complete_record(addresses, "qjit_mps_")
    algebra.bind(addresses)
    truncation.bind(addresses)


LIBRARY = Library(__name__, [core.LIBRARY, maps.LIBRARY, journal.LIBRARY], prepare=_prepare)
