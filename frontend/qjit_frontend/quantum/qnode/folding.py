"""Unitary folding, which makes a circuit longer, and so noisier, without changing what it does."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pennylane as qml
from pennylane.operation import StatePrepBase
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform

from qjit_frontend.quantum.operators.gates import inverse_of
from qjit_frontend.quantum.qnode.transforms import FIRST_TRANSFORM
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import setting


def _inverse(op: Any) -> Any:
    if isinstance(op, qml.ops.MidMeasure | qml.ops.Conditional):
        raise refusal("A circuit with mid-circuit measurements cannot be folded")
    return inverse_of(op)


def _fold(ops: Sequence[Any], count: int) -> list[Any]:
    return [*ops, *[*map(_inverse, reversed(ops)), *ops] * count] if count else [*ops]


def _fold_each(ops: Sequence[Any], count: int) -> list[Any]:
    return [part for op in ops for part in _fold([op], count)]


FOLDINGS = {"global": _fold, "local-all": _fold_each}


def fold_gates(tape: QuantumScript, folding: str, count: int) -> tuple[Any, Callable[..., Any]]:
    start = int(bool(tape.operations) and isinstance(tape.operations[0], StatePrepBase))
    ops = tape.operations[:start] + FOLDINGS[folding](tape.operations[start:], count)
    return [tape.copy(operations=ops)], lambda results: results[0]


def folded(folding: str, count: int) -> AbstractContextManager[None]:
    """Every QNode that is called inside undoes and redoes its gates `count` times."""
    return setting(FIRST_TRANSFORM, BoundTransform(qml.transform(fold_gates), (folding, count)))
