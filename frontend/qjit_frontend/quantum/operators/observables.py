"""Observables as sums of Pauli words, as far as they are such."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from pennylane import pauli_decompose
from pennylane.ops import SProd, Sum
from pennylane.queuing import QueuingManager

from qjit_frontend.quantum.fast_indexing import gathered
from qjit_frontend.quantum.operators.coincidence import count_cases
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.source import refusal
from qjit_runtime.gates import WIDEST_MASK, encode_word

Word = dict[Any, str]
"""The letter X, Y or Z on each wire that has one."""

_WIDEST_DECOMPOSED = 4


@dataclass(eq=False)
class PauliSum:
    words: list[Word]
    coefficients: Any
    """An array, which may be traced, and may be complex."""


def _terms(op: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Triples of a word, a scalar and a constant factor, in the order of the operator's terms.

    `pauli_rep` has their products, each made with equations that could not be vectorised.
    """
    if isinstance(op, Sum):
        for operand in op.operands:
            yield from _terms(operand)
    elif isinstance(op, SProd) and not tracers_in(list(op.base.pauli_rep.values())):
        yield from ((word, op.scalar, factor) for word, factor in op.base.pauli_rep.items())
    else:
        yield from ((word, scalar, 1.0) for word, scalar in op.pauli_rep.items())


def pauli_sums(ops: Sequence[Any]) -> PauliSum:
    """The terms of operators that have a `pauli_rep`, one after another and none merged."""
    rows = [row for op in ops for row in _terms(op)]
    if not rows:
        return PauliSum([], np.zeros(0))
    words, scalars, factors = zip(*rows, strict=True)
    coefficients = gathered(scalars)
    if coefficients.dtype != np.float64 or any(factor != 1 for factor in factors):
        coefficients = coefficients * np.array(factors) * np.float64(1)
    return PauliSum([*map(dict, words)], coefficients)


def pauli_terms(op: Any) -> PauliSum | None:
    """An operator's `pauli_rep`, in which each word occurs once."""
    sentence = op.pauli_rep
    if sentence is None:
        return None
    words, values = [*map(dict, sentence)], list(sentence.values())
    if not any(isinstance(value, Tracer) for value in values):
        return PauliSum(words, np.array(values) * np.float64(1))
    terms = pauli_sums([op])
    if len(terms.words) == len(words):
        return terms
    place = {word: k for k, word in enumerate(sentence)}
    places = np.array([place[word] for word, _, _ in _terms(op)])
    zeros = jnp.zeros(len(words), terms.coefficients.dtype)
    return PauliSum(words, zeros.at[places].add(terms.coefficients))


@dataclass(eq=False)
class Observable:
    """The real part of `paulis`, plus the `others`, each with its coefficient."""

    paulis: PauliSum
    others: list[tuple[Any, Any]]

    @property
    def is_word(self) -> bool:
        return len(self.paulis.words) == 1 and not self.others


def _has_imaginary_factor(op: Any) -> bool:
    if not any(isinstance(wire, Tracer) for wire in op.wires):
        return False
    if isinstance(op, SProd) and np.iscomplexobj(op.scalar):
        return isinstance(op.scalar, Tracer) or bool(np.any(np.imag(op.scalar)))
    if isinstance(op, Sum):
        return any(map(_has_imaginary_factor, op.operands))
    return any(np.iscomplexobj(value) for value in (op.pauli_rep or {}).values())


def split_observable(op: Any) -> Observable:
    words, coefficients, others = [], [], []

    def visit(term: Any, scale: Any) -> None:
        if term.batch_size is not None:
            raise refusal(f"The observable {term.name} cannot broadcast; use vmap on the QNode")
        # Two letters on one wire have an imaginary expectation value, which that makes real.
        is_by_cases = _has_imaginary_factor(term) and count_cases(term) > 1
        if not is_by_cases and (paulis := pauli_terms(term)):
            words.extend(paulis.words)
            coefficients.append(paulis.coefficients if term is op else scale * paulis.coefficients)
        elif isinstance(term, Sum):
            for operand in term.operands:
                visit(operand, scale)
        elif isinstance(term, SProd) and not is_by_cases:
            visit(term.base, scale * term.scalar)
        else:
            others.append((scale, term))

    visit(op, 1.0)
    numbers = jnp if tracers_in(coefficients) else np
    joined = (
        coefficients[0] if len(coefficients) == 1 else numbers.hstack([np.zeros(0), *coefficients])
    )
    return Observable(PauliSum(words, joined.real), others)


def word_masks(words: Sequence[Word]) -> tuple[list[Any], np.ndarray]:
    """The wires of some words, and each word's X and Z masks, in which bit k is wire k."""
    wires = [*dict.fromkeys(wire for word in words for wire in word)]
    if len(wires) > WIDEST_MASK:
        raise refusal(
            f"No memory can hold the state of the {len(wires)} wires that are evolved together",
            MemoryError,
        )
    masks = [encode_word("".join(word.get(wire, "I") for wire in wires)) for word in words]
    return wires, np.array(masks, np.int64).reshape(-1, 2)


def as_pauli_sum(op: Any) -> PauliSum | None:
    """Also of an operator that is made of small matrices, such as projectors."""
    if op.pauli_rep is not None or tracers_in(op.wires):
        return pauli_terms(op)
    if isinstance(op, SProd):
        base = as_pauli_sum(op.base)
        return base and PauliSum(base.words, op.scalar * base.coefficients)
    if isinstance(op, Sum):
        parts = [part for part in map(as_pauli_sum, op.operands) if part]
        numbers = jnp if tracers_in([part.coefficients for part in parts]) else np
        if len(parts) < len(op.operands):
            return None
        words = [word for part in parts for word in part.words]
        return PauliSum(words, numbers.concatenate([part.coefficients for part in parts]))
    if len(op.wires) > _WIDEST_DECOMPOSED or not op.has_matrix or tracers_in(op.data):
        return None
    with QueuingManager.stop_recording():
        sentence = pauli_decompose(
            op.matrix(), wire_order=op.wires, pauli=True, check_hermitian=False
        )
    return PauliSum([*map(dict, sentence)], np.real_if_close([*sentence.values()]))
