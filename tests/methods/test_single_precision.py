"""The simulator's kernels, built for vectors of 32-bit floats."""

from functools import partial

import jax
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from circuits import (
    assert_drawn_from,
    ising_chain,
    natively,
    qnode,
    scramble,
    uniform,
)
from random_circuits import any_gates


@pytest.mark.parametrize(
    ("seed", "qubits", "diff_method"),
    [(0, 6, "adjoint"), (1, 10, "parameter-shift"), (2, 15, "adjoint"), (3, 16, "adjoint")],
)
def test_values_and_derivatives_agree_with_double_precision(seed, qubits, diff_method):
    def circuit(x):
        scramble(qubits)
        any_gates(seed, qubits, 24, x)
        qml.QubitUnitary(qml.matrix(qml.QFT(range(3))), [qubits - 1, 0, 3])
        qml.GroverOperator(range(qubits - 5, qubits))
        qml.evolve(qml.X(0) @ qml.Y(qubits - 1) + qml.Z(0), x[0])
        return (
            qml.expval(ising_chain(qubits, 0.5)),
            qml.probs([qubits - 2, 1]),
            qml.purity([0, 4, qubits - 1]),
        )

    def results(dtype, x):
        device = qml.device("lightning.qubit", wires=qubits, c_dtype=dtype)
        function = qml.QNode(
            circuit, device, diff_method="adjoint" if qubits != 10 else diff_method
        )
        return function(x), jax.jacrev(function)(x), jax.jvp(function, (x,), (x,))[1]

    x = 2 * uniform(seed, 3)
    single, double = (
        natively(partial(results, dtype), x) for dtype in (np.complex64, np.complex128)
    )
    assert_same(single, double, 3e-5)
    assert single[0][0] != double[0][0]


@pytest.mark.parametrize("compiler", [qjit.qjit, lambda circuit: circuit])
def test_state_and_samples_on_our_device(compiler):
    def circuit(ending):
        return lambda: (scramble(8), ending())[1]

    device = qml.device("qjit.qubit", wires=8, c_dtype=np.complex64, seed=1)
    expected = qnode(circuit(qml.state), 8)()
    assert 1e-12 < abs(compiler(qml.QNode(circuit(qml.state), device))() - expected).max() < 1e-6
    bits = compiler(qml.QNode(circuit(lambda: qml.sample(wires=[0, 1])), device, shots=2000))()
    assert_drawn_from(
        np.bincount(bits @ np.array([2, 1])), (abs(expected) ** 2).reshape(4, -1).sum(axis=1)
    )
