"""Classical shadows: each shot is measured in a random Pauli basis of its own."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from qjit_frontend.compat.pennylane import UnchosenSeed
from qjit_frontend.quantum.measurements import readout
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.operators.observables import Observable
from qjit_frontend.quantum.primitives import instruction
from qjit_frontend.tracing.sizes import as_size
from qjit_frontend.tracing.source import refusal
from qjit_passes.circuit.gates import Gate
from qjit_passes.ops import Quantum

# The angles of the `Rot` after which Z measures X, Y or Z.
_TO_Z_BASIS = np.array([[0, -np.pi / 2, 0], [-np.pi / 2, -np.pi / 2, 0], [0, 0, 0]])


def _recipes(seed: int | None, shape: tuple[int, int]) -> Any:
    """PennyLane's for the measurement's own seed; without one, each call draws them."""
    if seed is not None and not isinstance(seed, UnchosenSeed):
        return np.random.RandomState(seed).randint(0, 3, shape)

    def draw(*_: Any) -> tuple[None, Any]:
        return None, (3 * instruction(Quantum.UNIFORM, result=ShapedArray((), np.float64))).astype(
            int
        )

    return lax.scan(draw, None, jnp.arange(shape[0] * shape[1]))[1].reshape(shape)


def _snapshots(request: Request, shots: Any, **attributes: Any) -> tuple[Any, Any]:
    """Bits and recipes."""
    wires = request.wires
    recipes = _recipes(request.options["seed"], (as_size(shots), len(wires)))

    def shot(angles: Any) -> Any:
        gates = [Gate("Rot", tuple(row), (wire,)) for wire, row in zip(wires, angles, strict=True)]
        with readout.rotated(gates, request.line):
            return readout.sample(wires, 1, 1, request.line, **attributes)[0]

    outcomes = lax.map(shot, jnp.asarray(_TO_Z_BASIS)[recipes])
    return readout.bits_of(outcomes, range(len(wires))[::-1], outcomes.ndim > 1), recipes


def _classical_shadow(request: Request, shots: Any) -> Any:
    return jnp.stack(_snapshots(request, shots)).astype(np.int8)


def _shadow_expval(request: Request, shots: Any) -> Any:
    """Its derivative is that of an ordinary estimate from as many shots."""
    observables = request.options["observables"]
    ordinary = {id(o): readout.paulis(o.paulis.words, shots, request.line) for o in observables}
    bits, recipes = _snapshots(request, shots, constant=True)
    groups = request.options["k"]
    size = -(-shots // groups)

    def estimate(observable: Observable) -> Any:
        if observable.others:
            raise refusal("shadow_expval needs a sum of Pauli words", ValueError, request.line)
        words = observable.paulis.words
        letters = np.array(
            [["XYZI".index(word.get(w, "I")) for w in request.wires] for word in words]
        )
        support = letters < 3
        matches = ((recipes[:, None] == letters) | ~support).all(axis=2)
        signs = 1 - 2 * ((bits @ support.T.astype(int)) & 1)
        values = signs * matches * 3.0 ** support.sum(axis=1)
        parts = [values] if groups == 1 else [values[k : k + size] for k in range(0, shots, size)]
        means = [part.mean(axis=0) for part in parts]
        zero = ordinary[id(observable)] - lax.stop_gradient(ordinary[id(observable)])
        medians = jnp.median(jnp.stack(means), axis=0) + zero
        return jnp.sum(medians * observable.paulis.coefficients)

    return jnp.stack([*map(estimate, observables)]).squeeze()


SHADOWS = {"classical_shadow": _classical_shadow, "shadow_expval": _shadow_expval}
