"""The rule for `linalg.generic`: a library call, loops in line, or a kernel."""

from xdsl.ir import Operation

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.types import bytes_of
from qjit_passes.ops import Linalg
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.contractions import call_blas
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.kernels import Closure, outline
from qjit_passes.targets.llvm.nest import Nest
from qjit_passes.targets.llvm.plan import HOT, TINY
from qjit_passes.targets.llvm.schedule import schedule, weight
from qjit_passes.targets.llvm.sharing import emit_on_threads
from qjit_passes.targets.llvm.terms import Value


def _clears(generic: Generic) -> bool:
    if not generic.is_map or generic.steps:
        return False
    value = constant_value(generic.yielded[0])
    return value == 0 and "-" not in repr(value)


@rule(Linalg.GENERIC)
def _generic(e: Emitter, op: Operation) -> None:
    generic = Generic(op)
    if not generic.work or (generic.is_contraction and call_blas(e, generic)):
        return
    if _clears(generic):
        access.clear(e[op.operands[-1]], bytes_of(op.operands[-1]))
        return
    hot = generic.work * weight(generic) * e.plan.runs(op) >= HOT
    vector_bytes = e.unit.vector_bytes if hot else None
    if generic.work == 1 or (e.optimised and generic.work <= TINY):
        Nest(e, generic, schedule(generic, vector_bytes)).emit()
        return
    closure = Closure(generic)

    def body(kernel: Emitter, *names: Value) -> None:
        closure.bind(kernel, names)
        Nest(kernel, generic, schedule(generic, vector_bytes)).emit()

    if not emit_on_threads(e, generic, closure):
        outline(e, [e[value] for value in closure.passed], hot, body, closure.key)
