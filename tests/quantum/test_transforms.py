"""PennyLane's transforms on QNodes, our peephole passes, and zero-noise extrapolation."""

import re
from functools import partial

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import loop, qnode, scramble, slopes

ANGLES = np.array([0.3, -0.8, 1.1])


def ansatz(x):
    qml.Hadamard(0)
    qml.RX(x[0], 0)
    qml.RX(x[1] * 2, 0)
    qml.CNOT([0, 1])
    loop(2, lambda i: qml.RY(x[2], i))
    qml.CRZ(x[0], [1, 0])
    return qml.expval(0.5 * qml.Z(0) + qml.Y(0) @ qml.X(1) - 0.3 * qml.X(0))


@qml.transform
def doubled(tape):
    """A user's transform that makes two tapes."""
    twice = tape.copy(operations=tape.operations * 2)
    return [tape, twice], lambda results: results[0] * results[1]


TRANSFORMS = {
    "compile": qml.compile,
    "decompose": partial(qml.decompose, gate_set={"RX", "RZ", "CNOT", "GlobalPhase"}),
    "fusion": qml.transforms.single_qubit_fusion,
    "insert": partial(qml.noise.insert, op=qml.RX, op_args=0.1),
    "map_wires": partial(qml.map_wires, wire_map={0: 2}),
    "param_shift": qml.gradients.param_shift,
    "metric_tensor": qml.metric_tensor,
    "block_metric": partial(qml.metric_tensor, approx="block-diag"),
    "split": lambda f: qml.transforms.split_non_commuting(qml.transforms.merge_rotations(f)),
    "user": doubled,
    "zne": lambda f: qml.noise.mitigate_with_zne(
        f, [1, 3], qml.noise.fold_global, qml.noise.richardson_extrapolate
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name):
    circuit = TRANSFORMS[name](qnode(ansatz, 3))
    plain = qml.numpy.array(ANGLES, requires_grad=True)
    assert_same(qjit.qjit(circuit)(ANGLES), np.asarray(circuit(plain)), atol=1e-8)


def test_gradient_through_several_tapes():
    circuit = doubled(qml.transforms.split_non_commuting(qnode(ansatz, 2)))
    assert_same(qjit.qjit(qjit.grad(circuit))(ANGLES), slopes(circuit, ANGLES), 1e-8)


def repeated(x, n):
    loop(n, lambda i: qml.RX(x, 0))
    return qml.expval(qml.Z(0))


def test_transforms_of_a_circuit_that_cannot_be_a_tape():
    harmless = qml.transforms.split_non_commuting(qnode(repeated, 1))
    with pytest.warns(UserWarning, match="'split_non_commuting' is left out"):
        assert_same(qjit.qjit(harmless)(0.2, 3), np.cos(0.6))
    needed = qjit.qjit(qjit.value_and_grad(qml.noise.insert(qnode(repeated, 1), qml.RX, 0.1)))
    for n in (2, 3):
        assert_same(needed(0.2, n), (np.cos(0.3 * n), -n * np.sin(0.3 * n)))
    sampled = doubled(qnode(repeated, 1, shots=10))
    with pytest.raises(qjit.CompileError, match=r"circuits.py:\d+: The transform '.*doubled'"):
        qjit.qjit(lambda x, n: sampled(x, n.astype(int)))(0.2, 3.0)


def gates_left(compiled):
    return re.findall(r'gate = "(\w+)"', qjit.debug.get_compilation_stage(compiled, "simplify"))


def redundant(x, n, other):
    scramble(1)

    @qjit.for_loop(0, n, 1)
    def layer(i):
        qml.Hadamard(i), qml.Hadamard(i)
        qml.RX(x, 0), qml.CZ([1, 2]), qml.RX(0.4, 0), qml.CZ([2, 1]), qml.adjoint(qml.RX(x * i, 0))
        qml.S(1), qml.T(1), qml.adjoint(qml.T(1)), qml.adjoint(qml.S(1))
        qml.Y(1), qml.SX(other), qml.Y(1)

    layer()
    return qml.state()


def test_passes_work_inside_loops():
    plain = qnode(redundant, 3)
    names = {"cancel_inverses": {}, "merge_rotations": {}}
    ways = [
        qjit.qjit(qjit.passes.merge_rotations(qjit.passes.cancel_inverses(plain))),
        qjit.qjit(qjit.pipeline(names)(lambda *args: plain(*args))),
        qjit.qjit(plain, circuit_transform_pipeline=names),
    ]
    for compiled in ways:
        assert_same(compiled(0.3, 3, 1), plain(0.3, 3, 1))
        assert gates_left(compiled) == ["Rot", "PauliY", "RX", "SX", "PauliY"]
    with pytest.raises(ValueError, match="no pass called 'fuse'"):
        qjit.pipeline(["fuse"])


@pytest.mark.parametrize("seed", range(3))
def test_passes_keep_the_state_of_random_circuits(seed):
    def circuit(x, wires):
        rng = np.random.default_rng(seed)
        kinds = [qml.H, qml.S, qml.CNOT, qml.SWAP, qml.RX, qml.CRZ, qml.IsingXY, qml.PSWAP]
        scramble(3)
        for kind in rng.choice(kinds, 60):
            for _ in range(rng.integers(1, 4)):
                places = wires if rng.random() < 0.15 else rng.permutation(2).tolist()
                op = kind(*[x] * kind.num_params, wires=[places[k] for k in range(kind.num_wires)])
                if rng.random() < 0.4:
                    qml.adjoint(op)
        return qml.state()

    optimised = qjit.qjit(qjit.pipeline(["merge_rotations", "cancel_inverses"])(qnode(circuit, 3)))
    assert_same(optimised(0.7, np.array([1, 2])), qnode(circuit, 3)(0.7, [1, 2]))


@pytest.mark.parametrize("folding", ["global", "local-all"])
def test_zero_noise_extrapolation(folding):
    def noisy(x, n):
        return qml.noise.insert(qnode(repeated, 1, "default.mixed"), qml.DepolarizingChannel, 0.03)(
            x, n
        )

    def last(scales, values, shift):
        return values[-1] + shift

    def results(x, n):
        zne = partial(qjit.mitigate_with_zne, scale_factors=[1, 3, 5], folding=folding)
        return (
            zne(noisy)(x, n),
            zne(noisy, extrapolate=last, extrapolate_kwargs={"shift": 1})(x, n),
            zne(qnode(repeated, 1))(x, n),
        )

    values = np.cos(0.4) * 0.96 ** (2 * np.array([1, 3, 5]))
    expected = np.polyfit([1, 3, 5], values, 2)[-1], values[-1] + 1, np.cos(0.4)
    assert_same(qjit.qjit(results)(0.2, 2), expected)
    with pytest.raises(ValueError, match="odd"):
        qjit.mitigate_with_zne(noisy, scale_factors=[1, 2])


def test_natural_gradient_optimiser():
    def train(x):
        optimiser = qml.QNGOptimizerQJIT(stepsize=0.1, lam=0.1)
        return optimiser.step(qnode(ansatz, 2), x, optimiser.init(x))[0]

    optimiser, start = qml.QNGOptimizer(0.1, lam=0.1), qml.numpy.array(ANGLES, requires_grad=True)
    expected = np.asarray(optimiser.step(qnode(ansatz, 2), start))
    assert_same(qjit.qjit(train)(jnp.asarray(ANGLES)), expected, 1e-8)
