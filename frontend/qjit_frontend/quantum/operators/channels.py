"""Rules for noise. Each channel is a sum of w K rho K^dagger, which every method's form is made of.

The weights w are kept apart from the operators K, since their square roots have no derivative at 0.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Channel

from qjit_frontend.quantum.operators.expansion import Expander, expands
from qjit_frontend.quantum.primitives import TARGET, Method, Start, as_array
from qjit_frontend.quantum.tracer_substitution import tracers_in
from qjit_frontend.tracing.specialisation import respecialise
from qjit_passes.circuit.gates import gather_parity
from qjit_runtime.gates import CHANNEL_NAMES

Terms = Sequence[tuple[Any, Any]]
"""Pairs of a weight and an operator, with the likeliest first."""

NOISE = (Channel, qml.QubitDensityMatrix)
_PAULIS = {letter: qml.matrix(getattr(qml, letter)(0)) for letter in "IXYZ"}
_ZERO, _LOWER, _RAISE, _ONE = np.eye(4).reshape(4, 2, 2)
_WIDEST_PAULI_ERROR = 3
_TINY = 1e-24  # keeps the slope of a root finite at 0, so that it can meet a factor of 0
_TOLERANCE = 1e-6


def _root(x: Any) -> Any:
    return (x + _TINY) ** 0.5


def _damping(gamma: Any, p: Any = 0.0) -> Terms:
    kept = _root(1 - gamma)
    down = [(1 - p, _ZERO + kept * _ONE), ((1 - p) * gamma, _LOWER)]
    return (
        down
        if type(p) is float and not p
        else [*down, (p, kept * _ZERO + _ONE), (p * gamma, _RAISE)]
    )


def _reset(p_0: Any, p_1: Any) -> Terms:
    return [(1 - p_0 - p_1, _PAULIS["I"]), (p_0, _ZERO), (p_0, _LOWER), (p_1, _RAISE), (p_1, _ONE)]


def _relaxation(excited: Any, t1: Any, t2: Any, duration: Any) -> Terms:
    reset, coherence = 1 - qml.math.exp(-duration / t1), qml.math.exp(-duration / t2)
    down, up = (1 - excited) * reset, excited * reset
    ratio = coherence / (1 - up + _TINY)
    dephasing = 1 - down - coherence * ratio
    return [(1 - up, _ZERO + ratio * _ONE), (down, _LOWER), (up, _RAISE), (dephasing, _ONE)]


_TERMS: dict[type, Callable[..., Terms]] = {
    qml.AmplitudeDamping: _damping,
    qml.GeneralizedAmplitudeDamping: _damping,
    qml.PhaseDamping: lambda gamma: [(1.0, _ZERO + _root(1 - gamma) * _ONE), (gamma, _ONE)],
    qml.ResetError: _reset,
    qml.ThermalRelaxationError: _relaxation,
}
_ERRORS: dict[type, Callable[[Any], dict[str, Any]]] = {
    qml.BitFlip: lambda op: {"X": op.data[0]},
    qml.PhaseFlip: lambda op: {"Z": op.data[0]},
    qml.DepolarizingChannel: lambda op: dict.fromkeys("XYZ", op.data[0] / 3),
    qml.PauliError: lambda op: {"".join(op.hyperparameters["operators"]): op.data[0]},
    qml.PhaseDamping: lambda op: {"Z": (1 - _root(1 - op.data[0])) / 2},
}
"""The chance of each Pauli word, for the channels that are a mixture of those."""


def _matrix_of(word: str) -> np.ndarray:
    return reduce(np.kron, [_PAULIS[letter] for letter in word])


def _words(count: int) -> list[str]:
    return ["".join(letters) for letters in product("IXYZ", repeat=count)]


def pauli_errors(op: Any) -> dict[str, Any] | None:
    """The chances of the Pauli words that a channel applies, if it does nothing else."""
    if type(op) in _ERRORS:
        return _ERRORS[type(op)](op)
    if (
        type(op) in _TERMS
        or not isinstance(op, Channel)
        or tracers_in(op.data)
        or len(op.wires) > _WIDEST_PAULI_ERROR
    ):
        return None
    words = _words(len(op.wires))
    errors: dict[str, Any] = {}
    matrices = np.array([*map(_matrix_of, words)])
    for operator in op.kraus_matrices():
        chances = abs(np.tensordot(matrices.conj(), operator, 2) / len(operator)) ** 2
        if np.count_nonzero(chances > 1e-28) > 1:
            return None
        errors[words[chances.argmax()]] = errors.get(words[chances.argmax()], 0) + chances.max()
    return {word: chance for word, chance in errors.items() if word != words[0]}


def is_pauli_channel(op: Any) -> bool:
    return type(op) in _ERRORS or pauli_errors(op) is not None


def _check_rates(out: Expander, op: Any) -> None:
    if any(map(np.ndim, op.data)):
        raise out.refusal(f"{op.name} cannot broadcast; use vmap on the QNode", ValueError)
    rates = [*op.data, sum(op.data)] if isinstance(op, qml.ResetError) else op.data
    if isinstance(op, qml.ThermalRelaxationError):
        *rates, t1, t2, duration = op.data
        message = f"{op.name} needs 0 < t2 <= 2 * t1, and a gate time that is not negative"
        out.check((t2 > 0) & (t2 <= 2 * t1) & (duration >= 0), message, of_value=True)
    for rate in rates:
        out.check((rate >= 0) & (rate <= 1), f"{op.name} needs rates from 0 to 1", of_value=True)


def _terms(out: Expander, op: Any) -> Terms:
    # A Pauli error costs a trajectory less, since its chance is the same for every state.
    is_drawn = type(op) in _ERRORS and TARGET.get().method is Method.TRAJECTORIES
    if type(op) in _TERMS and not is_drawn:
        return _TERMS[type(op)](*op.data)
    if (errors := pauli_errors(op)) is not None:
        identity = 1 - sum(errors.values()), np.eye(2 ** len(op.wires))
        return [identity, *((chance, _matrix_of(word)) for word, chance in errors.items())]
    operators = as_array(op.kraus_matrices(), np.complex128)
    total = (operators.conj().swapaxes(1, 2) @ operators).sum(axis=0)
    is_whole = abs(total - np.eye(len(total))).max() <= 10 * _TOLERANCE
    out.check(is_whole, f"The Kraus operators of {op.name} must preserve the trace", of_value=True)
    if not tracers_in(operators):
        operators = sorted(operators, key=lambda operator: -np.linalg.norm(operator))
    return [(1.0, operator) for operator in operators]


def _in_form(out: Expander, op: Any, method: Method) -> tuple[str, Any]:
    if type(op) in _TERMS or type(op) in _ERRORS:
        _check_rates(out, op)
    numbers = jnp if tracers_in(op.data) else np
    if method is Method.STABILISER:
        if (errors := pauli_errors(op)) is None:
            raise out.refusal(f"{op.name} is no Pauli channel, which the stabiliser method needs")
        if numbers is jnp and TARGET.get().is_differentiated:
            raise out.refusal(f"the stabiliser method has no derivative by the rate of {op.name}")
        return "paulis", numbers.array([errors.get(word, 0.0) for word in _words(len(op.wires))])
    terms = _terms(out, op)
    if method is Method.TRAJECTORIES:
        return "kraus", numbers.array([numbers.sqrt(abs(w)) * operator for w, operator in terms])
    return "superoperator", sum(
        w * (jnp if tracers_in(k) else np).kron(k, k.conj()) for w, k in terms
    )


def _admit(out: Expander, op: Any) -> Method:
    target = TARGET.get()
    if not target.may_be_noisy:
        message = f"{op.name} makes a mixed state, which needs a device such as default.mixed"
        raise out.refusal(message, DeviceError)
    is_unprepared = target.method is Method.STABILISER and not target.is_noisy
    if target.method in (Method.STATE_VECTOR, Method.MPS) or is_unprepared:
        respecialise(f"{op.name} is part of another operator", finds_hidden_noise=True)
        raise out.refusal(
            f"{op.name} makes a mixed state, which the method '{target.method.value}' has not"
        )
    if target.is_watched:
        name = op.name if op.name in CHANNEL_NAMES else "QubitChannel"
        data = op.data if name == op.name else op.kraus_matrices()
        letters = ["IXYZ".index(letter) for letter in op.hyperparameters.get("operators", "")]
        parts = [CHANNEL_NAMES.index(name), *data, *letters]
        numbers = jnp if tracers_in(data) else np
        out.channel("named", numbers.hstack([*map(numbers.ravel, parts)]), op.wires, op.name)
    return target.method


def _wide_pauli_error(out: Expander, op: Any) -> None:
    """A phase flip on one wire, between gates that gather the word's parity there."""
    word = {
        w: x for w, x in zip(op.wires, op.hyperparameters["operators"], strict=True) if x != "I"
    }
    *_, last = word or op.wires[:1]
    gather = gather_parity(word or {last: "Z"})
    out.apply(*gather, qml.PauliError("Z" if word else "I", op.data[0], [last]))
    with out.inside(Start()):
        out.apply(*gather)


@expands(Channel)
def _channel(out: Expander, op: Any) -> None:
    if type(op) is qml.PauliError and len(op.wires) > _WIDEST_PAULI_ERROR:
        _wide_pauli_error(out, op)
        return
    method = _admit(out, op)
    data = [x if type(x) is float else id(x) for x in op.data]
    key = type(op), *data, *op.hyperparameters.get("operators", "")
    if key not in out.memory or not (type(op) in _TERMS or type(op) in _ERRORS):
        out.memory[key] = op, _in_form(out, op, method)  # held, so that the addresses stay its own
    form, entries = out.memory[key][1]
    out.channel(form, entries, op.wires, op.name)


@expands(qml.QubitDensityMatrix)
def _mixture(out: Expander, op: Any) -> None:
    if _admit(out, op) is not Method.DENSITY_MATRIX:
        respecialise(f"{op.name} is part of another operator", finds_hidden_noise=True)
        raise out.refusal(f"{op.name} needs the method 'density_matrix'")
    matrix = out.unbatched(as_array(op.data[0], np.complex128), 2, op.name)
    if matrix.shape != (2 ** len(op.wires),) * 2:
        raise out.refusal(
            f"{op.name} on {len(op.wires)} wires cannot have the shape {matrix.shape}", ValueError
        )
    out.channel("mixture", matrix, op.wires, op.name)
