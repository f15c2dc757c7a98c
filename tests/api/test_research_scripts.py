"""Scripts in plain PennyLane style, which give the same numbers once `@qjit` is added.

Each takes the decorator, so that it can also run without one.
"""

import itertools
from dataclasses import dataclass

import networkx as nx
import numpy
import pennylane as qml
import pytest
from pennylane import numpy as np

import qjit


def hydrogen_by_adaptive_excitations(jit):
    geometry = numpy.array([[0, 0, -0.66], [0, 0, 0.66]])
    hamiltonian, qubits = qml.qchem.molecular_hamiltonian(qml.qchem.Molecule(["H", "H"], geometry))
    singles, doubles = qml.qchem.excitations(2, qubits)

    @jit
    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def energy(params, excitations):
        qml.BasisState(qml.qchem.hf_state(2, qubits), range(qubits))
        for angle, wires in zip(params, excitations, strict=True):
            gate = qml.DoubleExcitation if len(wires) == 4 else qml.SingleExcitation
            gate(angle, wires)
        return qml.expval(hamiltonian)

    slopes = qml.grad(energy, argnums=0)(np.zeros(3), doubles + singles)
    chosen = [x for x, slope in zip(doubles + singles, slopes, strict=True) if abs(slope) > 1e-5]
    params, optimiser = np.zeros(len(chosen)), qml.GradientDescentOptimizer(0.4)
    for _ in range(8):
        params, value = optimiser.step_and_cost(energy, params, excitations=chosen)
    return value, params


def maximum_cut(jit):
    @jit
    @qml.qnode(qml.device("default.qubit", wires=5))
    def cut(params, graph):
        cost, mixer = qml.qaoa.maxcut(graph)
        for wire in graph.nodes:
            qml.Hadamard(wire)
        for gamma, beta in params:
            qml.qaoa.cost_layer(gamma, cost)
            qml.qaoa.mixer_layer(beta, mixer)
        return qml.expval(cost)

    values = []
    for graph in (nx.cycle_graph(5), nx.house_graph()):
        params, optimiser = np.full((2, 2), 0.3), qml.AdamOptimizer(0.1)
        for _ in range(4):
            params = optimiser.step(cut, params, graph=graph)
        values.append(cut(params, graph))
    return values


def kernel_alignment(jit):
    rng = numpy.random.default_rng(1)
    data, labels = np.array(rng.normal(size=(4, 2)), requires_grad=False), [1, -1, 1, -1]

    def embedding(x, weights):
        for layer in weights:
            qml.AngleEmbedding(x * layer, range(2), rotation="Y")
            qml.CZ([0, 1])

    @jit
    @qml.qnode(qml.device("default.qubit", wires=2))
    def overlap(first, second, weights):
        embedding(first, weights)
        qml.adjoint(embedding)(second, weights)
        return qml.probs()

    def alignment(weights):
        matrix = qml.kernels.square_kernel_matrix(data, lambda a, b: overlap(a, b, weights)[0])
        return np.sum(matrix * np.outer(labels, labels)) / np.sqrt(np.sum(matrix**2))

    weights = np.array(rng.normal(size=(2, 2)))
    return alignment(weights), qml.grad(alignment)(weights)


def classifier_with_reuploading(jit):
    rng = numpy.random.default_rng(2)
    points = np.array(rng.uniform(-1, 1, (6, 3)), requires_grad=False)
    labels = np.array([int(x[0] > x[1]) for x in points], requires_grad=False)

    @qml.qnode(qml.device("default.qubit", wires=1))
    def fidelity(params, x, label):
        for angles in params:
            qml.Rot(*x, 0)
            qml.Rot(*angles, 0)
        return qml.expval(qml.Projector([label], 0))

    @jit
    def cost(params, points, labels):
        loss = 0
        for i in range(len(points)):
            loss = loss + (1 - fidelity(params, points[i], labels[i])) ** 2
        return loss / len(points)

    params, optimiser = np.array(rng.normal(size=(2, 3))), qml.NesterovMomentumOptimizer(0.3)
    for _ in range(3):
        params, _, _ = optimiser.step(cost, params, points, labels)
    return params


def quench_of_an_ising_chain(jit):
    @dataclass(frozen=True)
    class Chain:
        length: int
        field: float

    @jit
    @qml.qnode(qml.device("default.qubit", wires=5))
    def magnetisation(time, chain, steps):
        hamiltonian = qml.spin.transverse_ising("chain", [chain.length], h=chain.field)
        qml.TrotterProduct(hamiltonian, time, n=steps, order=2)
        return [qml.expval(qml.Z(i)) for i in range(chain.length)]

    return [magnetisation(t, Chain(5, h), n) for t, h, n in [(0.5, 0.7, 2), (1.0, 1.3, 3)]]


def phase_estimation(jit):
    @jit
    @qml.qnode(qml.device("default.qubit", wires=5))
    def estimate(phase, digits):
        qml.X(digits)
        for i in range(digits):
            qml.Hadamard(i)
            qml.ControlledPhaseShift(2 * numpy.pi * phase * 2 ** (digits - 1 - i), [i, digits])
        for i in range(digits // 2):
            qml.SWAP([i, digits - 1 - i])
        for i in reversed(range(digits)):
            for j in range(i + 1, digits):
                qml.ControlledPhaseShift(-numpy.pi * 2 ** (i - j), [j, i])
            qml.Hadamard(i)
        return qml.probs(range(digits))

    return estimate(0.3125, 4), estimate(0.2, 3)


def repetition_code(jit):
    @jit
    @qml.qnode(qml.device("default.qubit", wires=7))
    def corrected(angle, error, wire):
        qml.RY(angle, 0)
        qml.CNOT([0, 1])
        qml.CNOT([0, 2])
        {"flip": qml.X, "phase": qml.Z, "none": qml.Identity}[error](wire)
        for check, pair in zip((3, 4), itertools.pairwise(range(3)), strict=True):
            for data in pair:
                qml.CNOT([data, check])
        left, right = qml.measure(3), qml.measure(4)
        for data, condition in enumerate([left & ~right, left & right, ~left & right]):
            qml.cond(condition, qml.X)(data)
        return qml.expval(qml.Z(0)), qml.expval(qml.X(0) @ qml.X(1) @ qml.X(2))

    return [corrected(0.8, error, wire) for error in ("flip", "phase") for wire in range(3)]


def natural_gradient(jit):
    @jit
    @qml.qnode(qml.device("default.qubit", wires=3))
    def energy(params):
        for i in range(2):
            qml.RY(params[i], i)
        qml.CNOT([0, 1])
        qml.RX(params[2], 1)
        return qml.expval(qml.X(0) + 0.5 * qml.Z(0) @ qml.Y(1))

    params, optimiser = np.array([0.4, 0.7, -0.3]), qml.QNGOptimizer(0.1)
    for _ in range(3):
        params = optimiser.step(energy, params)
    return params, qml.metric_tensor(energy)(params)


def sensing_under_dephasing(jit):
    @qml.qnode(qml.device("default.mixed", wires=2))
    def ramsey(phase, damping):
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        for wire in range(2):
            qml.RZ(phase, wire)
            qml.PhaseDamping(damping, wire)
            qml.Hadamard(wire)
        return qml.probs()

    @jit
    def fisher_information(phase, damping):
        slopes = qml.jacobian(ramsey, argnums=0)(phase, damping)
        return numpy.sum(slopes**2 / ramsey(phase, damping))

    return [fisher_information(np.array(0.6), damping) for damping in (0.1, 0.4)]


def entanglement_of_a_ground_state(jit):
    def ansatz(params, pairs):
        for angles, pair in zip(params, pairs, strict=True):
            qml.RY(angles[0], pair[0])
            qml.IsingXY(angles[1], pair)

    device, pairs = qml.device("default.qubit", wires=4), [*itertools.combinations(range(4), 2)]

    @jit
    @qml.qnode(device)
    def energy(params):
        ansatz(params, pairs)
        return qml.expval(qml.spin.heisenberg("chain", [4]))

    @jit
    @qml.qnode(device)
    def entropy(params, cut):
        ansatz(params, pairs)
        return qml.vn_entropy(range(cut), log_base=2)

    numpy.random.seed(3)
    params, optimiser = np.linspace(0.1, 2, 12).reshape(6, 2), qml.SPSAOptimizer(maxiter=6)
    for _ in range(6):
        params = optimiser.step(energy, params)
    return energy(params), [entropy(params, cut) for cut in (1, 2, 3)]


SCRIPTS = [
    *(hydrogen_by_adaptive_excitations, maximum_cut, kernel_alignment, classifier_with_reuploading),
    *(quench_of_an_ising_chain, phase_estimation, repetition_code, natural_gradient),
    *(sensing_under_dephasing, entanglement_of_a_ground_state),
]


def numbers(result):
    is_nested = isinstance(result, list | tuple)
    return [x for part in result for x in numbers(part)] if is_nested else [*numpy.ravel(result)]


@pytest.mark.parametrize("script", SCRIPTS)
def test_adding_the_decorator_changes_no_number(script):
    expected = numbers(script(lambda function: function))
    numpy.testing.assert_allclose(numbers(script(qjit.qjit)), expected, atol=1e-8)
