"""Reverse mode: builds a function that visits the ops backwards, by the rules in `RULES`.

The forward function keeps its frees, and gains a tape as its last argument. The reverse function is

    (tape, cotangents of the results, adjoints to update, some of the arguments) -> gradients

and only reads the tape, so it can run again for the next row of a Jacobian.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.autodiff.refusals import no_rule
from qjit_passes.autodiff.requests import Caller, Positions
from qjit_passes.autodiff.reverse.adjoints import Adjoints
from qjit_passes.autodiff.taping import Recorder
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import set_attributes
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.control import CONTROL_FLOW
from qjit_passes.ir.effects import written_by
from qjit_passes.ir.module import erase, retype, terminator
from qjit_passes.ir.types import is_handle
from qjit_passes.memory.aliases import base_of
from qjit_passes.ops import Memory, MemRef

if TYPE_CHECKING:
    from qjit_passes.autodiff.derived import Derivatives

Rule = Callable[["Sweep", Operation], None]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Enters a rule. It is called if an op makes or writes a value whose adjoint is not zero, or
    makes or uses an active handle."""

    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return enter


@dataclass
class Sweep:
    """The state of the reverse sweep in one block."""

    derivatives: Derivatives
    recorder: Recorder
    active: set[SSAValue]
    adjoints: Adjoints
    op: Operation
    """The op being reversed."""

    @property
    def b(self) -> Builder:
        return self.recorder.b

    def is_active(self, value: SSAValue) -> bool:
        return value in self.active

    def active_among(self, values: Values) -> Positions:
        return tuple(i for i, value in enumerate(values) if self.is_active(value))

    def pending_among(self, values: Values) -> Positions:
        """The positions of the values whose adjoints are not zero."""
        return tuple(i for i, value in enumerate(values) if value in self.adjoints)

    def primal(self, value: SSAValue) -> SSAValue:
        """An operand as the op found it, or a result as the op left it."""
        return self.recorder.recall(value, self.op, after=value.owner is self.op)

    def take(self, result: SSAValue) -> SSAValue | None:
        """A result's adjoint, to be read, or None for zero."""
        return self.adjoints.take(result)

    def cotangent(self, result: SSAValue) -> SSAValue:
        """The same, but zeros instead of None."""
        found = self.take(result)
        return self.b.zeros(result) if found is None else found

    def add(self, operand: SSAValue, term: SSAValue) -> None:
        """Adds a scalar or a new buffer to an operand's adjoint, if the operand is active."""
        if operand in self.active:
            self.adjoints.add(operand, term)

    def inner(self, adjoints: Adjoints) -> Sweep:
        """The state for a block within this one."""
        return Sweep(self.derivatives, self.recorder, self.active, adjoints, self.op)

    def visit(self, block: Block) -> None:
        for op in reversed(list(block.ops)[:-1]):
            self.step(op)

    def step(self, op: Operation) -> None:
        if op.name == Memory.RESHAPE:  # it shares its operand's adjoint
            return
        if self._matters(op):
            if op.name not in RULES:
                raise no_rule(op)
            self.op, self.b.location = op, op.location
            RULES[op.name](self, op)
        for result in op.results:
            self.adjoints.pending.pop(result, None)

    def _matters(self, op: Operation) -> bool:
        if op.name in CONTROL_FLOW or self.derivatives.activity.is_always_active(op):
            return True
        operands = [value for value in op.operands if value in self.active]
        if any(is_handle(value) and value in self.active for value in (*operands, *op.results)):
            return True
        return bool(operands) and any(v in self.adjoints for v in (*op.results, *written_by(op)))


class Sweeps(NamedTuple):
    """The two halves of a function's reverse-mode derivative."""

    forward: FuncOp
    reverse: FuncOp
    arguments: Sequence[int]
    """Those of the forward function's arguments that the reverse one takes too."""
    in_place: Positions = ()
    """Those whose adjoints it takes and updates, instead of returning a gradient."""


def build_sweeps(
    derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions, caller: Caller
) -> Sweeps:
    """There is a gradient for each of `wrt` that is neither a handle nor updated in place."""
    forward = derivatives.functions.clone(function, "forward")
    entry = forward.body.block
    for again, first in caller.repeated:
        b = Builder(forward, on_buffers=True)
        with b.inside(entry, entry.first_op):
            same = b.like(entry.args[first], old := entry.args[again])
            old.replace_uses_with_if(same, lambda use: use.operation.name != MemRef.DIM)
    active = derivatives.activity.active_values(forward, wrt, of)
    results = [terminator(entry).operands[i] for i in of]
    sparse = () if caller.is_outermost else derivatives.sparsity.positions(function)
    in_place = tuple(i for i in wrt if i in sparse)
    updated = [entry.args[i] for i in in_place]
    others = [entry.args[i] for i in wrt if i not in sparse and not is_handle(entry.args[i])]
    needed: list[int] = []
    copies: list[Operation] = []

    def backwards(b: Builder, _tape: SSAValue, *values: SSAValue) -> Values:
        given = dict(zip(updated, values[len(of) :], strict=True))
        if given:
            set_attributes(b.function, updates=tuple(range(1 + len(of), 1 + len(values))))
        recorder = Recorder(forward, b, caller, derivatives.slots)
        sweep = Sweep(derivatives, recorder, active, Adjoints(b, given.items()), forward)
        with recorder.reversing(entry):
            for result, cotangent in zip(results, values, strict=False):
                sweep.add(result, cotangent)
            sweep.visit(entry)
            for argument, adjoint in given.items():
                copies.append(b.op(MemRef.COPY, [sweep.adjoints.remove(argument), adjoint]))
            gradients = [*map(sweep.adjoints.remove, others)]
        needed.extend(recorder.arguments)
        return gradients

    types = [TAPE, *types_of(results), *types_of(updated)]
    reverse = derivatives.build(function, "reverse", types, backwards)
    for copy in copies:  # only now is it plain that an adjoint never left its buffer
        if base_of(copy.operands[0]) is copy.operands[1]:
            erase(copy)
    retype(forward)
    return Sweeps(forward, reverse, needed, in_place)
