"""Brings the values in a generic's body to the body of its derivative.

They are computed again from the generic's operands, unless an array already holds them.
"""

from collections.abc import Callable

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from qjit_passes.autodiff.refusals import refusal
from qjit_passes.autodiff.taping import Recorder
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import block_of
from qjit_passes.ir.generic import Access, Generic, Operand, assemble, identity, whole
from qjit_passes.ir.module import append_argument
from qjit_passes.ir.types import element_of, shape_of, size_of
from qjit_passes.ops import Linalg, MemRef

COSTLY = ("math.", "complex.", "arith.div")
"""Ops whose results are better loaded than computed again."""


def visits_once(generic: Generic, operand: Operand) -> bool:
    """Whether the points of the domain and the elements of an operand pair off."""
    covered = all(size == 1 or d in operand.access for d, size in enumerate(generic.domain))
    moving = [
        d for d, size in zip(operand.access, shape_of(operand.array), strict=True) if size != 1
    ]
    return covered and None not in moving and len(set(moving)) == len(moving)


def _needed_steps(
    value: SSAValue, body: Block, known: Callable[[SSAValue], bool]
) -> list[Operation]:
    """The ops of a body that a value depends on, apart from those behind known values."""
    needed, pending = set(), [value]
    while pending:
        value = pending.pop()
        op = value.owner
        if (
            isinstance(op, Operation)
            and op.parent is body
            and op not in needed
            and not known(value)
        ):
            needed.add(op)
            pending += op.operands
    return [op for op in body.ops if op in needed]


def _record_elements(b: Builder, generic: Generic, value: SSAValue) -> SSAValue:
    """A new buffer with what one value of a generic's body is at each point."""
    body = Block(arg_types=generic.body.arg_types[: len(generic.inputs)])
    copies: dict[SSAValue, SSAValue] = dict(zip(generic.body.args, body.args, strict=False))
    with b.inside(body):
        for op in _needed_steps(value, generic.body, lambda _: False):
            b.clone(op, copies)
        b.op(Linalg.YIELD, [copies[value]])
    append_argument(body, value.type)
    output = whole(b.empty(generic.domain, value.type))
    return assemble(b, generic.domain, generic.inputs, [output], body)[0]


class DerivedBody:
    """The body of a generic's derivative while it is built, and the inputs that it reads."""

    def __init__(self, recorder: Recorder, generic: Generic) -> None:
        self.recorder, self.generic = recorder, generic
        self.body = Block()
        self.inputs: list[Operand] = []
        self._values: dict[SSAValue, SSAValue] = {}

    def read(self, array: SSAValue, access: Access) -> SSAValue:
        self.inputs.append(Operand(array, access))
        return self.body.insert_arg(element_of(array), len(self.inputs) - 1)

    def primal(self, value: SSAValue) -> SSAValue:
        if block_of(value) is not self.generic.body:
            return self.recorder.recall(value, self.generic.op)
        for op in _needed_steps(value, self.generic.body, self._fetch):
            operands = {operand: self.primal(operand) for operand in op.operands}
            self._values[op.results[0]] = self.recorder.b.clone(op, operands).results[0]
        self._fetch(value)
        return self._values[value]

    def _fetch(self, value: SSAValue) -> bool:
        """Whether a value is at hand, or can be read from an array instead of recomputed."""
        if value not in self._values and (source := self._stored(value)) is not None:
            self._values[value] = self.read(*source)
        return value in self._values

    def _stored(self, value: SSAValue) -> Operand | None:
        generic, recorder, op = self.generic, self.recorder, value.owner
        if isinstance(value, BlockArgument):
            operand = generic.operands[value.index]
            if value in generic.accumulators and not visits_once(generic, operand):
                raise refusal(generic.op, "Only sums among reductions can be differentiated")
            return Operand(recorder.recall(operand.array, generic.op), operand.access)
        assert isinstance(op, Operation)
        if op.name == MemRef.LOAD:
            # A few elements of an array that changes later: tape those, not the array.
            source = op.operands[0]
            if size_of(source) > generic.work and recorder.is_lost(source, generic.op):
                elements = recorder.keep_new(
                    generic.op, lambda b: _record_elements(b, generic, value)
                )
                return Operand(elements, identity(len(generic.domain)))
        elif value in generic.yielded and op.name.startswith(COSTLY):
            output = generic.outputs[generic.yielded.index(value)]
            if visits_once(generic, output):
                return Operand(recorder.recall(output.array, generic.op, after=True), output.access)
        return None
