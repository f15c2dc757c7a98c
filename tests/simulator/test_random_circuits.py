"""Random circuits of every kind of instruction, against NumPy and its finite differences."""

import numpy as np
import pytest

from simulator.circuits import random_circuit

QUADRATIC = ("paulis", "probs", "density_matrix")
# Qubits and the bits of a tile: states smaller than a vector, whole ones, and ones in chunks.
SIZES = [(1, None), (2, None), (3, None), (5, None), (7, None), (10, None), (9, 7), (11, 7)]


def close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * (1 + abs(expected).max()))


def directions(circuit, seed, count):
    found = np.random.default_rng(seed).normal(size=(count, len(circuit.values))) * circuit.active
    return found / (1 + np.linalg.norm(found, axis=1, keepdims=True))


def cotangents(circuit, seed, *shape):
    return np.random.default_rng(seed).normal(size=(*shape, len(circuit.results)))


def check_gradient(circuit, seed, tolerance=1e-9, **options):
    (direction,), rows = directions(circuit, seed, 1), cotangents(circuit, seed, 2, 1)
    results, gradients = circuit.simulate(cotangents=rows, **options)
    close(results[0], circuit.results, 1e-12)
    close(np.array(gradients) @ direction, rows @ circuit.derivative(direction), tolerance)


def check_jets(circuit, seed, **options):
    """Second order, as forward over forward and as forward over reverse."""
    first, second, mixed = directions(circuit, seed, 3)
    slopes = [circuit.derivative(direction) for direction in (first, second, mixed)]
    curvature = circuit.derivative(first, second)
    results, _ = circuit.simulate([first, second, mixed], **options)
    close(results, np.array([circuit.results, *slopes[:2], curvature + slopes[2]]), 1e-8)
    row = cotangents(circuit, seed, 2)
    _, (gradient,) = circuit.simulate([first], [row], **options)
    expected = [row[0] @ slopes[1], row[0] @ curvature + row[1] @ slopes[1]]
    close(gradient @ second, np.array(expected), 1e-7)


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize(("qubits", "tile_bits"), SIZES)
def test_results_and_adjoint_gradients(lanes, qubits, tile_bits):
    for seed in range(100 * lanes, 100 * lanes + 5):
        circuit, options = random_circuit([seed, qubits], qubits), {"tile_bits": tile_bits}
        close(circuit.simulate(lanes=lanes, **options)[0][0], circuit.results, 1e-12)
        check_gradient(circuit, seed, lanes=lanes, **options)


@pytest.mark.parametrize(("qubits", "tile_bits"), SIZES)
def test_jets(qubits, tile_bits):
    for seed in range(3):
        check_jets(random_circuit([seed, qubits], qubits, 20), seed, tile_bits=tile_bits)


@pytest.mark.parametrize(("qubits", "tile_bits"), [(1, None), (4, None), (9, None), (9, 7)])
def test_shifted_circuits(qubits, tile_bits):
    for seed in range(4):
        circuit = random_circuit([seed, qubits], qubits, 20, kinds=QUADRATIC)
        check_gradient(circuit, seed, method="parameter-shift", tile_bits=tile_bits)
    circuit = random_circuit(qubits, qubits, 20)
    check_gradient(circuit, 0, 1e-6, method="finite-diff", tile_bits=tile_bits)


@pytest.mark.parametrize("qubits", [1, 2, 4])
def test_jets_from_shifted_circuits(qubits):
    for seed in range(4):
        circuit = random_circuit([seed, qubits], qubits, 8, qubits < 3, QUADRATIC)
        check_jets(circuit, seed, method="parameter-shift")


def test_results_do_not_depend_on_the_number_of_threads():
    circuit = random_circuit(0, 12, 60)
    rows = cotangents(circuit, 0, 1, 1)
    runs = [circuit.simulate((), rows, tile_bits=7, thread_count=count) for count in (1, 2, 5)]
    for results, gradients in runs[1:]:
        np.testing.assert_array_equal(results, runs[0][0])
        np.testing.assert_array_equal(gradients, runs[0][1])
