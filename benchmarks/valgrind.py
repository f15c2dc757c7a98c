"""Runs differentiated programs under Valgrind, and fails on any invalid access or free of theirs.

    python benchmarks/valgrind.py

The programs are compiled here and only run there, with a failure at each allocation in turn and
with no reuse of freed memory. A kernel that reads freed memory on purpose shows that Valgrind sees
our code. Errors with none of our code on their stack, such as the dynamic loader's, are left out.
"""

import contextlib
import os
import pickle
import platform
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as xml
from pathlib import Path

import numpy as np

from qjit_runtime import core, llvm, memory, process
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import Library, Ptr, export
from qjit_runtime.program import Program, Spec

MOST_FAILURES = 150  # for each program

if platform.machine() == "x86_64":  # Valgrind has no AVX-512, and both sides must agree
    llvm._host = lambda: ("haswell", "")
    llvm.host_features = lambda: frozenset({"sse2", "avx", "avx2", "fma"})


@export
def read_freed_memory(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    block = qjit_alloc(ctx, 8)
    qjit_free(ctx, block)
    results[0][0] = block[0]


def wrong_program():
    library = Library("valgrind", needs=[core.LIBRARY])
    return library, Program.at(library.addresses["read_freed_memory"], [Spec((), np.dtype("u1"))])


def compile_programs():
    import jax

    import qjit
    from qjit.compilation import cache

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from differentiated import PROGRAMS

    for name, make in PROGRAMS.items():
        function, argument = make()
        compiled = qjit.qjit(function)
        expected = [np.array(leaf) for leaf in jax.tree.leaves(compiled(argument))]
        yield name, tuple(cache.read(compiled._latest_executable()._key)), argument, expected


def run_programs(file):
    process.settings().quarantine_bytes = 0
    for name, lowered, argument, expected in pickle.loads(Path(file).read_bytes()):
        program = Program(*lowered, [Spec(array.shape, array.dtype) for array in expected])
        before = memory.memory_stats().allocations
        for result, wanted in zip(program(argument), expected, strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-12)
        count = memory.memory_stats().allocations - before
        numbers = range(1, count + 1, 1 + count // MOST_FAILURES)
        for number in numbers:
            with contextlib.suppress(MemoryError), memory.failing_allocation(number):
                program(argument)
        print(f"{name}: {count} allocations, {len(numbers)} failures", flush=True)
    library, wrong = wrong_program()  # noqa: RUF059  (the library holds the code)
    wrong()


def our_errors(report):
    for error in xml.parse(report).iter("error"):
        is_ours = any(frame.find("obj") is None for frame in error.find("stack"))
        if is_ours and not error.findtext("kind").startswith("Leak"):
            yield f"{error.findtext('what')}: {error.findtext('auxwhat')}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(QJIT_CACHE_DIR=folder, QJIT_CHECK_MEMORY="1", PYTHONMALLOC="malloc")
        os.environ.pop("QJIT_CACHE_MB", None)
        programs, report = Path(folder, "programs.pickle"), Path(folder, "report.xml")
        programs.write_bytes(pickle.dumps(list(compile_programs())))
        wrong_program()
        options = ["--undef-value-errors=no", "--show-leak-kinds=none", "--fair-sched=yes"]
        options += ["--num-callers=3", "--xml=yes", f"--xml-file={report}"]
        subprocess.run(["valgrind", *options, sys.executable, __file__, programs], check=True)
        *errors, deliberate = [*our_errors(report)] or [""]
    if not deliberate.startswith("Invalid read of size 1"):
        sys.exit("Valgrind has missed the deliberate fault")
    print(*errors, f"{len(errors)} errors", sep="\n")
    sys.exit(bool(errors))


if __name__ == "__main__":
    run_programs(sys.argv[1]) if sys.argv[1:] else main()
