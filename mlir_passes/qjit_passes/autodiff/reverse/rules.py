"""Reverse-mode rules for scalar ops, memory and calls."""

from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.arrays import plus
from qjit_passes.autodiff.refusals import refusal
from qjit_passes.autodiff.requests import Caller
from qjit_passes.autodiff.reverse.engine import Sweep, rule
from qjit_passes.autodiff.scalar_rules import PARTIALS, Point
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.generic import read_slice
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import is_handle, shape_of
from qjit_passes.memory.aliases import ancestors, base_of, is_allocation
from qjit_passes.ops import Func, Memory, MemRef


@rule(*PARTIALS)
def _scalar(s: Sweep, op: Operation) -> None:
    adjoint, point = Scalar(s.b, s.cotangent(op.results[0])), Point(s.b, op, s.primal)
    for operand, partial in zip(op.operands, PARTIALS[op.name], strict=True):
        if partial is not None and s.is_active(operand):
            s.add(operand, partial.pull(adjoint, point).value)


def add_at(b: Builder, buffer: SSAValue, indices: Values, term: SSAValue) -> None:
    b.store(plus(b, b.load(buffer, indices), term), buffer, indices)


@rule(MemRef.LOAD)
def _load(s: Sweep, op: Operation) -> None:
    buffer, *indices = op.operands
    term = s.cotangent(op.results[0])
    add_at(s.b, s.adjoints.writable(buffer), [*map(s.primal, indices)], term)


@rule(MemRef.STORE)
def _store(s: Sweep, op: Operation) -> None:
    value, buffer, *indices = op.operands
    must_clear = not s.recorder.overwrites.is_first_store(op)
    if must_clear or s.is_active(value):
        at = [*map(s.primal, indices)]
        adjoint = s.adjoints.writable(buffer) if must_clear else s.adjoints.peek(buffer)
        assert adjoint is not None
        if s.is_active(value):
            s.add(value, s.b.load(adjoint, at))
        if must_clear:
            s.b.store(s.b.zeros(value), adjoint, at)


@rule(Memory.WRITE_SLICE)
def _write_slice(s: Sweep, op: Operation) -> None:
    source, buffer, *offsets = op.operands
    adjoint, at, strides = (
        s.adjoints.writable(buffer),
        [*map(s.primal, offsets)],
        attribute(op, "strides"),
    )
    if s.is_active(source):
        s.add(source, read_slice(s.b, adjoint, at, shape_of(source), strides))
    s.b.write_slice(s.b.zeros(source), adjoint, at, strides)


@rule(MemRef.COPY)
def _copy(s: Sweep, op: Operation) -> None:
    s.add(op.operands[0], s.cotangent(op.operands[1]))


@rule(Memory.AT)
def _typed_view(s: Sweep, op: Operation) -> None:
    """Raw memory that is only ever seen through one view is as good as an allocation of it."""
    *steps, raw = ancestors(op.operands)
    others = [use.operation.name for step in (*steps, raw) for use in step.uses]
    others = [name for name in others if name not in (MemRef.DEALLOC, Memory.SAME)]
    if not is_allocation(raw) or len(others) != len(steps) + 1:
        raise refusal(op, "Raw memory with more than one view cannot be differentiated in reverse")


@rule(Func.CALL)
def _call(s: Sweep, op: Operation) -> None:
    """The forward sweep calls the callee's forward half, and the reverse sweep its reverse half."""
    callee, operands = s.derivatives.functions.callee(op), list(op.operands)
    sparse = s.derivatives.sparsity.positions(callee)
    firsts: dict[SSAValue, int] = {}  # an adjoint is updated through one name only
    repeated = {i: j for i in sparse if (j := firsts.setdefault(base_of(operands[i]), i)) != i}
    caller = Caller(False, s.recorder.lost_among(op, sparse), tuple(repeated.items()))
    wrt = tuple(i for i in s.active_among(operands) if i not in repeated)
    of = s.pending_among(op.results)
    sweeps = s.derivatives.sweeps(callee, wrt, of, caller)
    cotangents = [s.cotangent(op.results[i]) for i in of]
    adjoints = [s.adjoints.writable(operands[i]) for i in sweeps.in_place]
    arguments = [s.primal(operands[i]) for i in sweeps.arguments]
    gradients = s.b.call(sweeps.reverse, [s.recorder.tape, *cotangents, *adjoints, *arguments])
    varied = [operands[i] for i in wrt if i not in sweeps.in_place and not is_handle(operands[i])]
    for operand, gradient in zip(varied, gradients, strict=True):
        s.add(operand, gradient)
    s.recorder.redirect(op, sweeps.forward)
