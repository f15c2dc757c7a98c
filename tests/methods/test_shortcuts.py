"""Templates and transforms that the simulator has a shorter way for."""

import jax
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import (
    ising_chain,
    loop,
    natively,
    qnode,
    scramble,
    slopes,
    uniform,
)


@pytest.mark.parametrize("method", ["state_vector", "density_matrix", "light_cones", "mps"])
@pytest.mark.parametrize("diff_method", ["adjoint", "parameter-shift"])
def test_excitations_and_reflections(method, diff_method):
    def circuit(x):
        scramble(8)
        qml.FermionicSingleExcitation(x[0], wires=[6, 1, 0, 7, 3])
        qml.GroverOperator([7, 2, 0, 5, 4])
        qml.ctrl(qml.FermionicDoubleExcitation(x[1], wires1=[5, 7, 2], wires2=[0, 3, 6, 1]), 4)
        qml.FlipSign([0, 0, 0], [1, 5, 2])
        qml.ctrl(qml.GroverOperator(range(1, 7)), [0, 7], [1, 0])
        qml.adjoint(qml.FermionicSingleExcitation(x[2], wires=[2, 3]))
        qml.FlipSign([0, 1, 0, 1], [7, 3, 0, 4])
        return qml.expval(ising_chain(8, 0.4))

    x, plain = 2 * uniform(0, 3), qnode(circuit, 8)
    found = natively(
        jax.value_and_grad(qnode(circuit, 8, diff_method=diff_method)), x, method=method
    )
    assert_same(found, (plain(x), slopes(plain, x)), 1e-8)


def test_grover_keeps_the_phases_of_a_real_state():
    def circuit(x):
        qml.RY(x, 3)
        loop(
            3, lambda _: (qml.FlipSign([0, 1, 0, 0], range(2, 6)), qml.GroverOperator(range(1, 7)))
        )
        return qml.state()

    assert_same(natively(qnode(circuit, 9), 0.4), qnode(circuit, 9)(0.4))


@pytest.mark.parametrize(
    "transform", [qml.metric_tensor, qml.adjoint_metric_tensor, qml.gradients.quantum_fisher]
)
def test_metric_tensors(transform):
    def circuit(x, data, y):
        qml.Rot(x[0, 0], 2 * x[0, 1], data, 0)
        qml.CRX(x[1, 0] * y, [0, 1])
        qml.IsingYY(x[1, 1], [1, 2])
        qml.PhaseShift(y, 2)
        return qml.expval(qml.X(0) @ qml.Z(1))

    metric, arguments = (
        transform(qnode(circuit, 4)),
        (qml.numpy.array(uniform(1, 2, 2)), 0.3, qml.numpy.array(0.7)),
    )
    compiled = qjit.qjit(lambda *arguments: metric(*arguments))
    expected = qml.adjoint_metric_tensor(qnode(circuit, 4))(*arguments)
    factor = 4 if transform is qml.gradients.quantum_fisher else 1
    assert_same(compiled(*arguments), tuple(factor * block for block in expected))
    assert compiled.mlir.count("quantum.alloc") <= 3
