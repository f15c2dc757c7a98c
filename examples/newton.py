"""The ground state of an Ising ring, by Newton's method with the circuit's exact Hessian."""

import jax.numpy as jnp
import numpy as np
import pennylane as qml

from qjit import debug, grad, hessian, qjit, while_loop

SPINS = 4
BONDS = [(i, (i + 1) % SPINS) for i in range(SPINS)]
couplings = sum(qml.Z(a) @ qml.Z(b) for a, b in BONDS)
hamiltonian = -couplings - 0.8 * sum(qml.X(i) for i in range(SPINS))


@qml.qnode(qml.device("lightning.qubit", wires=SPINS))
def energy(angles):
    for spin in range(SPINS):
        qml.Hadamard(spin)
    for coupling, field in angles.reshape(-1, 2):
        for bond in BONDS:
            qml.IsingZZ(coupling, bond)
        for spin in range(SPINS):
            qml.RX(field, spin)
    return qml.expval(hamiltonian)


@qjit
def minimise(angles):
    @while_loop(lambda steps, angles, slope: (jnp.linalg.norm(slope) > 1e-10) & (steps < 50))
    def newton(steps, angles, slope):
        size = jnp.linalg.norm(slope)
        debug.print("E = {:.12f}   |gradient| = {:.1e}", energy(angles), size)
        # Far from the minimum the curvature may be negative or tiny, so the step is damped.
        curvatures, axes = jnp.linalg.eigh(hessian(energy)(angles))
        angles -= axes @ (axes.T @ slope / (jnp.abs(curvatures) + size))
        return steps + 1, angles, grad(energy)(angles)

    steps, angles, _ = newton(0, angles, grad(energy)(angles))
    return steps, energy(angles)


steps, found = minimise(jnp.array([-0.4, -0.9, -0.8, -0.4]))
exact = np.linalg.eigvalsh(qml.matrix(hamiltonian))[0]
print(f"After {steps} steps: {found:.12f}; exact: {exact:.12f}")
assert abs(found - exact) < 1e-10
