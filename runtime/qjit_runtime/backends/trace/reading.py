"""Reads a `Trace` from Python, while the register that has it is still there."""

import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qjit_runtime.backends.trace import records
from qjit_runtime.backends.trace.records import EVENTS, HAS_FALSE_CONTROL, IS_INVERTED, NO_SCOPE
from qjit_runtime.gates import HEADER_WORDS


class Event(NamedTuple):
    name: str
    header: list[int]
    wires: list[int]
    words: np.ndarray
    """Its numbers, to be viewed as what they are."""


class Kind(NamedTuple):
    name: str
    wires: int
    controls: int
    is_inverted: bool
    has_false_control: bool
    scope: "Kind | None"


def _copied(address: int, length: int) -> np.ndarray:
    return np.frombuffer(ctypes.string_at(address, 8 * length), np.int64)


class Reading:
    def __init__(self, address: int) -> None:
        *arrays, self.depth = _copied(address, len(records.Trace.__annotations__)).tolist()
        self._kinds, self._events, wires = map(_copied, arrays[::2], arrays[1::2])
        self.wires: list[int] = np.flatnonzero(wires[::2]).tolist()
        """Those that a gate has acted on."""

    def counts(self) -> Iterator[tuple[Kind, int]]:
        kinds: list[Kind] = []
        for row in self._kinds.reshape(-1, len(records.Kind.__annotations__)).tolist():
            scope, code, wires, controls, variant, count, _ = row
            flags = bool(variant & IS_INVERTED), bool(variant & HAS_FALSE_CONTROL)
            outer = None if scope == NO_SCOPE else kinds[scope]
            kinds.append(Kind(EVENTS[code], wires, controls, *flags, outer))
            if count:
                yield kinds[-1], count

    def events(self) -> Iterator[Event]:
        rest = self._events
        while len(rest):
            header = rest[:HEADER_WORDS].tolist()
            end = HEADER_WORDS + header[1] + header[2]
            wires, (words, rest) = rest[HEADER_WORDS:end], np.split(rest[end + 1 :], [rest[end]])
            yield Event(EVENTS[header[0]], header, wires.tolist(), words)
