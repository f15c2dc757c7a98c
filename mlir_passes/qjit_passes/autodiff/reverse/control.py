"""Reverse-mode rules for loops and branches.

The adjoints of the active values that a loop or branch uses from outside pass through its reverse
as slots or results. Those that are only updated in place are taken out again by `bypass_unchanged`.
"""

from collections.abc import Callable

from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.autodiff.reverse.adjoints import Adjoints
from qjit_passes.autodiff.reverse.engine import Sweep, rule
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Values, types_of
from qjit_passes.ir.control import argument_for, blocks_of, set_yield, slots, used_by, widen
from qjit_passes.ir.effects import written_by
from qjit_passes.ir.module import terminator, walk
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import is_handle
from qjit_passes.memory.aliases import base_of, is_inside
from qjit_passes.ops import Scf

Known = dict[SSAValue, SSAValue]


def _has_adjoints(s: Sweep, op: Operation) -> bool:
    """Whether a loop or branch has anything to reverse."""
    inner = [nested for block in blocks_of(op) for nested in walk(block)]
    return any(result in s.adjoints for result in op.results) or any(
        s.derivatives.activity.is_always_active(nested)
        or any(
            s.is_active(value) and (is_handle(value) or value in s.adjoints)
            for value in written_by(nested)
        )
        for nested in inner
    )


def _outer_values(s: Sweep, op: Operation) -> list[SSAValue]:
    used = (value for block in blocks_of(op) for nested in block.ops for value in used_by(nested))
    active = dict.fromkeys(base_of(v) for v in used if s.is_active(v) and not is_handle(v))
    return [value for value in active if not is_inside(value, op)]


@rule(Scf.IF)
def _branch(s: Sweep, op: Operation) -> None:
    if not _has_adjoints(s, op):
        return
    outer = _outer_values(s, op)
    seeds = {result.index: s.take(result) for result in op.results}
    before = {value: s.adjoints.pending.pop(value) for value in outer if value in s.adjoints}
    sweeps = [s.inner(Adjoints(s.b, before.items())) for _ in range(2)]
    blocks = [Block(), Block()]
    for block, forward, inner in zip(blocks, blocks_of(op), sweeps, strict=True):
        with s.b.inside(block), s.recorder.reversing(forward):
            for index, seed in seeds.items():
                if seed is not None:
                    inner.add(terminator(forward).operands[index], seed)
            inner.visit(forward)
    pending = [value for value in outer if any(value in inner.adjoints for inner in sweeps)]
    for block, inner in zip(blocks, sweeps, strict=True):
        with s.b.inside(block):
            s.b.op(Scf.YIELD, [*map(inner.adjoints.remove, pending)])
    reverse = s.b.op(Scf.IF, [s.primal(op.operands[0])], types_of(pending), blocks)
    s.adjoints.pending.update(zip(pending, reverse.results, strict=True))


def _count_iterations(s: Sweep, loop: Operation) -> SSAValue:
    """Makes a forward `scf.while` count its iterations."""
    b, (body,) = s.recorder.forward, blocks_of(loop)
    count = widen(loop, b.index(0))
    with b.before(terminator(body)):
        set_yield(body, count, (Scalar(b, argument_for(count)) + 1).value)
    return s.recorder.value(count)


def _iterations(s: Sweep, loop: Operation) -> tuple[SSAValue, Callable[[SSAValue], Known]]:
    """The trip count, and what is known of the forward body in each reverse iteration."""
    if loop.name == Scf.WHILE:
        return _count_iterations(s, loop), lambda _: {}
    counter = blocks_of(loop)[0].args[0]
    start, stop, step = loop.operands[:3]
    if (constant_value(start), constant_value(step)) == (0, 1):
        count = Scalar(s.b, s.primal(stop))
        last = count - 1
        return count.value, lambda done: {counter: (last - done).value}
    first, end, stride = (Scalar(s.b, s.primal(bound)) for bound in (start, stop, step))
    count = (end - first + stride - 1) / stride
    last = first + (count - 1) * stride
    return count.value, lambda done: {counter: (last - stride * done).value}


@rule(Scf.FOR, Scf.WHILE)
def _loop(s: Sweep, op: Operation) -> None:
    if not _has_adjoints(s, op):
        return
    (body,) = blocks_of(op)
    outer = _outer_values(s, op)
    carried = [
        slot
        for slot in slots(op)
        if not is_handle(slot.init) and (s.is_active(slot.argument) or slot.result in s.adjoints)
    ]
    count, known = _iterations(s, op)

    def iteration(done: SSAValue, *adjoints: SSAValue) -> Values:
        inner = s.inner(Adjoints(s.b, zip(outer, adjoints, strict=False)))
        with s.recorder.reversing(body, known(done)):
            for slot, adjoint in zip(carried, adjoints[len(outer) :], strict=True):
                inner.add(slot.yielded, adjoint)
            inner.visit(body)
            return [*map(inner.adjoints.remove, (*outer, *(slot.argument for slot in carried)))]

    inits = [*map(s.adjoints.remove, (*outer, *(slot.result for slot in carried)))]
    results = s.b.loop(count, inits, iteration)
    s.adjoints.pending.update(zip(outer, results, strict=False))
    for slot, adjoint in zip(carried, results[len(outer) :], strict=True):
        s.add(slot.init, adjoint)
