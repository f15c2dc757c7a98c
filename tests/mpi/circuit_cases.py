"""Circuits for a split state. Each case gives values and, if it is given a compiler, derivatives.

With 10 wires, 2 and 4 ranks both have to exchange amplitudes.
"""

import jax.numpy as jnp
import numpy as np
import pennylane as qml
from scipy.stats import unitary_group

WIRES = 10
ANGLES = np.random.default_rng(1).uniform(-1.5, 1.5, (2, WIRES))


def _layer(angles):
    for wire in range(WIRES):
        qml.RY(angles[wire], wire)
    for wire in range(WIRES):
        qml.CNOT([wire, (wire + 1) % WIRES])


def every_kind_of_step(x):
    """Each on wires that are outside a share at some time."""
    _layer(x[0])
    qml.IsingXY(x[1, 0], [0, 9])
    qml.CRX(x[1, 1], [9, 0])
    qml.IsingYY(x[1, 1], [0, 9])
    qml.QubitUnitary(unitary_group.rvs(8, random_state=0), [1, 8, 0])
    for wire in range(1, WIRES):
        qml.ControlledPhaseShift(x[1, 2] * wire, [wire, 0])
        qml.IsingZZ(x[1, 3], [wire - 1, wire])
    qml.PauliRot(x[1, 4], "XYXXYXXYXX", range(WIRES))
    qml.Toffoli([0, 1, 5])
    qml.DoubleExcitation(x[1, 5], [0, 3, 1, 7])
    qml.ctrl(qml.RZ, [2, 0], [0, 1])(x[1, 6], 1)
    qml.DiagonalQubitUnitary(jnp.exp(1j * x[0, :4]), [4, 0])
    qml.QubitUnitary(qml.IsingXX.compute_matrix(x[1, 7]) @ qml.CRY.compute_matrix(0.3), [2, 1])
    _layer(x[1])


def measurements():
    word = qml.pauli.string_to_pauli_word
    return (
        qml.expval(0.5 * word("YXXYXXYXYX") + word("ZIXIIIIIIZ") + word("IYIIYIIZII") + qml.Z(0)),
        qml.var(qml.X(0) + qml.Z(1) @ qml.Y(4)),
        qml.probs([9, 0, 4, 1]),
        qml.expval(qml.Hermitian(np.arange(16.0).reshape(4, 4) % 5, [1, 0])),
    )


def gates(compiler, device, x):
    """Values, and first and second derivatives through all of them."""

    @qml.qnode(device)
    def circuit(x):
        every_kind_of_step(x)
        return measurements()

    def loss(x):
        return sum(jnp.sum(jnp.sin(y + jnp.arange(y.size))) for y in circuit(x))

    return circuit(x), compiler and compiler.jvp(compiler.grad(loss), [x], [jnp.cos(x)])


def states(compiler, device, x):
    @qml.qnode(device)
    def circuit(x):
        amplitudes = jnp.outer(jnp.exp(1j * x[0, :8]), jnp.tile(2 + x[1, :8], 8)).ravel()
        qml.StatePrep(amplitudes / jnp.linalg.norm(amplitudes), [3, 0, 9, 8, 7, 1, 2, 5, 6])
        _layer(x[1])
        return qml.state(), qml.density_matrix([1, 0])

    def loss(x):
        state, matrix = circuit(x)
        return jnp.real(state @ jnp.exp(1j * jnp.arange(state.size))) + matrix[0, 3].imag

    return circuit(x), compiler and compiler.grad(loss)(x)


def branches(compiler, device, x):
    """Mid-circuit measurements, averaged exactly, and two rows of a Jacobian."""

    @qml.qnode(device, mcm_method="tree-traversal")
    def circuit(x):
        _layer(x[0])
        qml.cond(qml.measure(0, reset=True), qml.RX)(x[1, 0], 1)
        qml.CRY(x[1, 1], [1, 0])
        qml.cond(qml.measure(1), qml.RY)(x[1, 2], 0)
        return qml.probs([0])

    return circuit(x), compiler and compiler.jacobian(circuit)(x)


def shifted(compiler, device, x):
    @qml.qnode(device, diff_method="parameter-shift")
    def circuit(x):
        _layer(x)
        return qml.expval(qml.Z(0) @ qml.X(1) + qml.Z(9))

    return circuit(x[0]), compiler and compiler.grad(circuit)(x[0])


CIRCUITS = gates, states, branches, shifted
