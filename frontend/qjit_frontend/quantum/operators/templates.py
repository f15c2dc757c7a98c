"""Rules for the templates that repeat a layer or a time step, which become loops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qml
from jax.core import Tracer

from qjit_frontend.quantum.fast_indexing import take
from qjit_frontend.quantum.operators.expansion import Expander, expands
from qjit_frontend.quantum.operators.exponentials import rotate
from qjit_frontend.quantum.operators.observables import Word, pauli_sums, pauli_terms
from qjit_frontend.quantum.operators.seeding import RANDOM_TEMPLATES, seeded_operator
from qjit_frontend.quantum.primitives import Qubit, positions

# The rank of the parameter of templates that broadcast, but do not tell PennyLane so.
RANKS: dict[type, int] = {
    qml.StronglyEntanglingLayers: 3,
    qml.BasicEntanglerLayers: 2,
    qml.MottonenStatePreparation: 1,
    qml.ArbitraryUnitary: 1,
}


def _angles(out: Expander, op: Any, position: int, rank: int) -> Any:
    return out.unbatched(out.real(op.data[position], op.name), rank, op.name)


@expands(qml.StronglyEntanglingLayers)
def _strongly_entangling(out: Expander, op: Any) -> None:
    wires, count = op.wires.labels, len(op.wires)
    ranges, entangler = np.array(op.hyperparameters["ranges"]), op.hyperparameters["imprimitive"]

    def layer(angles: Any, reach: Any) -> None:
        for i, wire in enumerate(wires):
            out.gate("Rot", [wire], *(angles[i, k] for k in range(3)))
        if isinstance(reach, Tracer):
            places = positions(wires, op.name, out.line)
            partners = places[(np.arange(count) + reach) % count]
            out.for_each(lambda a, b: out.apply(entangler([Qubit(a), Qubit(b)])), places, partners)
        elif count > 1:
            out.apply(*(entangler([w, wires[(i + reach) % count]]) for i, w in enumerate(wires)))

    if len(set(ranges)) == 1:
        out.for_each(lambda angles: layer(angles, ranges[0]), _angles(out, op, 0, 3))
    else:
        out.for_each(layer, _angles(out, op, 0, 3), ranges)


@expands(*RANDOM_TEMPLATES)
def _drawn(out: Expander, op: Any) -> None:
    out.decompose(seeded_operator(op))


@expands(qml.BasicEntanglerLayers)
def _basic_entangler(out: Expander, op: Any) -> None:
    def layer(angles: Any) -> None:
        out.apply(*op.compute_decomposition(angles[None], op.wires, **op.hyperparameters))

    out.for_each(layer, _angles(out, op, 0, 2))


@expands(qml.SimplifiedTwoDesign)
def _two_design(out: Expander, op: Any) -> None:
    initial = _angles(out, op, 0, 1)
    for wire, angle in zip(op.wires, initial, strict=True):
        out.gate("RY", [wire], angle)

    def layer(angles: Any) -> None:
        out.apply(*op.compute_decomposition(initial, angles[None], op.wires)[len(op.wires) :])

    out.for_each(layer, _angles(out, op, 1, 3))


@expands(qml.QAOAEmbedding)
def _qaoa_embedding(out: Expander, op: Any) -> None:
    features, weights = _angles(out, op, 0, 1), _angles(out, op, 1, 2)

    def gates(layers: Any) -> list[Any]:
        return op.compute_decomposition(features, layers, op.wires, **op.hyperparameters)

    out.for_each(lambda angles: out.apply(*gates(angles[None])[: -len(op.wires)]), weights)
    out.apply(*gates(weights[:0]))


@expands(qml.IQPEmbedding)
def _iqp_embedding(out: Expander, op: Any) -> None:
    features, pattern = _angles(out, op, 0, 1), op.hyperparameters["pattern"]
    number = {wire: i for i, wire in enumerate(op.wires)}
    pairs = np.array([[number[wire] for wire in pair] for pair in pattern], int).reshape(-1, 2)
    products = features[pairs[:, 0]] * features[pairs[:, 1]]

    def layer() -> None:
        for wire, angle in zip(op.wires, features, strict=True):
            out.gate("Hadamard", [wire])
            out.gate("RZ", [wire], angle)
        for pair, angle in zip(pattern, products, strict=True):
            out.gate("MultiRZ", pair, angle)

    out.repeat(op.hyperparameters["n_repeats"], layer)


@expands(qml.ParticleConservingU1, qml.ParticleConservingU2, qml.GateFabric)
def _layers_after_basis_state(out: Expander, op: Any) -> None:
    """Each is a `BasisEmbedding`, and then the same gates for each row of its weights."""

    def gates(weights: Any) -> list[Any]:
        return op.compute_decomposition(weights, wires=op.wires, **op.hyperparameters)

    weights = out.real(op.data[0], op.name)
    out.apply(*gates(weights[:0]))
    out.for_each(lambda angles: out.apply(*gates(angles[None])[1:]), weights)


def _rotations(out: Expander, words: Sequence[Word], angles: Any, steps: int) -> None:
    def step() -> None:
        for word, angle in zip(words, angles, strict=True):
            rotate(out, word, angle)

    out.repeat(steps, step)


@expands(qml.ApproxTimeEvolution)
def _approximate_evolution(out: Expander, op: Any) -> None:
    terms, steps = pauli_terms(op.hyperparameters["hamiltonian"]), op.hyperparameters["n"]
    assert terms is not None
    words = [word for word in terms.words if word]  # the template leaves out the global phase
    coefficients = terms.coefficients.real[np.flatnonzero([len(word) for word in terms.words])]
    _rotations(out, words, _angles(out, op, -1, 0) * (2 / steps) * coefficients, steps)


def _suzuki(order: int, terms: int) -> list[tuple[int, float]]:
    """One step of the product formula: which term acts, and for what part of the time."""
    if order == 1:
        return [(term, 1.0) for term in reversed(range(terms))]
    if order == 2:
        return [(term, 0.5) for term in (*range(terms), *reversed(range(terms)))]
    outer = 1 / (4 - 4 ** (1 / (order - 1)))
    scales = (outer, outer, 1 - 4 * outer, outer, outer)
    return [(term, scale * part) for scale in scales for term, part in _suzuki(order - 2, terms)]


@expands(qml.TrotterProduct)
def _trotter_product(out: Expander, op: Any) -> None:
    operands, steps = op.hyperparameters["base"].operands, op.hyperparameters["n"]
    schedule = _suzuki(op.hyperparameters["order"], len(operands))
    duration = _angles(out, op, -1, 0) / steps
    if not all(
        len(operand.pauli_rep or ()) == 1 and not isinstance(operand, qml.ops.Sum)
        for operand in operands
    ):
        factors = [qml.evolve(operands[term], -duration * part) for term, part in schedule]
        out.repeat(steps, lambda: out.apply(*factors))
        return
    which, parts = map(np.array, zip(*schedule, strict=True))
    terms = pauli_sums(operands)
    angles = take(out.real(terms.coefficients, op.name), which) * (-2 * parts) * duration
    _rotations(out, [terms.words[term] for term in which], angles, steps)
