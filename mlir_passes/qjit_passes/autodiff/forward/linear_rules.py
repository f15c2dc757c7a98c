"""Rules of linearisation for the tape, control flow and calls."""

from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.autodiff.forward.linear import Replay, rule
from qjit_passes.autodiff.requests import Caller
from qjit_passes.ir.attributes import attribute, set_attributes
from qjit_passes.ir.builder import Values, types_of
from qjit_passes.ir.control import blocks_of, first_slot, slots
from qjit_passes.ir.effects import written_by
from qjit_passes.ir.module import terminator, walk
from qjit_passes.ir.types import is_handle, is_inexact
from qjit_passes.ops import Func, MemRef, Scf, Tape


@rule(MemRef.DEALLOC, Tape.FREE)
def _free(t: Replay, op: Operation) -> None:
    """The second half gets its own frees once it is built."""


@rule(Tape.NEW)
def _new(t: Replay, op: Operation) -> None:
    """A tape of tangents. The one of values lends buffers, so it must last as long as the queue."""
    t.set(op.results[0], t.repeat(op).results[0])
    t.queue.keep(op.results[0])


@rule(Tape.POSITION)
def _position(t: Replay, op: Operation) -> None:
    t.set(op.results[0], t.repeat(op).results[0])


@rule(Tape.REWIND)
def _rewind(t: Replay, op: Operation) -> None:
    t.b.op(op.name, [*map(t.shadow, op.operands)])


def _with_shadows(values: Values) -> list[SSAValue]:
    """One pop may serve several derivatives of a function, so this ignores what is active."""
    return [value for value in values if is_inexact(value) or is_handle(value)]


@rule(Tape.PUSH)
def _push(t: Replay, op: Operation) -> None:
    tape, *values = op.operands
    fixed = [i for i, value in enumerate(values) if is_inexact(value) and not t.is_active(value)]
    t.derivatives.activity.note_push(op, fixed)
    if shadowed := _with_shadows(values):
        slot = t.derivatives.shadow_slot(attribute(op, "slot"), len(values))
        t.b.op(op.name, [t.of(tape), *map(t.of, shadowed)], slot=slot)


@rule(Tape.POP)
def _pop(t: Replay, op: Operation) -> None:
    if shadowed := _with_shadows(op.results):
        pop = t.b.op(op.name, [t.of(op.operands[0])], types_of(shadowed), **op.attributes)
        set_attributes(pop, slot=t.derivatives.shadow_slot(attribute(op, "slot"), len(op.results)))
        for result, shadow in zip(shadowed, pop.results, strict=True):
            t.set(result, shadow)


@rule(Tape.COPY, Tape.KEEP, Tape.SHARE)
def _hold(t: Replay, op: Operation) -> None:
    if t.is_active(op.operands[1]):
        shadows: Values = t.b.op(op.name, [*map(t.of, op.operands)], op.result_types).results
    else:
        shadows = [t.b.zeros(op.operands[1]) for result in op.results if is_inexact(result)]
    for result, shadow in zip(op.results, shadows, strict=False):
        t.set(result, shadow)


def _has_tangents(t: Replay, op: Operation) -> bool:
    """Whether a loop or branch does anything that outlasts it to a tangent."""
    inner = (nested for block in blocks_of(op) for nested in walk(block))
    return any(map(t.is_active, op.results)) or any(
        t.derivatives.activity.is_always_active(nested) or any(map(t.is_active, written_by(nested)))
        for nested in inner
    )


@rule(Scf.IF)
def _branch(t: Replay, op: Operation) -> None:
    if not _has_tangents(t, op):
        return
    active, condition = t.active_among(op.results), t.queue.value(op.operands[0])

    def side(block: Block) -> Values:
        with t.queue.following(block):
            t.visit(block)
        return [t.of(terminator(block).operands[i]) for i in active]

    then, otherwise = blocks_of(op)
    with t.queue.entering(op):
        tangents = t.b.branch(condition, lambda: side(then), lambda: side(otherwise))
    for i, tangent in zip(active, tangents, strict=True):
        t.set(op.results[i], tangent)


@rule(Scf.FOR, Scf.WHILE)
def _loop(t: Replay, op: Operation) -> None:
    if not _has_tangents(t, op):
        return
    (body,), is_while = blocks_of(op), op.name == Scf.WHILE
    carried = [slot for slot in slots(op) if t.is_active(slot.argument) or t.is_active(slot.result)]
    # What drives the loop comes first in both: the bounds and the counter, or the condition.
    controls = [*map(t.queue.value, op.operands[: 1 if is_while else first_slot(op)])]
    inits = [t.of(slot.init) for slot in carried]

    def iteration(driver: SSAValue, *tangents: SSAValue) -> Values:
        for slot, tangent in zip(carried, tangents, strict=True):
            t.set(slot.argument, tangent)
        with t.queue.following(body, {body.args[0]: driver}):
            t.visit(body)
            go_on = [t.queue.value(terminator(body).operands[0])] if is_while else []
        return [*go_on, *(t.of(slot.yielded) for slot in carried)]

    with t.queue.entering(op):
        block = t.b.region([body.args[0].type, *types_of(inits)], iteration)
        if is_while:
            tangents = t.b.while_op([*controls, *inits], block).results[1:]
        else:
            tangents = t.b.op(op.name, [*controls, *inits], types_of(inits), [block]).results
    for slot, tangent in zip(carried, tangents, strict=True):
        t.set(slot.result, tangent)


@rule(Func.CALL)
def _call(t: Replay, op: Operation) -> None:
    callee, operands = t.derivatives.functions.callee(op), list(op.operands)
    wrt, of = t.active_among(operands), t.active_among(op.results)
    caller = Caller(False, t.queue.lost_among(op, t.derivatives.sparsity.positions(callee)))
    halves = t.derivatives.halves(callee, wrt, of, caller)
    arguments = [t.queue.recall(operands[i], op) for i in halves.arguments]
    given = [t.of(operands[i]) for i in wrt]
    with t.queue.entering(op):
        tangents = t.b.call(halves.tangent, [t.queue.tape, *given, *arguments])
    for i, tangent in zip(of, tangents, strict=True):
        t.set(op.results[i], tangent)
    t.queue.redirect(op, halves.forward)
