"""Kernels: loops moved into functions of their own, so that each is optimised only if it is hot.

Kernels with the same text are one function, so repeated array operations compile once.
"""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xdsl.ir import Attribute, Operation, SSAValue

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.sizes import is_static
from qjit_passes.ir.types import is_array
from qjit_passes.ops import Arith
from qjit_passes.targets.llvm import access, flow
from qjit_passes.targets.llvm.code import COLD
from qjit_passes.targets.llvm.emitter import Emitter
from qjit_passes.targets.llvm.plan import HOT
from qjit_passes.targets.llvm.scalars import number
from qjit_passes.targets.llvm.terms import Term, Value, parts, regroup

_GAIN_FROM_CONSTANTS = frozenset(
    (
        Arith.MULI,
        Arith.DIVSI,
        Arith.DIVUI,
        Arith.REMSI,
        Arith.REMUI,
        Arith.SHLI,
        Arith.SHRSI,
        Arith.SHRUI,
    )
)
_ROUND = 1024  # items between looks for Ctrl-C


def measured(e: Emitter, generic: Generic) -> Generic:
    """A generic whose dynamic sizes are made of one function's terms."""
    if is_static(generic.domain):
        return generic
    sizes = {
        dimension: size
        for array, dimensions in generic.operands
        for dimension, size in zip(dimensions, e.shape(array), strict=True)
    }
    generic = copy.copy(generic)
    generic.domain = tuple(n if type(n) is int else sizes[d] for d, n in enumerate(generic.domain))
    return generic


def outline(
    e: Emitter, values: Sequence[Value], hot: bool, body: Callable[..., None], key: Hashable
) -> None:
    """Calls a kernel that is emitted by `body(its emitter, *its names for the values)`.

    Bodies with equal keys must emit the same code.
    """
    terms = parts(*values)
    if (key, hot) not in e.unit.made:
        kernel = Emitter(e.unit, e.plan, hot)
        names = [Term(kernel, term.type, kernel.fresh()) for term in terms]
        body(kernel, *regroup(names, values))
        kernel.line("ret void")
        definition = kernel.definition([*map(str, [kernel.context, *names])], "" if hot else COLD)
        e.unit.made[key, hot] = e.unit.define("kernel", "void", definition)
    e.invoke(e.unit.made[key, hot], "void", [e.context, *terms])


def in_parallel(
    e: Emitter,
    values: Sequence[Value],
    items: Any,
    hot: bool,
    body: Callable[..., None],
    per_round: Any = _ROUND,
) -> None:
    """Runs `body(emitter, item, *values)` for each item on the thread pool.

    The body has no context, so it can neither allocate nor poll.
    """
    task, terms = Emitter(e.unit, e.plan, hot), parts(*values)
    shared, inner = task.pointer("%shared"), []
    with e.scratch(8 * (1 + len(terms))) as memory:
        for slot, term in enumerate(terms, 1):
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
            if not is_static((items, per_round)) or items > per_round:
                e.poll()
                count = (count - first).intrinsic("smin", per_round)
            e.invoke("@qjit_parallel_for", "void", [function, memory, count])
            return ()

        flow.counted(e, items, (), run_from, per_round)


def copy_strided(
    e: Emitter,
    op: Operation,
    source: Term,
    destination: Term,
    element: Attribute,
    axes: Sequence[tuple[int, int, int]],
) -> None:
    """`access.copy_strided`, in a kernel if it is hot and the function around it is not."""
    if (
        e.optimised
        or not all(map(is_static, axes))
        or math.prod(axis[0] for axis in axes) * e.plan.runs(op) < HOT
    ):
        access.copy_strided(source, destination, element, axes)
    else:
        both, key = [source, destination], (element, *axes)
        outline(e, both, True, lambda _, x, y: access.copy_strided(x, y, element, axes), key)


class Closure:
    """What a generic's kernel needs from outside: values to pass, and constants to build in.

    A constant is built in only where that makes better code, so that more kernels are alike.
    """

    def __init__(self, generic: Generic) -> None:
        wanted = {v for op in generic.steps if op.name in _GAIN_FROM_CONSTANTS for v in op.operands}
        self._constants: dict[SSAValue, Any] = {}
        for value in generic.captured():
            known = None if is_array(value) else constant_value(value)
            if known is not None and (value in wanted or known == 0):
                self._constants[value] = known
        used = dict.fromkeys([*generic.op.operands, *generic.captured()])
        self.passed = [value for value in used if value not in self._constants]
        places = {value: i for i, value in enumerate(self.passed)}
        self.key = generic.form(lambda v: (v.type, places.get(v), repr(self._constants.get(v))))

    def bind(self, kernel: Emitter, names: Sequence[Value]) -> None:
        kernel.bind(self.passed, names)
        for value, known in self._constants.items():
            kernel[value] = number(kernel, known, value.type)
