"""The one table of gates. The front end, the verifier, the passes, the back ends and OpenQASM
all read it.

A gate is a product of `Row`s, which act on the basis states that match a pattern. A pattern has a
letter for each of the gate's wires: 0, 1, or a dot for either.
"""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

FIXED = -1
BY_PATTERN, BY_WORD, BY_HEADER, BY_PARITY, BY_MEAN = range(5)
HEADER_WORDS = 8
WIDEST_MASK = 62
"""The most controls, or letters of a Pauli word, that a header can hold."""

_I, _X, _Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.diag([1, -1])
_Y = np.array([[0, -1j], [1j, 0]])
_H = (_X + _Z) / math.sqrt(2)
PAULI_MATRICES = {"I": _I, "X": _X, "Y": _Y, "Z": _Z}


def encode_word(word: str) -> list[int]:
    """The X and Z masks of a Pauli word; bit k stands for its letter k."""
    return [sum((letter in pair) << k for k, letter in enumerate(word)) for pair in ("XY", "ZY")]


def decode_word(x: int, z: int, length: int) -> str:
    return "".join("IXZY"[(x >> k & 1) + 2 * (z >> k & 1)] for k in range(length))


class Row(NamedTuple):
    """`matrix` itself, or exp(rate * parameter * matrix), whose square must be -1."""

    matrix: np.ndarray
    parameter: int = FIXED
    rate: float = 0.0
    placement: int = BY_PATTERN
    x: int = 0
    z: int = 0
    mask: int = 0
    value: int = 0


def _where(pattern: str, letters: str) -> int:
    return sum((letter in letters) << wire for wire, letter in enumerate(pattern))


def _pair(first: str, second: str, matrix: np.ndarray, parameter: int = FIXED) -> Row:
    """Acts between two patterns; with a parameter, as exp(-i parameter matrix / 2)."""
    if parameter != FIXED:
        matrix = -1j * matrix
    mask, value = _where(first, "01"), _where(first, "1")
    return Row(matrix, parameter, 0.5, x=value ^ _where(second, "1"), mask=mask, value=value)


def _phase(pattern: str, factor: complex) -> Row:
    return Row(factor * _I, mask=_where(pattern, "01"), value=_where(pattern, "1"))


def _shift(pattern: str, parameter: int = 0, rate: float = 1.0) -> Row:
    """Multiplies a pattern by exp(i rate parameter)."""
    return _phase(pattern, 1j)._replace(parameter=parameter, rate=rate)


def _about_z(pattern: str, parameter: int = 0) -> Row:
    """A rotation about the Z's in a pattern."""
    masks = {
        "z": _where(pattern, "Z"),
        "mask": _where(pattern, "01"),
        "value": _where(pattern, "1"),
    }
    return Row(-1j * _Z, parameter, 0.5, **masks)


def _about(word: str) -> Row:
    x, z = encode_word(word)
    return Row(-1j * _Z, 0, 0.5, BY_WORD, x, z)


def _euler(control: str) -> list[Row]:
    about_y = _pair(control + "0", control + "1", _Y, 1)
    return [_about_z(control + "Z", 0), about_y, _about_z(control + "Z", 2)]


def _turn(pauli: np.ndarray, angle: float) -> np.ndarray:
    return math.cos(angle / 2) * _I - 1j * math.sin(angle / 2) * pauli


def _excitation(first: str, second: str, sign: int = 0) -> list[Row]:
    """A Givens rotation, and with a sign a phase on all other states."""
    phases = [_shift("", 0, sign / 2), _shift(first, 0, -sign / 2), _shift(second, 0, -sign / 2)]
    return [_pair(first, second, _Y, 0), *(phases if sign else [])]


def _signed(first: str, second: str) -> Row:
    """A Givens rotation, whose sense is the parity of all further wires."""
    return _pair(first, second, _Y, 0)._replace(z=-1 << len(first))


class GateKind(NamedTuple):
    wires: int | None
    """None for any number."""
    factors: list[Row]
    """In the order in which they act. Derivatives and shift rules follow from these."""
    openqasm: str = ""
    """Its name in `stdgates.inc`, if that has the same global phase, as `u2` and `u3` have not."""
    is_own_inverse: bool = False
    is_symmetric: bool = False
    """Whether the order of its wires makes no difference."""
    rate: float = 0.0
    """Only of a rotation, whose angles add up: its eigenvalues are 1 or exp(+-i rate angle)."""

    @property
    def parameters(self) -> int:
        return max((row.parameter + 1 for row in self.factors), default=0)

    @property
    def has_word(self) -> bool:
        return bool(self.factors) and self.factors[0].placement == BY_HEADER


def _reflection(wires: int | None, rows: list[Row], openqasm: str = "", **more: Any) -> GateKind:
    return GateKind(wires, rows, openqasm, is_own_inverse=True, **more)


def _rotation(wires: int | None, rows: list[Row], openqasm: str = "", **more: Any) -> GateKind:
    return GateKind(wires, rows, openqasm, rate=abs(rows[0].rate), **more)


_ECR = [_pair(c + "0", c + "1", _turn(_X, s * math.pi / 2)) for c, s in (("0", 1), ("1", -1))]

# By PennyLane's names. Saved IR has their positions, so a new gate goes after all.
GATES: dict[str, GateKind] = {
    "Identity": _reflection(None, []),
    "GlobalPhase": _rotation(0, [_shift("", rate=-1)]),
    "PauliX": _reflection(1, [_pair("0", "1", _X)], "x"),
    "PauliY": _reflection(1, [_pair("0", "1", _Y)], "y"),
    "PauliZ": _reflection(1, [_phase("1", -1)], "z"),
    "Hadamard": _reflection(1, [_pair("0", "1", _H)], "h"),
    "S": GateKind(1, [_phase("1", 1j)], "s"),
    "T": GateKind(1, [_phase("1", cmath.exp(0.25j * math.pi))], "t"),
    "SX": GateKind(1, [_pair("0", "1", ((1 + 1j) * _I + (1 - 1j) * _X) / 2)], "sx"),
    "RX": _rotation(1, [_pair("0", "1", _X, 0)], "rx"),
    "RY": _rotation(1, [_pair("0", "1", _Y, 0)], "ry"),
    "RZ": _rotation(1, [_about_z("Z")], "rz"),
    "PhaseShift": _rotation(1, [_shift("1")], "p"),
    "U2": GateKind(1, [_shift("1", 1), _pair("0", "1", _turn(_Y, math.pi / 2)), _shift("1", 0)]),
    "Rot": GateKind(1, _euler("")),
    "U3": GateKind(1, [_shift("1", 2), _pair("0", "1", _Y, 0), _shift("1", 1)]),
    "CNOT": _reflection(2, [_pair("10", "11", _X)], "cx"),
    "CY": _reflection(2, [_pair("10", "11", _Y)], "cy"),
    "CZ": _reflection(2, [_phase("11", -1)], "cz", is_symmetric=True),
    "CH": _reflection(2, [_pair("10", "11", _H)], "ch"),
    "SWAP": _reflection(2, [_pair("01", "10", _X)], "swap", is_symmetric=True),
    "ISWAP": GateKind(2, [_pair("01", "10", 1j * _X)], is_symmetric=True),
    "SISWAP": GateKind(2, [_pair("01", "10", _turn(_X, -math.pi / 2))], is_symmetric=True),
    "ECR": _reflection(2, [*_ECR, _pair("0.", "1.", _X)]),
    "CRX": _rotation(2, [_pair("10", "11", _X, 0)], "crx"),
    "CRY": _rotation(2, [_pair("10", "11", _Y, 0)], "cry"),
    "CRZ": _rotation(2, [_about_z("1Z")], "crz"),
    "ControlledPhaseShift": _rotation(2, [_shift("11")], "cp", is_symmetric=True),
    "IsingXX": _rotation(2, [_about("XX")], is_symmetric=True),
    "IsingYY": _rotation(2, [_about("YY")], is_symmetric=True),
    "IsingZZ": _rotation(2, [_about_z("ZZ")], is_symmetric=True),
    "IsingXY": _rotation(2, [_pair("01", "10", -_X, 0)], is_symmetric=True),
    "PSWAP": GateKind(2, [_pair("01", "10", _X), _shift("01"), _shift("10")]),
    "SingleExcitation": _rotation(2, _excitation("01", "10")),
    "SingleExcitationPlus": _rotation(2, _excitation("01", "10", 1)),
    "SingleExcitationMinus": _rotation(2, _excitation("01", "10", -1)),
    "CRot": GateKind(2, _euler("1")),
    "CSWAP": _reflection(3, [_pair("101", "110", _X)], "cswap"),
    "Toffoli": _reflection(3, [_pair("110", "111", _X)], "ccx"),
    "CCZ": _reflection(3, [_phase("111", -1)], is_symmetric=True),
    "DoubleExcitation": _rotation(4, _excitation("0011", "1100")),
    "DoubleExcitationPlus": _rotation(4, _excitation("0011", "1100", 1)),
    "DoubleExcitationMinus": _rotation(4, _excitation("0011", "1100", -1)),
    "MultiRZ": _rotation(None, [_about("")._replace(placement=BY_PARITY)], is_symmetric=True),
    "PauliRot": _rotation(None, [_about("")._replace(placement=BY_HEADER)]),
}
OPERATORS = list(GATES)
"""The gates that are PennyLane's operators. Only templates and passes make the others."""
GATES |= {
    "SignedSingleExcitation": _rotation(None, [_signed("10", "01")]),
    "SignedDoubleExcitation": _rotation(None, [_signed("0011", "1100")]),
    "ReflectionAboutMean": _reflection(None, [Row(_X, placement=BY_MEAN, x=-1)]),
    "MS": GATES["IsingXX"],
}
NAMES = list(GATES)
"""By the code that a header has."""

CHANNEL_NAMES = [
    *("AmplitudeDamping", "GeneralizedAmplitudeDamping", "PhaseDamping", "DepolarizingChannel"),
    *("BitFlip", "PhaseFlip", "ResetError", "PauliError", "ThermalRelaxationError"),
    *("QubitChannel", "QubitDensityMatrix"),
]
"""By the code under which a trace lists them."""

# A rotation about a Pauli word is one of these: by its count of Y's modulo 4 if it flips a qubit,
# the fifth if it does not, and the last if it is the identity.
WORD_ROTATIONS = [Row(-1j * generator, 0, 0.5) for generator in (_X, _Y, -_X, -_Y, _Z, _I)]
DIAGONAL_WORD, EMPTY_WORD = 4, 5


def matrix_of(name: str, parameters: Sequence[float]) -> np.ndarray:
    """That of a gate with a fixed number of wires, of which the first is the most significant."""
    wires = GATES[name].wires or 0
    total = np.eye(2**wires, dtype=complex)
    for row in GATES[name].factors:
        angle = 0 if row.parameter == FIXED else row.rate * parameters[row.parameter]
        generator, factor = row.matrix, np.eye(2**wires, dtype=complex)
        if row.placement == BY_WORD:
            letters = [PAULI_MATRICES[x] for x in decode_word(row.x, row.z, wires)]
            factor = math.cos(angle) * factor - 1j * math.sin(angle) * functools.reduce(
                np.kron, letters[::-1]
            )
        block = (
            generator
            if row.parameter == FIXED
            else math.cos(angle) * _I + math.sin(angle) * generator
        )
        for i in range(2**wires if row.placement == BY_PATTERN else 0):
            if i & row.mask == row.value:
                pair, odd = [i, i ^ row.x], (i & row.z).bit_count() % 2
                factor[np.ix_(pair, pair)] = block if row.x else block[odd, odd]
        total = factor @ total
    order = [int(f"{i:0{wires}b}"[::-1], 2) for i in range(2**wires)]
    return total[np.ix_(order, order)]


def encode(
    name: str,
    *,
    wires: int,
    controls: Sequence[bool] = (),
    adjoint: bool = False,
    word: str = "",
    constant: bool = False,
    site: int = -1,
) -> list[int]:
    """The header of one gate, as the back ends read it."""
    values = sum(bool(value) << k for k, value in enumerate(controls))
    x, z = encode_word(word)
    return [NAMES.index(name), wires, len(controls), values, adjoint + 2 * constant, x, z, site]


def decode(header: Sequence[int]) -> tuple[tuple[bool, ...], bool, str]:
    """The `controls`, `adjoint` and `word` of a gate's header."""
    code, wires, controls, values, flags, x, z, _ = header
    word = decode_word(x, z, wires if GATES[NAMES[code]].has_word else 0)
    return tuple(bool(values >> k & 1) for k in range(controls)), bool(flags & 1), word
