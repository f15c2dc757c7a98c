"""Every gate, and every position of a target and a control, at every vector width."""

import itertools

import numpy as np
import pytest

from qjit_runtime import gates
from simulator.circuits import Circuit, Gate, Measure, Scope, random_array, random_gate

QUBITS = 5  # with 8 lanes, three index the lanes and two the vectors


def check(qubits, body, lanes=None, real=False, **options):
    """From a state with no symmetry, with a state measured after each item so that none fuse."""
    rng = np.random.default_rng(0)
    start = [random_array(rng, "state", range(qubits), active=False)]
    if real:
        start = [Gate("RY", [wire], rng.uniform(1, 2, 1)) for wire in range(qubits)]
    circuit = Circuit(qubits, start + [x for item in body for x in (item, Measure("state"))])
    row = rng.normal(size=len(circuit.results))
    direction = rng.normal(size=len(circuit.values)) * circuit.active / len(circuit.values) ** 0.5
    (results,), ((gradient,),) = circuit.simulate((), [[row]], lanes=lanes, **options)
    np.testing.assert_allclose(results, circuit.results, atol=1e-12)
    np.testing.assert_allclose(gradient @ direction, row @ circuit.derivative(direction), atol=1e-7)


def test_every_gate_plain_adjoint_and_controlled():
    rng, body = np.random.default_rng(0), []
    for name in gates.OPERATORS:
        plain, inverse, inner = (random_gate(rng, range(1, 6), [name], 0) for _ in range(3))
        plain.adjoint, inverse.adjoint = False, True
        body += [plain, inverse, Scope([inner], {0: 1})]
    check(6, body)


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("real", [False, True])
def test_every_target_and_control(lanes, real):
    names = ["RY"] if real else ["RX", "RY", "RZ", "U3"]
    rng, body = np.random.default_rng(1), []
    for target, control in itertools.product(range(QUBITS), repeat=2):
        controls = {} if control == target else {control: (target + control) % 2}
        for name in names:
            body += [Gate(name, [target], rng.normal(size=gates.GATES[name].parameters), controls)]
        if controls:
            body += [Gate("SingleExcitation", [target, control], rng.normal(size=1))]
    check(QUBITS, body, lanes, real)


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_matrices_on_every_pair_and_on_all_wires(lanes):
    rng = np.random.default_rng(2)
    places = [*itertools.permutations(range(QUBITS), 2), *([wire] for wire in range(QUBITS))]
    body = [random_array(rng, shape, wires) for wires in places for shape in ("matrix", "diagonal")]
    body += [Scope([random_array(rng, "matrix", [2])], {0: 1, 1: 0, 3: 1, 4: 1})]
    check(QUBITS, [*body, random_array(rng, "matrix", [3, 0, 4, 1, 2])], lanes)


def test_gates_that_are_wider_than_a_chunk():
    rng, wires = np.random.default_rng(3), list(range(10))
    rotation = Gate("PauliRot", wires, np.array([0.7]), word="XYXXYXZXYX")
    arrays = [random_array(rng, "matrix", wires[:5]), random_array(rng, "diagonal", wires[1:8])]
    check(10, [rotation, *arrays], tile_bits=7)


@pytest.mark.parametrize("angle", [0.0, 1e-300, np.pi, -7 * np.pi / 2, 12345.678, 1.9e6, 3e6, 1e22])
def test_angles_of_any_size(angle):
    circuit = Circuit(1, [Gate("RY", [0], np.array([angle])), Measure("state")])
    expected = [np.cos(angle / 2), 0, np.sin(angle / 2), 0]
    np.testing.assert_allclose(circuit.simulate()[0][0], expected, rtol=1e-15, atol=2e-16)


@pytest.mark.parametrize("angle", [np.nan, np.inf])
def test_an_angle_that_is_no_number_gives_none(angle):
    with np.errstate(invalid="ignore"):
        circuit = Circuit(1, [Gate("RX", [0], np.array([angle])), Measure("probs", [0])])
    assert np.isnan(circuit.simulate()[0]).all()


def test_long_logs_are_run_in_parts():
    rng = np.random.default_rng(4)
    body = [random_gate(rng, range(4)) for _ in range(700)]
    circuit = Circuit(4, [*body[:300], Scope(body[300:]), Measure("state")])
    np.testing.assert_allclose(circuit.simulate()[0][0], circuit.results, atol=1e-12)


def test_words_may_name_a_wire_twice_and_be_many():
    rng = np.random.default_rng(5)
    start = random_array(rng, "state", range(7))
    twice = Measure("paulis", [1, 4, 1], tuple(map("".join, itertools.product("IXYZ", repeat=3))))
    many = Measure("paulis", list(range(7)), tuple(map("".join, itertools.product("IZ", repeat=7))))
    circuit = Circuit(7, [start, twice, many])
    np.testing.assert_allclose(circuit.simulate()[0][0], circuit.results, atol=1e-12)
