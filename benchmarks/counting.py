"""How fast `specs` counts a circuit of 1,000 wires and finds its depth, and in how much memory."""

import resource
import time

import pennylane as qml

import qjit

WIRES = 1000


@qjit.qjit
@qml.qnode(qml.device("lightning.qubit", wires=WIRES))
def ladder(angle, layers):
    @qjit.for_loop(0, WIRES - 1, 1)
    def rung(i):
        qml.RY(angle, i)
        qml.CNOT([i, i + 1])

    qjit.for_loop(0, layers, 1)(lambda _: rung())()
    return qml.expval(qml.Z(WIRES - 1))


if __name__ == "__main__":
    qjit.specs(ladder)(0.3, 1)  # builds the back end
    for layers in (5_000, 50_000):
        start = time.perf_counter()
        gates = qjit.specs(ladder)(0.3, layers).resources.num_gates
        rate = gates / (time.perf_counter() - start) / 1e6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{gates:,} gates: {rate:.0f} million a second, with compiling; peak {peak} MB")
