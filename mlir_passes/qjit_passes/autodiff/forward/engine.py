"""Forward mode: computes a tangent beside each active value, by the rules in `RULES`.

An active scalar gets a tangent, and an active buffer a *shadow* that is allocated, passed on and
freed wherever the buffer is, under the same ownership flags. A handle is its own shadow. The
function is changed in place; its input may be the output of either mode, tape and frees included.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.autodiff.arrays import new_zeros
from qjit_passes.autodiff.refusals import no_rule
from qjit_passes.autodiff.requests import Positions
from qjit_passes.ir.attributes import set_attributes
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.effects import allocated_by, escaping_from, freed_by, written_by
from qjit_passes.ir.module import append_argument, replace, retype, terminator, updates_of
from qjit_passes.ir.types import is_buffer, is_handle, is_mutable
from qjit_passes.ops import MemRef

if TYPE_CHECKING:
    from qjit_passes.autodiff.derived import Derivatives

Rule = Callable[["Tangents", Operation], None]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Enters a rule. It is called, with the builder before the op, if the op makes, changes or
    frees an active value, or uses an active handle."""

    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return enter


class Tangents:
    """The tangents of one function's values."""

    rules: Mapping[str, Callable[[Any, Operation], None]] = RULES

    def __init__(self, derivatives: Derivatives, b: Builder, active: set[SSAValue]) -> None:
        self.derivatives = derivatives
        self.b = b
        self._active = active
        self._tangents: dict[SSAValue, SSAValue] = {}

    def is_active(self, value: SSAValue) -> bool:
        return value in self._active

    def active_among(self, values: Values) -> Positions:
        return tuple(i for i, value in enumerate(values) if self.is_active(value))

    def of(self, value: SSAValue) -> SSAValue:
        """A value's tangent or shadow; read-only zeros if it is inactive."""
        return self._tangents[value] if value in self._active else self.b.zeros(value)

    def set(self, value: SSAValue, tangent: SSAValue) -> None:
        self._tangents[value] = tangent

    def set_new(self, result: SSAValue, tangent: SSAValue) -> None:
        """Sets a tangent that is a scalar or a new buffer, which is freed if it is not needed."""
        if self.is_active(result):
            self.set(result, tangent)
        elif is_buffer(tangent):
            self.b.op(MemRef.DEALLOC, [tangent])

    def replace(self, op: Operation, results: Values, tangents: Sequence[SSAValue | None]) -> None:
        """Swaps an op for ones built before it. There is a new tangent, or None, for each
        result."""
        self._active.update(
            new for old, new in zip(op.results, results, strict=True) if old in self._active
        )
        for result, tangent in zip(results, tangents, strict=True):
            if tangent is not None:
                self.set_new(result, tangent)
        replace(op, results)

    def replace_call(self, op: Operation, found: Values, of: Positions) -> None:
        """Swaps a call for one that has `found` its results, and then the tangents of `of`."""
        count = len(op.results)
        tangents = dict(zip(of, found[count:], strict=True))
        self.replace(op, found[:count], [tangents.get(i) for i in range(count)])

    def after(self, op: Operation) -> AbstractContextManager[None]:
        """Builds where an op's results are known."""
        return self.b.after(op)

    def visit(self, block: Block) -> None:
        for op in list(block.ops)[:-1]:
            with self.b.before(op):
                self._differentiate(op)

    def _differentiate(self, op: Operation) -> None:
        if op.regions or self.derivatives.activity.is_always_active(op):
            return self.rules[op.name](self, op)
        results = [result for result in op.results if result in self._active]
        operands = [operand for operand in op.operands if operand in self._active]
        if operands and not results and not self._affects_active(op, operands):
            return None
        is_source = not op.operands or any(map(is_handle, results))
        if operands or (results and is_source and op.name in self.rules):
            if op.name not in self.rules:
                raise no_rule(op)
            return self.rules[op.name](self, op)
        for result in results:  # it is active only through another name for its memory
            if result in allocated_by(op) and not is_handle(result):
                with self.after(op):
                    self.set(result, new_zeros(self.b, result))
        return None

    def _affects_active(self, op: Operation, operands: Values) -> bool:
        if not any(map(is_mutable, operands)):
            return False
        affected = (*written_by(op), *freed_by(op), *escaping_from(op))
        return any(map(is_handle, operands)) or any(map(self.is_active, affected))


def add_tangents(
    derivatives: Derivatives, function: FuncOp, wrt: Sequence[int], of: Sequence[int]
) -> None:
    """Makes a function take the tangents of `wrt`, but for handles, and return those of `of`."""
    entry = function.body.block
    active = derivatives.activity.active_values(function, wrt, of)
    t = Tangents(derivatives, Builder(function, on_buffers=True), active)
    for argument in [entry.args[i] for i in wrt if not is_handle(entry.args[i])]:
        t.set(argument, append_argument(entry, argument.type))
    if updates := updates_of(function):
        shadows = [entry.args.index(t.of(entry.args[i])) for i in updates if i in wrt]
        set_attributes(function, updates=(*updates, *shadows))
    t.visit(entry)
    end = terminator(entry)
    results = list(end.operands)
    with t.b.before(end):
        for i, result in enumerate(results):
            if i not in of and is_buffer(result) and t.is_active(result):
                t.b.op(MemRef.DEALLOC, [t.of(result)])
        chosen = [results[i] for i in of]
        tangents = [t.of(r) if t.is_active(r) else new_zeros(t.b, r) for r in chosen]
    end.operands = [*results, *tangents]
    retype(function)
