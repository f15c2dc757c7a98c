"""Feed-forward against Stim's tableau simulator, and how light cones and chains grow."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import stim
from timing import in_process, median_call, peak_megabytes, report

import qjit

DATA, ROUNDS, RATE, SHOTS = 25, 10, 0.05, 2000


@qjit.qjit
@qml.qnode(qml.device("default.clifford", wires=2 * DATA - 1), shots=SHOTS)
def corrected():
    """A repetition code that flips a data qubit whenever both of its checks fire."""

    @qjit.for_loop(0, ROUNDS, 1)
    def rounds(_):
        for i in range(DATA):
            qml.BitFlip(RATE, 2 * i)
        for i in range(1, 2 * DATA - 1, 2):
            qml.CNOT([i - 1, i])
            qml.CNOT([i + 1, i])
        fired = [qjit.measure(i, reset=True) for i in range(1, 2 * DATA - 1, 2)]
        for i in range(1, DATA - 1):
            qml.cond(fired[i - 1] & fired[i], qml.X)(2 * i)

    rounds()
    return qml.sample(wires=range(0, 2 * DATA, 2))


def on_stim():
    data, checks = range(0, 2 * DATA, 2), range(1, 2 * DATA - 1, 2)
    one_round, rows = stim.Circuit(), []
    one_round.append("X_ERROR", data, RATE)
    one_round.append("CX", [wire for i in checks for wire in (i - 1, i, i + 1, i)])
    one_round.append("MR", checks)
    for _ in range(SHOTS):
        simulator = stim.TableauSimulator()
        for _ in range(ROUNDS):
            simulator.do_circuit(one_round)
            fired = simulator.current_measurement_record()[-len(checks) :]
            simulator.x(*[2 * i for i in range(1, DATA - 1) if fired[i - 1] and fired[i]])
        rows.append(simulator.measure_many(*data))
    return np.array(rows)


def measure(method, qubits):
    depth = 2 if method == "light_cones" else 6

    @qml.qnode(qml.device("default.tensor", wires=qubits, cutoff=1e-12))
    def energy(angles):
        for layer in range(depth):
            qjit.for_loop(0, qubits, 1)(lambda i, k=layer: qml.RY(angles[k, i], i) and None)()
            qjit.for_loop(layer % 2, qubits - 1, 2)(lambda i: qml.CZ([i, i + 1]) and None)()
        return qml.expval(qml.sum(*(qml.X(i) @ qml.X(i + 1) for i in range(qubits - 1))))

    angles = jnp.asarray(np.random.default_rng(0).uniform(0, 1, (depth, qubits)))
    value, slope = (qjit.qjit(f, method=method) for f in (energy, jax.grad(energy)))
    times = [1e3 * median_call(lambda f=f: f(angles), 0.5) for f in (value, slope)]
    report(times=times, peak=peak_megabytes())


def main():
    assert abs(np.mean(corrected()) - np.mean(on_stim())) < 0.015
    ours, theirs = median_call(corrected), median_call(on_stim)
    print(f"Feed-forward: {1e3 * ours:.1f} ms, Stim {1e3 * theirs:.0f} ms: {theirs / ours:.0f}x")
    for method in ("light_cones", "mps"):
        for qubits in (100, 1000):
            found = in_process(sys.executable, __file__, method, qubits)
            value, slope = found["times"]
            times = f"{value:.2f} ms, gradient {slope:.2f} ms"
            print(f"{method}, {qubits:,} qubits: {times}, peak {found['peak']:.0f} MB")


if __name__ == "__main__":
    measure(sys.argv[2], int(sys.argv[3])) if sys.argv[1:2] == ["--measure"] else main()
