"""The ways in which a gate can be made of others. Each is exact, with the global phase."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
import scipy.linalg

from qjit_passes.circuit.angles import eighths_in
from qjit_passes.circuit.gates import (
    CNOT,
    CZ,
    PHASE,
    ROT,
    RX,
    RY,
    RZ,
    SHIFT,
    SWAP,
    SX,
    TOFFOLI,
    Gate,
    H,
    S,
    T,
    X,
    Z,
    controlled,
    gather_parity,
    inverse,
    inverses,
    pauli_rotation,
    to_z_basis,
    with_controls_shown,
)
from qjit_runtime.gates import GATES, PAULI_MATRICES, matrix_of

PI, QUARTER, EIGHTH = math.pi, math.pi / 2, math.pi / 4
_MOST_GRAY_CONTROLS = 4


def _gate(name: str, parameters: Sequence[Any], *wires: Any) -> Gate:
    return Gate(name, tuple(parameters), wires)


def _between(outer: Sequence[Gate], *inner: Gate) -> list[Gate]:
    """Gates in the basis that others turn to."""
    return [*outer, *inner, *inverses(outer)]


def eighth_turns(count: int, wire: Any) -> list[Gate]:
    """A phase shift by that many eighths of a turn."""
    short = {6: [inverse(S(wire))], 7: [inverse(T(wire))]}
    bits = [gate(wire) for bit, gate in ((4, Z), (2, S), (1, T)) if count & bit]
    return short.get(count % 8, bits)


def _ccz(a: Any, b: Any, c: Any) -> list[Gate]:
    on_last = [CNOT(b, c), inverse(T(c)), CNOT(a, c), T(c)] * 2
    return [*on_last, T(b), *_between([CNOT(a, b)], inverse(T(b))), T(a)]


def _controlled_rot(phi: Any, theta: Any, omega: Any, c: Any, t: Any) -> list[Gate]:
    undone = _between([CNOT(c, t)], RZ(-(phi + omega) / 2, t), RY(-theta / 2, t))
    return [RZ((phi - omega) / 2, t), *undone, RY(theta / 2, t), RZ(omega, t)]


def _double_excitation(angle: Any, a: Any, b: Any, c: Any, d: Any) -> list[Gate]:
    turn = controlled(RY(angle, a), (b, c, d), (False, True, False))
    return _between([CNOT(a, b), CNOT(c, d), CNOT(a, c)], turn)


# Each takes the gate's parameters, and then its wires.
RULES: dict[str, list[Callable[..., list[Gate]]]] = {
    "Identity": [lambda *wires: []],
    "PauliX": [
        lambda w: [RX(PI, w), PHASE(-QUARTER)],
        lambda w: _between([H(w)], Z(w)),
        lambda w: [SX(w), SX(w)],
    ],
    "PauliY": [lambda w: [RY(PI, w), PHASE(-QUARTER)], lambda w: [Z(w), X(w), PHASE(-QUARTER)]],
    "PauliZ": [
        lambda w: [SHIFT(PI, w)],
        lambda w: [S(w), S(w)],
        lambda w: _between([H(w)], X(w)),
    ],
    "Hadamard": [
        lambda w: [Z(w), RY(QUARTER, w)],
        lambda w: [RY(QUARTER, w), X(w)],
        lambda w: [RZ(QUARTER, w), RX(QUARTER, w), RZ(QUARTER, w), PHASE(-QUARTER)],
        lambda w: [ROT(PI, QUARTER, 0.0, w), PHASE(-QUARTER)],
        lambda w: [S(w), SX(w), S(w), PHASE(EIGHTH)],
    ],
    "S": [lambda w: [SHIFT(QUARTER, w)], lambda w: [T(w), T(w)]],
    "T": [lambda w: [SHIFT(EIGHTH, w)]],
    "SX": [lambda w: [RX(QUARTER, w), PHASE(-EIGHTH)], lambda w: _between([H(w)], S(w))],
    "RX": [
        lambda t, w: _between([H(w)], RZ(t, w)),
        lambda t, w: _between([RY(-QUARTER, w)], RZ(t, w)),
        lambda t, w: _between([RZ(QUARTER, w)], RY(t, w)),
        lambda t, w: [ROT(QUARTER, t, -QUARTER, w)],
    ],
    "RY": [
        lambda t, w: _between([RX(QUARTER, w)], RZ(t, w)),
        lambda t, w: _between([RZ(-QUARTER, w)], RX(t, w)),
        lambda t, w: [ROT(0.0, t, 0.0, w)],
    ],
    "RZ": [
        lambda t, w: [SHIFT(t, w), PHASE(t / 2)],
        lambda t, w: _between([H(w)], RX(t, w)),
        lambda t, w: _between([RX(-QUARTER, w)], RY(t, w)),
        lambda t, w: [ROT(t, 0.0, 0.0, w)],
    ],
    "PhaseShift": [lambda t, w: [RZ(t, w), PHASE(-t / 2)]],
    "Rot": [
        lambda a, b, c, w: [RZ(a, w), RY(b, w), RZ(c, w)],
        lambda a, b, c, w: [_gate("U3", (b, c, a), w), PHASE((a + c) / 2)],
    ],
    "U2": [lambda a, b, w: [_gate("U3", (QUARTER, a, b), w)]],
    "U3": [lambda t, a, b, w: [ROT(b, t, a, w), PHASE(-(a + b) / 2)]],
    "CNOT": [
        lambda c, t: _between([H(t)], CZ(c, t)),
        lambda c, t: _between([S(t)], _gate("CY", (), c, t)),
        lambda c, t: [_gate("CRX", [PI], c, t), S(c)],
        lambda c, t: [X(c), _gate("ECR", (), c, t), S(c), RX(QUARTER, t)],
        lambda c, t: [
            *_between([RY(QUARTER, c)], _gate("IsingXX", [QUARTER], c, t), RX(-QUARTER, c)),
            RX(-QUARTER, t),
            PHASE(EIGHTH),
        ],
    ],
    "CY": [lambda c, t: _between([inverse(S(t))], CNOT(c, t))],
    "CZ": [
        lambda c, t: _between([H(t)], CNOT(c, t)),
        lambda c, t: [_gate("ControlledPhaseShift", [PI], c, t)],
    ],
    "CH": [lambda c, t: _between([RY(-EIGHTH, t)], CZ(c, t))],
    "SWAP": [lambda a, b: _between([CNOT(a, b)], CNOT(b, a))],
    "ISWAP": [lambda a, b: [S(a), S(b), H(a), CNOT(a, b), CNOT(b, a), H(b)]],
    "ECR": [lambda a, b: [X(a), CNOT(a, b), inverse(S(a)), RX(-QUARTER, b)]],
    "PSWAP": [lambda t, a, b: [SWAP(a, b), *_between([CNOT(a, b)], SHIFT(t, b))]],
    "CRY": [lambda t, c, w: [RY(t / 2, w), *_between([CNOT(c, w)], RY(-t / 2, w))]],
    "CRot": [_controlled_rot],
    "IsingXX": [
        lambda t, a, b: _between([CNOT(a, b)], RX(t, a)),
        lambda t, a, b: [_gate("MS", [t], a, b)],
    ],
    "IsingYY": [lambda t, a, b: _between([S(a), S(b)], _gate("IsingXX", [t], a, b))],
    "IsingZZ": [
        lambda t, a, b: _between([RY(QUARTER, a), RY(QUARTER, b)], _gate("IsingXX", [t], a, b))
    ],
    "SingleExcitation": [
        lambda t, a, b: _between([H(a), CNOT(a, b)], RY(-t / 2, a), RY(-t / 2, b))
    ],
    "DoubleExcitation": [_double_excitation],
    "MultiRZ": [lambda t, *wires: [pauli_rotation(t, "Z" * len(wires), wires)]],
    "CSWAP": [lambda c, a, b: _between([CNOT(b, a)], TOFFOLI(c, a, b))],
    "Toffoli": [lambda a, b, t: _between([H(t)], _gate("CCZ", (), a, b, t))],
    "CCZ": [_ccz, lambda a, b, t: _between([H(t)], TOFFOLI(a, b, t))],
}
_INVERSE_RULES: dict[str, Callable[..., list[Gate]]] = {
    "S": lambda w: [Z(w), S(w)],
    "T": lambda w: [inverse(S(w)), T(w)],
    "SX": lambda w: [X(w), SX(w)],
    "Rot": lambda a, b, c, w: [ROT(-c, -b, -a, w)],
    "U3": lambda t, a, b, w: [_gate("U3", (-t, -b, -a), w)],
}


@cache
def _generator(name: str) -> list[tuple[str, float]] | None:
    """Pauli words that commute, and the angle by which a gate turns about each.

    For a rotation that is for each unit of its own angle.
    """
    kind, small = GATES[name], 0.25
    if not kind.wires or (kind.parameters and not kind.rate):
        return None
    diagonal, basis = scipy.linalg.schur(matrix_of(name, [small]), output="complex")
    phases = np.angle(np.diag(diagonal))
    exponent = basis * np.where(phases < 1e-9 - PI, PI, phases) @ basis.conj().T
    terms = []
    for word in product("IXYZ", repeat=kind.wires):
        matrix = reduce(np.kron, [PAULI_MATRICES[letter] for letter in word])
        angle = -2 * np.trace(matrix @ exponent).real / len(matrix)
        unit = small if kind.rate else PI
        if abs(angle) > 1e-9:  # each is a fraction with a small power of 2
            terms.append(("".join(word), round(64 * angle / unit) / 64 * (1 if kind.rate else PI)))
    for (first, _), (second, _) in combinations(terms, 2):
        if sum("I" != x != y != "I" for x, y in zip(first, second, strict=True)) % 2:
            return None
    return terms


def as_pauli_rotations(gate: Gate) -> list[Gate]:
    """For a gate with no further controls, which is not inverted. Empty if they do not commute."""
    terms, scale = _generator(gate.name), gate.parameters[0] if gate.parameters else 1.0
    return [pauli_rotation(scale * angle, word, gate.wires) for word, angle in terms or ()]


def _pauli_rotation(gate: Gate) -> Iterator[list[Gate]]:
    (angle,) = gate.parameters
    letters = {wire: x for wire, x in zip(gate.wires, gate.word, strict=True) if x != "I"}
    wires, word = [*letters], "".join(letters.values())
    if not word:
        yield [PHASE(angle / 2)]
        return
    if (count := eighths_in(angle)) is not None and count % 4 == 0:
        paulis = [_gate(f"Pauli{x}", (), wire) for wire, x in letters.items()]
        yield [*paulis * (count // 4 % 2), PHASE(angle / 2)]
    if len(word) == 1:
        yield [_gate(f"R{word}", [angle], *wires)]
    if word in ("XX", "YY", "ZZ"):
        yield [_gate(f"Ising{word}", [angle], *wires)]
    if word == "Z":
        if (count := eighths_in(angle)) is not None:
            yield [*eighth_turns(count, wires[0]), PHASE(angle / 2)]
    elif set(word) == {"Z"}:
        yield [_gate("MultiRZ", [angle], *wires)]
        yield _between(gather_parity(letters), pauli_rotation(angle, "Z", wires[-1:]))
    else:
        yield _between(to_z_basis(letters), pauli_rotation(angle, "Z" * len(word), wires))


def _without_controls(gate: Gate) -> Iterator[list[Gate]]:
    if gate.adjoint:
        if gate.name in _INVERSE_RULES:
            yield _INVERSE_RULES[gate.name](*gate.parameters, *gate.wires)
        yield from map(inverses, _without_controls(gate._replace(adjoint=False)))
        return
    for rule in RULES.get(gate.name, ()):
        yield rule(*gate.parameters, *gate.wires)
    if gate.name == "PauliRot":
        yield from _pauli_rotation(gate)
    elif gate.name == "PhaseShift" and (count := eighths_in(gate.parameters[0])) is not None:
        yield eighth_turns(count, gate.wires[0])
    if rotations := as_pauli_rotations(gate):
        yield rotations


def flip(controls: Sequence[Any], target: Any, borrowed: Sequence[Any]) -> list[Gate]:
    """An X with many controls, by Toffolis and all but two as many wires in any state.

    This and the next are from Barenco et al., arXiv:quant-ph/9503016, section 7.
    """
    if len(controls) <= 2:
        return [controlled(X(target), controls)]
    chain = [*borrowed[: len(controls) - 2], target]
    top, *rungs = [TOFFOLI(c, *chain[k : k + 2]) for k, c in enumerate(controls[2:])][::-1]
    return [top, *_between(rungs, TOFFOLI(*controls[:2], chain[0]))] * 2


def flip_with_one_borrowed(controls: Sequence[Any], target: Any, borrowed: Any) -> list[Gate]:
    half = (len(controls) + 1) // 2
    first, second = controls[:half], controls[half:]
    return [
        *flip(first, borrowed, [*second, target]),
        *flip([*second, borrowed], target, first),
    ] * 2


def _controlled_rotation(base: Gate, controls: Sequence[Any]) -> Iterator[list[Gate]]:
    """For one whose sense an X reverses."""
    (angle,), (target,), count = base.parameters, base.wires, len(controls)

    def turn(share: float) -> Gate:
        return base._replace(parameters=(angle * share,))

    if count <= _MOST_GRAY_CONTROLS:
        changes = [min((k & -k).bit_length(), count) - 1 for k in range(1, 2**count + 1)]
        pairs = [
            (turn((-1) ** k / 2**count), CNOT(controls[x], target)) for k, x in enumerate(changes)
        ]
        yield [gate for pair in pairs for gate in pair]
    if count > 1:
        first, second = controls[: count // 2], controls[count // 2 :]
        yield [
            turn(0.25),
            *flip(first, target, second),
            turn(-0.25),
            *flip(second, target, first),
        ] * 2


def _with_controls(gate: Gate) -> Iterator[list[Gate]]:
    count = len(gate.controls)
    controls, base = gate.wires[:count], gate._replace(wires=gate.wires[count:], controls=())
    if not all(gate.controls):
        flips = [X(wire) for wire, value in zip(controls, gate.controls, strict=True) if not value]
        yield _between(flips, controlled(base, controls))
        return
    if gate.name == "GlobalPhase":
        yield [controlled(SHIFT(-gate.parameters[0], controls[-1]), controls[:-1])]
    if gate.name in ("RY", "RZ"):
        yield from _controlled_rotation(base, controls)
    for parts in _without_controls(base):
        free = 0  # a change of basis needs no controls
        while 2 * free + 1 < len(parts) and parts[free] == inverse(parts[-1 - free]):
            free += 1
        inner = [controlled(part, controls) for part in parts[free : len(parts) - free]]
        yield _between(parts[:free], *inner)


def decompositions(gate: Gate) -> Iterator[list[Gate]]:
    """Those of a gate whose parameters are floats or `Angle`s."""
    if not gate.controls:
        yield from _without_controls(gate)
    if (shown := with_controls_shown(gate)).controls:
        yield from _with_controls(shown)
