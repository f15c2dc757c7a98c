"""Shows how the time to compile grows with the number of array operations, stage by stage.

    python benchmarks/compile_scaling.py [COUNT...]

Times are CPU milliseconds. With linear growth, the last column stays level.
"""

import gc
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import qjit
from qjit_frontend.capture import capture
from qjit_passes import pipeline

STEPS = [
    lambda x, k: jnp.sin(x) * k,
    lambda x, k: x + jnp.roll(x, k, 0),
    lambda x, k: x - x.mean(1, keepdims=True) / k,
    lambda x, k: jnp.tanh(x @ x.T),
    lambda x, k: x.at[k % len(x)].add(1.0),
]


def chain(count):
    """No two steps are alike, since each has its own constant."""

    def program(x):
        for k in range(1, count + 1):
            x = STEPS[k % len(STEPS)](x, k)
        return x.sum()

    return program


def measure(program, size):
    """The time of each stage."""
    times, last = {}, time.thread_time()

    def observe(stage, *_):
        nonlocal last
        times[stage], last = 1e3 * (time.thread_time() - last), time.thread_time()

    module = capture(program, [jax.ShapeDtypeStruct((size, size), np.float64)], "chain").module
    observe("capture")
    pipeline.lower(module, observe=observe)
    return times


def main(counts):
    gc.disable()  # as `qjit` does while it compiles
    measure(qjit.grad(chain(5)), 4)
    print(f"{'':22}", *(f"{stage[:9]:>9}" for stage in pipeline.STAGES), "  per op")
    for mode, transform in (("value", lambda f: f), ("grad", qjit.grad)):
        for size in (4, 128):
            for count in counts:
                times = measure(transform(chain(count)), size).values()
                label = f"{mode} {size}x{size} {count}"
                row = *(f"{t:9.0f}" for t in times), f"{sum(times) / count:8.2f}"
                print(f"{label:22}", *row, flush=True)


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [100, 1000])
