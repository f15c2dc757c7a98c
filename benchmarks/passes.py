"""What the circuit passes save, how their time grows with the gates, and how fast counting is."""

import argparse
import time

import numpy as np
import pennylane as qml
from xdsl.dialects.builtin import ModuleOp

import qjit
from qjit import passes
from qjit.compilation.guards import compiling
from qjit_passes.circuit import gates as g
from qjit_passes.circuit.passes import PASSES, run_passes
from qjit_passes.dialects.quantum import REGISTER
from qjit_passes.ir.module import Functions
from qjit_passes.ops import Quantum

WIRES = 20
OPTIONS = {"graph_decomposition": "{gate_set=RX:1/RZ:1/CZ:1}", "gridsynth": "{epsilon=0.1}"}


def adder(bits):
    triples = [(2 * k, 2 * k + 1, 2 * k + 2) for k in range(bits)]
    for c, b, a in triples:
        qml.CNOT([a, b]), qml.CNOT([a, c]), qml.Toffoli.compute_decomposition([c, b, a])
    qml.CNOT([2 * bits, 2 * bits + 1])
    for c, b, a in reversed(triples):
        qml.Toffoli.compute_decomposition([c, b, a]), qml.CNOT([a, c]), qml.CNOT([c, b])


def parities(masks):
    for mask in masks:
        qml.MultiRZ.compute_decomposition(0.1 * mask, [w for w in range(6) if mask >> w & 1])


def resources(gates, wires, *chosen):
    circuit = qml.QNode(
        lambda: (gates(), qml.expval(qml.Z(0)))[1], qml.device("null.qubit", wires=wires)
    )
    for each in chosen:
        circuit = each(circuit)
    return qjit.specs(circuit, "user")().resources


def savings():
    for bits in (2, 8):
        found = resources(
            lambda bits=bits: adder(bits), 2 * bits + 2, passes.reduce_t_depth
        ).gate_types
        count = sum(n for name, n in found.items() if name.startswith("PPR-pi/8"))
        print(f"adder of {bits} bits: {14 * bits} T gates become {count}")
    pairs = [mask for mask in range(64) if mask.bit_count() == 2]
    for name, masks in (
        ("all parities of 4 qubits", range(1, 16)),
        ("all pairs of 6 qubits", pairs),
    ):
        before, after = (
            resources(lambda m=masks: parities(m), 6, *x).gate_types["CNOT"]
            for x in ([], [passes.parity_synth])
        )
        print(f"{name}: {before} CNOTs become {after}")
    started, repeat = time.perf_counter(), lambda n, body: qml.for_loop(n)(body)()
    count = resources(
        lambda: repeat(10**15, lambda _: repeat(1000, lambda w: qml.RX(0.1, w))), 1000
    ).num_gates
    print(f"{count:.0e} gates on 1,000 wires are counted in {time.perf_counter() - started:.2f} s")


def random_gates(count):
    rng = np.random.default_rng(0)
    makers = [g.H, g.T, g.T, g.S, g.X, lambda w: g.RZ(0.3, w), lambda w: g.RX(0.3, w)]
    for kind, wire, step in rng.integers((11, WIRES, 3), size=(count, 3)).tolist():
        pair = wire, (wire + step + 1) % WIRES
        yield makers[kind](wire) if kind < 7 else g.SWAP(*pair) if kind == 7 else g.CNOT(*pair)


def seconds(name, count):
    """Of the pass alone, on IR that is built directly."""

    def body(b):
        register = b.value(
            Quantum.ALLOC, (), REGISTER, qubits=WIRES, passes=name + OPTIONS.get(name, "")
        )
        for k, gate in enumerate(random_gates(count)):
            g.build_gate(b, register, gate)
            if k % 500 == 499:
                b.value(
                    Quantum.MEASURE, [register, b.i64(0)], b.i64(0).type, reset=False, postselect=-1
                )
        return ()

    with compiling(name):
        (functions := Functions(ModuleOp([]))).build("circuit", [], body, public=True)
        started = time.perf_counter()
        run_passes(functions, lambda function: None, set())
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PASSES))
    parser.add_argument("--gates", type=int, nargs="+", default=[10**3, 10**5])
    options = parser.parse_args()
    savings()
    print(f"\nMicroseconds for each gate, at {options.gates} random gates on {WIRES} wires")
    for name in options.names:
        seconds(name, 100)
        print(
            f"{name:24}", *(f"{1e6 * seconds(name, n) / n:8.0f}" for n in options.gates), flush=True
        )


if __name__ == "__main__":
    main()
