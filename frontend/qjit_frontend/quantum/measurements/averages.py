"""Measurements that are functions of averages.

Each is taken in two steps. Its *moment* is linear in the density matrix, so the moments of the
branches of a circuit with mid-circuit measurements add up. `finish` makes the result of their sum.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax import lax
from jax.core import Tracer
from pennylane.ops.qubit.observables import BasisStateProjector, StateVectorProjector
from pennylane.wires import Wires

from qjit_frontend.quantum.measurements import readout
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.operators.coincidence import by_cases, count_cases, with_comparable_wires
from qjit_frontend.quantum.operators.observables import (
    Observable,
    PauliSum,
    Word,
    pauli_terms,
    split_observable,
)
from qjit_frontend.quantum.primitives import Method, Settings, as_array
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.source import refusal
from qjit_passes.ir.attributes import Line
from qjit_runtime.backends.interface import WIDE

# A wider observable is applied to the state, unless shifted circuits must give its derivative.
_WIDEST_DENSE = {"adjoint": 5, "parameter-shift": 11, "finite-diff": 5}
_WIDEST_EIGENBASIS = 10
LONGEST_SQUARED = 64
SPECTRAL = ("purity", "vn_entropy", "mutual_info")
"""Their moment is the density matrices of the sets of wires in the option `parts`, in a row."""
_THIRD_LETTER = {frozenset("XY"): "Z", frozenset("YZ"): "X", frozenset("XZ"): "Y"}


def _squared(paulis: PauliSum) -> PauliSum:
    """The square of a real sum, in which the pairs of words that anticommute cancel."""
    words, pairs, factors = [], [], []
    for i, first in enumerate(paulis.words):
        for j, second in enumerate(paulis.words[: i + 1]):
            word, phase = first | second, 1 + 0j
            for wire in first.keys() & second.keys():
                letters = first[wire] + second[wire]
                if letters[0] == letters[1]:
                    del word[wire]
                else:
                    word[wire] = _THIRD_LETTER[frozenset(letters)]
                    phase *= 1j if letters in "XYZX" else -1j
            if phase.real:
                words.append(word)
                pairs.append((i, j))
                factors.append(phase.real * (1 if i == j else 2))
    left, right = np.array(pairs).T
    return PauliSum(
        words, paulis.coefficients[left] * paulis.coefficients[right] * np.array(factors)
    )


class Moments:
    """Takes the moments of requests from the register, with one call for all their Pauli words."""

    def __init__(self, settings: Settings, shots: Any, has_shots: bool, norm: Any) -> None:
        self.settings, self.shots, self.has_shots, self.norm = settings, shots, has_shots, norm
        self._words: list[Word] = []
        self._values: Any = None
        self._state: Any = None
        target = settings.target
        self._has_amplitudes = target.method in (Method.STATE_VECTOR, Method.TRAJECTORIES) and not (
            target.has_cones or settings.width
        )

    def take(self, requests: Sequence[Request]) -> list[Any]:
        pending = [self._start(request) for request in requests]
        if self._words:
            self._values = readout.paulis(
                self._words, self.shots, requests[0].line, self.settings.backend in WIDE
            )
        return [moment() if callable(moment) else moment for moment in pending]

    def _start(self, request: Request) -> Any:
        """A moment, or a function that gives it once the Pauli words have been measured."""
        kind, line, observable = request.kind, request.line, request.observable
        if request.value is not None:
            return statistic(kind, request.value) * self.norm
        if (width := self.settings.width) and request.is_of_all_wires:
            is_state = kind == "state"
            return (
                readout.all_amplitudes(width)
                if is_state
                else readout.all_probs(width, self.shots, line)
            )
        if kind == "state" and tuple(request.wires) == self.settings.labels:
            return self._amplitudes(line)
        if kind == "state":
            ordered = qml.measurements.StateMP(Wires(request.wires))
            return ordered.process_state(self._amplitudes(line), Wires(self.settings.labels))
        if kind in SPECTRAL:
            return jnp.concatenate([_flat_density(part, line) for part in request.options["parts"]])
        if kind == "density_matrix":
            return readout.density_matrix(request.wires, line)
        if observable is None:
            chances = readout.probs(request.wires, self.shots, line)
            return (
                chances if kind == "probs" else weighted(kind, request.options["eigvals"], chances)
            )
        if kind == "expval":
            return self._expectation(observable, line)
        letters = {letter for word in observable.paulis.words for letter in word.values()}
        if (
            kind == "var"
            and (observable.others or len(letters) > 1)
            and count_cases(request.operator) > 1
        ):
            return by_cases(request.operator, partial(self._apart, kind, line), line)
        has_eigenbasis = len(request.wires) <= _WIDEST_EIGENBASIS and not tracers_in(request.wires)
        if kind == "var" and not (self.has_shots and has_eigenbasis):
            is_short = (
                len(observable.paulis.words) <= LONGEST_SQUARED or self.settings.backend in WIDE
            )
            if is_short and not observable.others:
                sums = [self._sum(observable.paulis), self._sum(_squared(observable.paulis))]
                return lambda: jnp.stack([total() for total in sums])
            if not self.has_shots:
                return self._powers(request.operator, line, second=True)
        return self._in_eigenbasis(kind, request.operator, line)

    def _apart(self, kind: str, line: Line | None, op: Any) -> Any:
        """The moment of an observable, from readouts of its own."""
        request = Request(kind, line, op.wires.labels, split_observable(op), op)
        return Moments(self.settings, self.shots, self.has_shots, self.norm).take([request])[0]

    def _sum(self, paulis: PauliSum) -> Callable[[], Any]:
        start, coefficients = len(self._words), paulis.coefficients
        self._words += paulis.words

        def total() -> Any:
            if not paulis.words:
                return np.float64(0)
            values = lax.slice(self._values, [start], [start + len(paulis.words)])
            if isinstance(coefficients, Tracer) or np.any(coefficients != 1):
                values = lax.mul(values, as_array(coefficients, np.float64))
            return lax.reshape(values, ()) if values.size == 1 else lax.reduce_sum(values, [0])

        return total

    def _expectation(self, observable: Observable, line: Line | None) -> Callable[[], Any]:
        paulis = self._sum(observable.paulis)
        others = [qml.math.real(scale * self._other(op, line)) for scale, op in observable.others]
        return lambda: reduce(jnp.add, others, paulis())

    def _other(self, op: Any, line: Line | None) -> Any:
        if count_cases(op) > 1:
            return by_cases(op, partial(self._apart, "expval", line), line)
        if isinstance(op, BasisStateProjector):
            return readout.probs(op.wires, self.shots, line)[outcome_of(op.data[0])]
        if self.has_shots:
            return self._in_eigenbasis("expval", op, line)
        return self._powers(op, line, second=False)

    def _in_eigenbasis(self, kind: str, op: Any, line: Line | None) -> Any:
        rotation, values = readout.eigenbasis(with_comparable_wires(op, line))
        with readout.rotated(rotation, line):
            chances = readout.probs(op.wires, self.shots, line)
        return chances if kind == "probs" else weighted(kind, values, chances)

    def _powers(self, op: Any, line: Line | None, second: bool) -> Any:
        """The expectation value of any observable; with `second`, also that of its square."""
        is_placed = not tracers_in(op.wires)
        if (
            is_placed
            and self._has_amplitudes
            and len(op.wires) > _WIDEST_DENSE[self.settings.method]
        ):
            state = self._amplitudes(line)
            image = self._applied(op, state, line)
            moments = [jnp.sum(bra.conj() * image).real for bra in (state, image)[: 1 + second]]
        else:
            matrix = _matrix(op)
            rho = readout.density_matrix(op.wires, line)
            matrices = [matrix, matrix @ matrix] if second else [matrix]
            moments = [jnp.sum(m.T * rho).real for m in matrices]
        return jnp.stack(moments) if second else moments[0]

    def _amplitudes(self, line: Line | None) -> Any:
        if self._state is None:
            self._state = readout.state(len(self.settings.labels), line)
        return self._state

    def _applied(self, op: Any, state: Any, line: Line | None) -> Any:
        """An operator times a state vector, without the matrix of the whole operator."""
        labels = self.settings.labels
        if missing := [wire for wire in op.wires if wire not in labels]:
            message = f"The observable acts on wire {missing[0]!r}, which the device does not have"
            raise refusal(message, qml.exceptions.WireError, line)
        if paulis := pauli_terms(op):
            return _paulis_applied(paulis, labels, state)
        if isinstance(op, qml.ops.Sum):
            return reduce(jnp.add, [self._applied(term, state, line) for term in op.operands])
        if isinstance(op, qml.ops.Prod):
            return reduce(
                lambda v, factor: self._applied(factor, v, line), op.operands[::-1], state
            )
        if isinstance(op, qml.ops.SProd):
            return op.scalar * self._applied(op.base, state, line)
        axes, front = [labels.index(wire) for wire in op.wires], range(len(op.wires))
        tensor = jnp.moveaxis(state.reshape((2,) * len(labels)), axes, front)
        image = _times(op, tensor.reshape(2 ** len(axes), -1))
        return jnp.moveaxis(image.reshape(tensor.shape), front, axes).reshape(-1)


def _flat_density(wires: Sequence[Any], line: Line | None) -> Any:
    if not wires:
        return readout.probs((), 0, line).astype(complex)
    return readout.density_matrix(wires, line).reshape(-1)


def _matrix(op: Any) -> Any:
    if op.has_matrix:
        return as_array(op.matrix(), np.complex128)
    if isinstance(op, qml.SparseHamiltonian):
        return as_array(op.sparse_matrix(), np.complex128)
    if isinstance(op, qml.ops.SProd):
        return op.scalar * _matrix(op.base)
    if op.has_diagonalizing_gates:
        gates = qml.tape.QuantumScript([qml.Identity(op.wires), *op.diagonalizing_gates()])
        rotation = as_array(qml.matrix(gates, wire_order=op.wires), np.complex128)
        return (rotation.conj().T * op.eigvals()) @ rotation
    return as_array(qml.matrix(op, wire_order=op.wires), np.complex128)


def _times(op: Any, columns: Any) -> Any:
    if isinstance(op, qml.SparseHamiltonian):
        entries = op.sparse_matrix().tocoo()
        products = entries.data[:, None] * columns[entries.col]
        return jnp.zeros_like(columns).at[entries.row].add(products)
    if isinstance(op, BasisStateProjector):
        return jnp.where(jnp.arange(len(columns))[:, None] == outcome_of(op.data[0]), columns, 0)
    if isinstance(op, StateVectorProjector):
        vector = jnp.asarray(op.data[0], complex)[:, None]
        return vector * jnp.sum(vector.conj() * columns, axis=0)
    return _matrix(op) @ columns


def _paulis_applied(paulis: PauliSum, labels: Sequence[Any], state: Any) -> Any:
    """A word takes basis state b to b ^ x, with the sign of b & z, and i for each Y."""
    _, masks = readout.pauli_masks([dict.fromkeys(labels[::-1], "Z"), *paulis.words])
    x, z = np.array(masks[1:], np.int64).reshape(-1, 2).T
    phases = paulis.coefficients * 1j ** np.bitwise_count(x & z).astype(int)

    def add_term(total: Any, term: Any) -> tuple[Any, None]:
        x, z, phase = term
        source = jnp.arange(state.size) ^ x
        return total + phase * (1 - 2 * (lax.population_count(source & z) & 1)) * state[
            source
        ], None

    return lax.scan(add_term, jnp.zeros_like(state), (x, z, phases))[0]


def outcome_of(bits: Any) -> Any:
    """The number whose binary digits are along the last axis, the most significant first."""
    bits = as_array(bits, np.int64)
    return (bits << np.arange(bits.shape[-1])[::-1]).sum(axis=-1)


def weighted(kind: str, values: Any, chances: Any) -> Any:
    """The moment of an `expval` or a `var`, from its values and their probabilities."""
    first = jnp.sum(values * chances)
    return first if kind == "expval" else jnp.stack([first, jnp.sum(values**2 * chances)])


def statistic(kind: str, value: Any) -> Any:
    """The moment of what mid-circuit measurements gave on one branch."""
    if kind == "probs":
        bits = jnp.atleast_1d(value)
        return (jnp.arange(2 ** len(bits)) == outcome_of(bits)).astype(float)
    return weighted(kind, value.astype(float), 1.0)


def _entropy(rho: Any, base: float | None) -> Any:
    weights = jnp.linalg.eigvalsh(rho)
    weights = jnp.where(weights > 1e-15, weights, 1.0)  # rounding errors of zero count for nothing
    return -jnp.sum(weights * jnp.log(weights)) / (np.log(base) if base else 1)


def _entropies(request: Request, moment: Any) -> list[Any]:
    sizes, base = [2 ** len(part) for part in request.options["parts"]], request.options["log_base"]
    matrices = jnp.split(moment, np.cumsum(np.square(sizes))[:-1])
    return [_entropy(rho.reshape(n, n), base) for rho, n in zip(matrices, sizes, strict=True)]


def _mutual_information(request: Request, moment: Any) -> Any:
    first, second, both = _entropies(request, moment)
    return first + second - both


_FINISH: dict[str, Callable[[Request, Any], Any]] = {
    "var": lambda _, powers: powers[1] - powers[0] ** 2,
    "purity": lambda _, rho: jnp.sum(rho.real**2 + rho.imag**2),
    "vn_entropy": lambda request, rho: _entropies(request, rho)[0],
    "mutual_info": _mutual_information,
}


def finish(request: Request, moment: Any) -> Any:
    return _FINISH[request.kind](request, moment) if request.kind in _FINISH else moment
