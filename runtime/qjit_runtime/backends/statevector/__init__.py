"""The state-vector back end. docs/simulator.md describes how its parts fit together."""

import ctypes
from pathlib import Path

from qjit_runtime import core, threads
from qjit_runtime.backends.interface import fill_record
from qjit_runtime.kernel import Library

_CACHE_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


def _tile_bits() -> int:
    """The qubits of a tile that takes up half of a core's second-level cache."""
    try:
        kibibytes = int(_CACHE_SIZE.read_text().strip().removesuffix("K"))
    except (OSError, ValueError):
        kibibytes = 1024
    return min(max(kibibytes.bit_length() + 4, 13), 16)


def library(lanes: int | None = None, is_single: bool = False) -> Library:
    """The simulator for vectors of `lanes` numbers, by default the CPU's widest."""

    def prepare(addresses: dict[str, int]) -> None:
        ctypes.c_int64.from_address(addresses["qjit_sim_tile_bits"]).value = (
            _tile_bits() + is_single
        )
        fill_record(addresses, "qjit_sim_")

    return Library(
        __name__, [core.LIBRARY, threads.LIBRARY], lanes=lanes, prepare=prepare, is_single=is_single
    )


LIBRARY = library()
