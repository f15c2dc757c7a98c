"""Kernels: loops moved into functions of their own, so that each is optimised only if it is hot.

Kernels with the same text are one function, so repeated array operations compile once.
"""

import math
from collections.abc import Callable, Sequence

from xdsl.ir import Attribute, Operation

from qjit_passes.llvm import access, flow
from qjit_passes.llvm.code import COLD
from qjit_passes.llvm.emitter import Emitter
from qjit_passes.llvm.plan import HOT
from qjit_passes.llvm.terms import Term, Value, parts, regroup

_ROUND = 1024  # items between looks for Ctrl-C


def _is_built_in(term: Term, hot: bool) -> bool:
    """Numbers are worth more to the optimiser than sharing is; cold code has no use for them."""
    return hot and term.type != "ptr" and not term.text.startswith("%")


def outline(e: Emitter, values: Sequence[Value], hot: bool, body: Callable[..., None]) -> None:
    """Calls a kernel that is emitted by `body(its emitter, *its names for the values)`."""
    kernel = Emitter(e.unit, e.plan, hot)
    arguments, parameters, inner = [e.context], [kernel.context], []
    for term in parts(*values):
        if _is_built_in(term, hot):
            inner.append(Term(kernel, term.type, term.text))
        else:
            inner.append(Term(kernel, term.type, kernel.fresh()))
            arguments.append(term)
            parameters.append(inner[-1])
    body(kernel, *regroup(inner, values))
    kernel.line("ret void")
    definition = kernel.definition([str(p) for p in parameters], "noinline" if hot else COLD)
    e.invoke(e.unit.define("kernel", "void", definition), "void", arguments)


def in_parallel(
    e: Emitter, values: Sequence[Value], items: int, hot: bool, body: Callable[..., None]
) -> None:
    """Runs `body(emitter, item, *values)` for each item on the thread pool.

    The body has no context, so it can neither allocate nor poll.
    """
    task, terms = Emitter(e.unit, e.plan, hot), parts(*values)
    shared, inner = task.pointer("%shared"), []
    with e.scratch(8 * (1 + len(terms))) as memory:
        for slot, term in enumerate(terms, 1):
            if _is_built_in(term, hot):
                inner.append(Term(task, term.type, term.text))
            else:
                access.store(term, access.advance(memory, 8 * slot))
                inner.append(access.load_term(access.advance(shared, 8 * slot), term.type))
        item = access.load_term(shared, "i64") + Term(task, "i64", "%item")
        body(task, item, *regroup(inner, values))
        task.line("ret void")
        definition = task.definition([str(shared), "i64 %item"], "" if hot else COLD)
        function = e.pointer(e.unit.define("task", "void", definition))
        e.unit.imports["qjit_parallel_for"] = None
        e.unit.declare("qjit_parallel_for", "void", ["ptr", "ptr", "i64"], "nounwind")

        def run_from(first: Term) -> flow.Values:
            access.store(first, memory)
            count = e.integer(items)
            if items > _ROUND:
                e.poll()
                count = (count - first).intrinsic("smin", _ROUND)
            e.invoke("@qjit_parallel_for", "void", [function, memory, count])
            return ()

        flow.counted(e, items, (), run_from, _ROUND)


def copy_strided(
    e: Emitter,
    op: Operation,
    source: Term,
    destination: Term,
    element: Attribute,
    axes: Sequence[tuple[int, int, int]],
) -> None:
    """`access.copy_strided`, in a kernel if it is hot and the function around it is not."""
    if e.optimised or math.prod(axis[0] for axis in axes) * e.plan.runs(op) < HOT:
        access.copy_strided(source, destination, element, axes)
    else:
        both = [source, destination]
        outline(e, both, True, lambda _, x, y: access.copy_strided(x, y, element, axes))
