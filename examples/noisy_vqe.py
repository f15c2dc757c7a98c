"""A VQE on noisy qubits, whose energy is then extrapolated to zero noise."""

import jax.numpy as jnp
import pennylane as qml

from qjit import for_loop, grad, mitigate_with_zne, qjit

QUBITS, LAYERS = 3, 2
ISING = qml.dot(
    [-1, -1, -0.7, -0.7, -0.7],
    [qml.Z(0) @ qml.Z(1), qml.Z(1) @ qml.Z(2), *map(qml.X, range(QUBITS))],
)


@qml.qnode(qml.device("default.mixed", wires=QUBITS))
def ideal(angles):
    @for_loop(0, LAYERS, 1)
    def layer(k):
        for wire in range(QUBITS):
            qml.RY(angles[k, wire], wire)
        for wire in range(QUBITS - 1):
            qml.CZ([wire, wire + 1])

    layer()
    for wire in range(QUBITS):
        qml.RY(angles[LAYERS, wire], wire)
    return qml.expval(ISING)


noisy = qml.noise.insert(ideal, qml.DepolarizingChannel, 0.003)  # after each gate, in the loop too


@qjit
def solve(angles):
    angles = for_loop(0, 500, 1)(lambda _, angles: angles - 0.1 * grad(noisy)(angles))(angles)
    return noisy(angles), mitigate_with_zne(noisy, scale_factors=[1, 3, 5])(angles), angles


raw, mitigated, angles = solve(jnp.linspace(0.1, 0.9, 9).reshape(LAYERS + 1, QUBITS))
exact = ideal(angles)  # on PennyLane's own simulator
print(f"With noise    {raw:.4f}\nMitigated     {mitigated:.4f}\nWithout noise {exact:.4f}")
assert abs(mitigated - exact) < abs(raw - exact) / 20
