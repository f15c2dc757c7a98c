"""Circuits that are each run once, as in a scan for barren plateaus: `qjit.qubit` without the
decorator, and a compiled function of a static argument, against `lightning.qubit`."""

import time

import numpy as np
import pennylane as qml

import qjit

LAYERS = 5


def random_circuit(angles, seed):
    rng, qubits = np.random.default_rng(seed), angles.shape[1]
    for layer in angles:
        for wire, angle in enumerate(layer):
            (qml.RX, qml.RY, qml.RZ)[rng.integers(3)](angle, wire)
        for wire in range(qubits - 1):
            qml.CZ([wire, wire + 1])
    return qml.expval(qml.Z(0) @ qml.Z(qubits - 1))


def scan(gradients, qubits, count):
    """The median time of each, taking turns."""
    angles, rows = qml.numpy.array(np.random.default_rng(0).uniform(0, 6, (LAYERS, qubits))), []
    for seed in range(count):
        found, clock = [], [time.perf_counter()]
        for gradient in gradients:
            found.append(gradient(angles, seed))
            clock.append(time.perf_counter())
        assert np.allclose(found, found[0])
        rows.append(np.diff(clock))
    return np.median(rows, axis=0)


def main():
    print("ms for each gradient: qubits, lightning.qubit, qjit.qubit, compiled")
    for qubits, count in ((4, 200), (10, 200), (20, 10)):
        lightning, ours = (
            qml.QNode(random_circuit, qml.device(name, wires=qubits), diff_method="adjoint")
            for name in ("lightning.qubit", "qjit.qubit")
        )
        compiled = qjit.qjit(
            lambda x, seed, f=ours: qjit.grad(lambda x: f(x, seed))(x), static_argnums=1
        )
        times = scan([qml.grad(lightning), qml.grad(ours), compiled], qubits, count)
        print(f"{qubits:6}", *(f"{1e3 * taken:9.2f}" for taken in times), flush=True)


if __name__ == "__main__":
    main()
