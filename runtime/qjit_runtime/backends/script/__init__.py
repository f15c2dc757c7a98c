"""Drives a back end from data, so that a circuit which Python has listed needs no compiling."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from qjit_runtime import core, symbols
from qjit_runtime.backends.interface import BACKENDS, FUNCTIONS
from qjit_runtime.backends.script.player import ARGUMENTS
from qjit_runtime.errors import Site
from qjit_runtime.kernel import Library
from qjit_runtime.program import Program

LIBRARY = Library(__name__, [core.LIBRARY])

SITE = 0


class Jet(tuple[np.ndarray, ...]):
    """Arrays that are passed as an array of pointers."""


@functools.cache
def _player() -> Program:
    return Program.at(LIBRARY.addresses["qjit_script_play"], [], [Site("", "", 0)])


class Script:
    """Calls of the functions in `Backend`, on one register. Arrays are passed as they are."""

    def __init__(self, earlier: "Script | None" = None) -> None:
        self._rows: list[list[int]] = [*earlier._rows] if earlier else []
        self._alive: list[Any] = [earlier]

    def _word(self, argument: Any) -> int:
        if type(argument) is int:
            return argument
        if type(argument) is Jet:
            argument = [*map(self._word, argument)]
        if isinstance(argument, list | tuple):
            argument = np.array(argument, np.int64)
        assert argument.flags.c_contiguous
        self._alive.append(argument)
        return argument.ctypes.data

    def call(self, function: str, *arguments: Any) -> None:
        padding = [0] * (ARGUMENTS - len(arguments))
        self._rows.append([FUNCTIONS.index(function), *map(self._word, arguments), *padding])

    def play(
        self, backend: str, qubits: int, recorded: bool, seed: int, comm: Sequence[int] = ()
    ) -> None:
        """With a communicator's handle in `comm`, the state is split over its ranks."""
        new = symbols.resolve("qjit_split_new" if comm else f"{BACKENDS[backend].prefix}new")
        start = [new, len(comm), *(comm or [0]), qubits, recorded, seed, len(self._rows) + 1]
        end = [FUNCTIONS.index("free"), *[0] * ARGUMENTS]
        _player()(np.array(start, np.int64), np.array([*self._rows, end], np.int64))
