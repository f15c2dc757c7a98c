"""The rule for `linalg.generic`: in line or as a kernel of its own, optimised or not.

Kernels with the same text are one function, so repeated array operations compile once.
"""

from xdsl.ir import Operation

from qjit_passes.ir.generic import Generic
from qjit_passes.llvm.code import COLD
from qjit_passes.llvm.emitter import Emitter, rule
from qjit_passes.llvm.nest import Nest
from qjit_passes.llvm.plan import HOT
from qjit_passes.llvm.schedule import schedule, weight
from qjit_passes.llvm.terms import Term, parts, regroup

_TINY = 64  # points; in optimised code, a call would cost as much as the work


def _outline(e: Emitter, generic: Generic, hot: bool) -> None:
    kernel = Emitter(e.unit, e.plan, hot)
    arguments, parameters = [e.context], [kernel.context]
    arrays = [operand.array for operand in generic.operands]
    for value in dict.fromkeys([*arrays, *generic.captured()]):
        inner = []
        for term in parts(e[value]):
            # Numbers are worth more to the optimiser than sharing is; cold code has no use for them.
            if hot and term.type != "ptr" and not term.text.startswith("%"):
                inner.append(Term(kernel, term.type, term.text))
                continue
            inner.append(Term(kernel, term.type, kernel.fresh()))
            arguments.append(term)
            parameters.append(inner[-1])
        (kernel[value],) = regroup(inner, [e[value]])
    Nest(kernel, generic, schedule(generic, e.unit.vector_bytes if hot else None)).emit()
    kernel.line("ret void")
    definition = kernel.definition([str(p) for p in parameters], "noinline" if hot else COLD)
    e.invoke(e.unit.define("kernel", "void", definition), "void", arguments)


@rule("linalg.generic")
def _generic(e: Emitter, op: Operation) -> None:
    generic = Generic(op)
    if not generic.work:
        return
    hot = generic.work * weight(generic) * e.plan.runs(op) >= HOT
    if generic.work == 1 or (e.optimised and generic.work <= _TINY):
        Nest(e, generic, schedule(generic, e.unit.vector_bytes if hot else None)).emit()
    else:
        _outline(e, generic, hot)
