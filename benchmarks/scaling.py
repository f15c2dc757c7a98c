"""The simulator's time and memory by the number of qubits, and its share of the CPU's peak.

    python benchmarks/scaling.py [QUBITS ...]

The circuit is four layers of RX, RY, RZ and a ring of CNOTs. Memory is the growth of the process's
peak, in state vectors. The last lines time long runs of dense gates on one core, count the vector
multiplications that their kernels do, and compare that with a loop of nothing but multiply-adds.
"""

import argparse
import ctypes
import sys
import time

import jax
import numpy as np
import pennylane as qml
import scipy.stats
import timing
import workloads

import qjit
from qjit_runtime.kernel import Library, export
from qjit_runtime.kernel import intrinsics as k

LAYERS = 4
CHAINS = 12  # enough independent sums to hide the latency of a multiply-add
DENSE_QUBITS, DENSE_ROUNDS = 14, 40


def seconds(function, /, *arguments, **options):
    jax.block_until_ready(function(*arguments))
    return timing.median_call(lambda: jax.block_until_ready(function(*arguments)), **options)


def measure_layers(qubits):
    def compiled(n):
        circuit, (weights,) = workloads.layered_circuit(qjit, n, LAYERS, "adjoint")
        return [qjit.qjit(circuit), qjit.qjit(qjit.grad(circuit))], weights

    functions, weights = compiled(2)  # so that the compiler's own memory is counted beforehand
    for function in functions:
        function(weights)
    functions, weights = compiled(qubits)
    before, figures = timing.peak_megabytes(), []
    for function in functions:
        call = seconds(function, weights, at_least=1)
        figures.append([call, (timing.peak_megabytes() - before) / 2 ** (qubits - 16)])
    timing.report(figures=figures)


@export
def multiply_adds(count: int, factor: float) -> float:
    totals = [k.splat(float(chain)) for chain in k.unroll(CHAINS)]
    for _ in range(count):
        totals = [total * factor + factor for total in totals]
    return k.sum_lanes(sum(totals))


def measure_dense(width):
    """Gates on neighbouring wires, in an order in which none can be fused."""
    n, matrix = DENSE_QUBITS, scipy.stats.unitary_group.rvs(2**width, random_state=0)

    @qjit.qjit
    @workloads.qnode(n)
    def circuit(rounds):
        @qjit.for_loop(0, rounds * n, 1)
        def apply(i):
            qml.QubitUnitary(matrix, [(i + j) % n for j in range(width)])
            if width == 1:
                qml.CNOT([(i - 1) % n, i % n])  # joins that step, and parts it from the next

        apply()
        return qml.expval(qml.sum(*(qml.X(i) for i in range(n))))

    few, many = (seconds(circuit, m * DENSE_ROUNDS, clock=time.thread_time) for m in (1, 2))
    gate = (many - few) / (DENSE_ROUNDS * n)
    library = Library("scaling")
    loop = library.function("multiply_adds", ctypes.c_double, ctypes.c_int64, ctypes.c_double)
    peak = library.lanes * CHAINS * 10**5 / seconds(loop, 10**5, 0.5, clock=time.thread_time)
    products = 3 if width == 1 else 4  # for each complex term
    timing.report(gate=gate, peak=peak, rate=products * 2 ** (width + n) / gate)


def measure_precisions(qubits):
    """The times of a value and a gradient in double precision, over those in single."""
    figures = []
    for dtype in (np.complex128, np.complex64):
        circuit, (weights,) = workloads.layered_circuit(qjit, qubits, LAYERS, "adjoint")
        circuit.device = qml.device("lightning.qubit", wires=qubits, c_dtype=dtype)
        figures.append([seconds(qjit.qjit(f), weights) for f in (circuit, qjit.grad(circuit))])
    timing.report(gains=np.divide(*figures).tolist())


def measure_bandwidth(qubits):
    """Kernels that do little with each amplitude of a large state, against NumPy's `*=`."""
    array, every = np.ones(2 ** (qubits + 1)), range(qubits)
    peak = 2 * array.nbytes / seconds(np.multiply, array, -1.0, array)

    def reflections(count, between=lambda: None):
        for _ in range(count):
            qml.GroverOperator(every)
            between()
        return qml.probs(0)

    def cost(ending):
        @qjit.qjit(method="state_vector")
        @workloads.qnode(qubits)
        def circuit(count):
            for wire in every:
                qml.RX(0.3, wire)
            return ending(count)

        few, many = (seconds(qjit.qjit(circuit, static_argnums=0), n, seconds=0) for n in (1, 9))
        return (many - few) / 8

    alone, phases = cost(reflections), np.exp(1j * np.arange(8))
    times = {  # with how often each reads or writes the state
        "reflection": (3, alone),
        "pair": (2, cost(lambda n: reflections(n, lambda: qml.Rot(1, 2, 3, 5))) - alone),
        "phase": (2, cost(lambda n: reflections(n, lambda: qml.MultiRZ(1, [2, 5, 9]))) - alone),
        "table": (
            2,
            cost(lambda n: reflections(n, lambda: qml.DiagonalQubitUnitary(phases, [2, 5, 9])))
            - alone,
        ),
        "probs": (1, cost(lambda n: [qml.probs(i) for i in range(n)])),
        "paulis": (
            1,
            cost(lambda n: [qml.expval(qml.prod(*map(qml.X, range(i, i + 16)))) for i in range(n)]),
        ),
    }
    shares = {name: count * array.nbytes / taken / peak for name, (count, taken) in times.items()}
    timing.report(peak=peak, shares=shares)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("qubits", nargs="*", type=int, default=np.arange(4, 29, 2).tolist())
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        kind, number = options.measure
        globals()[f"measure_{kind}"](int(number))
        return
    print(f"{'qubits':>6}{'forward ms':>14}{'states':>8}{'gradient ms':>14}{'states':>8}")
    for qubits in options.qubits:
        try:
            figures = timing.in_process(sys.executable, __file__, "layers", qubits)["figures"]
        except RuntimeError as error:
            print(f"{qubits:6}  {error}")
            continue
        cells = [
            f"{call * 1e3:14.3f}{f'{states:.2f}' if qubits >= 22 else '':>8}"
            for call, states in figures
        ]
        print(f"{qubits:6}{''.join(cells)}", flush=True)
    for width in (1, 2, 3, 4):
        run = timing.in_process(sys.executable, __file__, "dense", width, QJIT_NUM_THREADS="1")
        print(
            f"dense gate on {width} of {DENSE_QUBITS} qubits: {run['gate'] * 1e6:.2f} us, "
            f"{run['rate'] / run['peak']:.0%} of a core's {run['peak'] / 1e9:.0f} G multiply-adds/s"
        )
    run = timing.in_process(sys.executable, __file__, "bandwidth", 24, QJIT_NUM_THREADS="1")
    shares = ", ".join(f"{name} {share:.0%}" for name, share in run["shares"].items())
    print(f"of a core's {run['peak'] / 1e9:.0f} GB/s: {shares}")
    value, gradient = timing.in_process(sys.executable, __file__, "precisions", 24)["gains"]
    print(f"single precision on 24 qubits: {value:.2f}x, and {gradient:.2f}x for the gradient")


if __name__ == "__main__":
    main()
