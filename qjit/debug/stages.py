"""Reads and replaces the IR of a compiled function."""

import re
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from qjit.compilation import stages, workspace
from qjit.compilation.executable import Executable
from qjit.compilation.guards import compiling
from qjit.compilation.stages import Recorder, Stage
from qjit.compilation.workers import in_worker
from qjit.compiled import QJIT
from qjit.options import MLIR_STAGES, CompileOptions, checked
from qjit_frontend.lowering.engine import type_of
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import refusal
from qjit_passes.ir.module import Functions, is_public
from qjit_passes.ir.text import parse_module
from qjit_passes.ir.types import dtype_of, shape_of
from qjit_passes.pipeline import STAGES, Lowered
from qjit_runtime import llvm


def check_compiled(fn: object) -> None:
    if not isinstance(fn, QJIT):
        raise refusal(f"Expected a function that qjit made, not a {type(fn).__name__}", TypeError)


def get_compilation_stages_groups(options: CompileOptions) -> list[tuple[str, list[str]]]:
    """The name of each stage, in order, with those of its passes: its own, and then the user's.

    >>> import qjit
    >>> qjit.debug.get_compilation_stages_groups(qjit.CompileOptions())[:2]
    [('capture', ['capture']), ('simplify', ['simplify'])]
    """
    added = checked(options).user_passes
    return [(stage, [stage, *map(name_of, added.get(stage, ()))]) for stage in STAGES]


def _latest(fn: QJIT, stage: str) -> Executable:
    check_compiled(fn)
    if stage not in STAGES:
        raise refusal(f"There is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    executable = fn._latest_executable()
    if executable is None:
        raise refusal(f"'{fn.__name__}' has not been compiled yet; call it first")
    return executable


def get_compilation_stage(fn: QJIT, stage: str) -> str:
    """The IR of a function's latest compilation, as it is at the end of a stage.

    The stages are `capture`, `simplify`, `bufferize`, `deallocate`, `rewrite-casts`,
    `differentiate`, `dedupe-frees`, `llvm` and `llvm-opt`.

    >>> import qjit
    >>> square = qjit.qjit(lambda x: x * x)
    >>> _ = square(3.0)
    >>> "fmul" in qjit.debug.get_compilation_stage(square, "llvm")
    True
    """
    return _latest(fn, stage).text_of(stage)


def _stored(type: Attribute) -> object:
    """What a tensor and its buffer have in common."""
    return shape_of(type), dtype_of(type)


def _entry_types(module: ModuleOp) -> list[list[object]]:
    entry = next(filter(is_public, Functions(module)), None)
    if entry is None:
        raise refusal("The new IR has no public function")
    sides = entry.function_type.inputs, entry.function_type.outputs
    return [[_stored(type) for type in side] for side in sides]


def _entry_types_of(executable: Executable) -> list[list[object]]:
    sides = executable.function.in_avals, executable.function.out_avals
    return [[_stored(type_of(aval)) for aval in side] for side in sides]


def _resume(executable: Executable, recorder: Recorder) -> tuple[Lowered, list[Stage]]:
    """Compiles on from the last stage that `recorder` has."""
    stage, text = recorder.stages[-1].name, recorder.stages[-1].text or ""
    with compiling(executable.name):
        if stage in MLIR_STAGES:
            module = parse_module(text, f"<new {stage}>")
            if _entry_types(module) != _entry_types_of(executable):
                raise refusal("The new IR must take and return the same types as the old")
            return stages.lower(module, stage, recorder), recorder.stages
        # The text holds neither the constants nor the sites, so they are those of the old code.
        if stage == "llvm":
            text = llvm.optimise(text)
            recorder("llvm-opt", text, 0.0)
        declared = re.findall(r"^declare [^@]*@(\w+)\(|^@(\w+) = external", text, re.MULTILINE)
        imports = ["".join(names) for names in declared]
        old = executable.program
        lowered = Lowered(llvm.emit_object(text), imports, old.constants.tobytes(), old.sites)
        return lowered, recorder.stages


def replace_ir(fn: QJIT, stage: str, new_ir: str) -> None:
    """Makes `new_ir` the result of a stage, and runs the later stages on it.

    Calls with the signature of the latest compilation then run the new code. Its entry must keep
    its types. Like any machine code, code from wrong IR can crash when it runs.

    >>> import qjit
    >>> square = qjit.qjit(lambda x: x * x)
    >>> _ = square(3.0)
    >>> qjit.debug.replace_ir(square, "capture", square.mlir.replace("mulf", "addf"))
    >>> print(square(3.0))
    6.0
    """
    executable = _latest(fn, stage)
    executable.text_of(stage)
    recorder = Recorder(executable.options, keeps_text=True)
    if executable.workspace is not None:
        recorder.folder = workspace.create(executable.name)
    for old in executable.recorder.stages[: STAGES.index(stage) + 1]:
        recorder.keep(old._replace(text=new_ir, listing=None) if old.name == stage else old)
    # LLVM aborts on some IR that it has verified, such as another CPU's intrinsics.
    lowered, recorder.stages = in_worker(partial(_resume, executable, recorder), executable.name)
    executable.load(lowered)
    executable.recorder = recorder
