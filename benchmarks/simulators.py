"""The circuit of `layers_22q` on other simulators, where they are installed.

    python benchmarks/simulators.py [--others VENV/bin/python] [--qubits N] [--layers N]

`--others` names an interpreter that has qulacs and qsimcirq. Each gets every core and its own gate
fusion where that helps, and its circuit is built outside the timing. qsim is single precision.
"""

import argparse
import os
import sys

import numpy as np
import timing


def on_qjit(weights):
    import workloads

    import qjit

    layers, n, _ = weights.shape
    function = qjit.qjit(workloads.layered_circuit(qjit, n, layers, "adjoint")[0])
    return lambda: float(function(weights))


def on_jax(weights):
    import jax
    import pennylane as qml
    import workloads

    jax.config.update("jax_enable_x64", True)
    n = weights.shape[1]

    @jax.jit
    @qml.qnode(qml.device("default.qubit", wires=n))
    def circuit(weights):
        for name, wires, angles in gates(weights):
            getattr(qml, name)(*angles, wires=wires)
        return qml.expval(workloads.total_z(n))

    return lambda: float(circuit(weights))


def on_qulacs(weights):
    import qulacs
    from qulacs.circuit import QuantumCircuitOptimizer

    n = weights.shape[1]
    circuit, observable = qulacs.QuantumCircuit(n), qulacs.Observable(n)
    for name, wires, angles in gates(weights):
        getattr(circuit, f"add_{name}_gate")(*wires, *(-angle for angle in angles))
    QuantumCircuitOptimizer().optimize(circuit, 1)
    for wire in range(n):
        observable.add_operator(1.0, f"Z {wire}")
    state = qulacs.QuantumState(n)

    def run():
        state.set_zero_state()
        circuit.update_quantum_state(state)
        return observable.get_expectation_value(state)

    return run


def on_qsim(weights):
    import cirq
    import qsimcirq

    qubits = cirq.LineQubit.range(weights.shape[1])
    makers = {"RX": cirq.rx, "RY": cirq.ry, "RZ": cirq.rz, "CNOT": lambda: cirq.CNOT}
    circuit = cirq.Circuit(
        makers[name](*angles)(*(qubits[wire] for wire in wires))
        for name, wires, angles in gates(weights)
    )
    options = qsimcirq.QSimOptions(cpu_threads=os.cpu_count(), max_fused_gate_size=4)
    simulator = qsimcirq.QSimSimulator(options, circuit_memoization_size=1)
    observable = sum(map(cirq.Z, qubits))
    return lambda: simulator.simulate_expectation_values(circuit, observable)[0].real


def gates(weights):
    n = weights.shape[1]
    for layer in weights:
        for wire in range(n):
            for axis, name in enumerate(("RX", "RY", "RZ")):
                yield name, [wire], [layer[wire, axis]]
        for wire in range(n):
            yield "CNOT", [wire, (wire + 1) % n], []


SIMULATORS = {"qjit": on_qjit, "qsim": on_qsim, "Qulacs": on_qulacs, "jax.jit": on_jax}


def measure(name, qubits, layers):
    weights = np.random.default_rng(0).uniform(-1, 1, (int(layers), int(qubits), 3))
    function = SIMULATORS[name](weights)
    timing.report(value=float(function()), call=timing.median_call(function))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--others", default=sys.executable)
    parser.add_argument("--qubits", type=int, default=22)
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure)
        return
    print(f"{'':10}{'call ms':>10}{'result':>18}")
    for name in SIMULATORS:
        python = options.others if name in ("qsim", "Qulacs") else sys.executable
        try:
            run = timing.in_process(python, __file__, name, options.qubits, options.layers)
            print(f"{name:10}{run['call'] * 1e3:10.2f}{run['value']:18.12f}", flush=True)
        except RuntimeError as error:
            print(f"{name:10}{error}")


if __name__ == "__main__":
    main()
