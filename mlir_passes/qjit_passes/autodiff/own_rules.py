"""Derivatives of functions that bring their own rules, or that ask to be recomputed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from qjit_passes.autodiff.forward.linear import Halves, build_halves
from qjit_passes.autodiff.refusals import check_own_rule
from qjit_passes.autodiff.requests import Caller, Positions, request, spread
from qjit_passes.autodiff.reverse.engine import Sweeps, build_sweeps
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import attribute, set_attributes
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.effects import effects_of
from qjit_passes.ir.module import Functions, walk
from qjit_passes.ir.types import is_buffer, is_handle
from qjit_passes.ops import Gradient, Tape

if TYPE_CHECKING:
    from qjit_passes.autodiff.derived import Derivatives


def own_jvp(derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions) -> FuncOp:
    check_own_rule(function, "jvp", wrt)
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    own_wrt, own_of = attribute(function, "wrt"), attribute(function, "of")

    def body(b: Builder, *values: SSAValue) -> Values:
        tangents = spread(b, values[len(inputs) :], wrt, own_wrt, values)
        rule = derivatives.functions[attribute(function, "jvp")]
        results = b.call(rule, [*values[: len(inputs)], *tangents])
        return [*results[: len(outputs)], *spread(b, results[len(outputs) :], own_of, of, results)]

    return derivatives.build(function, "jvp", [*inputs, *(inputs[i] for i in wrt)], body)


def _through_residuals(
    derivatives: Derivatives,
    function: FuncOp,
    rules: tuple[str, str],
    vectors: Sequence[Attribute],
    second: Callable[[Builder, Values, Callable[[Values], Values]], Values],
) -> tuple[FuncOp, FuncOp]:
    """Two halves from two rules, of which the first leaves residuals for the second.

    `second` gets the vectors, and a way to call its rule.
    """
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    early, late = (derivatives.functions[attribute(function, name)] for name in rules)
    slot, in_order = next(derivatives.slots), rules[0] == "jvp_early" or None

    def record(b: Builder, *values: SSAValue) -> Values:
        *arguments, tape = values
        results = b.call(early, arguments)
        residuals = results[len(outputs) :]
        for residual in filter(is_buffer, residuals):
            b.op(Tape.KEEP, [tape, residual])
        b.op(Tape.PUSH, [tape, *residuals], slot=slot)
        return results[: len(outputs)]

    def read(b: Builder, tape: SSAValue, *values: SSAValue) -> Values:
        types = early.function_type.outputs.data[len(outputs) :]
        residuals = b.op(Tape.POP, [tape], types, slot=slot, forwards=in_order).results
        return second(b, values, lambda seeds: b.call(late, [*residuals, *seeds]))

    return (
        derivatives.build(function, "record", [*inputs, TAPE], record),
        derivatives.build(function, "tangent" if in_order else "reverse", [TAPE, *vectors], read),
    )


def own_sweeps(derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions) -> Sweeps:
    check_own_rule(function, "vjp", wrt)
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data

    def reverse(b: Builder, cotangents: Values, pull: Callable[[Values], Values]) -> Values:
        gradients = pull(spread(b, cotangents, of, attribute(function, "of"), outputs))
        return spread(b, gradients, attribute(function, "wrt"), wrt, inputs)

    rules, vectors = ("forward", "backward"), [outputs[i] for i in of]
    return Sweeps(*_through_residuals(derivatives, function, rules, vectors, reverse), ())


def own_halves(derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions) -> Halves:
    if "jvp_early" not in function.attributes:
        return _repeated_halves(derivatives, function, wrt, of)
    check_own_rule(function, "jvp", wrt)
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data

    def tangent(b: Builder, tangents: Values, push: Callable[[Values], Values]) -> Values:
        derived = push(spread(b, tangents, wrt, attribute(function, "wrt"), inputs))
        return spread(b, derived, attribute(function, "of"), of, outputs)

    rules, vectors = ("jvp_early", "jvp_late"), [inputs[i] for i in wrt]
    return Halves(*_through_residuals(derivatives, function, rules, vectors, tangent), ())


def _untaped(derivatives: Derivatives, function: FuncOp) -> FuncOp:
    """A first half that tapes nothing."""
    types = [*function.function_type.inputs.data, TAPE]
    return derivatives.build(function, "forward", types, lambda b, *xs: b.call(function, xs[:-1]))


def _repeated_halves(
    derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions
) -> Halves:
    """The second half runs the function again, beside its tangents."""
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data

    def tangent(b: Builder, _tape: SSAValue, *values: SSAValue) -> Values:
        tangents, arguments = values[: len(wrt)], values[len(wrt) :]
        return b.call(derivatives.jvp(function, wrt, of), [*arguments, *tangents])[len(outputs) :]

    types = [TAPE, *(inputs[i] for i in wrt), *inputs]
    second = derivatives.build(function, "tangent", types, tangent)
    return Halves(_untaped(derivatives, function), second, range(len(inputs)))


def _is_repeatable(functions: Functions, function: FuncOp) -> bool:
    """Gates cannot be applied a second time, and a second run would measure other outcomes."""
    ops = (op for reached in functions.reachable([function]) for op in walk(reached.body.block))
    draws = any(effects_of(op).observable and any(map(is_handle, op.operands)) for op in ops)
    return not draws and not any(map(is_handle, function.function_type.inputs))


def checkpoint_halves(
    derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions
) -> Halves:
    if _is_repeatable(derivatives.functions, function):
        return _repeated_halves(derivatives, function, wrt, of)
    return build_halves(derivatives, function, wrt, of, Caller(is_outermost=False))


def checkpoint_sweeps(
    derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions
) -> Sweeps:
    """The forward half tapes nothing; the reverse half runs the function again, on its own tape."""
    if not _is_repeatable(derivatives.functions, function):
        return build_sweeps(derivatives, function, wrt, of, Caller(is_outermost=False))
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    plain, seeds = derivatives.functions.clone(function, "again"), [outputs[i] for i in of]

    def gradients(b: Builder, *values: SSAValue) -> Values:
        return request(b, Gradient.VJP, plain, values, wrt, of)[1]

    pullback = derivatives.build(function, "pullback", [*inputs, *seeds], gradients)
    set_attributes(pullback, checkpoint=True)  # so that a Hessian does not tape it either

    def reverse(b: Builder, _tape: SSAValue, *values: SSAValue) -> Values:
        return b.call(pullback, [*values[len(of) :], *values[: len(of)]])

    second = derivatives.build(function, "reverse", [TAPE, *seeds, *inputs], reverse)
    return Sweeps(_untaped(derivatives, function), second, range(len(inputs)))
