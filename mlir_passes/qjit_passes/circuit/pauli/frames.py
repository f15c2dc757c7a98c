"""The passes that move Clifford rotations past the others, by changing those others' words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from qjit_passes.circuit.angles import angle_of
from qjit_passes.circuit.gates import Gate
from qjit_passes.circuit.pauli.rotations import (
    denominator,
    in_standard_form,
    is_clifford,
    is_rotation,
    to_ppr,
)
from qjit_passes.circuit.peephole import combine_global_phases
from qjit_passes.circuit.steps import Measurement, Place, Step
from qjit_passes.circuit.wires import stretches
from qjit_runtime.gates import WIDEST_MASK

# How many rotations are compared with each other, so that the passes take linear time.
_LONGEST_HISTORY, _LONGEST_SORT = 2**15, 2**11


class Pauli(NamedTuple):
    """i^power X^x Z^z, with a bit for each wire."""

    x: int
    z: int
    power: int = 0

    def times(self, other: "Pauli", power: int = 0) -> "Pauli":
        swaps = (self.z & other.x).bit_count()
        return Pauli(
            self.x ^ other.x, self.z ^ other.z, (self.power + other.power + power + 2 * swaps) % 4
        )

    @property
    def sign(self) -> int:
        """That of a Hermitian one, as a multiple of its word."""
        return 1 - (self.power - (self.x & self.z).bit_count()) % 4


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class _Frame:
    """A product C of Clifford rotations, as what C^dagger P C is for X and Z on each wire."""

    def __init__(self) -> None:
        self._rows: dict[Any, list[Pauli]] = {}
        self._wires: list[Any] = []
        self.touched: set[Any] = set()

    def _row(self, wire: Any) -> list[Pauli]:
        if wire not in self._rows:
            bit = 1 << len(self._wires)
            self._rows[wire] = [Pauli(bit, 0), Pauli(0, bit)]
            self._wires.append(wire)
        return self._rows[wire]

    def image(self, word: str, wires: Sequence[Any]) -> Pauli:
        found = Pauli(0, 0)
        for letter, wire in zip(word, wires, strict=True):
            x, z = self._row(wire)
            found = found.times(x if letter == "X" else z if letter == "Z" else x.times(z, 1))
        return found

    def spelt(self, pauli: Pauli) -> tuple[str, tuple[Any, ...]]:
        bits = [*_bits(pauli.x | pauli.z)]
        word = "".join("IXZY"[(pauli.x >> k & 1) + 2 * (pauli.z >> k & 1)] for k in bits)
        return word, tuple(self._wires[k] for k in bits)

    def append(self, gate: Gate) -> None:
        axis, is_pauli = self.image(gate.word, gate.wires), denominator(gate) == 2
        power = 1 if gate.parameters[0] > 0 else 3
        self.touched.update(gate.wires)
        for letter, wire in zip(gate.word, gate.wires, strict=True):
            row = self._rows[wire]
            for k in (k for k in (0, 1) if letter != "XZ"[k]):
                row[k] = row[k].times(Pauli(0, 0), 2) if is_pauli else axis.times(row[k], power)


def _postponed(
    steps: Sequence[Any], rotations: int, measurements: int
) -> tuple[list[Any], list[Gate]]:
    """The steps without the Clifford rotations that can come last, and those.

    A rotation or a measurement may grow to so many wires. With 0 it is not passed at all.
    """
    kept, waiting, frame = [], [], _Frame()
    for step in steps:
        if is_clifford(step):
            waiting.append(step)
            frame.append(step)
            continue
        if step.wires is not None and frame.touched.isdisjoint(step.wires):
            kept.append(step)
            continue
        is_measurement = type(step) is Measurement and not step.resets
        if most := rotations if is_rotation(step) else measurements if is_measurement else 0:
            image = frame.image(step.word, step.wires)
            if (image.x | image.z).bit_count() <= max(most, len(step.wires)):
                word, wires = frame.spelt(image)
                if is_measurement:
                    changed = {"is_negated": step.is_negated != (image.sign < 0)}
                else:
                    changed = {"parameters": (angle_of(step.parameters[0]) * image.sign,)}
                kept.append(step._replace(word=word, wires=wires, **changed))
                continue
        kept += [*waiting, step]
        waiting, frame = [], _Frame()
    return kept, waiting


def postpone_cliffords(
    steps: Sequence[Step], place: Place, rotations: int, measurements: int
) -> list[Step]:
    made, waiting = [], []  # type: ignore[var-annotated]
    for stretch in stretches(to_ppr(steps, place)):
        made += waiting
        kept, waiting = _postponed(stretch, rotations, measurements)
        made += kept
    return made if measurements and place.is_end else made + waiting


def commute_ppr(steps: Sequence[Step], place: Place, *, max_pauli_size: int = 0) -> list[Step]:
    return postpone_cliffords(steps, place, min(max_pauli_size or WIDEST_MASK, WIDEST_MASK), 0)


def merge_ppr_ppm(steps: Sequence[Step], place: Place, *, max_pauli_size: int = 0) -> list[Step]:
    """On their way to a measurement they pass only rotations that do not grow."""
    if not any(type(step) is Measurement for step in steps):
        return to_ppr(steps, place)
    return postpone_cliffords(steps, place, 1, max_pauli_size or place.qubits)


class _History:
    """Numbered Pauli operators, as a mask of those numbers for X and for Z on each wire."""

    def __init__(self) -> None:
        self.count = 0
        self._x: dict[int, int] = defaultdict(int)
        self._z: dict[int, int] = defaultdict(int)

    def add(self, pauli: Pauli) -> None:
        bit = 1 << self.count
        self.count += 1
        for columns, mask in ((self._x, pauli.x), (self._z, pauli.z)):
            for k in _bits(mask):
                columns[k] |= bit

    def clashes(self, pauli: Pauli) -> int:
        """The mask of those that anticommute with one."""
        found = 0
        for columns, mask in ((self._z, pauli.x), (self._x, pauli.z)):
            for k in _bits(mask):
                found ^= columns[k]
        return found


def _folded(steps: Sequence[Any]) -> list[Any]:
    """Merges rotations that are about one axis once the Clifford rotations are seen through.

    No word changes: a rotation moves on to where its partner is (Zhang and Chen, arXiv:1903.12456).
    """
    kept: list[Any] = []
    frame, history, gone = _Frame(), _History(), 0
    earlier: dict[tuple[int, int], tuple[int, int, int]] = {}  # number, position and sign
    for step in steps:
        if step.wires is None or history.count >= _LONGEST_HISTORY:
            frame, history, gone, earlier = _Frame(), _History(), 0, {}
        if not is_rotation(step):
            kept.append(step)
            if type(step) is Measurement and not step.resets:
                history.add(frame.image(step.word, step.wires))
                continue
            for wire in step.wires or ():
                history.add(frame.image("X", [wire]))
                history.add(frame.image("Z", [wire]))
            continue
        parts = [step]
        if not is_clifford(step):
            axis = frame.image(step.word, step.wires)
            number, position, sign = earlier.pop(axis[:2], (None, 0, 0))
            if number is not None and not (history.clashes(axis) & ~gone) >> number:
                angle = angle_of(kept[position].parameters[0]) * (sign * axis.sign)
                parts = in_standard_form(
                    step._replace(parameters=(angle + angle_of(step.parameters[0]),))
                )
                kept[position], gone = None, gone | 1 << number
        for part in parts:
            if is_clifford(part):
                frame.append(part)
            elif is_rotation(part):
                earlier[axis[:2]] = history.count, len(kept), axis.sign
                history.add(axis)
            kept.append(part)
    return [step for step in kept if step is not None]


def _in_layers(rotations: Sequence[Gate]) -> list[Gate]:
    """Each goes to the earliest layer that it can reach. Clifford rotations have the odd ones."""
    frame, history = _Frame(), _History()
    layers: list[list[Gate]] = []
    members: list[int] = []
    for gate in rotations:
        axis, parity = frame.image(gate.word, gate.wires), int(is_clifford(gate))
        clashes = history.clashes(axis)
        blocked = (
            next(k for k in reversed(range(len(layers))) if members[k] & clashes) if clashes else -1
        )
        layer = blocked | 1 if parity and clashes else parity or (blocked | 1) + 1
        while len(layers) <= layer:
            layers.append([])
            members.append(0)
        layers[layer].append(gate)
        members[layer] |= 1 << history.count
        history.add(axis)
    return [gate for layer in layers for gate in layer]


def reduce_t_depth(steps: Sequence[Step], place: Place) -> list[Step]:
    made: list[Step] = []
    for stretch in stretches(to_ppr(steps, place)):
        folded = combine_global_phases(_folded(stretch), place)
        for are_rotations, group in groupby(folded, is_rotation):
            run: list[Any] = [*group]
            for start in range(0, len(run), _LONGEST_SORT):
                part = run[start : start + _LONGEST_SORT]
                made += _in_layers(part) if are_rotations else part
    return combine_global_phases(made, place)
