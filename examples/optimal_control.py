"""Shapes the pulses that take two coupled qubits to a Bell state."""

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import scipy.linalg

from qjit import for_loop, grad, qjit

DURATION, BINS = 4.0, 8
COUPLING, DRIVES = 0.5 * qml.Z(0) @ qml.Z(1), [qml.X(0), qml.Y(0), qml.X(1), qml.Y(1)]
HAMILTONIAN = COUPLING + qml.dot([qml.pulse.pwc(DURATION)] * len(DRIVES), DRIVES)
BELL = np.array([1, 0, 0, 1]) / np.sqrt(2)


@qml.qnode(qml.device("default.qubit", wires=2))
def fidelity(amplitudes):
    qml.evolve(HAMILTONIAN)(list(amplitudes), t=DURATION)
    return qml.expval(qml.Projector(BELL, [0, 1]))


@qjit
def optimise(amplitudes):
    ascend = for_loop(0, 150, 1)(lambda _, a: a + 0.1 * grad(fidelity)(a))
    amplitudes = ascend(amplitudes)
    return amplitudes, fidelity(amplitudes)


start = jnp.asarray(np.random.default_rng(0).normal(0, 0.3, (len(DRIVES), BINS)))
amplitudes, reached = optimise(start)
print(f"Fidelity {reached:.6f}, with the amplitudes\n{np.round(amplitudes, 2)}")

state = np.eye(4)[0]
for column in np.array(amplitudes).T:
    matrix = qml.matrix(COUPLING + qml.dot(column, DRIVES), wire_order=[0, 1])
    state = scipy.linalg.expm(-1j * DURATION / BINS * matrix) @ state
assert reached > 0.999 and abs(abs(BELL @ state) ** 2 - reached) < 1e-6
