"""Every operator and template in PennyLane's own lists, against `default.qubit`."""

import inspect

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import scipy.sparse
import scipy.stats
from pennylane import X, Y, Z, math
from pennylane import numpy as pnp
from pennylane.operation import Operator

import qjit
from agreement import assert_same
from circuits import assert_compiles_unchanged, lightning, qnode, scramble

ANGLES = np.random.default_rng(0).uniform(-1.5, 1.5, 64)
U2, U4 = (scipy.stats.unitary_group.rvs(n, random_state=1) for n in (2, 4))
TERMS = [qml.X(0) @ qml.Y(1), qml.Z(1), qml.Y(0) @ qml.Z(2), qml.I(0)]
HF = np.array([1, 1, 0, 0])


def shaped(x, *shape):
    return x[: np.prod(shape)].reshape(shape)


def unit(x, size):
    vector = x[:size] + 1j * x[size : 2 * size]
    return vector / math.linalg.norm(vector)


def unitary(x):
    return (U4 * math.exp(1j * x[:4])) @ U4.T


def block(weights, wires):
    qml.CRY(weights[0], wires)
    qml.RX(weights[1], wires[1])


def evolved(time, angle, wires):
    qml.RX(time * angle, wires[0])
    qml.IsingZZ(time, wires)


def phases(x):
    return [qml.PCPhase(x[k], 2, [0, 1]) for k in range(3)]


def tensors():
    rng = np.random.default_rng(2)
    return [rng.normal(size=shape) for shape in [(2, 2), (2, 2, 2), (2, 2)]]


def swap_network(x):
    def acquaint(index, wires, param):
        return qml.CRY(param, index)

    return qml.TwoLocalSwapNetwork(range(4), acquaint, x[:6])


class Twist(qml.operation.Operation):
    """A user's operator with only a decomposition."""

    @staticmethod
    def compute_decomposition(angle, wires):
        return [qml.CNOT(wires), qml.RZ(angle**2, wires[1]), qml.QFT(wires)]


class Tilt(qml.operation.Operation):
    """A user's operator with only a matrix."""

    @staticmethod
    def compute_matrix(theta):
        return qml.RY.compute_matrix(2 * theta)


# Each takes an array of angles. Operators with a fixed number of wires and of scalar parameters
# need no entry. The part of a name after a colon tells variants apart.
CASES = {
    "AQFT": lambda x: qml.AQFT(1, range(4)),
    "Adder": lambda x: qml.Adder(3, range(3), 7, [3, 4]),
    "AllSinglesDoubles": lambda x: qml.AllSinglesDoubles(
        x[:3], range(4), HF, [[0, 2], [1, 3]], [[0, 1, 2, 3]]
    ),
    "AmplitudeAmplification": lambda x: qml.AmplitudeAmplification(
        qml.RY(x[0], 0) @ qml.H(1), qml.FlipSign(2, [0, 1]), iters=3
    ),
    "AmplitudeEmbedding": lambda x: qml.AmplitudeEmbedding(x[:3], [2, 0], pad_with=0.3),
    "AngleEmbedding": lambda x: qml.AngleEmbedding(x[:3], range(3), "Y"),
    "ApproxTimeEvolution": lambda x: qml.ApproxTimeEvolution(qml.dot(x[:4], TERMS), x[5], 3),
    "ArbitraryStatePreparation": lambda x: qml.ArbitraryStatePreparation(x[:6], [0, 1]),
    "ArbitraryUnitary": lambda x: qml.ArbitraryUnitary(x[:15], [1, 0]),
    "BBQRAM": lambda x: qml.BBQRAM([[0], [1]], [0], [1], range(2, 6)),
    "Barrier": lambda x: qml.Barrier([0, 1]),
    "BasicEntanglerLayers": lambda x: qml.BasicEntanglerLayers(shaped(x, 4, 3), range(3), qml.RY),
    "BasisEmbedding": lambda x: qml.BasisEmbedding(5, range(3)),
    "BasisRotation": lambda x: qml.BasisRotation(range(4), unitary(x)),
    "BasisState": lambda x: qml.BasisState((x[:4] > 0).astype(int), [3, 1, 0, 2]),
    "BlockEncode": lambda x: qml.BlockEncode(shaped(x, 2, 2) / 4, [0, 1]),
    "CommutingEvolution": lambda x: qml.CommutingEvolution(
        qml.dot([0.3, 0.7], [qml.X(0) @ qml.X(1), qml.Y(0) @ qml.Y(1)]), x[0]
    ),
    "ControlledQubitUnitary": lambda x: qml.ControlledQubitUnitary(
        unitary(x), [2, 3, 1, 0], [0, 1]
    ),
    "ControlledSequence": lambda x: qml.ControlledSequence(qml.Rot(*x[:3], 3), [0, 1, 2]),
    "CosineWindow": lambda x: qml.CosineWindow(wires=range(3)),
    "DiagonalQubitUnitary": lambda x: qml.DiagonalQubitUnitary(math.exp(1j * x[:8]), [2, 0, 1]),
    "FABLE": lambda x: qml.FABLE(shaped(x, 2, 2) / 2, range(3)),
    "FermionicDoubleExcitation": lambda x: qml.FermionicDoubleExcitation(x[0], [0, 1], [2, 3, 4]),
    "FermionicSingleExcitation": lambda x: qml.FermionicSingleExcitation(x[0], range(3)),
    "FlipSign": lambda x: qml.FlipSign([1, 0, 0], range(3)),
    "FlipSign:traced": lambda x: qml.FlipSign((x[:3] > 0).astype(int), range(3)),
    "GQSP": lambda x: qml.GQSP(qml.RX(x[0], 1), shaped(x, 3, 3), 0),
    "GateFabric": lambda x: qml.GateFabric(shaped(x, 3, 1, 2), range(4), HF, include_pi=True),
    "GlobalPhase": lambda x: qml.GlobalPhase(x[0], 0),
    "GroverOperator": lambda x: qml.GroverOperator(range(4)),
    "HilbertSchmidt": lambda x: qml.HilbertSchmidt(qml.RZ(x[0], 1), qml.H(0)),
    "HybridQRAM": lambda x: qml.HybridQRAM([[0], [1], [1], [0]], [0, 1], [2], range(3, 8), 1),
    "IQP": lambda x: qml.IQP(x[:3], 3, [[[0]], [[1, 2]], [[0, 2]]], spin_sym=True),
    "IQPEmbedding": lambda x: qml.IQPEmbedding(x[:3], range(3), 3),
    "Identity": lambda x: qml.Identity([0, 1]),
    "IntegerComparator": lambda x: qml.IntegerComparator(3, wires=range(4)),
    "LocalHilbertSchmidt": lambda x: qml.LocalHilbertSchmidt(qml.CRX(x[0], [2, 3]), qml.CZ([0, 1])),
    "MERA": lambda x: qml.MERA(range(4), 2, block, 2, shaped(x, 5, 2)),
    "MPS": lambda x: qml.MPS(
        range(4), 2, lambda weights, wires: block(weights * x[9], wires), 2, shaped(x, 3, 2)
    ),
    "MPSPrep": lambda x: qml.MPSPrep(tensors(), [1, 2, 3], [0], right_canonicalize=True),
    "ModExp": lambda x: qml.ModExp([0], [1, 2], 2, 3, [3, 4, 5, 6]),
    "MottonenStatePreparation": lambda x: qml.MottonenStatePreparation(unit(x, 4), [1, 0]),
    "MultiControlledX": lambda x: qml.MultiControlledX([3, 0, 1, 2], [0, 1, 0]),
    "MultiRZ": lambda x: qml.MultiRZ(x[0], range(3)),
    "MultiplexerStatePreparation": lambda x: qml.MultiplexerStatePreparation(unit(x, 4), [0, 1]),
    "Multiplier": lambda x: qml.Multiplier(3, [0, 1], 4, [2, 3]),
    "OutAdder": lambda x: qml.OutAdder([0], [1, 2], [3, 4]),
    "OutMultiplier": lambda x: qml.OutMultiplier([0], [1, 2], [3, 4]),
    "OutPoly": lambda x: qml.OutPoly(lambda a, b: a * a + b, [[0, 1], [2]], [3, 4]),
    "PCPhase": lambda x: qml.PCPhase(x[0], 3, [1, 0, 2]),
    "ParticleConservingU1": lambda x: qml.ParticleConservingU1(
        shaped(x, 3, 2, 2), range(3), HF[1:]
    ),
    "ParticleConservingU2": lambda x: qml.ParticleConservingU2(shaped(x, 3, 5), range(3), HF[1:]),
    "PauliRot": lambda x: qml.PauliRot(x[0], "XIYZ", [2, 0, 3, 1]),
    "PauliRot:identity": lambda x: qml.PauliRot(x[0], "II", [0, 1]),
    "Permute": lambda x: qml.Permute([2, 0, 3, 1], range(4)),
    "PhaseAdder": lambda x: qml.PhaseAdder(3, range(3)),
    "PrepSelPrep": lambda x: qml.PrepSelPrep(qml.dot(x[:3], TERMS[:3]), [3, 4]),
    "QAOAEmbedding": lambda x: qml.QAOAEmbedding(x[:2], shaped(x, 3, 6), range(3)),
    "QDrift": lambda x: qml.QDrift(qml.dot([0.2, 0.5, -0.3], TERMS[:3]), x[0], 4, seed=1),
    "QFT": lambda x: qml.QFT([2, 0, 1]),
    "QROM": lambda x: qml.QROM([[0, 1], [1, 1], [1, 0], [0, 0]], [0, 1], [2, 3], [4, 5]),
    "QROMStatePreparation": lambda x: qml.QROMStatePreparation(unit(ANGLES, 4), [0, 1], [2, 3]),
    "QSVT": lambda x: qml.QSVT(qml.BlockEncode(shaped(x, 2, 2) / 4, [0, 1]), phases(x)),
    "QuantumMonteCarlo": lambda x: qml.QuantumMonteCarlo(
        np.array([0.3, 0.7]), lambda i: 0.2 + i / 2, [0, 1], [2, 3]
    ),
    "QuantumPhaseEstimation": lambda x: qml.QuantumPhaseEstimation(unitary(x), [0, 1], [2, 3, 4]),
    "QubitUnitary": lambda x: qml.QubitUnitary(unitary(x), [2, 0]),
    "QubitUnitary:sparse": lambda x: qml.QubitUnitary(scipy.sparse.csr_matrix(U2), 0),
    "Qubitization": lambda x: qml.Qubitization(qml.dot(x[:3], TERMS[:3]), [3, 4]),
    "RandomLayers": lambda x: qml.RandomLayers(shaped(x, 2, 4), range(3)),
    "Reflection": lambda x: qml.Reflection(qml.RY(x[0], 0) @ qml.H(1), x[1]),
    "Select": lambda x: qml.Select([qml.X(2), qml.RY(x[0], 3), qml.SWAP([2, 3])], [0, 1]),
    "SelectOnlyQRAM": lambda x: qml.SelectOnlyQRAM([[0], [1], [1], [0]], [0, 1], [2]),
    "SelectPauliRot": lambda x: qml.SelectPauliRot(x[:4], [0, 1], 2, "Y"),
    "SemiAdder": lambda x: qml.SemiAdder([0, 1], [2, 3, 4], [5, 6]),
    "SimplifiedTwoDesign": lambda x: qml.SimplifiedTwoDesign(x[:3], shaped(x, 4, 2, 2), range(3)),
    "Snapshot": lambda x: qml.Snapshot(measurement=qml.probs(0)),
    "SpecialUnitary": lambda x: qml.SpecialUnitary(x[:15], [0, 1]),
    "StatePrep": lambda x: qml.StatePrep(unit(x, 8), [1, 2, 0]),
    "StronglyEntanglingLayers": lambda x: qml.StronglyEntanglingLayers(
        shaped(x, 4, 4, 3), range(4)
    ),
    "StronglyEntanglingLayers:CZ": lambda x: qml.StronglyEntanglingLayers(
        shaped(x, 3, 2, 3), [1, 0], imprimitive=qml.CZ
    ),
    "Superposition": lambda x: qml.Superposition(unit(x, 2), [[1, 1], [0, 1]], [0, 1], 2),
    "TTN": lambda x: qml.TTN(range(4), 2, block, 2, shaped(x, 3, 2)),
    "TrotterProduct": lambda x: qml.TrotterProduct(qml.dot(x[:4], TERMS), x[5], 3, 4, False),
    "TrotterProduct:groups": lambda x: qml.TrotterProduct(
        qml.ops.Sum(qml.X(0) + 0.4 * qml.X(1), qml.Z(0) @ qml.Z(1)), x[0], 2
    ),
    "TrotterizedQfunc": lambda x: qml.TrotterizedQfunc(
        x[0], x[1], qfunc=evolved, n=2, wires=[0, 1]
    ),
    "TwoLocalSwapNetwork": swap_network,
    "UCCSD": lambda x: qml.UCCSD(x[:3], range(4), [[0, 1, 2], [1, 2, 3]], [[[0, 1], [2, 3]]], HF),
    "WireCut": lambda x: qml.WireCut(0),
    "kUpCCGSD": lambda x: qml.kUpCCGSD(shaped(x, 1, 6), range(4), init_state=HF),
    "change_op_basis": lambda x: qml.change_op_basis(qml.QFT([0, 1]), qml.RX(x[0], 1)),
    "evolve": lambda x: qml.evolve(qml.dot([0.2, 0.5, -0.3, 0.1], TERMS), x[0]),
    "evolve:traced": lambda x: qml.evolve(x[1] * qml.X(0) + qml.Z(0) @ qml.Z(1), x[0]),
    "exp": lambda x: qml.exp(qml.X(0) @ qml.Y(1) @ qml.Z(2), 1j * x[0]),
    "exp:real": lambda x: qml.exp(qml.X(0), x[0]),
    "exp:hermitian": lambda x: qml.exp(qml.Hermitian(U2 + U2.conj().T, 0), 1j * x[0]),
    "pow": lambda x: qml.pow(qml.Rot(*x[:3], 0) @ qml.CH([0, 1]), -3),
    "pow:large": lambda x: qml.pow(qml.RX(x[0], 0) @ qml.T(0), 1000),
    "pow:root": lambda x: qml.pow(qml.SWAP([0, 1]), 0.3),
    "pow:angle": lambda x: qml.pow(qml.IsingXX(x[0], [0, 1]), 0.5),
    "pow:traced": lambda x: qml.pow(qml.Rot(0.1, 0.5, 0.9, 0), x[0]),
    "prod": lambda x: qml.prod(qml.RX(x[0], 0), qml.CY([0, 1]), qml.T(1)),
    "s_prod": lambda x: qml.s_prod(math.exp(1j * x[0]), qml.H(0)),
    "sum": lambda x: (qml.X(0) + qml.Z(0)) / np.sqrt(2),
    "user:decomposition": lambda x: Twist(x[0], wires=[1, 0]),
    "user:matrix": lambda x: Tilt(x[0], 0),
}

SKIPPED = {
    "QubitDensityMatrix": "a mixed state",
    "QutritBasisStatePreparation": "qutrits",
    "SumOfSlatersPrep": "default.qubit cannot run it; see test_sum_of_slaters",
    "SubroutineOp": "made only by calling a Subroutine, which test_subroutine_template does",
    **dict.fromkeys(
        ("CVNeuralNetLayers", "DisplacementEmbedding", "Interferometer", "SqueezingEmbedding"),
        "continuous variables",
    ),
}


def listed():
    names = {*qml.ops.qubit.__ops__, *qml.ops.op_math.controlled_qubit_ops, *dir(qml.templates)}
    found = [getattr(qml.templates, name, None) or getattr(qml, name, None) for name in names]
    return {k.__name__: k for k in found if inspect.isclass(k) and issubclass(k, Operator)}


def simple(kind):
    return lambda x: kind(*x[: kind.num_params], wires=[2, 0, 3, 1][: kind.num_wires])


SIMPLE = {n: simple(k) for n, k in listed().items() if n not in CASES and n not in SKIPPED}


def three_ways(make, count):
    def circuit(x):
        scramble(count + 1)
        make(x)
        scramble(count, seed=1)
        qml.adjoint(make(x))
        scramble(count, seed=2)
        qml.ctrl(make(x), count, control_values=0)
        return qml.state()

    return qnode(circuit, count + 1)


def check(makers):
    """With constant and with traced parameters."""
    counts = {name: max(make(ANGLES).wires) + 1 for name, make in makers.items()}
    circuits = {name: three_ways(make, counts[name]) for name, make in makers.items()}
    found = qjit.qjit(lambda x: {n: (c(x), c(ANGLES)) for n, c in circuits.items()})(ANGLES)
    assert_same(found, {name: (circuit(ANGLES),) * 2 for name, circuit in circuits.items()})


def test_gates():
    check(SIMPLE)


@pytest.mark.parametrize("name", CASES)
def test_plain_adjoint_and_controlled(name):
    check({name: CASES[name]})


def test_sum_of_slaters():
    circuit = qnode(lambda c: (qml.SumOfSlatersPrep(c, range(3), (1, 6)), qml.state())[1], 3)
    assert_same(qjit.qjit(circuit)(unit(ANGLES, 2)), unit(ANGLES, 2) @ np.eye(8)[[1, 6]])


def test_subroutine_template():
    @qml.templates.Subroutine
    def layer(angles, wires):
        qml.RX(angles[0], wires[0])
        qml.CRZ(angles[1], wires)

    def circuit(x):
        scramble(3)
        layer(x, [0, 1])
        qml.ctrl(qml.adjoint(layer), 0)(x, [2, 1])
        return qml.state()

    assert_compiles_unchanged(circuit, 3, ANGLES[:2])


@pytest.mark.parametrize("wires", [4, None])
def test_states_on_some_wires_that_are_still_fresh(wires):
    def circuit(x, bits):
        qml.RY(x[0], 1)
        qml.StatePrep(unit(x, 4), [3, 0])
        qml.BasisState(bits, [2])
        return qml.state()

    assert_compiles_unchanged(circuit, wires, ANGLES, np.array([1]))


@pytest.mark.parametrize(
    "template",
    [
        lambda n: qml.StronglyEntanglingLayers(np.ones((n, 3, 3)), range(3)),
        lambda n: qml.BasicEntanglerLayers(np.ones((n, 3)), range(3)),
        lambda n: qml.TrotterProduct(qml.sum(*TERMS), 1.0, n),
    ],
)
def test_layers_are_a_loop(template):
    def lines(layers):
        compiled = qjit.qjit(qnode(lambda: (template(layers), qml.probs())[1], 3))
        compiled()
        assert "scf.for" in compiled.mlir
        return compiled.mlir.count("\n")

    assert lines(5) == lines(50)


@pytest.mark.parametrize(
    "gate", [lambda t: qml.RX(t, 0), lambda t: qml.TrotterProduct(qml.X(0) + qml.Z(0), t)]
)
def test_the_imaginary_part_of_an_angle_is_not_dropped(gate):
    def circuit(angles):
        gate(angles[1])
        return qml.state()

    plain = qnode(circuit, 1)
    compiled = qjit.qjit(plain)
    assert_same(compiled(np.array([1j, 0.3])), plain(np.array([1j, 0.3])))
    with pytest.raises(RuntimeError, match="needs real parameters"):
        compiled(np.array([0.3, 1j]))


def test_users_subclasses_keep_their_own_meaning():
    class Sideways(qml.CRX):
        name = "Sideways"
        compute_matrix = staticmethod(qml.CRY.compute_matrix)

    class Phase(qml.GlobalPhase):
        pass

    class Tilted(Operator):
        def eigvals(self):
            return np.array([3.0, -1.0])

        def diagonalizing_gates(self):
            return [qml.RX(0.4, self.wires)]

    def circuit(x):
        scramble(3)
        Sideways(x, [0, 1])
        Phase(x)
        reordered = qml.measurements.StateMP(qml.wires.Wires([2, 0, 1]))
        return reordered, qml.expval(Tilted(0)), qml.var(Tilted(1))

    assert_compiles_unchanged(circuit, 3, 0.3)


def test_adjoint_does_not_hand_out_the_gates_that_it_has_inverted():
    def circuit(x):
        assert qml.adjoint(lambda: [qml.RX(x, 0), qml.RY(x, 0)])() is None
        return qml.state()

    expected = qml.matrix(qml.RX(-0.3, 0) @ qml.RY(-0.3, 0))[:, 0]
    assert_same(qjit.qjit(qnode(circuit, 1))(0.3), expected)


FAULTS = {
    "RX acts on wire 2": lambda x: qml.RX(x[0], 2),
    "QubitUnitary acts on wire 'b'": lambda x: qml.QubitUnitary(np.eye(2), "b"),
    "CNOT.*wire": lambda x: qml.CNOT([0, x[0].astype(int)]),
    "RY.*wire": lambda x: qml.RY(0.1, x[1].astype(int)),
    "RZ must be one integer": lambda x: qml.RZ(0.1, x[1]),
    "RX: wrong number.* of dimensions": lambda x: qml.RX(jnp.outer(x, x), 0),
    "RY has a batch of 3": lambda x: (qml.RX(x, 0), qml.RY(np.ones(3), 0)),
    "StatePrep.*norm": lambda x: qml.StatePrep(x, 0),
    "StatePrep needs a state of norm 1": lambda x: (qml.H(0), qml.StatePrep(x, 0)),
    "BasisState needs a state of zeros and ones": lambda x: qml.BasisState(x, [0, 1]),
    "BasisState needs a state of zeros": lambda x: qml.BasisState(x / 4, [0, 1]),
    "BasisEmbedding needs a state": lambda x: qml.BasisEmbedding(2 * x[1].astype(int), [0, 1]),
    "BitFlip makes a mixed state": lambda x: qml.BitFlip(x[0], 0),
    "sample needs shots": lambda x: qml.sample(),
    "measure takes one wire": lambda x: qjit.measure([0, 1]),
    "measure": lambda x: qjit.adjoint(lambda: qjit.measure(0))(),
    "postselect": lambda x: qjit.measure(0, postselect=1),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_the_gate_and_the_line(message):
    fault = FAULTS[message]

    def circuit(x):
        result = fault(x)
        return result if isinstance(result, qml.measurements.SampleMP) else qml.probs()

    with pytest.raises(Exception, match=message) as caught:
        qjit.qjit(qnode(circuit, 2))(np.array([0.0, 2.0]))
    assert f"{__file__}:{fault.__code__.co_firstlineno}:" in str(caught.value)


HAMILTONIAN = qml.dot([0.3, 0.7], [X(0) @ Z(1), Y(0)])


def after_scrambling(gates, result=qml.state):
    def circuit(*arguments):
        scramble(3)
        gates(*arguments)
        return result()

    return circuit


def test_fractional_powers_are_principal_roots():
    def gates(t, z):
        bases = [
            *(qml.PhaseShift(t, 0), qml.CRX(t, [0, 1]), qml.adjoint(qml.RY(t, 2))),
            *(qml.IsingXY(t, [0, 2]), qml.FermionicSWAP(t, [1, 2]), qml.PCPhase(t, 1, [0, 1])),
            *(qml.evolve(HAMILTONIAN, t), qml.pow(qml.RX(t, 0), 2), qml.Rot(t, 0.3, t, 1)),
            *(qml.H(0), qml.adjoint(Z(1)), qml.GlobalPhase(t, 0)),
        ]
        for base in bases:
            qml.pow(base, z)
        qml.pow(qml.PhaseShift(t, 0), 0.5)
        qml.pow(qml.evolve(HAMILTONIAN, t), 2)

    assert_compiles_unchanged(after_scrambling(gates), 3, 7.9, -0.3)


def test_a_trainable_angle_is_scaled_instead():
    circuit = qnode(after_scrambling(lambda t: qml.RX(t, 0) ** 0.3, lambda: qml.probs(0)), 3)
    angle = pnp.array(7.9)
    assert_same(qjit.qjit(circuit)(angle), circuit(angle))
    assert_same(qjit.qjit(qjit.jacobian(circuit))(7.9), qml.jacobian(circuit)(angle))


def test_two_circuits_prepare_states_on_one_device():
    """Two QNodes that share a device each start from their own prepared state."""
    device = qml.device("lightning.qubit", wires=2)
    states = np.array([[0.6, 0, 0, 0.8j], [0.5, -0.5, 0.5j, 0.5]])

    def preparing(amplitudes, wire):
        @qml.qnode(device)
        def circuit():
            qml.StatePrep(amplitudes, wires=[0, 1])
            qml.X(wire)
            return qml.state()

        return circuit

    first, second = preparing(states[0], 0), preparing(states[1], 1)
    both = qjit.qjit(lambda: (first(), second()))
    for _ in range(3):
        a, b = both()
        assert_same(a, states[0][[2, 3, 0, 1]])
        assert_same(b, states[1][[1, 0, 3, 2]])


def test_basis_state_followed_by_controlled_evolution():
    """A Hadamard test on a register set by BasisState keeps the ancilla in superposition."""
    hamiltonian = qml.dot([0.7, -0.4], [qml.X(0) @ qml.Y(1), qml.Z(0)])

    def body(duration):
        qml.BasisState(np.array([0, 1]), wires=[0, 1])
        qml.Hadamard(2)
        qml.ctrl(qml.adjoint(qml.TrotterProduct(hamiltonian, duration, n=2)), control=2)
        return qml.state()

    assert_same(qjit.qjit(lightning(body, 3))(0.9), qnode(body, 3)(0.9))


def test_trotter_product_with_run_time_coefficients():
    """Ten second-order Trotter steps over six traced coefficients."""
    terms = [qml.X(0) @ qml.X(1), qml.Y(1) @ qml.Y(2), qml.Z(0) @ qml.Z(2)]
    terms += [qml.Z(0), qml.X(1), qml.Y(2)]

    def body(coefficients):
        qml.TrotterProduct(qml.dot(coefficients, terms), 1.0, n=10, order=2, check_hermitian=False)
        return qml.probs(wires=[0, 1, 2])

    coefficients = np.linspace(-0.8, 1.1, 6)
    probabilities = qjit.qjit(lightning(body, 3))(coefficients)
    assert_same(probabilities, qnode(body, 3)(coefficients))
