"""The ground state of H2, by gradient descent in one compiled loop."""

import jax.numpy as jnp
import numpy as np
import pennylane as qml

from qjit import for_loop, jacobian, qjit

molecule = qml.qchem.Molecule(["H", "H"], np.array([[0.0, 0.0, 0.0], [0.0, 0.0, 1.39]]))
hamiltonian, qubits = qml.qchem.molecular_hamiltonian(molecule)
singles, doubles = qml.qchem.excitations(2, qubits)
hartree_fock = qml.qchem.hf_state(2, qubits)


@qml.qnode(qml.device("lightning.qubit", wires=qubits))
def energy(angles):
    qml.AllSinglesDoubles(angles, range(qubits), hartree_fock, singles=singles, doubles=doubles)
    return qml.expval(hamiltonian)


@qjit(keep_intermediate=True)
def train(angles, steps):
    @for_loop(0, steps, 1)
    def descend(_, angles):
        return angles - 0.4 * jacobian(energy, method="auto")(angles)

    return energy(descend(angles))


found = float(train(jnp.zeros(len(singles) + len(doubles)), 100))
exact = np.linalg.eigvalsh(qml.matrix(hamiltonian))[0]
print(f"VQE energy    {found:.10f} Ha")
print(f"Exact energy  {exact:.10f} Ha")
print(f"The IR of every stage is in {train.workspace}")
assert abs(found - exact) < 1e-8
