"""Takes a module through the pipeline, with the user's passes, and records each stage."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from qjit.compilation import workspace
from qjit.inspection import report
from qjit.inspection.listing import Listing, print_with_listing
from qjit.options import Options
from qjit_frontend.tracing.source import refusal
from qjit_passes import pipeline
from qjit_passes.ir.module import walk
from qjit_passes.ir.text import print_module
from qjit_passes.ir.verify import verify
from qjit_passes.pipeline import Lowered, Pass
from qjit_passes.simplify import pack_gates, simplify
from qjit_runtime.errors import CompileError


class Stage(NamedTuple):
    name: str
    seconds: float
    cpu_seconds: float
    size: int
    """In ops of MLIR, or in lines of LLVM IR."""
    text: str | None
    listing: Listing | None = None


@dataclass
class Recorder:
    """Measures the stages as they finish. With a `folder` it writes each at once, so that a
    compilation that fails leaves the stages before the failure."""

    options: Options
    keeps_text: bool = False
    measures_size: bool = False
    folder: Path | None = None
    stages: list[Stage] = field(default_factory=list)
    _cpu: float = field(default_factory=time.thread_time)

    def restart(self) -> None:
        self._cpu = time.thread_time()

    def __call__(self, name: str, result: ModuleOp | str, seconds: float) -> None:
        cpu_seconds, text, size, listing = time.thread_time() - self._cpu, None, 0, None
        if isinstance(result, str):
            text, size = result if self.keeps_text else None, result.count("\n")
        elif self.keeps_text or self.measures_size:
            size = len(walk(result.body.block))
            if self.folder is not None:
                text, listing = print_with_listing(result, self.options.locations)
            elif self.keeps_text:
                text = print_module(result, locations=self.options.locations)
        self.keep(Stage(name, seconds, cpu_seconds, size, text, listing))
        self.restart()

    def keep(self, stage: Stage) -> None:
        if self.folder is not None and stage.text is not None:
            workspace.write(workspace.file_of(self.folder, stage.name), stage.text)
        self.stages.append(stage)
        if stage.name == pipeline.STAGES[-1]:
            self.write_report()

    def write_report(self, error: Exception | None = None) -> None:
        if self.folder is not None:
            files = [workspace.file_of(self.folder, stage.name).name for stage in self.stages]
            page = report.render(self.folder.name, self.stages, files, error)
            workspace.write(self.folder / "index.html", page)


def run_user_passes(options: Options, stage: str, module: ModuleOp) -> None:
    for user_pass in options.user_passes.get(stage, ()):
        user_pass(module)
        try:
            verify(module)
        except CompileError as error:
            reason = str(error).strip().splitlines()[-1]
            raise refusal(f"Your pass after '{stage}' left invalid IR: {reason}") from None


def lower(module: ModuleOp, after: str, recorder: Recorder) -> Lowered:
    """Runs the stages that follow `after`, and uses the module up."""

    watched = recorder.options.user_passes.keys() - {"capture"}

    def extended(stage: str, run: Pass, module: ModuleOp) -> None:
        # A pass of the user's sees every gate, and only on tensors can they be packed after it.
        if stage == "simplify" and watched:
            run = partial(simplify, packs_gates=False)
        run(module)
        run_user_passes(recorder.options, stage, module)
        if watched == {stage} == {"simplify"}:
            pack_gates(module)

    passes: dict[str, Callable[[ModuleOp], None]] = {
        stage: partial(extended, stage, run) for stage, run in pipeline.PASSES.items()
    }
    recorder.restart()
    try:
        return pipeline.lower(module, after, recorder, passes)
    except Exception as error:
        recorder.write_report(error)
        raise
