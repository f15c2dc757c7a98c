"""The stages from captured MLIR to an object file, in order. Their names are public."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

import qjit_passes.autodiff.quantum_rules
import qjit_passes.mpi
import qjit_passes.parallel  # noqa: F401  (they enter their rules)
from qjit_passes.autodiff import differentiate
from qjit_passes.memory.bufferize import bufferize
from qjit_passes.memory.casts import rewrite_casts
from qjit_passes.memory.deallocate import deallocate
from qjit_passes.memory.dedupe import dedupe_frees
from qjit_passes.simplify import simplify
from qjit_passes.targets.llvm import emit
from qjit_runtime import llvm
from qjit_runtime.errors import Site

Pass = Callable[[ModuleOp], None]
Observer = Callable[[str, ModuleOp | str, float], None]
"""Is told each stage's name, its result (a module, or LLVM text) and the seconds that it took."""

PASSES: dict[str, Pass] = {
    "simplify": simplify,  # on tensors, where values never change and moving an op is safe
    "bufferize": bufferize,
    "deallocate": deallocate,
    "rewrite-casts": rewrite_casts,  # after the address comparisons that deallocation makes
    "differentiate": differentiate,  # on buffers, so that an update tapes elements, not arrays
    "dedupe-frees": dedupe_frees,
}
STAGES = ("capture", *PASSES, "llvm", "llvm-opt")


class Lowered(NamedTuple):
    """An object file, and what the runtime needs in order to load it."""

    code: bytes
    imports: Sequence[str]
    constants: bytes
    sites: Sequence[Site]


def lower(
    module: ModuleOp,
    after: str = "capture",
    observe: Observer | None = None,
    passes: Mapping[str, Pass] | None = None,
) -> Lowered:
    """Runs the stages that follow the MLIR stage `after`, and changes the module as it goes.

    `passes` stands in for `PASSES`.
    """
    started = time.perf_counter()

    def finished(stage: str, result: Any) -> None:
        nonlocal started
        if observe is not None:
            observe(stage, result, time.perf_counter() - started)
        started = time.perf_counter()

    table = PASSES if passes is None else passes
    names = ["capture", *table]
    for name in names[names.index(after) + 1 :]:
        table[name](module)
        finished(name, module)
    emitted = emit(module)
    finished("llvm", emitted.text)
    optimised = llvm.optimise(emitted.text)
    code = llvm.emit_object(optimised)
    finished("llvm-opt", optimised)
    return Lowered(code, emitted.imports, emitted.constants, emitted.sites)
