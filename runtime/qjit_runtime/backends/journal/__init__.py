"""A circuit kept as its calls, for the back ends that look at all of it before they run it.

Their registers start with a `Journal`, and take the functions that only log from this library.
"""

from qjit_runtime import core
from qjit_runtime.backends.interface import FUNCTIONS, fill_record
from qjit_runtime.kernel import Library

LIBRARY = Library(__name__, [core.LIBRARY])


def complete_record(addresses: dict[str, int], prefix: str) -> None:
    inherited = {name: LIBRARY.addresses.get(f"qjit_journal_{name}", 0) for name in FUNCTIONS}
    fill_record(addresses, prefix, inherited)
