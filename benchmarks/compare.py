"""Times the workloads on qjit and on Catalyst, turn by turn, and checks that the answers agree.

    python benchmarks/compare.py [--peer CATALYST_VENV/bin/python] [WORKLOAD ...]

Ratios are peer / ours, so above 1 means qjit is ahead. "first" is decoration plus the first call
in a fresh process, less one steady call; "call" is the median steady call. Each process gets an
empty QJIT_CACHE_DIR/programs, so "first" never times a cached program. Run it on an idle machine:
with the cores shared, the peer looks up to 15 times slower than it is.
"""

import argparse
import importlib
import math
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import timing

SKIP_WORK = ("qft_22q", "trotter_20q", "feed_forward_shots")
"""Their ratios come mostly from gates that qjit need not run, so the means leave them out."""
COLUMNS = {"call": ("call ms", 1e3, 3), "first": ("first s", 1, 2), "mb": ("MB", 1, 0)}


def measure(compiler, name):
    """Runs one workload in this process."""
    import jax
    import numpy as np

    jax.config.update("jax_enable_x64", True)
    q = importlib.import_module(compiler)
    build = getattr(importlib.import_module("workloads"), name)
    start = time.perf_counter()
    function, args = build(q)
    result = jax.block_until_ready(function(*args))
    first = time.perf_counter() - start
    call = timing.median_call(lambda: jax.block_until_ready(function(*args)))
    first = max(first - call, 0.02)  # the difference is noise below this
    values = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)])
    timing.report(first=first, call=call, mb=timing.peak_megabytes(), values=values.tolist())


def compare(sides, name, rounds, cache):
    """The median figures of each side. Raises where one fails or they disagree."""
    runs = {compiler: [] for compiler in sides}
    for _ in range(rounds):
        for compiler, python in sides.items():
            shutil.rmtree(Path(cache, "programs"), ignore_errors=True)
            run = timing.in_process(python, __file__, compiler, name, QJIT_CACHE_DIR=cache)
            runs[compiler].append(run)
    for values in zip(*(side[0]["values"] for side in runs.values()), strict=True):
        if not math.isclose(values[0], values[-1], rel_tol=1e-7, abs_tol=1e-9):
            raise RuntimeError("the answers differ")
    return [
        {key: statistics.median(run[key] for run in side) for key in COLUMNS}
        for side in runs.values()
    ]


def workload_names():
    source = Path(__file__).with_name("workloads.py").read_text()
    return re.findall(r"^def (\w+)\(q\):", source, re.MULTILINE)


def row(name, sides):
    cells = []
    for key, (_, scale, digits) in COLUMNS.items():
        cells += [f"{side[key] * scale:10.{digits}f}" for side in sides]
        cells += [f"{peer[key] / sides[0][key]:10.1f}" for peer in sides[1:]]
    return f"{name:22}{''.join(cells)}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer", help="an interpreter that has pennylane-catalyst")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure)

    sides = {"qjit": sys.executable} | ({"catalyst": options.peer} if options.peer else {})
    extra = ["peer", "ratio"] if options.peer else []
    titles = [word for title, *_ in COLUMNS.values() for word in (title, *extra)]
    print(" " * 22 + "".join(f"{title:>10}" for title in titles))
    names, results = options.names or workload_names(), {}
    with tempfile.TemporaryDirectory() as cache:
        for name in names:
            try:
                results[name] = compare(sides, name, options.rounds, cache)
                print(row(name, results[name]), flush=True)
            except (RuntimeError, ValueError) as error:
                print(f"{name:22}{error}")
    counted = [sides for name, sides in results.items() if name not in SKIP_WORK]
    for key in ("call", "first") if options.peer and counted else ():
        ratios = [peer[key] / ours[key] for ours, peer in counted]
        mean = statistics.geometric_mean(ratios)
        print(f"{key}: geometric mean {mean:.1f}x, worst {min(ratios):.1f}x")
    return int(len(results) < len(names))


if __name__ == "__main__":
    sys.exit(main())
