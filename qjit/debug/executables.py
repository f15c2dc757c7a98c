"""A compiled function, with its arguments, as a program that runs without Python."""

from pathlib import Path
from typing import Any

import numpy as np

from qjit.compilation import stages
from qjit.compilation.executable import Executable
from qjit.compilation.guards import compiling
from qjit.compiled import QJIT
from qjit.debug.stages import check_compiled
from qjit_frontend.lowering.engine import spec_of, to_stored
from qjit_frontend.tracing.source import refusal
from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ops import Runtime
from qjit_runtime.standalone.entry import main_source
from qjit_runtime.standalone.linking import Parts


def _prepared(fn: QJIT, args: tuple[Any, ...]) -> tuple[Executable, Parts, str]:
    check_compiled(fn)
    executable, leaves = fn._executable_for(args, {})
    if executable.closure:
        raise refusal("An executable cannot be made inside a transformation of JAX's")
    with compiling(executable.name):
        module = executable.new_module()
        for op in (op for op in module.walk() if op.name == Runtime.CALLBACK):
            raise error_at(op, f"An executable has no Python to call for {attribute(op, 'what')}")
        lowered = stages.lower(module, "capture", stages.Recorder(executable.options))
    code, imports, constants, sites = lowered
    parts, function = Parts(code, imports), executable.function
    arguments = [
        (np.asarray(to_stored(leaf, aval), order="C"), spec_of(aval))
        for leaf, aval in zip(leaves, function.in_avals, strict=True)
    ]
    results = [*map(spec_of, function.out_avals)]
    source = main_source(parts, constants, sites, arguments, results, executable.options.seed)
    return executable, parts, source


def get_cmain(fn: QJIT, *args: Any) -> str:
    """The C source of a `main` that calls a compiled function with these arguments.

    >>> import qjit
    >>> "int main(void)" in qjit.debug.get_cmain(qjit.qjit(lambda x: 2 * x), 1.5)
    True
    """
    return _prepared(fn, args)[2]


def compile_executable(fn: QJIT, *args: Any) -> str:
    """Builds a program that calls a compiled function with these arguments, and returns its path.

    It runs without Python, on this kind of processor, and shows what `print_memref` prints. It is
    written with its `main.c` to the function's `workspace`, or else to the current folder. Linking
    needs a C compiler (`cc`, or `$CC`). A function that calls back into Python is refused.

    >>> import contextlib, subprocess, tempfile, qjit
    >>> double = qjit.qjit(lambda x: qjit.debug.print_memref(2 * x))
    >>> with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    ...     subprocess.check_output(qjit.debug.compile_executable(double, 1.5)).split()[-1]
    b'3'
    """
    executable, parts, source = _prepared(fn, args)
    folder = (executable.workspace or Path.cwd()).absolute()
    main, output = folder / "main.c", folder / f"{Path(executable.name).name.strip('<>')}.out"
    main.write_text(source, "utf-8")
    parts.link(main, output)
    return str(output)
