"""The rule for `linalg.generic`: a library call, loops in line, or a kernel."""

from xdsl.ir import Operation

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.types import bytes_of
from qjit_passes.llvm import access
from qjit_passes.llvm.contractions import call_blas
from qjit_passes.llvm.emitter import Emitter, rule
from qjit_passes.llvm.kernels import in_parallel, outline
from qjit_passes.llvm.nest import Nest
from qjit_passes.llvm.plan import HOT
from qjit_passes.llvm.schedule import Loop, schedule, weight
from qjit_passes.llvm.terms import Term, Value

_TINY = 64  # points; in optimised code, a call would cost as much as the work
_SHARE = 1 << 19  # in units of weight: about twenty microseconds
_LARGEST_SHARE = 1 << 25  # Ctrl-C must wait for it


def _share_length(generic: Generic, loops: list[Loop]) -> int | None:
    """How much of the outermost loop a thread takes at a time, if threads can help."""
    cost, outer = generic.work * weight(generic), loops[0]
    independent = all(outer.strides[len(generic.inputs) :]) and not any(
        op.name == "memref.store" for op in generic.steps
    )
    trips = outer.extent // outer.lanes
    if not independent or cost < 4 * _SHARE or trips < 2 or cost // trips > _LARGEST_SHARE:
        return None
    return max(1, _SHARE * trips // cost) * outer.lanes


def _clears(generic: Generic) -> bool:
    if not generic.is_map or generic.steps:
        return False
    value = constant_value(generic.yielded[0])
    return value == 0 and "-" not in repr(value)


@rule("linalg.generic")
def _generic(e: Emitter, op: Operation) -> None:
    generic = Generic(op)
    if not generic.work or (generic.is_contraction and call_blas(e, generic)):
        return
    if _clears(generic):
        access.clear(e[op.operands[-1]], bytes_of(op.operands[-1]))
        return
    hot = generic.work * weight(generic) * e.plan.runs(op) >= HOT
    loops = schedule(generic, e.unit.vector_bytes if hot else None)
    if generic.work == 1 or (e.optimised and generic.work <= _TINY):
        Nest(e, generic, loops).emit()
        return
    used = list(dict.fromkeys([*op.operands, *generic.captured()]))
    length = _share_length(generic, loops)

    def body(kernel: Emitter, *values: Value) -> None:
        kernel.bind(used, values)
        Nest(kernel, generic, loops).emit()

    def share(task: Emitter, item: Term, *values: Value) -> None:
        task.bind(used, values)
        Nest(task, generic, loops).emit_share(item, length or 0)

    if length is None:
        outline(e, [e[value] for value in used], hot, body)
    else:
        whole = loops[0].extent - loops[0].extent % loops[0].lanes
        in_parallel(e, [e[value] for value in used], -(-whole // length), True, share)
