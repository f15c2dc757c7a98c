"""The rule for `linalg.generic`: a library call, loops in line, or a kernel."""

from xdsl.ir import Operation

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.sizes import is_static
from qjit_passes.ops import Linalg
from qjit_passes.targets.llvm import access, flow
from qjit_passes.targets.llvm.contractions import call_blas
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.kernels import Closure, measured, outline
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


def _emit(e: Emitter, generic: Generic) -> None:
    op = generic.op
    if generic.is_contraction and call_blas(e, generic):
        return
    if _clears(generic):
        access.clear(e[op.operands[-1]], e.bytes(op.operands[-1]))
        return
    hot = generic.work * weight(generic) * e.plan.runs(op) >= HOT
    vector_bytes = e.unit.vector_bytes if hot else None
    if generic.work == 1 or (e.optimised and generic.work <= TINY):
        Nest(e, generic, schedule(generic, vector_bytes)).emit()
        return
    closure = Closure(generic)

    def body(kernel: Emitter, *names: Value) -> None:
        closure.bind(kernel, names)
        own = measured(kernel, generic)
        Nest(kernel, own, schedule(own, vector_bytes)).emit()

    if not emit_on_threads(e, generic, closure):
        outline(e, [e[value] for value in closure.passed], hot, body, closure.key)


@rule(Linalg.GENERIC)
def _generic(e: Emitter, op: Operation) -> None:
    generic = measured(e, Generic(op))
    if not is_static(generic.domain) and generic.work:
        flow.branch(e.integer(generic.work) > 0, lambda: _emit(e, generic) or (), tuple)  # type: ignore[func-returns-value]
    elif generic.work:
        _emit(e, generic)
