"""Linearisation: forward mode in two halves, so that many directions share one run of a function.

The first half is the function itself, which tapes its partial derivatives and the path that it
takes. The second computes nothing but tangents:

    (tape, tangents of the arguments, some of the arguments) -> tangents of the results

Its rules name values of the first half freely. Arithmetic on those alone is then moved there, and
the rest is taped. An op without a row in `RULES` has the rule of forward mode, which must only add
ops. Unlike there, a handle has a shadow of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.autodiff.forward import engine as forward
from qjit_passes.autodiff.forward.engine import Tangents
from qjit_passes.autodiff.forward.queueing import Queue
from qjit_passes.autodiff.requests import Caller, Positions
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import constant_value, set_attributes
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.control import block_of
from qjit_passes.ir.effects import PURE, effects_of
from qjit_passes.ir.module import retype, terminator, updates_of, walk
from qjit_passes.ir.types import is_buffer, is_handle, is_mutable
from qjit_passes.ops import Func, MemRef, Tape

if TYPE_CHECKING:
    from qjit_passes.autodiff.derived import Derivatives

Rule = Callable[["Replay", Operation], None]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Enters a rule. It is called when forward mode's would be, and leaves the op in its place."""

    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return enter


class Replay(Tangents):
    """Builds the second half of one function."""

    def __init__(self, derivatives: Derivatives, queue: Queue, active: set[SSAValue]) -> None:
        super().__init__(derivatives, queue.b, active)
        self.rules = forward.RULES | RULES
        self.queue = queue
        entry = queue.forward.function.body.block
        self._first_half = {entry, *(op.parent for op in walk(entry))}

    def after(self, op: Operation) -> AbstractContextManager[None]:
        return nullcontext()

    def shadow(self, value: SSAValue) -> SSAValue:
        """What a rule has `set` for a value, active or not."""
        return self._tangents[value]

    def is_primal(self, value: SSAValue) -> bool:
        return block_of(value) in self._first_half

    def repeat(self, op: Operation) -> Operation:
        """A copy of an op, on the shadows of its handles."""
        handles = (v for v in op.operands if is_handle(v))
        return self.b.clone(op, {handle: self.of(handle) for handle in handles})

    def visit(self, block: Block) -> None:
        for op in list(block.ops)[:-1]:
            self.b.location = op.location
            if op.regions or op.name == Func.CALL:  # their rules recall what they need
                self._differentiate(op)
            else:
                with self.linking(op):
                    self._differentiate(op)

    def step_in_body(self, op: Operation) -> None:
        """Differentiates an op of a generic, whose rule links the body as a whole."""
        self._differentiate(op)

    @contextmanager
    def linking(self, op: Operation) -> Iterator[None]:
        """Gives the ops built inside the values of the first half that they name, as of `op`."""
        block, last = self.b.block, self.b.block.last_op
        yield
        added = []
        for new in reversed(block.ops):
            if new is last:
                break
            added.append(new)
        with self.queue.forward.after(op):
            remaining = self.move_primal_arithmetic(added[::-1])
        for new in remaining:
            for index, value in enumerate(new.operands):
                if self.is_primal(value):
                    new.operands[index] = self.queue.recall(value, op)

    def move_primal_arithmetic(self, ops: Sequence[Operation]) -> list[Operation]:
        """Moves what needs no tangent to the first half's builder, and returns the other ops."""
        first, remaining = self.queue.forward, []
        for op in ops:
            varying = [v for v in op.operands if constant_value(v) is None]
            is_scalar = effects_of(op) is PURE and not any(map(is_mutable, op.operands))
            if not (is_scalar and varying and all(map(self.is_primal, varying))):
                remaining.append(op)
                continue
            op.detach()
            first.insert(op).operands = [
                v if self.is_primal(v) else first.constant(constant_value(v), v.type)
                for v in op.operands
            ]
        return remaining


class Halves(NamedTuple):
    forward: FuncOp
    tangent: FuncOp
    arguments: Sequence[int]
    """Those of the first half's arguments that the second one takes too."""


def _shield_own_tapes(queue: Queue) -> None:
    """A tape that the function makes now outlives it, so must share no buffer with its caller."""
    b, entry = queue.forward, queue.forward.function.body.block
    if not any(op.name == Tape.NEW for op in walk(entry)):
        return
    with b.inside(entry, entry.first_op):
        for argument in filter(is_buffer, entry.args):
            copy = b.op(Tape.COPY, [entry.args[-1], argument], [argument.type])
            argument.replace_all_uses_with(copy.results[0])
            copy.operands[1] = argument
    end = terminator(entry)
    with b.before(end):
        for index, result in enumerate(end.operands):
            if is_buffer(result):
                end.operands[index] = b.copy(result)
                b.op(MemRef.DEALLOC, [result])


def build_halves(
    derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions, caller: Caller
) -> Halves:
    first = derivatives.functions.clone(function, "forward")
    derivatives.expand(derivatives.requests(first))
    entry = first.body.block
    active = derivatives.activity.active_values(first, wrt, of)
    varied = [entry.args[i] for i in wrt]
    needed: list[int] = []

    def tangents(b: Builder, _tape: SSAValue, *given: SSAValue) -> Values:
        if updates := tuple(n for n, i in enumerate(wrt, start=1) if i in updates_of(function)):
            set_attributes(b.function, updates=updates)
        t = Replay(derivatives, Queue(first, b, caller, derivatives.slots), active)
        for argument, tangent in zip(varied, given, strict=True):
            t.set(argument, tangent)
        with t.queue.following(entry):
            t.visit(entry)
            results = [t.of(terminator(entry).operands[i]) for i in of]
        needed.extend(t.queue.arguments)
        _shield_own_tapes(t.queue)
        return results

    second = derivatives.build(function, "tangent", [TAPE, *types_of(varied)], tangents)
    retype(first)
    return Halves(first, second, needed)
