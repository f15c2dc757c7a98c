"""The tangents of a `linalg.generic` come from another one over the same domain.

The first one gains an output for each costly function that they need, as a sine needs a cosine.
"""

from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.bodies import COSTLY, DerivedBody
from qjit_passes.autodiff.forward.linear import Replay, rule
from qjit_passes.autodiff.forward.queueing import Queue
from qjit_passes.autodiff.forward.rules import contraction
from qjit_passes.ir.generic import Generic, Operand, assemble, identity, whole
from qjit_passes.ir.module import append_argument, erase, terminator
from qjit_passes.ir.types import size_of
from qjit_passes.ops import Complex, Linalg, Math, MemRef

_CHEAP = (
    *(Complex.ADD, Complex.SUB, Complex.NEG, Complex.CONJ, Complex.MUL),
    *(Complex.CREATE, Complex.RE, Complex.IM, "math.abs", Math.COPYSIGN),
)
_ALWAYS_STORED = 4096  # points


class _TangentBody(DerivedBody):
    def __init__(self, queue: Queue, generic: Generic) -> None:
        super().__init__(queue, generic)
        self.stores: dict[SSAValue, SSAValue] = {}
        """New arrays, for values of the first half's body."""
        # A sum over all pairs, say, would need far more memory than any of its arrays.
        self._may_store = generic.work <= max(_ALWAYS_STORED, *map(size_of, generic.op.operands))

    def _stored(self, value: SSAValue) -> Operand | None:
        found, op, generic = super()._stored(value), value.owner, self.generic
        if found is not None or not isinstance(op, Operation):
            return found
        if not (self._may_store and op.name.startswith(COSTLY) and not op.name.startswith(_CHEAP)):
            return None
        with self.recorder.forward.before(generic.op):
            array = self.stores[value] = self.recorder.forward.empty(generic.domain, value.type)
        return Operand(self.recorder.value(array), identity(len(generic.domain)))


def _add_outputs(queue: Queue, generic: Generic, stores: dict[SSAValue, SSAValue]) -> None:
    body, end = generic.body, terminator(generic.body)
    end.operands = [*end.operands, *stores]
    for step in reversed(list(body.ops)):
        if step.results and step.results[0].first_use is None:
            erase(step)
    if stores:
        for value in stores:
            append_argument(body, value.type)
        generic.op.regions[0].detach_block(body)
        outputs = [*generic.outputs, *map(whole, stores.values())]
        with queue.forward.before(generic.op):
            assemble(queue.forward, generic.domain, generic.inputs, outputs, body)
        erase(generic.op)


@rule(Linalg.GENERIC)
def _generic(t: Replay, op: Operation) -> None:
    generic, b = Generic(op), t.b
    if generic.is_contraction:
        with t.linking(op):
            return contraction(t, generic)
    active = t.active_among([output.array for output in generic.outputs])
    stores = [step.operands[1] for step in generic.steps if step.name == MemRef.STORE]
    if not active and not any(map(t.is_active, stores)):
        return None
    derived = _TangentBody(t.queue, generic)
    for (array, access), element in zip(generic.inputs, generic.body.args, strict=False):
        if t.is_active(element):
            t.set(element, derived.read(t.of(array), access))
    for old in (generic.accumulators[i] for i in active):
        t.set(old, append_argument(derived.body, old.type))
    with b.inside(derived.body):
        for step in generic.steps:
            t.step_in_body(step)
        b.op(Linalg.YIELD, [t.of(generic.yielded[i]) for i in active])
    with t.queue.forward.before(terminator(generic.body)):
        *steps, end = derived.body.ops
        steps = t.move_primal_arithmetic(steps)
    for step in (*steps, end):
        with b.before(step):
            step.operands = [derived.primal(v) if t.is_primal(v) else v for v in step.operands]
    outputs = [Operand(t.of(generic.outputs[i].array), generic.outputs[i].access) for i in active]
    assemble(b, generic.domain, derived.inputs, outputs, derived.body)
    return _add_outputs(t.queue, generic, derived.stores)
