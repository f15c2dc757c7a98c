"""Runs the benchmarks, each in a process of its own: `make bench ARGS="--peer PYTHON"`.

Each is also a script by itself, with options of its own. Use an idle machine.
"""

import argparse
import subprocess
import sys
from pathlib import Path

# Each benchmark, and the options that it is passed.
BENCHMARKS = {
    "compare": "peer",
    "field": "peer others",
    "fresh_circuits": None,
    "scaling": None,
    "latency": None,
    "classical": None,
    "compile_scaling": None,
    "circuit_scaling": None,
    "counting": None,
    "passes": None,
    "methods": None,
    "sizes": None,
    "torch_layer": None,
    "tape": None,
    "ranks": None,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    parser.add_argument("--peer", help="an interpreter that has pennylane-catalyst")
    parser.add_argument(
        "--others", help="an interpreter that has qulacs, qsimcirq, qiskit-aer and stim"
    )
    options = vars(parser.parse_args())
    if unknown := set(options["names"]) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {min(unknown)!r}")
    failed = False
    for name in options["names"] or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        wanted = (BENCHMARKS[name] or "").split()
        passed = [x for key in wanted if options[key] for x in (f"--{key}", options[key])]
        script = Path(__file__).with_name(f"{name}.py")
        failed |= subprocess.run([sys.executable, script, *passed], check=False).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
