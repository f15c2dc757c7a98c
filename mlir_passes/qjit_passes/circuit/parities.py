"""Rebuilds stretches of CNOTs and phase gates with fewer CNOTs.

Such a stretch puts a phase on some parities of its input bits, and maps the bits linearly. A parity
is a mask of wires. Of several networks that visit all the parities, the shortest is kept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from qjit_passes.circuit.angles import total
from qjit_passes.circuit.gates import CNOT, Gate, signed_angle
from qjit_passes.circuit.steps import Place, Step, for_each_run, made_from
from qjit_passes.circuit.wires import stretches

_PHASE_GATES = {"RZ", "PhaseShift", "PauliZ", "S", "T"}
_MOST_WIRES, _MOST_GATES = 24, 600  # of one piece, so that the pass takes linear time


class _Network:
    """CNOTs so far. What is still to be reached is written in the bits that the wires now hold."""

    def __init__(self, parities: Sequence[int], outputs: Sequence[int]) -> None:
        self.size, self.count = len(outputs), 0
        # For each wire, which of the parities have it, and which of the outputs.
        self.columns, self.outputs = (
            [
                sum((mask >> wire & 1) << k for k, mask in enumerate(masks))
                for wire in range(self.size)
            ]
            for masks in (parities, outputs)
        )
        self.waiting = (1 << len(parities)) - 1
        self.events: list[tuple[int | None, int, int]] = []
        """(control, target, 0) for a CNOT, and (None, wire, number) for a parity."""
        self._collect()

    def _collect(self) -> None:
        once = twice = 0
        for column in self.columns:
            once, twice = once | column, twice | once & column
        reached = self.waiting & ~twice
        self.waiting &= twice
        for wire, column in enumerate(self.columns if reached else ()):
            if found := column & reached:
                self.events.append((None, wire, found.bit_length() - 1))

    def cnot(self, control: int, target: int) -> None:
        self.columns[control] ^= self.columns[target]
        self.outputs[control] ^= self.outputs[target]
        self.events.append((control, target, 0))
        self.count += 1
        self._collect()

    def finish(self) -> None:
        """Reaches the outputs: greedily while that helps, and then by Gaussian elimination."""
        rows, wires = self.outputs, range(self.size)

        def gain(pair: tuple[int, int]) -> int:
            off = rows[pair[0]] ^ 1 << pair[0]
            return off.bit_count() - (off ^ rows[pair[1]]).bit_count()

        while pairs := [(c, t) for c in wires if rows[c] != 1 << c for t in wires if t != c]:
            if gain(best := max(pairs, key=gain)) <= 0:
                break
            self.cnot(*best)
        for wire in wires:
            if not rows[wire] >> wire & 1:
                self.cnot(wire, next(x for x in wires[wire:] if rows[x] >> wire & 1))
            for other in wires:
                if other != wire and rows[other] >> wire & 1:
                    self.cnot(other, wire)


def _by_splitting(network: _Network) -> None:
    """GraySynth (Amy, Azimzadeh and Mosca, arXiv:1712.01859).

    It splits the parities by the wire on which most agree, and gathers each part on one wire.
    """
    columns = network.columns
    stack: list[tuple[int, list[int], int | None]] = [
        (network.waiting, [*range(network.size)], None)
    ]
    while stack:
        part, wires, target = stack.pop()
        for wire in range(network.size) if target is not None else ():
            part &= network.waiting
            if part and wire != target and columns[wire] & columns[target] & part == part:  # type: ignore[index]
                network.cnot(wire, target)  # type: ignore[arg-type]
        if (part := part & network.waiting) and wires:
            ones = {wire: (columns[wire] & part).bit_count() for wire in wires}
            split = max(wires, key=lambda wire: max(ones[wire], part.bit_count() - ones[wire]))
            rest = [wire for wire in wires if wire != split]
            stack.append((part & columns[split], rest, split if target is None else target))
            stack.append((part & ~columns[split], rest, target))
    _by_nearest(network)


def _by_nearest(network: _Network) -> None:
    """Goes to the parity with the fewest wires, by the CNOTs that most shorten the others.

    After Vandaele, Martiel and Goubault de Brugiere, arXiv:2104.00934.
    """
    columns = network.columns

    def gain(pair: tuple[int, int]) -> int:
        own, other = (columns[wire] & network.waiting for wire in pair)
        return own.bit_count() - (own ^ other).bit_count()

    while network.waiting:
        with_more_than = [0] * (network.size + 1)
        for column in columns:
            fewer = [-1, *with_more_than]
            with_more_than = [x | y & column for x, y in zip(with_more_than, fewer, strict=False)]
        lightest = next(found for x in with_more_than if (found := network.waiting & ~x))
        chosen = lightest & -lightest
        while network.waiting & chosen:
            wires = [wire for wire, column in enumerate(columns) if column & chosen]
            network.cnot(*max(((c, t) for c in wires for t in wires if c != t), key=gain))


def _by_last_wire(network: _Network) -> None:
    """Each wire in turn visits the parities that end on it, the nearest first, and comes back."""
    columns = network.columns
    for target in reversed(range(network.size)):
        added: set[int] = set()
        while own := columns[target] & network.waiting:
            numbers = [k for k in range(own.bit_length()) if own >> k & 1]
            steps = [[x for x in range(target) if columns[x] >> k & 1] for k in numbers]
            for wire in min(steps, key=len):
                network.cnot(wire, target)
                added ^= {wire}
        for wire in sorted(added):
            network.cnot(wire, target)


_METHODS: list[Callable[[_Network], None]] = [_by_splitting, _by_nearest, _by_last_wire]


def _merged(gates: list[Gate]) -> list[Gate]:
    """The phase gates of one parity, with one RZ for all."""
    turns = [gate for gate in gates if gate.name == "RZ"]
    if len(turns) < 2:
        return gates
    angle = total(map(signed_angle, turns))
    others = [gate for gate in gates if gate.name != "RZ"]
    return [turns[-1]._replace(parameters=(angle,), adjoint=False)] * (angle != 0) + others


def _rebuilt(piece: list[Gate]) -> list[Gate]:
    cnots = [gate for gate in piece if gate.name == "CNOT"]
    if len(cnots) < 2:
        return piece
    wires = [*dict.fromkeys(wire for gate in piece for wire in gate.wires)]
    holds = {wire: 1 << k for k, wire in enumerate(wires)}
    phases: dict[int, list[Gate]] = defaultdict(list)
    for gate in piece:
        if gate.name == "CNOT":
            holds[gate.wires[1]] ^= holds[gate.wires[0]]
        else:
            phases[holds[gate.wires[0]]].append(gate)
    terms = {mask: merged for mask, gates in phases.items() if (merged := _merged(gates))}
    networks = [_Network([*terms], [*holds.values()]) for _ in _METHODS]
    for network, method in zip(networks, _METHODS, strict=True):
        method(network)
        network.finish()
    best, by_number = min(networks, key=lambda network: network.count), [*terms.values()]
    made: list[Gate] = []
    for control, wire, number in best.events:
        if control is None:
            made += [gate._replace(wires=(wires[wire],)) for gate in by_number[number]]
        else:
            made += made_from(cnots[0], [CNOT(wires[control], wires[wire])])
    return made if (best.count, len(made)) < (len(cnots), len(piece)) else piece


def _in_pieces(gates: Sequence[Gate]) -> Iterator[Gate]:
    """Another gate goes before the piece that is being gathered if it can, and else after it."""
    piece: list[Gate] = []
    later: list[Gate] = []
    used: set[Any] = set()
    closed: set[Any] = set()
    for gate in gates:
        if gate.controls or not (gate.name == "CNOT" or gate.name in _PHASE_GATES):
            if used.isdisjoint(gate.wires) and closed.isdisjoint(gate.wires):
                yield gate
            else:
                later.append(gate)
                closed.update(gate.wires)
            continue
        is_full = len(piece) == _MOST_GATES or len(used.union(gate.wires)) > _MOST_WIRES
        if is_full or not closed.isdisjoint(gate.wires):
            yield from (*_rebuilt(piece), *later)
            piece, later, used, closed = [], [], set(), set()
        piece.append(gate)
        used.update(gate.wires)
    yield from (*_rebuilt(piece), *later)


def parity_synth(steps: Sequence[Step], place: Place) -> list[Step]:
    return for_each_run(steps, lambda run: [x for part in stretches(run) for x in _in_pieces(part)])
