"""Each named gate as a product of rotations and fixed 2x2 matrices. Adding a gate adds a row.

A pattern has a letter for each of the gate's wires: 0, 1, or a dot for either.
"""

import cmath
import math
from typing import Any, NamedTuple

import numpy as np

from qjit_runtime.kernel import Ptr, Struct, embedded
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.simulator.algebra import MATRIX_SIZE
from qjit_runtime.simulator.gates import GATES, encode_word
from qjit_runtime.simulator.records import CROSS, FLIPS, PHASES, REAL

MOST_WIRES = 4
FIXED = -1
BY_PATTERN, BY_WORD, BY_HEADER, BY_PARITY = range(4)

_I, _X, _Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.diag([1, -1])
_Y = np.array([[0, -1j], [1j, 0]])
_H = (_X + _Z) / math.sqrt(2)


class _Row(NamedTuple):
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


def _pair(first: str, second: str, matrix: np.ndarray, parameter: int = FIXED) -> _Row:
    """Acts between two patterns; with a parameter, as exp(-i parameter matrix / 2)."""
    if parameter != FIXED:
        matrix = -1j * matrix
    mask, value = _where(first, "01"), _where(first, "1")
    return _Row(matrix, parameter, 0.5, x=value ^ _where(second, "1"), mask=mask, value=value)


def _phase(pattern: str, factor: complex) -> _Row:
    return _Row(factor * _I, mask=_where(pattern, "01"), value=_where(pattern, "1"))


def _shift(pattern: str, parameter: int = 0, rate: float = 1.0) -> _Row:
    """Multiplies a pattern by exp(i rate parameter)."""
    return _phase(pattern, 1j)._replace(parameter=parameter, rate=rate)


def _about_z(pattern: str, parameter: int = 0) -> _Row:
    """A rotation about the Z's in a pattern."""
    masks = {
        "z": _where(pattern, "Z"),
        "mask": _where(pattern, "01"),
        "value": _where(pattern, "1"),
    }
    return _Row(-1j * _Z, parameter, 0.5, **masks)


def _about(word: str) -> _Row:
    x, z = encode_word(word)
    return _Row(-1j * _Z, 0, 0.5, BY_WORD, x, z)


def _euler(control: str) -> list[_Row]:
    about_y = _pair(control + "0", control + "1", _Y, 1)
    return [_about_z(control + "Z", 0), about_y, _about_z(control + "Z", 2)]


def _turn(pauli: np.ndarray, angle: float) -> np.ndarray:
    return math.cos(angle / 2) * _I - 1j * math.sin(angle / 2) * pauli


def _excitation(first: str, second: str, sign: int = 0) -> list[_Row]:
    """A Givens rotation, and with a sign a phase on all other states."""
    phases = [_shift("", 0, sign / 2), _shift(first, 0, -sign / 2), _shift(second, 0, -sign / 2)]
    return [_pair(first, second, _Y, 0), *(phases if sign else [])]


_FACTORS: dict[str, list[_Row]] = {
    "Identity": [],
    "GlobalPhase": [_shift("", rate=-1)],
    "PauliX": [_pair("0", "1", _X)],
    "PauliY": [_pair("0", "1", _Y)],
    "PauliZ": [_phase("1", -1)],
    "Hadamard": [_pair("0", "1", _H)],
    "S": [_phase("1", 1j)],
    "T": [_phase("1", cmath.exp(0.25j * math.pi))],
    "SX": [_pair("0", "1", ((1 + 1j) * _I + (1 - 1j) * _X) / 2)],
    "RX": [_pair("0", "1", _X, 0)],
    "RY": [_pair("0", "1", _Y, 0)],
    "RZ": [_about_z("Z")],
    "PhaseShift": [_shift("1")],
    "U2": [_shift("1", 1), _pair("0", "1", _turn(_Y, math.pi / 2)), _shift("1", 0)],
    "U3": [_shift("1", 2), _pair("0", "1", _Y, 0), _shift("1", 1)],
    "Rot": _euler(""),
    "CNOT": [_pair("10", "11", _X)],
    "CY": [_pair("10", "11", _Y)],
    "CZ": [_phase("11", -1)],
    "CH": [_pair("10", "11", _H)],
    "SWAP": [_pair("01", "10", _X)],
    "ISWAP": [_pair("01", "10", 1j * _X)],
    "SISWAP": [_pair("01", "10", _turn(_X, -math.pi / 2))],
    "ECR": [
        _pair("00", "01", _turn(_X, math.pi / 2)),
        _pair("10", "11", _turn(_X, -math.pi / 2)),
        _pair("0.", "1.", _X),
    ],
    "CRX": [_pair("10", "11", _X, 0)],
    "CRY": [_pair("10", "11", _Y, 0)],
    "CRZ": [_about_z("1Z")],
    "ControlledPhaseShift": [_shift("11")],
    "CRot": _euler("1"),
    "IsingXX": [_about("XX")],
    "IsingYY": [_about("YY")],
    "IsingZZ": [_about_z("ZZ")],
    "IsingXY": [_pair("01", "10", -_X, 0)],
    "PSWAP": [_pair("01", "10", _X), _shift("01"), _shift("10")],
    "SingleExcitation": _excitation("01", "10"),
    "SingleExcitationPlus": _excitation("01", "10", 1),
    "SingleExcitationMinus": _excitation("01", "10", -1),
    "CSWAP": [_pair("101", "110", _X)],
    "Toffoli": [_pair("110", "111", _X)],
    "CCZ": [_phase("111", -1)],
    "DoubleExcitation": _excitation("0011", "1100"),
    "DoubleExcitationPlus": _excitation("0011", "1100", 1),
    "DoubleExcitationMinus": _excitation("0011", "1100", -1),
    "MultiRZ": [_about("")._replace(placement=BY_PARITY)],
    "PauliRot": [_about("")._replace(placement=BY_HEADER)],
}
# A rotation about a Pauli word is one of these: by its count of Y's modulo 4 if it flips a qubit,
# the fifth if it does not, and the last if it is the identity.
_WORD_GENERATORS = [_X, _Y, -_X, -_Y, _Z, _I]
DIAGONAL_WORD, EMPTY_WORD = 4, 5


class Factor(Struct):
    """A `_Row` as kernels read it. Its masks are over the gate's wires."""

    rotation: Ptr[float] = embedded(MATRIX_SIZE)  # the generator, or the fixed matrix
    rate: float
    form: int
    parameter: int
    placement: int
    x: int
    z: int
    mask: int
    value: int


class Recipe(Struct):
    first: int
    stop: int
    parameters: int


def _form(row: _Row) -> int:
    matrix, off_diagonal = row.matrix.astype(complex), _X.astype(bool)
    real = not matrix.imag.any()
    cross = not (matrix.real[off_diagonal].any() or matrix.imag[~off_diagonal].any())
    phases, flips = not matrix[off_diagonal].any(), not matrix[~off_diagonal].any()
    return (
        REAL * real | CROSS * cross | PHASES * phases | FLIPS * (flips and row.parameter == FIXED)
    )


def _factor_table(rows: list[_Row]) -> Any:
    words = []
    for row in rows:
        columns = row.matrix.astype(complex).ravel(order="F")
        numbers = np.array([*columns.real, *columns.imag, row.rate]) + 0.0
        words += [*numbers.view(np.int64).tolist(), _form(row), row.parameter, *row[3:]]
    return k.cast(Ptr[Factor], k.table(words))


def factors() -> Ptr[Factor]:
    return _factor_table([row for name in GATES for row in _FACTORS[name]])


def word_factors() -> Ptr[Factor]:
    return _factor_table([_Row(-1j * generator, 0, 0.5) for generator in _WORD_GENERATORS])


def recipes() -> Ptr[Recipe]:
    """For each gate's code, its range of `factors()`."""
    words, first = [], 0
    for name, gate in GATES.items():
        words += [first, first := first + len(_FACTORS[name]), gate.parameters]
    return k.cast(Ptr[Recipe], k.table(words))
