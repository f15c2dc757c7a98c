"""The simulator's measurements, as JAX functions. `shots` is 0 for exact values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax.core import ShapedArray, Tracer
from pennylane.ops.qubit.observables import StateVectorProjector
from pennylane.queuing import QueuingManager

from qjit_frontend.quantum import primitives
from qjit_frontend.quantum.operators.observables import Word
from qjit_frontend.quantum.primitives import (
    End,
    Entry,
    Start,
    Width,
    as_array,
    instruction,
    positions,
)
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.dimensions import as_value, is_dynamic
from qjit_frontend.tracing.sizes import as_size
from qjit_frontend.tracing.source import refusal
from qjit_passes.ir.attributes import Line
from qjit_passes.ops import Quantum
from qjit_runtime.backends.interface import WIRES_IN_A_WORD
from qjit_runtime.process import memory_limit
from qjit_runtime.sizes import readable


def size_of_result(wires: int, what: str, line: Line | None) -> int:
    if 8 * 2**wires > memory_limit():
        needed, most = readable(8 * 2**wires), readable(memory_limit())
        message = (
            f"{what} has 2^{wires} elements, so it needs {needed} or more, and there are {most}"
        )
        raise refusal(message, MemoryError, line)
    return 2**wires


def pauli_masks(words: Sequence[Word]) -> tuple[list[Any], list[tuple[int, int]]]:
    """The wires of some words, and each word's X and Z masks, in which bit k is wire k.

    Letters on one qubit multiply in the order of their bits, so a run-time wire may need several.
    """
    wires: list[Any] = []
    bits: dict[Any, int] = {}
    masks = []
    for word in words:
        x = z = 0
        is_ordered = len(set(word.values())) > 1 and any(isinstance(w, Tracer) for w in word)
        for wire, letter in word.items():
            if wire not in bits or (is_ordered and bits[wire] < x | z):
                bits[wire] = 1 << len(wires)
                wires.append(wire)
            x |= bits[wire] * (letter != "Z")
            z |= bits[wire] * (letter != "X")
        masks.append((x, z))
    return wires, masks


def paulis(words: Sequence[Word], shots: Any, line: Line | None, is_wide: bool = False) -> Any:
    """Only a back end that `is_wide` takes more wires than a mask holds."""
    wires, pairs = pauli_masks(words)
    if len(wires) > WIRES_IN_A_WORD and not is_wide:  # many run-time wires
        if len(words) == 1:
            raise refusal("expval is on more qubits than any memory can hold", MemoryError, line)
        halves = words[: len(words) // 2], words[len(words) // 2 :]
        return jnp.concatenate([paulis(half, shots, line) for half in halves])
    masks = np.zeros((len(words), max(-(-len(wires) // WIRES_IN_A_WORD), 1), 2), np.int64)
    for row, pair in zip(masks, pairs, strict=True):
        for side, mask in enumerate(pair):
            while mask:
                part = (mask.bit_length() - 1) // WIRES_IN_A_WORD
                row[part, side], mask = divmod(mask, 1 << part * WIRES_IN_A_WORD)
    places, result = (
        positions(wires, "The observable", line),
        ShapedArray((len(words),), np.float64),
    )
    rows = masks.reshape(len(words), 2 * masks.shape[1])
    return instruction(Quantum.PAULIS, places, rows, shots, result=result, line=line)


def probs(wires: Sequence[Any], shots: Any, line: Line | None) -> Any:
    result = ShapedArray((size_of_result(len(wires), "probs", line),), np.float64)
    return instruction(
        Quantum.PROBS, positions(wires, "probs", line), shots, result=result, line=line
    )


def _all_wires(width: Width, is_reversed: bool = False) -> Any:
    wires = jnp.arange(width.qubits)
    return as_value(width.qubits) - 1 - wires if is_reversed else wires


def all_probs(width: Width, shots: Any, line: Line | None, is_reversed: bool = False) -> Any:
    """If it `is_reversed`, wire k is bit k of an outcome, whatever the width."""
    wires, result = _all_wires(width, is_reversed), ShapedArray((width.outcomes,), np.float64)
    return instruction(Quantum.PROBS, wires, shots, result=result, line=line)


def all_amplitudes(width: Width) -> Any:
    return primitives.state_p.bind(results=(ShapedArray((width.outcomes,), np.complex128),))[0]


def density_matrix(wires: Sequence[Any], line: Line | None) -> Any:
    size_of_result(2 * len(wires), "density_matrix", line)
    result = ShapedArray((2 ** len(wires),) * 2, np.complex128)
    places = positions(wires, "density_matrix", line)
    return instruction(Quantum.DENSITY_MATRIX, places, result=result, line=line)


def state(qubits: int, line: Line | None) -> Any:
    result = ShapedArray((size_of_result(qubits, "state", line),), np.complex128)
    return primitives.state_p.bind(results=(result,))[0]


def sample(
    wires: Sequence[Any] | Width, shots: Any, most: Any, line: Line | None, **attributes: Any
) -> Any:
    """`most` outcomes, of which the first `shots` are defined. A wide one is a row of words.

    For a `Width`, wire k is bit k.
    """
    row = (-(-len(wires) // WIRES_IN_A_WORD),) if len(wires) > WIRES_IN_A_WORD else ()
    result = ShapedArray((as_size(most), *row), np.int64)
    is_all = isinstance(wires, Width)
    places = _all_wires(wires, True) if is_all else positions(wires, "sample", line)  # type: ignore[arg-type]
    length = [as_value(result.shape[0])] if is_dynamic(result) else []
    return instruction(
        Quantum.SAMPLE, places, shots, *length, result=result, line=line, **attributes
    )


def bits_of(outcomes: Any, shifts: Sequence[int], is_wide: bool) -> Any:
    """Along a new last axis, those that are so far from the lowest of each outcome."""
    words, places = np.divmod(np.array(shifts, int), WIRES_IN_A_WORD)
    return ((outcomes[..., words] if is_wide else outcomes[..., None]) >> places) & 1


@contextmanager
def rotated(ops: Sequence[Any], line: Line | None) -> Iterator[None]:
    """Applies operators for the measurements inside, and then takes them back."""
    primitives.apply([Entry(op, line) for op in ops])
    yield
    if ops:
        primitives.apply([Entry(item, line) for item in (Start(), *ops, End(controlled=False))])


@QueuingManager.stop_recording()
def eigenbasis(op: Any) -> tuple[list[Any], Any]:
    """Operators that diagonalise an observable, and its eigenvalue for each outcome after them."""
    numbers = [x for x in tracers_in(op) if jnp.issubdtype(x.dtype, jnp.inexact)]
    if isinstance(op, qml.ops.SProd):
        rotation, values = eigenbasis(op.base)
        return rotation, as_array(qml.math.real(op.scalar), np.float64) * values
    if op.has_diagonalizing_gates and not numbers:
        return op.diagonalizing_gates(), np.real(op.eigvals()).astype(float)
    # `probs(op=...)` shows the order of the outcomes, so these two keep to PennyLane's.
    if isinstance(op, StateVectorProjector):
        return op.diagonalizing_gates(), np.eye(1, 2 ** len(op.wires))[0]
    if isinstance(op, qml.ops.Prod | qml.ops.Sum) and len(op.overlapping_ops) > 1:
        return _eigenbasis_by_parts(op)
    matrix = as_array(op.matrix() if op.has_matrix else op.sparse_matrix(), np.complex128)
    values, vectors = (jnp if isinstance(matrix, Tracer) else np).linalg.eigh(matrix)
    return [qml.QubitUnitary(vectors.conj().T, op.wires)], values


def _eigenbasis_by_parts(op: Any) -> tuple[list[Any], Any]:
    """For a sum or a product whose parts are on different wires."""
    join, fold = (qml.prod, jnp.prod) if isinstance(op, qml.ops.Prod) else (qml.sum, jnp.sum)
    rotations, spectra = [], []
    for group in op.overlapping_ops:
        part = join(*group) if len(group) > 1 else group[0]
        rotation, values = eigenbasis(part)
        rotations += rotation
        spectra.append(qml.math.expand_vector(values, part.wires, op.wires))
    return rotations, fold(jnp.stack(spectra), axis=0)
