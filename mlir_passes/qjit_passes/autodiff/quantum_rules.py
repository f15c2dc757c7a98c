"""Derivative rules of the `quantum` dialect.

The simulator does the work, by the method that its register names. In forward mode a register
computes on jets, so each op only gains the tangents of its operands and results. In reverse mode
a measurement seeds the simulator's backward sweep, and a gate takes its derivatives from it.
When linearised, a register's shadow is such a register of jets, which is given the same gates:
taping the state at each gate would cost more than computing it again.
"""

from collections.abc import Callable, Sequence

from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.analysis.activity import ALWAYS
from qjit_passes.autodiff.forward import engine as forward
from qjit_passes.autodiff.forward import linear
from qjit_passes.autodiff.forward.engine import Tangents
from qjit_passes.autodiff.forward.linear import Replay
from qjit_passes.autodiff.refusals import refusal
from qjit_passes.autodiff.reverse import engine as reverse
from qjit_passes.autodiff.reverse.engine import Sweep
from qjit_passes.dialects.quantum import GATE_OPS, READOUTS, SCOPES, is_read
from qjit_passes.ir.attributes import attribute, set_attributes
from qjit_passes.ir.builder import types_of
from qjit_passes.ir.types import F64, is_inexact
from qjit_passes.ops import Quantum

_WITHOUT_DERIVATIVES = (*SCOPES, Quantum.MEASURE, Quantum.SPLIT, Quantum.NEXT)
_SAMPLES = (Quantum.SAMPLE, Quantum.SAMPLED)
_CONSTANTS = (Quantum.WEIGHT, Quantum.UNIFORM, Quantum.TRACE, Quantum.WIDTH)


def _parameters(op: Operation) -> Sequence[SSAValue]:
    return [value for value in op.operands[1:] if is_inexact(value)]


def _check_sample(op: Operation, is_active: Callable[[SSAValue], bool]) -> None:
    """Outcomes are integers, which no derivative reaches: unchecked, it would be a silent zero."""
    if attribute(op, "constant", False):
        return
    if op.name == Quantum.SAMPLED:
        inputs = list(op.operands)
    else:
        users = [use.operation for use in op.operands[0].uses if is_read(op)]
        inputs = [value for user in users for value in _parameters(user)]
    if any(map(is_active, inputs)):
        raise refusal(
            op,
            "A sample has no derivative, and nor have counts. Return only expval, var or probs, "
            "or pass the QNode's arguments through jax.lax.stop_gradient",
        )


def _check_state(op: Operation) -> None:
    alloc = op.operands[0].owner
    method = attribute(alloc, "method") if isinstance(alloc, Operation) else None
    if op.name == Quantum.STATE and method == "parameter-shift":
        raise refusal(
            op,
            "Parameter shift cannot differentiate a state, or an observable that is applied to "
            'one; use diff_method="adjoint" and no shots',
        )


ALWAYS.update(_SAMPLES)


@forward.rule(Quantum.ALLOC)
def _raise_order(t: Tangents, op: Operation) -> None:
    set_attributes(op, order=attribute(op, "order", 0) + 1)


@forward.rule(*GATE_OPS, Quantum.SEED)
def _take_tangents(t: Tangents, op: Operation) -> None:
    values = _parameters(op)
    end = 1 + len(values)
    op.operands = [*op.operands[:end], *map(t.of, values), *op.operands[end:]]


@forward.rule(*READOUTS, Quantum.GRADIENT)
def _give_tangents(t: Tangents, op: Operation) -> None:
    if any(map(t.is_active, op.results)):
        _check_state(op)
    results = t.b.op(op.name, op.operands, types_of(op.results) * 2).results
    t.replace(op, results[: len(op.results)], results[len(op.results) :])


@forward.rule(*_WITHOUT_DERIVATIVES, *_CONSTANTS, Quantum.RELEASE, Quantum.PARK, Quantum.REVERSE)
def _no_tangent(t: Tangents, op: Operation) -> None:
    for result in filter(is_inexact, op.results):
        t.set(result, t.b.zeros(F64))


@forward.rule(*_SAMPLES)
def _forward_sample(t: Tangents, op: Operation) -> None:
    _check_sample(op, t.is_active)


@linear.rule(Quantum.ALLOC)
def _new_shadow(t: Replay, op: Operation) -> None:
    copy = t.repeat(op)
    _raise_order(t, copy)
    t.set(op.results[0], copy.results[0])


@linear.rule(*GATE_OPS, Quantum.SEED)
def _repeat_with_tangents(t: Replay, op: Operation) -> None:
    _take_tangents(t, t.repeat(op))


@linear.rule(*READOUTS, Quantum.GRADIENT)
def _measure_tangents(t: Replay, op: Operation) -> None:
    if any(map(t.is_active, op.results)):
        _check_state(op)
    operands = [t.of(op.operands[0]), *op.operands[1:]]
    jet = t.b.op(op.name, operands, types_of(op.results) * 2).results
    for result, tangent in zip(op.results, jet[len(op.results) :], strict=True):
        t.set(result, tangent)


@linear.rule(*SCOPES, Quantum.NEXT, Quantum.PARK, Quantum.REVERSE)
def _repeat(t: Replay, op: Operation) -> None:
    t.repeat(op)


@linear.rule(Quantum.MEASURE)
def _repeat_outcome(t: Replay, op: Operation) -> None:
    copy = t.repeat(op)
    copy.operands = [*copy.operands[:2], op.results[0]]


@reverse.rule(Quantum.ALLOC)
def _record(s: Sweep, op: Operation) -> None:
    set_attributes(op, recorded=True)


@reverse.rule(Quantum.RELEASE)
def _start_sweep(s: Sweep, op: Operation) -> None:
    with s.b.before(op):  # in the forward sweep
        s.b.op(Quantum.PARK, op.operands)
    s.b.op(Quantum.REVERSE, [s.primal(op.operands[0])])


@reverse.rule(*READOUTS)
def _seed(s: Sweep, op: Operation) -> None:
    cotangent = s.take(op.results[0])
    if cotangent is not None:
        _check_state(op)
    s.b.op(Quantum.SEED, [s.primal(op.operands[0]), *([] if cotangent is None else [cotangent])])


@reverse.rule(*GATE_OPS)
def _take_gradient(s: Sweep, op: Operation) -> None:
    parameters = _parameters(op)
    if not any(map(s.is_active, parameters)):
        return
    set_attributes(op, active=True)
    register = s.primal(op.operands[0])
    if op.name != Quantum.GATE:
        s.add(parameters[0], s.b.value(Quantum.GRADIENT, [register], parameters[0].type))
        return
    gradient = s.b.value(Quantum.GRADIENT, [register], s.b.array_type([len(parameters)], F64))
    for i, parameter in enumerate(parameters):
        s.add(parameter, s.b.load(gradient, [i]))


@reverse.rule(*_WITHOUT_DERIVATIVES, *_CONSTANTS)
def _no_reverse(s: Sweep, op: Operation) -> None:
    """The simulator's log has all that the backward sweep needs of these."""


@reverse.rule(*_SAMPLES)
def _reverse_sample(s: Sweep, op: Operation) -> None:
    _check_sample(op, s.is_active)
