"""Shows how a first call grows with the gates of a circuit and the terms of a Hamiltonian.

    python benchmarks/circuit_scaling.py

Times are CPU seconds, and memory is the process's peak so far.
"""

import os
import time

os.environ["QJIT_CACHE_MB"] = "0"

import numpy as np
import pennylane as qml
import timing
import workloads

import qjit

WIRES = 10


def gates(count):
    @workloads.qnode(WIRES)
    def circuit(angles):
        for i in range(count // 2):
            qml.RX(angles[i], i % WIRES)
            qml.CNOT([i % WIRES, (i + 1) % WIRES])
        return qml.expval(qml.Z(0))

    return circuit, workloads.angles(count // 2)


def terms(count):
    letters = np.random.default_rng(0).choice(list("IXYZ"), (count, WIRES))
    words = [qml.pauli.string_to_pauli_word("".join(row)) for row in letters]
    hamiltonian = qml.Hamiltonian(workloads.angles(count), words)

    @workloads.qnode(WIRES)
    def circuit(angles):
        qml.AngleEmbedding(angles, range(WIRES))
        return qml.expval(hamiltonian)

    return circuit, workloads.angles(WIRES)


def first_call(circuit, angles):
    start = time.process_time()
    qjit.qjit(circuit)(angles)
    return time.process_time() - start


if __name__ == "__main__":
    first_call(*gates(2))
    for build, counts in ((terms, (1000, 10_000)), (gates, (2000, 20_000, 200_000))):
        for count in counts:
            seconds = first_call(*build(count))
            print(f"{count:7} {build.__name__} {seconds:7.2f} s {timing.peak_megabytes():6.0f} MB")
