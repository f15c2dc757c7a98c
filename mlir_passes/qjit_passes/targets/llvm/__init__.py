"""The `llvm` stage: from MLIR on buffers to LLVM IR text, in one walk.

Only code that runs often enough is left for LLVM to optimise; the rest is marked `optnone`.
"""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

import qjit_passes.dialects  # noqa: F401  (declares the ops)
from qjit_passes.ir.module import Functions
from qjit_passes.targets.llvm import (  # noqa: F401  (they enter their rules)
    access,
    buffers,
    complexes,
    fortran,
    generics,
    quantum,
    runtime,
    tape,
)
from qjit_passes.targets.llvm.code import COLD, Unit
from qjit_passes.targets.llvm.control import call_on_memory, define_function
from qjit_passes.targets.llvm.emitter import Emitter
from qjit_passes.targets.llvm.plan import Plan
from qjit_runtime.errors import Site
from qjit_runtime.llvm import vector_bytes


class Emitted(NamedTuple):
    text: str
    imports: tuple[str, ...]
    """The functions and variables of the runtime that the text names."""
    constants: bytes
    """What `qjit_constants` must point to."""
    sites: tuple[Site, ...]


def _define_entry(unit: Unit, plan: Plan) -> None:
    """`qjit_main` takes its arguments, and places for its results, as arrays of addresses."""
    e, signature = Emitter(unit, plan), plan.entry.function_type
    inputs, outputs = e.pointer("%arguments"), e.pointer("%results")
    e.results = outputs
    arguments = [access.load_term(inputs, "ptr", i) for i in range(len(signature.inputs))]
    results = [access.load_term(outputs, "ptr", i) for i in range(len(signature.outputs))]
    call_on_memory(e, plan.entry, arguments, results)
    e.line("ret void")
    definition = e.definition([str(e.context), str(inputs), str(outputs)], COLD)
    unit.definitions.append(f"define void @qjit_main{definition}")


def emit(module: ModuleOp) -> Emitted:
    """Translates the first public function, and all that it calls, for this CPU."""
    unit, plan = Unit(vector_bytes()), Plan(Functions(module))
    _define_entry(unit, plan)
    for function in plan.order:
        define_function(unit, plan, function)
    return Emitted(unit.text(), tuple(unit.imports), bytes(unit.constants), tuple(unit.sites))
