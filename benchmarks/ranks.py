"""What a second MPI rank gains, and how many bytes the ranks of a split state exchange.

    python benchmarks/ranks.py

Every rank has one thread. A time is the median, over calls, of the slowest rank's. Bytes are those
of amplitudes that all ranks together send in one call; a share is the part of the state on a rank.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

CALLS = 21
LINK_BYTES = 12.5e9  # in a second, at 100 Gbit/s
LAYERS = 3
BATCH, BATCH_QUBITS = 64, 14


def layers(qubits, comm):
    """`workloads.layers_22q` on any number of qubits."""
    import pennylane as qml
    import workloads

    import qjit

    circuit, arguments = workloads.layered_circuit(qjit, qubits, LAYERS, "adjoint")
    return circuit.update(device=qml.device("qjit.qubit", wires=qubits, comm=comm)), arguments


def programs(qubits):
    import jax.numpy as jnp
    import workloads
    from mpi4py import MPI

    import qjit

    circuit, arguments = layers(qubits, MPI.COMM_WORLD)
    small, (weights,) = layers(BATCH_QUBITS, None)

    def loss(weights, batch):
        return jnp.mean(qjit.mpi.vmap(lambda x: small(weights + x))(batch) ** 2)

    return {
        "batch gradient": (qjit.grad(loss), (weights, workloads.angles(BATCH))),
        "layers": (circuit, arguments),
        "layers gradient": (qjit.grad(circuit), arguments),
    }


def measure(qubits, calls):
    import jax
    import timing
    from mpi4py import MPI

    import qjit
    from qjit_runtime.mpi import traffic

    world, figures = MPI.COMM_WORLD, {}
    for name, (function, arguments) in programs(qubits).items():
        compiled, before = qjit.qjit(function), traffic().bytes_sent
        result = compiled(*arguments)
        sent, times = traffic().bytes_sent - before, []
        for _ in range(calls):
            world.Barrier()
            start = time.perf_counter()
            jax.block_until_ready(compiled(*arguments))
            times.append(world.allreduce(time.perf_counter() - start, MPI.MAX))
        figures[name] = {
            "seconds": statistics.median(times or [0]),
            "bytes": world.allreduce(sent),
            "most bytes": world.allreduce(sent, MPI.MAX),
            "sum": float(result.sum()),
        }
    if world.rank == 0:
        timing.report(**figures)


def on_ranks(ranks, qubits, calls):
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", ranks, sys.executable, __file__, "--measure", qubits, calls]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"HYDRA_IFACE": loopback, "FI_TCP_IFACE": loopback, "UCX_TLS": "self,sm"}
    environment |= {"QJIT_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if ranks > os.cpu_count():  # a rank that waits must give up its core
        environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
    done = subprocess.run(
        [*map(str, command)], stdout=subprocess.PIPE, env=os.environ | environment, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def print_traffic(ranks, qubits, figures):
    share = 16 * 2**qubits / ranks
    cells = [
        f"{figures[name]['bytes']:>16,}{figures[name]['most bytes'] / share:8.2f}"
        for name in ("layers", "layers gradient")
    ]
    print(f"{qubits:6}{ranks:6}{''.join(cells)}", flush=True)


def print_estimate(figures):
    """From 18 qubits on 8 ranks: a sixth of the qubits are outer in both, so the blocks are alike.

    An exchange of all outer qubits moves 7/8 of a share there, and 63/64 of one here.
    """
    print(f"\nEstimate for 36 qubits on 64 nodes, with {LINK_BYTES / 1e9} GB/s out of each:")
    for name in ("layers", "layers gradient"):
        shares = figures[name]["most bytes"] / (16 * 2**15) * (63 / 64) / (7 / 8)
        sent = shares * 16 * 2**30
        print(f"{name:18}{shares:6.1f} shares{sent / 1e9:6.0f} GB a node{sent / LINK_BYTES:6.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--qubits", type=int, default=22, help="of the layers")
    parser.add_argument("--measure", nargs=2, type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure)
        return
    one, two = (on_ranks(ranks, options.qubits, CALLS) for ranks in (1, 2))
    print(f"{'':18}{'1 rank ms':>12}{'2 ranks ms':>12}{'gain':>8}")
    for name in one:
        assert abs(one[name]["sum"] - two[name]["sum"]) < 1e-9, name
        first, second = one[name]["seconds"], two[name]["seconds"]
        print(f"{name:18}{first * 1e3:12.1f}{second * 1e3:12.1f}{first / second:7.2f}x")
    print(f"\nqubits ranks{'bytes, forward':>16}{'shares':>8}{'gradient':>16}{'shares':>8}")
    print_traffic(2, options.qubits, two)
    print_traffic(4, options.qubits, on_ranks(4, options.qubits, 0))
    eight = on_ranks(8, 18, 0)
    print_traffic(8, 18, eight)
    print_estimate(eight)


if __name__ == "__main__":
    main()
