"""The memory that reverse mode takes for long loops: `python benchmarks/tape.py`.

Each case runs in a fresh process, which reports how far one gradient raises its peak resident set.
"""

import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

from qjit import for_loop, grad, qjit

ELEMENTS = 10_000
CHUNK = 1000


def scalar_recurrence(x, steps):
    return for_loop(0, steps, 1)(lambda _, s: jnp.sin(s) + x[0])(0.0)


def update(i, v):
    return v.at[i % ELEMENTS].set(jnp.sin(v[(i + 1) % ELEMENTS]))


def element_updates(x, steps):
    return jnp.sum(for_loop(0, steps, 1)(update)(x))


def checkpointed_recurrence(x, steps):
    chunk = jax.checkpoint(lambda s: for_loop(0, CHUNK, 1)(lambda _, s: jnp.sin(s) + x[0])(s))
    return for_loop(0, steps // CHUNK, 1)(lambda _, s: chunk(s))(0.0)


CASES = {f.__name__: f for f in (scalar_recurrence, element_updates, checkpointed_recurrence)}


def resident_peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024


def measure(name, steps):
    gradient, x = qjit(grad(CASES[name])), np.linspace(0.1, 0.9, ELEMENTS)
    gradient(x, CHUNK)
    with open("/proc/self/clear_refs", "w") as reset:  # forget the compiler's own peak
        reset.write("5")
    before, start = resident_peak(), time.perf_counter()
    gradient(x, steps)
    seconds, grown = time.perf_counter() - start, resident_peak() - before
    print(
        f"| {name} | {steps:,} | {grown / 2**20:.1f} | {grown / steps:.1f} | {seconds * 1e3:.1f} |"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        print(
            "| Loop | Iterations | MiB | Bytes an iteration | ms |\n|---|---|---|---|---|",
            flush=True,
        )
        for name in CASES:
            for steps in (10**5, 10**6):
                subprocess.run([sys.executable, __file__, name, str(steps)], check=True)
