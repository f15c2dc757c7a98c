"""Observables as sums of Pauli words, as far as they are such."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from pennylane.ops import LinearCombination, SProd, Sum

from qjit_frontend.source import refusal

Word = dict[Any, str]
"""The letter X, Y or Z on each wire that has one."""


@dataclass(eq=False)
class PauliSum:
    words: list[Word]
    coefficients: Any
    """An array, which may be traced, and may be complex."""


def stacked(values: Sequence[Any]) -> Any:
    """Numbers and vectors in one vector, which is concrete if they all are."""
    if not any(isinstance(value, Tracer) for value in values):
        return np.hstack([np.zeros(0), *values])
    if all(np.ndim(value) == 0 for value in values):
        return jnp.asarray(values)
    return jnp.hstack(values)


def pauli_terms(op: Any) -> PauliSum | None:
    sentence = op.pauli_rep
    if sentence is None:
        return None
    if isinstance(op, LinearCombination) and isinstance(weights := op.coeffs, Tracer):
        # The sentence has a few equations for each coefficient; here one gather does for all.
        parts = [term.pauli_rep for term in op.ops]
        factors = stacked([factor for part in parts for factor in part.values()])
        if len(factors) == len(sentence):
            owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
            chosen = weights if len(owners) == len(parts) else weights[owners]
            return PauliSum([dict(word) for part in parts for word in part], chosen * factors)
    return PauliSum([dict(word) for word in sentence], stacked(list(sentence.values())))


@dataclass(eq=False)
class Observable:
    """The real part of `paulis`, plus the `others`, each with its coefficient."""

    paulis: PauliSum
    others: list[tuple[Any, Any]]

    @property
    def is_word(self) -> bool:
        return len(self.paulis.words) == 1 and not self.others


def split_observable(op: Any) -> Observable:
    words, coefficients, others = [], [], []

    def visit(term: Any, scale: Any) -> None:
        if term.batch_size is not None:
            raise refusal(f"The observable {term.name} cannot broadcast; use vmap on the QNode")
        if paulis := pauli_terms(term):
            words.extend(paulis.words)
            coefficients.append(paulis.coefficients if term is op else scale * paulis.coefficients)
        elif isinstance(term, Sum):
            for operand in term.operands:
                visit(operand, scale)
        elif isinstance(term, SProd):
            visit(term.base, scale * term.scalar)
        else:
            others.append((scale, term))

    visit(op, 1.0)
    joined = coefficients[0] if len(coefficients) == 1 else stacked(coefficients)
    return Observable(PauliSum(words, joined.real), others)
