"""Runs each `.mlir` file under `tests/` by its RUN lines, and checks the output with filecheck.

A line reads `// RUN: [not] qjit-opt %s ARGUMENTS [2>&1] | filecheck %s OPTIONS`.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from qjit.opt import main

ROOT = Path(__file__).parents[1]
RUN = re.compile(r"// RUN: (not )?qjit-opt %s(.*?)(?:2>&1)? *\| *filecheck %s(.*)")
CASES = [
    pytest.param(path, line, id=f"{path.relative_to(ROOT)}-{number}")
    for path in sorted(ROOT.rglob("*.mlir"))
    for number, line in enumerate(re.findall(r"// RUN:.*", path.read_text()))
]


@pytest.mark.parametrize(("path", "line"), CASES)
def test_run_line(path, line, capsys):
    must_fail, arguments, options = RUN.fullmatch(line).groups()
    status = main([str(path), *shlex.split(arguments)])
    output = "".join(capsys.readouterr())
    assert bool(status) == bool(must_fail), output
    command = [sys.executable, "-m", "filecheck", str(path), *shlex.split(options)]
    done = subprocess.run(command, input=output, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr + output
