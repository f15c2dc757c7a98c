"""Kernels: loops moved into functions of their own, so that each is optimised only if it is hot.

Kernels with the same text are one function, so repeated array operations compile once.
"""

import math
from collections.abc import Callable, Sequence

from xdsl.ir import Attribute, Operation

from qjit_passes.llvm import access
from qjit_passes.llvm.code import COLD
from qjit_passes.llvm.emitter import Emitter
from qjit_passes.llvm.plan import HOT
from qjit_passes.llvm.terms import Term, Value, parts, regroup


def outline(e: Emitter, values: Sequence[Value], hot: bool, body: Callable[..., None]) -> None:
    """Calls a kernel that is emitted by `body(its emitter, *its names for the values)`."""
    kernel = Emitter(e.unit, e.plan, hot)
    arguments, parameters, inner = [e.context], [kernel.context], []
    for term in parts(*values):
        # Numbers are worth more to the optimiser than sharing is; cold code has no use for them.
        if hot and term.type != "ptr" and not term.text.startswith("%"):
            inner.append(Term(kernel, term.type, term.text))
        else:
            inner.append(Term(kernel, term.type, kernel.fresh()))
            arguments.append(term)
            parameters.append(inner[-1])
    body(kernel, *regroup(inner, values))
    kernel.line("ret void")
    definition = kernel.definition([str(p) for p in parameters], "noinline" if hot else COLD)
    e.invoke(e.unit.define("kernel", "void", definition), "void", arguments)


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
        outline(
            e, [source, destination], True, lambda _, *p: access.copy_strided(*p, element, axes)
        )
