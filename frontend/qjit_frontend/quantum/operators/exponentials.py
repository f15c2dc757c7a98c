"""The exponential of an operator: rotations about Pauli words where it can be, else a series
on the state, or for few wires a matrix."""

from typing import Any

import numpy as np
import pennylane as qml
from jax.core import Tracer
from pennylane.ops.op_math import Exp

from qjit_frontend.compat.jax import constant_of, maker_of, operands_of
from qjit_frontend.quantum.operators.coincidence import count_cases, has_too_many_cases
from qjit_frontend.quantum.operators.expansion import WIDEST_MATRIX, Expander, expands
from qjit_frontend.quantum.operators.observables import Word, as_pauli_sum, pauli_terms
from qjit_frontend.quantum.primitives import TARGET, Method, Start, as_array
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_passes.circuit.gates import gather_parity
from qjit_runtime.gates import WIDEST_MASK

_WIDEST_AS_MATRIX = 3
_KEEPS_THE_AXIS = ("convert_element_type", "neg", "add", "sub", "broadcast_in_dim", "closure")


def can_evolve() -> bool:
    """Whether the back end applies the exponential of a Pauli sum by itself."""
    target = TARGET.get()
    return target.method not in (Method.MPS, Method.STABILISER) and not target.is_split


def rotate(out: Expander, word: Word, angle: Any) -> None:
    """exp(-i angle/2 word)."""
    letters = "".join(word.values())
    if not letters:
        out.gate("GlobalPhase", (), angle / 2)
    elif len(letters) == 1:
        out.gate(f"R{letters}", word, angle)
    elif len(letters) > WIDEST_MASK:
        out.apply(qml.PauliRot(angle, letters, list(word)))
    else:
        out.gate("PauliRot", word, angle, word=letters)


def _stretch(out: Expander, word: Word, exponent: Any, what: str) -> None:
    """exp(exponent word), which is not unitary. The word's parity is gathered on its last wire."""
    *_, last = word
    gather = gather_parity(word)
    out.apply(*gather)
    out.matrix(qml.math.exp(exponent * np.array([1, -1])), [last], what, diagonal=True)
    with out.inside(Start()):
        out.apply(*gather)


def quarter_turns(value: Any) -> int | None:
    """0 for what is real however it is computed, 1 for what is imaginary, and else None."""
    if not np.iscomplexobj(value):
        return 0
    if not isinstance(value, Tracer):
        return 1 if not np.any(np.real(value)) else None if np.any(np.imag(value)) else 0
    maker = maker_of(value)
    name = maker.primitive.name if maker else "closure"
    operands = [constant_of(x) for x in operands_of(value)]
    if name not in ("mul", "div", *_KEEPS_THE_AXIS) or not operands:
        return None
    turns = [*map(quarter_turns, operands)]
    if None in turns or (name in _KEEPS_THE_AXIS and len(set(turns)) > 1):
        return None
    return turns[0] if name in _KEEPS_THE_AXIS else turns.count(1) % 2


def _is_unitary(op: Any, weights: Any, exponents: Any) -> bool:
    """For all values of what is traced, so that there is no other derivative either."""
    if not isinstance(exponents, Tracer):
        return not np.any(abs(exponents.real) > 1e-9)
    if isinstance(op, qml.ops.Evolution) and not np.iscomplexobj(op.param):
        return not np.iscomplexobj(weights)
    turns = quarter_turns(op.coeff) or getattr(op, "quarter_turns", None)
    return {turns, quarter_turns(weights)} == {0, 1}


def _commute(words: list[Word]) -> bool:
    if len(words) > 1 and tracers_in(words):
        return len({letter for word in words for letter in word.values()}) == 1
    return all(
        sum(first.get(wire, letter) != letter for wire, letter in second.items()) % 2 == 0
        for i, first in enumerate(words)
        for second in words[:i]
    )


@expands(Exp)
def _exponential(out: Expander, op: Any) -> None:
    terms = pauli_terms(op.base)
    is_commuting = terms is not None and _commute(terms.words)
    if count_cases(op) > 1 and not (is_commuting and has_too_many_cases(op)):
        out.by_cases(op)
        return
    coefficient = out.unbatched(as_array(op.coeff, np.complex128), 0, op.name)
    if terms is not None and is_commuting:
        exponents = coefficient * terms.coefficients
        if _is_unitary(op, terms.coefficients, exponents):
            for word, angle in zip(terms.words, -2 * exponents.imag, strict=True):
                rotate(out, word, angle)
            return
        if len(op.wires) > 2:  # else its matrix is cheap
            for word, exponent in zip(terms.words, exponents, strict=True):
                if word:
                    _stretch(out, word, exponent, op.name)
                else:
                    factors = qml.math.exp(exponent) * np.ones(2)
                    out.matrix(factors, op.wires[:1], op.name, diagonal=True)
            return
    if len(op.wires) > _WIDEST_AS_MATRIX and can_evolve() and (terms := as_pauli_sum(op.base)):
        exponents = coefficient * terms.coefficients
        out.evolve(exponents, terms.words, op.name, _is_unitary(op, terms.coefficients, exponents))
        return
    if len(op.wires) > WIDEST_MATRIX or not op.base.has_matrix:
        out.decompose(op)
        return
    generator = op.base.matrix(wire_order=op.wires)
    if isinstance(generator, Tracer) or not np.allclose(generator, np.conj(generator).T):
        out.matrix(qml.math.expm(coefficient * generator), op.wires, op.name)
        return
    values, vectors = np.linalg.eigh(generator)
    out.matrix(vectors.conj().T, op.wires, op.name)
    out.matrix(qml.math.exp(coefficient * values), op.wires, op.name, diagonal=True)
    out.matrix(vectors, op.wires, op.name)
