"""The native core that every compiled program uses: calls, memory, failures, tapes, randomness."""

import ctypes

from qjit_runtime.kernel import Library


def _prepare(addresses: dict[str, int]) -> None:
    ctypes.CFUNCTYPE(None)(addresses["qjit_note_arithmetic"])()


LIBRARY = Library(__name__, prepare=_prepare)
