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


def scan(gradient, qubits, count):
    angles = qml.numpy.array(np.random.default_rng(0).uniform(0, 6, (LAYERS, qubits)))
    gradient(angles, count)
    start = time.perf_counter()
    found = [gradient(angles, seed) for seed in range(count)]
    return 1e3 * (time.perf_counter() - start) / count, np.array(found)


def main():
    print("ms for each gradient: qubits, lightning.qubit, qjit.qubit, compiled")
    for qubits, count in ((4, 200), (10, 200), (20, 10)):
        lightning, ours = (
            qml.QNode(random_circuit, qml.device(name, wires=qubits), diff_method="adjoint")
            for name in ("lightning.qubit", "qjit.qubit")
        )
        compiled = qjit.qjit(lambda x, seed, f=ours: qjit.grad(lambda x: f(x, seed))(x), static_argnums=1)
        rows = [scan(f, qubits, count) for f in (qml.grad(lightning), qml.grad(ours), compiled)]
        assert all(np.allclose(found, rows[0][1]) for _, found in rows)
        print(f"{qubits:6}", *(f"{taken:9.2f}" for taken, _ in rows), flush=True)


if __name__ == "__main__":
    main()
