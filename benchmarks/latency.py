"""The waits around a program: calls, caches, parallel compilation and polling for Ctrl-C.

    python benchmarks/latency.py [call caches workers polling batches]

Run it on an idle machine. Each figure comes from a fresh process with a cache folder of its own.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import timing
import workloads

import qjit
from qjit_passes.targets.llvm.emitter import Emitter


def steady(function, *arguments):
    jax.block_until_ready(function(*arguments))
    return timing.median_call(lambda: jax.block_until_ready(function(*arguments)))


def measure_call():
    return [
        [steady(jit(lambda x: x + 1), x) for jit in (qjit.qjit, jax.jit)]
        for x in (0.5, jnp.ones(3))
    ]


def measure_first(name):
    """The seconds of a first call, and those of its `capture` stage."""
    function, arguments = getattr(workloads, name)(qjit)
    jax.devices()
    start = time.perf_counter()
    function(*arguments)
    total = time.perf_counter() - start - timing.median_call(lambda: function(*arguments), 0)
    return total, function._latest_executable().recorder.stages[0].seconds


def measure_workers(count):
    def program(seed):
        def loss(x):
            for k in range(12):
                x = jnp.tanh(x * (seed + k)) + jnp.roll(x, k, 0).mean(1, keepdims=True)
            return x.sum()

        return qjit.qjit(qjit.grad(loss)), (np.ones((64, 96)),)

    function, arguments = program(-1.0)
    function(*arguments)
    programs, start = [program(float(seed)) for seed in range(16)], time.perf_counter()
    if int(count):
        qjit.compile_all(programs, workers=int(count))
    for function, arguments in programs:
        function(*arguments)
    return time.perf_counter() - start


def measure_polling():
    def loops():
        def collatz(n):
            step = qjit.while_loop(lambda x, _: x > 1)(
                lambda x, steps: (jnp.where(x & 1, 3 * x + 1, x >> 1), steps + 1)
            )
            return qjit.for_loop(1, n // 100, 1)(lambda i, steps: step(i, steps)[1])(0)

        return [
            lambda n: qjit.for_loop(0, n, 1)(lambda i, x: 3.9 * x * (1 - x))(0.3),
            lambda n: qjit.for_loop(0, n, 1)(lambda i, total: total + i * 0.5)(0.0),
            collatz,
        ]

    def compiled():  # a pass of the user's keeps the cache out of it
        functions = [qjit.qjit(loop, pipelines={"capture": []}) for loop in loops()]
        return [function for function in functions if function(1) is not None]

    polled = compiled()
    Emitter.poll = lambda self: None
    times = [
        [[timing.median_call(lambda f=f: f(10**6), 0.02) for f in pair] for _ in range(30)]
        for pair in zip(polled, compiled(), strict=True)
    ]
    return [with_polls / without - 1 for with_polls, without in np.min(times, axis=1)]


def measure_batches(qubits):
    @workloads.qnode(int(qubits))
    def model(weights, x):
        qml.AngleEmbedding(x, range(len(x)))
        qml.StronglyEntanglingLayers(weights, range(len(x)))
        return qml.expval(qml.Z(0))

    batch = qjit.vmap(model, in_axes=(None, 0))
    arguments = workloads.angles(3, int(qubits), 3), workloads.angles(256, int(qubits))
    slope = qjit.grad(lambda weights, xs: jnp.mean(batch(weights, xs) ** 2))
    return [steady(qjit.qjit(function), *arguments) for function in (batch, slope)]


def measured(cache, *arguments, **environment):
    figures = timing.in_process(
        sys.executable, __file__, *arguments, QJIT_CACHE_DIR=cache, **environment
    )
    return figures["value"]


def call(cache):
    for kind, (ours, theirs) in zip(("float", "jax.Array"), measured(cache, "call"), strict=True):
        print(f"x + 1 on a {kind}: {1e6 * ours:.1f} us, {ours / theirs:.2f} of jax.jit's")


def caches(cache):
    shutil.rmtree(Path(cache, "kernels"), ignore_errors=True)
    print(f"tiny_jacobian with no kernels: {measured(cache, 'first', 'tiny_jacobian')[0]:.2f} s")
    for name in ("tiny_jacobian", "train_classifier", "vqe_lih_adjoint", "unrolled_2000_gates"):
        shutil.rmtree(Path(cache, "programs"))
        (cold, _), (warm, capture) = (measured(cache, "first", name) for _ in range(2))
        print(f"{name}: {cold:.3f} s; cached, {warm:.3f} s, {warm / capture:.2f} of its capture")


def workers(cache):
    serial, parallel = (measured(cache, "workers", n, QJIT_CACHE_MB="0") for n in (0, 2))
    print(f"16 programs: {serial:.2f} s; on 2 workers {parallel:.2f} s, {serial / parallel:.2f}x")


def polling(cache):
    costs = ", ".join(f"{cost:+.1%}" for cost in measured(cache, "polling"))
    print(f"polling in a logistic map, a sum and Collatz's steps: {costs}")


def batches(cache):
    for qubits in (4, 10):
        one, two = (measured(cache, "batches", qubits, QJIT_NUM_THREADS=n) for n in "12")
        for kind, alone, shared in zip(("values", "gradient"), one, two, strict=True):
            times = f"{1e3 * alone:.2f} ms; on 2 threads {1e3 * shared:.2f} ms"
            print(f"256 circuits of {qubits} qubits, {kind}: {times}, {alone / shared:.2f}x")


RUNS = {run.__name__: run for run in (call, caches, workers, polling, batches)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        timing.report(value=globals()[f"measure_{sys.argv[2]}"](*sys.argv[3:]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            for name in sys.argv[1:] or RUNS:
                RUNS[name](folder)
