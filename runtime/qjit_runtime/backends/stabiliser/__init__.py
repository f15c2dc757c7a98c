"""Clifford circuits with Pauli noise, on any number of qubits. It has no derivatives.

A "stabiliser" register follows outcomes one branch at a time, so any code may steer it. A "frames"
register runs once without noise, and then finds how each shot differs from that run.
"""

from qjit_runtime import core, maps
from qjit_runtime.backends.interface import fill_record
from qjit_runtime.kernel import Library


def _prepare(addresses: dict[str, int]) -> None:
    refused = ("end_control", "park", "reverse", "seed", "gradient")
    fill_record(
        addresses,
        "qjit_stabiliser_",
        dict.fromkeys(refused, addresses["qjit_stabiliser_unreachable"]),
    )


LIBRARY = Library(__name__, [core.LIBRARY, maps.LIBRARY], prepare=_prepare)
