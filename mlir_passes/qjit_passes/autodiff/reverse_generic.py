"""The reverse of a `linalg.generic` is another one over the same domain, so it vectorises too.

Its body recomputes what it needs of the forward body, and then reverses that by the scalar rules. A
contraction's reverse is a contraction for each operand, which reaches BLAS like any other.
"""

from collections.abc import Callable

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from qjit_passes.autodiff.adjoints import Adjoints
from qjit_passes.autodiff.arrays import contract_into, new_zeros, plus
from qjit_passes.autodiff.refusals import refusal
from qjit_passes.autodiff.reverse import Sweep, rule
from qjit_passes.autodiff.reverse_rules import add_at
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.control import block_of
from qjit_passes.ir.generic import Access, Generic, Operand, assemble, identity, whole
from qjit_passes.ir.module import append_argument
from qjit_passes.ir.types import element_of, is_buffer, shape_of, size_of
from qjit_passes.memory.aliases import base_of


def _contraction(s: Sweep, generic: Generic) -> None:
    (first, second), (total,) = generic.inputs, generic.outputs
    adjoint = s.adjoints.peek(total.array)
    assert adjoint is not None
    for varied, other in ((first, second), (second, first)):
        if s.is_active(varied.array):
            contract_into(
                s.b,
                generic.domain,
                Operand(s.adjoints.writable(varied.array), varied.access),
                Operand(adjoint, total.access),
                Operand(s.primal(other.array), other.access),
            )


def _visits_once(generic: Generic, operand: Operand) -> bool:
    """Whether the points of the domain and the elements of an operand pair off."""
    covered = all(size == 1 or d in operand.access for d, size in enumerate(generic.domain))
    return covered and size_of(operand.array) == generic.work


def _is_sum(accumulator: SSAValue, yielded: SSAValue) -> bool:
    """Whether an output is only added to, so that its adjoint stays as it is."""
    user = accumulator.get_user_of_unique_use()
    return (
        user is yielded.owner
        and user.name in ("arith.addf", "complex.add")
        and yielded.has_one_use()
    )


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
        b.op("linalg.yield", [copies[value]])
    append_argument(body, value.type)
    output = whole(b.empty(generic.domain, value.type))
    return assemble(b, generic.domain, generic.inputs, [output], body)[0]


class _BodySweep(Sweep):
    """The sweep through one forward body, which builds the reverse body and lists its inputs."""

    def __init__(self, outer: Sweep, generic: Generic) -> None:
        super().__init__(
            outer.derivatives, outer.recorder, outer.active, Adjoints(outer.b), outer.op
        )
        self.generic = generic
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
            self._values[op.results[0]] = self.b.clone(op, operands).results[0]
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
            if value in generic.accumulators and not _visits_once(generic, operand):
                raise refusal(generic.op, "Only sums among reductions can be differentiated")
            return Operand(recorder.recall(operand.array, generic.op), operand.access)
        assert isinstance(op, Operation)
        if op.name == "memref.load":
            # A few elements of an array that changes later: tape those, not the array.
            source = op.operands[0]
            if size_of(source) > generic.work and recorder.is_lost(source, generic.op):
                elements = recorder.keep_new(
                    generic.op, lambda b: _record_elements(b, generic, value)
                )
                return Operand(elements, identity(len(generic.domain)))
        elif value in generic.yielded and op.name.startswith(("math.", "complex.", "arith.div")):
            output = generic.outputs[generic.yielded.index(value)]
            if _visits_once(generic, output):
                return Operand(recorder.recall(output.array, generic.op, after=True), output.access)
        return None


def _seed(s: Sweep, inner: _BodySweep) -> list[tuple[Operand, SSAValue]]:
    """Reads the outputs' adjoints. Returns the operands, with their elements, that may get
    terms."""
    generic = inner.generic
    elements: Values = generic.body.args
    receivers = list(zip(generic.inputs, elements, strict=False))
    for output, old, new in zip(
        generic.outputs, generic.accumulators, generic.yielded, strict=True
    ):
        if output.array not in s.adjoints:
            continue
        if _is_sum(old, new):
            adjoint = s.adjoints.peek(output.array)
        elif _visits_once(generic, output):
            adjoint = s.take(output.array)
            receivers.append((output, old))
        else:
            raise refusal(generic.op, "Only sums among reductions can be differentiated")
        if adjoint is not None and s.is_active(new):
            with s.b.inside(inner.body):
                inner.add(new, inner.read(adjoint, output.access))
    return receivers


@rule("linalg.generic")
def _generic(s: Sweep, op: Operation) -> None:
    generic, b = Generic(op), s.b
    if generic.is_contraction:
        return _contraction(s, generic)
    inner = _BodySweep(s, generic)
    receivers = _seed(s, inner)
    if not inner.inputs:
        return None

    in_use = set()  # an adjoint is updated in place through one name only
    for step in reversed(generic.steps):
        if step.name == "memref.load" and step.results[0] in inner.adjoints:
            buffer, *indices = step.operands
            in_use.add(base_of(buffer))
            adjoint = s.adjoints.writable(buffer)
            with b.inside(inner.body):
                add_at(b, adjoint, [*map(inner.primal, indices)], inner.cotangent(step.results[0]))
        else:
            with b.inside(inner.body):
                inner.step(step)

    outputs, yields = [], []
    separate: list[tuple[SSAValue, SSAValue]] = []

    def write(target: Operand, term: SSAValue, accumulate: bool = True) -> None:
        outputs.append(target)
        old = append_argument(inner.body, term.type)
        with b.inside(inner.body):
            yields.append(plus(b, old, term) if accumulate else term)

    for operand, element in receivers:
        array, term = operand.array, inner.take(element)
        if term is None:
            continue
        is_shared = base_of(array) in in_use
        is_new = (is_shared or array not in s.adjoints) and _visits_once(generic, operand)
        if is_new or is_shared:
            target = b.empty(shape_of(array), term.type) if is_new else new_zeros(b, array.type)
            separate.append((array, target))
        else:
            target = s.adjoints.writable(array)
        in_use.add(base_of(array))
        write(Operand(target, operand.access), term, accumulate=not is_new)
    for value in generic.captured():
        if (term := inner.take(value)) is not None:
            total = b.from_elements([b.zeros(term.type)], [1])
            separate.append((value, total))
            write(Operand(total, (None,)), term)

    with b.inside(inner.body):
        b.op("linalg.yield", yields)
    assemble(b, generic.domain, inner.inputs, outputs, inner.body)
    for value, total in separate:
        s.add(value, total if is_buffer(value) else b.load(total, [0]))
    return None
