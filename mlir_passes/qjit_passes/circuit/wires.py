"""Which wires may be the same, and which gates commute.

A wire that is known only at run time may be any other, unless the two differ by a constant, as `i`
and `i + 1` do, or some gate acts on both.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from xdsl.ir import OpResult

from qjit_passes.circuit.gates import Gate
from qjit_passes.circuit.steps import Measurement
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ops import Arith
from qjit_runtime.gates import GATES, PAULI_MATRICES, matrix_of

_WORDS = {"RX": "X", "RY": "Y", "RZ": "Z", "IsingXX": "XX", "IsingYY": "YY", "IsingZZ": "ZZ"}
_WORDS |= {"MS": "XX", "PauliX": "X", "PauliY": "Y", "PauliZ": "Z"}


def _placed(wire: Any) -> tuple[Any, int]:
    """A run-time value, or None, and a constant to add to it."""
    if type(wire) is int:
        return None, wire
    if type(wire) is OpResult and wire.op.name in (Arith.ADDI, Arith.SUBI):
        first, second = wire.op.operands
        if (known := constant_value(second)) is not None:
            base, offset = _placed(first)
            return base, offset + (known if wire.op.name == Arith.ADDI else -known)
        if (known := constant_value(first)) is not None and wire.op.name == Arith.ADDI:
            base, offset = _placed(second)
            return base, offset + known
    return wire, 0


def may_coincide(first: Any, second: Any) -> bool:
    (base, offset), (other, other_offset) = _placed(first), _placed(second)
    return base is not other or offset == other_offset


def stretches(steps: Sequence[Any]) -> Iterator[list[Any]]:
    """Cuts steps into lists, in each of which wires that are written differently do differ."""
    if all(type(wire) is int for step in steps for wire in step.wires or ()):
        yield list(steps)
        return
    apart = {
        frozenset(pair)
        for step in steps
        if not {int}.issuperset(map(type, step.wires or ()))
        for pair in combinations(step.wires, 2)
    }
    stretch: list[Any] = []
    fixed: set[Any] = set()
    traced: set[Any] = set()

    def fits(wire: Any) -> bool:
        others = traced if type(wire) is int else (*traced, *fixed)
        return not any(may_coincide(wire, x) and frozenset((wire, x)) not in apart for x in others)

    for step in steps:
        if not all(wire in fixed or wire in traced or fits(wire) for wire in step.wires or ()):
            yield stretch
            stretch, fixed, traced = [], set(), set()
        stretch.append(step)
        for wire in step.wires or ():
            (fixed if type(wire) is int else traced).add(wire)
    yield stretch


@cache
def _axes(name: str) -> tuple[str, ...]:
    wires = GATES[name].wires or 0
    matrix = matrix_of(name, [0.3, 0.5, 0.7])

    def axis(wire: int) -> str:
        for letter in "XYZ":
            factors = np.eye(2**wire), PAULI_MATRICES[letter], np.eye(2 ** (wires - wire - 1))
            pauli = np.kron(factors[0], np.kron(*factors[1:]))
            if np.allclose(pauli @ matrix, matrix @ pauli):
                return letter
        return ""

    return tuple(map(axis, range(wires)))


def axes_of(step: Any) -> dict[Any, str]:
    """For each wire that a step acts on, the Pauli operator there that it commutes with, or ""."""
    if type(step) is Measurement and not step.resets:
        return dict(zip(step.wires, step.word, strict=True))
    if type(step) is not Gate:
        return dict.fromkeys(step.wires, "")
    name, targets = step.name, len(step.wires) - len(step.controls)
    if name == "Identity":
        return {}
    if GATES[name].wires is not None:
        own: Sequence[str] = _axes(name)
    else:
        own = step.word or ["Z" * (name == "MultiRZ")] * targets
    axes = zip(step.wires, [*"Z" * len(step.controls), *own], strict=True)
    return {wire: axis for wire, axis in axes if axis != "I"}


def _is_about_a_word(step: Any) -> bool:
    if type(step) is Measurement:
        return not step.resets
    is_plain = type(step) is Gate and not step.controls
    return is_plain and (step.name in _WORDS or step.name in ("PauliRot", "MultiRZ"))


def commute(gate: Gate, step: Any) -> bool:
    """Whether they are sure to."""
    if step.wires is None:
        return False
    own, other = axes_of(gate), axes_of(step)
    is_fixed = {int}.issuperset(map(type, (*own, *other)))
    clashes = [
        (wire, x)
        for wire, axis in own.items()
        for x in (other.keys() & {wire} if is_fixed else other)
        if not (axis and axis == other[x]) and may_coincide(wire, x)
        if x == wire or not (x in own or wire in other)
    ]
    are_words = _is_about_a_word(gate) and _is_about_a_word(step)
    return not clashes or (are_words and len(clashes) % 2 == 0 and all(x == y for x, y in clashes))
