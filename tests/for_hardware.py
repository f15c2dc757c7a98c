"""Circuits for the passes and the exports, and ways to run what is exported."""

import numpy as np
import pennylane as qml

import qjit
from circuits import loop, qnode
from qjit import passes
from qjit_runtime.gates import GATES

BASIS = {"RX", "RY", "RZ", "CNOT", "GlobalPhase"}
PASSES = {
    **{
        name: getattr(passes, name)
        for name in passes.__all__
        if name not in ("apply_pass", "pipeline", "ppm_specs")
    },
    "graph_decomposition": passes.graph_decomposition(gate_set=BASIS),
    "gridsynth": passes.gridsynth(epsilon=1e-10),
    "narrow": passes.commute_ppr(max_pauli_size=2),
    "auto": passes.ppr_to_ppm(decompose_method="auto-corrected"),
    "clifford": passes.ppr_to_ppm(decompose_method="clifford-corrected"),
    "without_y": passes.ppm_compilation(avoid_y_measure=True, max_pauli_size=2),
}

_NAMES = [
    *("Hadamard", "S", "T", "T", "PauliX", "PauliY", "PauliZ", "RX", "RY", "RZ", "RZ", "SX"),
    *("CNOT", "CNOT", "CNOT", "CZ", "SWAP", "IsingXX", "IsingZZ", "PhaseShift", "Rot", "CRY"),
    *("GlobalPhase", "Toffoli", "PauliRot"),
]


def with_passes(circuit, *chosen):
    for each in chosen:
        circuit = each(circuit)
    return circuit


def counts(gates, wires, *chosen, args=(), result=qml.state):
    circuit = qnode(lambda *given: (gates(*given), result())[1], wires)
    return qjit.specs(with_passes(circuit, *chosen), "user")(*args).resources.gate_types


def adder(bits):
    """Cuccaro's, with a carry out. Each Toffoli has 7 T gates and 6 CNOTs."""
    triples = [(2 * k, 2 * k + 1, 2 * k + 2) for k in range(bits)]
    for c, b, a in triples:
        qml.CNOT([a, b]), qml.CNOT([a, c]), qml.Toffoli.compute_decomposition([c, b, a])
    qml.CNOT([2 * bits, 2 * bits + 1])
    for c, b, a in reversed(triples):
        qml.Toffoli.compute_decomposition([c, b, a]), qml.CNOT([a, c]), qml.CNOT([c, b])


def random_block(seed, wires, x, n, depth=2, length=6):
    """Gates that often repeat, in loops, branches, scopes and subroutines, on any wires."""
    rng, history = np.random.default_rng(seed), []
    for _ in range(length):
        kind, inner = rng.integers(14 if depth else 8), int(rng.integers(2**31))
        order = [wires[k] for k in rng.permutation(len(wires))]

        def block(on=wires, angles=x, inner=inner):
            random_block(inner, on, angles, n, depth - 1, 4)

        if kind < 2 and history:
            name, angles, word, targets = history[-rng.integers(1, min(len(history), 3) + 1)]
            op = getattr(qml, name)(*angles, *word, wires=targets)
            qml.adjoint(op) if kind else None
        elif kind < 8:
            name = rng.choice([each for each in _NAMES if (GATES[each].wires or 0) <= len(wires)])
            count = min(2, len(wires)) if name == "PauliRot" else GATES[name].wires
            pool = [x[0], -x[0], x[1], 0.7, np.pi / 4, -np.pi / 2, 3 * np.pi / 4]
            angles = [pool[rng.integers(len(pool))] for _ in range(GATES[name].parameters)]
            word = ["".join(rng.choice([*"XYZ"], count))] * (name == "PauliRot")
            history.append((name, angles, word, order[:count]))
            getattr(qml, name)(*angles, *word, wires=order[:count])
        elif kind == 8:
            loop(n, lambda i, block=block, x=x: block(angles=[x[0], x[1] * i]))
        elif kind == 9 and len(wires) == 3:
            loop(n, lambda i, block=block: block([(i + k) % 3 for k in range(3)]))
        elif kind == 10:
            qml.cond(n > rng.integers(4), block, lambda block=block, k=inner: block(inner=k + 1))()
        elif kind == 11:
            qml.adjoint(block)()
        elif kind == 12 and len(wires) > 1:
            qml.ctrl(lambda b=block, o=order: b(o[1:]), order[0], inner % 2)()
        else:
            qjit.subroutine(lambda angles, block=block: block(angles=angles))(list(x))


def run_qir(text, shots):
    """A row of outputs for each shot."""
    import pyqir
    import qirrunner

    module, sink = pyqir.Module.from_ir(pyqir.Context(), text), qirrunner.OutputHandler()
    assert module.verify() is None
    qirrunner.run_bytes(module.bitcode, shots=shots, rng_seed=1, output_fn=sink.handle)
    runs = [
        [x.split("\t") for x in run.splitlines()] for run in sink.get_output().split("START")[1:]
    ]
    words = {"true": 1, "false": 0}
    return np.array(
        [
            [float(words.get(x[2], x[2])) for x in run if x[0] == "OUTPUT" and x[1] != "TUPLE"]
            for run in runs
        ]
    )


def run_openqasm(text, shots, **inputs):
    """The bits `c` of each shot, on Aer."""
    import qiskit_aer
    import qiskit_qasm3_import

    circuit = qiskit_qasm3_import.parse(text).assign_parameters(inputs)
    result = (
        qiskit_aer.AerSimulator(seed_simulator=1).run(circuit, shots=shots, memory=True).result()
    )
    return np.array([[*map(int, row.split()[-1][::-1])] for row in result.get_memory()])
