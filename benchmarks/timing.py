"""What the benchmarks share: how a call is timed, and how a fresh process reports its figures."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time


def median_call(function, seconds=1, at_least=3, clock=time.perf_counter):
    """The median time of calls that are repeated for so long."""
    calls, deadline = [], time.perf_counter() + seconds
    while len(calls) < at_least or time.perf_counter() < deadline:
        start = clock()
        function()
        calls.append(clock() - start)
    return statistics.median(calls)


def peak_megabytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def report(**figures):
    print(json.dumps(figures))


def in_process(python, script, *arguments, **environment):
    """Runs `script --measure ARGUMENTS`, and gives what it reports."""
    command = [python, "-B", script, "--measure", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1]
        raise RuntimeError(f"{arguments[0]} failed: {reason[:150]}")
    return json.loads(done.stdout.splitlines()[-1])
