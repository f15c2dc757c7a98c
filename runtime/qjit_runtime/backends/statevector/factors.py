"""The factors of every gate, as tables that kernels read."""

from typing import Any

import numpy as np

from qjit_runtime.backends.statevector.algebra import MATRIX_SIZE
from qjit_runtime.backends.statevector.records import CROSS, FLIPS, PHASES, REAL
from qjit_runtime.gates import FIXED, GATES, WORD_ROTATIONS, Row
from qjit_runtime.kernel import Ptr, Struct, embedded
from qjit_runtime.kernel import intrinsics as k


class Factor(Struct):
    """A `Row` as kernels read it. Its masks are over the gate's wires."""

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


def _form(row: Row) -> int:
    matrix, off_diagonal = row.matrix.astype(complex), ~np.eye(2, dtype=bool)
    real = not matrix.imag.any()
    cross = not (matrix.real[off_diagonal].any() or matrix.imag[~off_diagonal].any())
    phases, flips = not matrix[off_diagonal].any(), not matrix[~off_diagonal].any()
    return (
        REAL * real | CROSS * cross | PHASES * phases | FLIPS * (flips and row.parameter == FIXED)
    )


def _factor_table(rows: list[Row]) -> Any:
    words = []
    for row in rows:
        columns = row.matrix.astype(complex).ravel(order="F")
        numbers = np.array([*columns.real, *columns.imag, row.rate]) + 0.0
        words += [*numbers.view(np.int64).tolist(), _form(row), row.parameter, *row[3:]]
    return k.cast(Ptr[Factor], k.table(words))


def factors() -> Ptr[Factor]:
    return _factor_table([row for gate in GATES.values() for row in gate.factors])


def word_factors() -> Ptr[Factor]:
    return _factor_table(WORD_ROTATIONS)


def recipes() -> Ptr[Recipe]:
    """For each gate's code, its range of `factors()`."""
    words, first = [], 0
    for gate in GATES.values():
        words += [first, first := first + len(gate.factors), gate.parameters]
    return k.cast(Ptr[Recipe], k.table(words))
