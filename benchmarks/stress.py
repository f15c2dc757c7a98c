"""Long runs that would show a leak, a race or a hang. Each fails if it finds one. Linux only.

python benchmarks/stress.py [calls compilations threads failures interrupts compiling limits]
"""

import gc
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pennylane as qml
import workloads

import qjit


def megabytes():
    """This process's address space and resident set."""
    gc.collect()
    pages = Path("/proc/self/statm").read_text().split()[:2]
    return [int(count) * resource.getpagesize() / 2**20 for count in pages]


def growth(action, warm_up, count):
    readings = []
    for numbers in (range(warm_up), range(warm_up, warm_up + count)):
        for number in numbers:
            action(number)
        readings.append(megabytes()[1])
    return readings[1] - readings[0]


def calls():
    jacobian, (angle,) = workloads.tiny_jacobian(qjit)
    grown = growth(lambda _: jacobian(angle), 10_000, 1_000_000)
    print(f"calls: 1,000,000 Jacobians added {grown:.2f} MiB")
    assert grown < 1


def compilations():
    def compile_one(number):
        assert qjit.qjit(lambda x: jnp.sum(x * number + table))(1.0) == 2000 * (number + 1)

    table = np.ones(2000)  # so that the cache in memory is full after the warm-up
    os.environ["QJIT_CACHE_MB"] = "0"
    grown = growth(compile_one, 600, 2000)
    print(f"compilations: 2,000 functions, each deleted, added {grown:.2f} MiB")
    assert grown < 4


def threads():
    jacobian, _ = workloads.tiny_jacobian(qjit)

    def work(seed):
        angles = np.random.default_rng(seed).normal(size=20_000)
        np.testing.assert_allclose([jacobian(x)[1] for x in angles], -np.sin(angles), atol=1e-12)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    print("threads: 16 threads made 20,000 calls each of one function, all right")


def failures():
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from differentiated import PROGRAMS, fail_each_allocation

    os.environ["QJIT_CHECK_MEMORY"] = "1"
    programs = [make() for make in PROGRAMS.values()]
    count = sum(fail_each_allocation(qjit.qjit(f), argument) for f, argument in programs)
    del os.environ["QJIT_CHECK_MEMORY"]
    print(f"failures: {count:,} injected into {len(programs)} programs, and nothing was left")


def seconds_to_stop(function, arguments, delay):
    sent = []

    def interrupt():
        sent.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    qjit.compile_all([(function, arguments)])
    try:
        threading.Timer(delay, interrupt).start()
        function(*arguments)
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    raise AssertionError("it ended by itself")


def compiling(count=2000):
    """Ctrl-C at random moments of a compilation, after which the function must still be right."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["QJIT_CACHE_MB"] = "0"
    device, rng, lost = qml.device("default.qubit", wires=1), np.random.default_rng(0), 0

    def fresh():
        circuit = qml.QNode(lambda x: (qml.RX(x, 0), qml.expval(qml.Z(0)))[1], device)
        return qjit.qjit(lambda x: circuit(qjit.for_loop(0, 2, 1)(lambda i, y: 2 * y)(x)))

    for _ in range(3):
        start = time.perf_counter()
        fresh()(0.1)
    seconds = time.perf_counter() - start
    for number in range(count):
        function = fresh()
        timer = threading.Timer(rng.uniform(0.001, seconds), os.kill, [os.getpid(), signal.SIGINT])
        try:
            timer.start()
            function(0.1)
            timer.join()
            time.sleep(0.5)
            lost += 1
        except KeyboardInterrupt:
            timer.join()
        assert gc.isenabled() and (number % 4 or np.isclose(function(0.1), np.cos(0.4)))
    print(f"compiling: {count} interrupts, {lost} lost")
    assert not lost


def interrupts():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    loop = qjit.qjit(lambda x: qjit.while_loop(lambda x: x > -2)(jnp.cos)(x))
    circuit, weights = workloads.layered_circuit(qjit, 28, 40, "adjoint")
    for name, function, arguments in [
        ("loop", loop, (1.0,)),
        ("28 qubits", qjit.qjit(circuit), weights),
    ]:
        worst = max(seconds_to_stop(function, arguments, delay) for delay in (0.25, 1.0, 6.0))
        print(f"interrupts: {name} stopped within {worst:.2f} s")
        assert worst < 2 and qjit.debug.memory_stats().live_bytes == 0


def qubits(count):
    return lambda: workloads.layered_circuit(qjit, count, 1, "adjoint")[0](np.ones((1, count, 3)))


def branches(count):
    @workloads.qnode(1)
    def circuit():
        for _ in range(count):
            qml.H(0)
            qml.measure(0)
        return qml.expval(qml.Z(0))

    return circuit


def nested(depth):
    def nest(level, x):
        return qjit.for_loop(0, 1, 1)(lambda i, y: nest(level - 1, y))(x) if level else jnp.sin(x)

    return lambda: qjit.grad(lambda x: nest(depth, x))(0.5)


def array(size):
    return lambda: jnp.sort(jnp.sin(jnp.arange(size)))[1]


def limits():
    cap = int(megabytes()[0] + 3072) * 2**20
    usual = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (cap, usual[1]))
    for make, sizes in [
        (qubits, (24, 29, 45, 100)),
        (branches, (20, 23)),
        (nested, (40, 60, 80, 1000)),
        (array, (2**20, 2**30, 2**61)),
    ]:
        for size in sizes:
            start, outcome = time.process_time(), "runs"
            try:
                qjit.qjit(make(size))()
            except (MemoryError, RuntimeError, qjit.CompileError) as error:
                outcome = f"{type(error).__name__}: {str(error).split(': ', 1)[-1]:.90}"
            seconds = time.process_time() - start
            print(f"limits: {make.__name__} {size}, {seconds:.2f} CPU s, {outcome}")
            assert seconds < 60 and "Internal" not in outcome
    resource.setrlimit(resource.RLIMIT_AS, usual)


RUNS = {
    run.__name__: run
    for run in (calls, compilations, threads, failures, interrupts, compiling, limits)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or RUNS:
        RUNS[name]()
