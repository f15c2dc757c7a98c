"""Forward-mode rules for scalar ops, memory, the tape, control flow and calls."""

from functools import partial, reduce

from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.arrays import contract_into, plus
from qjit_passes.autodiff.forward.engine import Tangents, rule
from qjit_passes.autodiff.scalar_rules import PARTIALS, Point
from qjit_passes.ir.builder import Values
from qjit_passes.ir.control import LOOPS, argument_for, blocks_of, first_slot, set_yield, widen
from qjit_passes.ir.generic import Generic, Operand, assemble
from qjit_passes.ir.module import append_argument, append_result, erase, terminator, walk
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import is_handle, is_inexact
from qjit_passes.ops import Func, Linalg, Memory, MemRef, Scf, Tape


@rule(*PARTIALS)
def _scalar(t: Tangents, op: Operation) -> None:
    point = Point(t.b, op, lambda value: value)
    with t.after(op):
        terms = [
            partial_.push(Scalar(t.b, t.of(operand)), point).value
            for operand, partial_ in zip(op.operands, PARTIALS[op.name], strict=True)
            if partial_ is not None and t.is_active(operand)
        ]
        result = op.results[0]
        t.set(result, reduce(partial(plus, t.b), terms) if terms else t.b.zeros(result.type))


@rule(
    *(MemRef.ALLOC, MemRef.DEALLOC, MemRef.LOAD, MemRef.STORE, MemRef.COPY),
    *(Memory.RESHAPE, Memory.WRITE_SLICE),
    *(Memory.ADDRESS, Memory.AT, Memory.OFFSET, Memory.MASK),
)
def _linear(t: Tangents, op: Operation) -> None:
    """The same op on the shadows. Allocations are equally aligned, so masks agree too."""
    shadows = {v: t.of(v) for v in op.operands if t.is_active(v) or is_inexact(v)}
    for result, shadow in zip(op.results, t.b.clone(op, shadows).results, strict=True):
        t.set(result, shadow)


@rule(Tape.NEW, Tape.FREE, Tape.POSITION, Tape.REWIND)
def _unchanged(t: Tangents, op: Operation) -> None:
    """Values and their tangents share one tape."""


@rule(Tape.PUSH)
def _push(t: Tangents, op: Operation) -> None:
    values = op.operands[1:]
    fixed = [i for i, value in enumerate(values) if is_inexact(value) and not t.is_active(value)]
    t.derivatives.activity.note_push(op, fixed)
    # One pop may serve several derivatives of this function, so all have tangents.
    op.operands = [*op.operands, *map(t.of, filter(is_inexact, op.operands))]


@rule(Tape.POP)
def _pop(t: Tangents, op: Operation) -> None:
    for result in filter(is_inexact, op.results):
        t.set(result, append_result(op, result.type))


@rule(Tape.COPY, Tape.KEEP, Tape.SHARE)
def _hold(t: Tangents, op: Operation) -> None:
    held = op.operands[1]
    if t.is_active(held) and not is_handle(held):
        shadows: Values = t.b.clone(op, {held: t.of(held)}).results
    else:
        shadows = tuple(t.b.zeros(held) for result in op.results if is_inexact(result))
    for result, shadow in zip(op.results, shadows, strict=False):
        t.set(result, shadow)


def _carries(t: Tangents, op: Operation, index: int) -> bool:
    result = op.results[index]
    names = [result, argument_for(result)] if op.name in LOOPS else [result]
    return not is_handle(result) and any(map(t.is_active, names))


@rule(Scf.FOR, Scf.WHILE, Scf.IF)
def _control_flow(t: Tangents, op: Operation) -> None:
    added: dict[int, SSAValue] = {}
    for index in [i for i in range(len(op.results)) if _carries(t, op, i)]:
        result = op.results[index]
        if op.name in LOOPS:
            argument = argument_for(result)
            added[index] = widen(op, t.of(op.operands[first_slot(op) + index]))
            t.set(argument, argument_for(added[index]))
        else:
            added[index] = widen(op, t.b.placeholder(result.type))
        t.set(result, added[index])
    for block in blocks_of(op):
        t.visit(block)
        with t.b.before(terminator(block)):
            for index, tangent in added.items():
                set_yield(block, tangent, t.of(terminator(block).operands[index]))


def contraction(t: Tangents, generic: Generic) -> None:
    def shadow(operand: Operand) -> Operand:
        return Operand(t.of(operand.array), operand.access)

    (first, second), (total,) = generic.inputs, generic.outputs
    if t.is_active(total.array):
        for varied, other in ((first, second), (second, first)):
            if t.is_active(varied.array):
                contract_into(t.b, generic.domain, shadow(total), shadow(varied), other)


@rule(Linalg.GENERIC)
def _generic(t: Tangents, op: Operation) -> None:
    """One loop computes the elements and their tangents."""
    generic = Generic(op)
    if generic.is_contraction:
        return contraction(t, generic)
    body, inputs, outputs = generic.body, list(generic.inputs), list(generic.outputs)
    active = [i for i, output in enumerate(outputs) if t.is_active(output.array)]
    stores = [step.operands[1] for step in walk(body) if step.name == MemRef.STORE]
    if not active and not any(map(t.is_active, stores)):
        return None
    for (array, access), element in zip(generic.inputs, body.args, strict=False):
        if t.is_active(element):
            t.set(element, body.insert_arg(element.type, len(inputs)))
            inputs.append(Operand(t.of(array), access))
    for i in active:
        t.set(generic.accumulators[i], append_argument(body, generic.accumulators[i].type))
        outputs.append(Operand(t.of(outputs[i].array), outputs[i].access))
    t.visit(body)
    end = terminator(body)
    end.operands = [*end.operands, *(t.of(end.operands[i]) for i in active)]
    assemble(t.b, generic.domain, inputs, outputs, op.regions[0].detach_block(body))
    return erase(op)


@rule(Func.CALL)
def _call(t: Tangents, op: Operation) -> None:
    wrt, of = t.active_among(op.operands), t.active_among(op.results)
    callee = t.derivatives.jvp(t.derivatives.functions.callee(op), wrt, of)
    tangents = [t.of(op.operands[i]) for i in wrt if not is_handle(op.operands[i])]
    t.replace_call(op, t.b.call(callee, [*op.operands, *tangents]), of)
