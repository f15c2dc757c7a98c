"""The reverse of a `linalg.generic` is another one over the same domain, so it vectorises too.

Its body recomputes what it needs of the forward body, and then reverses that by the scalar rules. A
contraction's reverse is a contraction for each operand, which reaches BLAS like any other.
"""

from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.arrays import contract_into, new_zeros, plus
from qjit_passes.autodiff.bodies import DerivedBody, visits_once
from qjit_passes.autodiff.refusals import refusal
from qjit_passes.autodiff.reverse.adjoints import Adjoints
from qjit_passes.autodiff.reverse.engine import Sweep, rule
from qjit_passes.autodiff.reverse.rules import add_at
from qjit_passes.ir.builder import Values
from qjit_passes.ir.generic import Generic, Operand, assemble
from qjit_passes.ir.module import append_argument
from qjit_passes.ir.types import is_buffer, shape_of
from qjit_passes.memory.aliases import base_of
from qjit_passes.ops import Arith, Complex, Linalg, MemRef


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


def _is_sum(accumulator: SSAValue, yielded: SSAValue) -> bool:
    """Whether an output is only added to, so that its adjoint stays as it is."""
    user = accumulator.get_user_of_unique_use()
    return (
        user is yielded.owner and user.name in (Arith.ADDF, Complex.ADD) and yielded.has_one_use()
    )


class _BodySweep(DerivedBody, Sweep):
    """The sweep through one forward body."""

    def __init__(self, outer: Sweep, generic: Generic) -> None:
        adjoints = Adjoints(outer.b)
        Sweep.__init__(self, outer.derivatives, outer.recorder, outer.active, adjoints, outer.op)
        DerivedBody.__init__(self, outer.recorder, generic)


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
        elif visits_once(generic, output):
            adjoint = s.take(output.array)
            receivers.append((output, old))
        else:
            raise refusal(generic.op, "Only sums among reductions can be differentiated")
        if adjoint is not None and s.is_active(new):
            with s.b.inside(inner.body):
                inner.add(new, inner.read(adjoint, output.access))
    return receivers


@rule(Linalg.GENERIC)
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
        if step.name == MemRef.LOAD and step.results[0] in inner.adjoints:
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
        is_new = (is_shared or array not in s.adjoints) and visits_once(generic, operand)
        if is_new or is_shared:
            target = b.empty(shape_of(array), term.type) if is_new else new_zeros(b, array)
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
        b.op(Linalg.YIELD, yields)
    assemble(b, generic.domain, inner.inputs, outputs, inner.body)
    for value, total in separate:
        s.add(value, total if is_buffer(value) else b.load(total, [0]))
    return None
