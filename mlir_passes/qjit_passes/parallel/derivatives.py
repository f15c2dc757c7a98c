"""The derivative of a map is the map of the derivative.

In reverse mode each call is run again just before its own reverse sweep. Then the threads share no
tape and no adjoint, and a batch of circuits keeps one state for each thread instead of each item.
So it is for each column of a Jacobian.
"""

from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.arrays import new_zeros, plus
from qjit_passes.autodiff.forward import engine as forward
from qjit_passes.autodiff.forward import linear
from qjit_passes.autodiff.requests import Positions, request
from qjit_passes.autodiff.reverse import engine as reverse
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import Operand, generic, whole
from qjit_passes.ir.types import element_of, shape_of
from qjit_passes.ops import Gradient, Parallel
from qjit_passes.parallel.build import build_map, count_of


def _map_jvp(t: forward.Tangents, op: Operation) -> tuple[Values, Positions]:
    wrt, of = t.active_among(op.operands), t.active_among(op.results)
    callee = t.derivatives.jvp(t.derivatives.functions.callee(op), wrt, of)
    rows = attribute(op, "mapped")
    mapped = [*rows, *(len(op.operands) + n for n, i in enumerate(wrt) if i in rows)]
    operands = [*op.operands, *(t.of(op.operands[i]) for i in wrt)]
    return build_map(t.b, callee, operands, count_of(op), mapped), of


@forward.rule(Parallel.MAP)
def _tangents(t: forward.Tangents, op: Operation) -> None:
    t.replace_call(op, *_map_jvp(t, op))


@linear.rule(Parallel.MAP)
def _tangents_alone(t: linear.Replay, op: Operation) -> None:
    found, of = _map_jvp(t, op)
    for i, tangent in zip(of, found[len(op.results) :], strict=True):
        t.set(op.results[i], tangent)


def _sum_of_rows(b: Builder, stack: SSAValue) -> SSAValue:
    shape = shape_of(stack)
    total = new_zeros(b, b.array_type(shape[1:] or (1,), element_of(stack)))
    into = Operand(total, tuple(range(1, len(shape))) or (None,))
    generic(b, shape, [whole(stack)], [into], lambda x, old: [plus(b, old, x)])
    return total if shape[1:] else b.load(total, [0])


@reverse.rule(Parallel.MAP)
def _gradients(s: reverse.Sweep, op: Operation) -> None:
    callee, rows = s.derivatives.functions.callee(op), attribute(op, "mapped")
    wrt, of = s.active_among(op.operands), s.pending_among(op.results)

    def gradients(b: Builder, *values: SSAValue) -> Values:
        return request(b, Gradient.VJP, callee, values, wrt, of)[1]

    inputs, outputs = callee.function_type.inputs.data, callee.function_type.outputs.data
    types = [*inputs, *(outputs[i] for i in of)]
    pullback = s.derivatives.build(callee, "pullback", types, gradients)
    operands = [*map(s.primal, op.operands), *(s.cotangent(op.results[i]) for i in of)]
    mapped = [*rows, *range(len(inputs), len(types))]
    stacks = build_map(s.b, pullback, operands, count_of(op), mapped)
    for i, stack in zip(wrt, stacks, strict=True):
        s.add(op.operands[i], stack if i in rows else _sum_of_rows(s.b, stack))
