"""Derivatives of functions that bring their own rules, or that ask to be recomputed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from qjit_passes.autodiff.refusals import check_own_rule
from qjit_passes.autodiff.requests import Positions, request, spread
from qjit_passes.autodiff.reverse import Sweeps
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.effects import effects_of
from qjit_passes.ir.module import Functions, walk
from qjit_passes.ir.types import is_buffer, is_handle

if TYPE_CHECKING:
    from qjit_passes.autodiff.derived import Derivatives


def own_jvp(derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions) -> FuncOp:
    check_own_rule(function, "jvp", wrt)
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    own_wrt, own_of = attribute(function, "wrt"), attribute(function, "of")

    def body(b: Builder, *values: SSAValue) -> Values:
        tangents = spread(b, values[len(inputs) :], wrt, own_wrt, inputs)
        rule = derivatives.functions[attribute(function, "jvp")]
        results = b.call(rule, [*values[: len(inputs)], *tangents])
        return [*results[: len(outputs)], *spread(b, results[len(outputs) :], own_of, of, outputs)]

    return derivatives.build(function, "jvp", [*inputs, *(inputs[i] for i in wrt)], body)


def own_sweeps(derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions) -> Sweeps:
    check_own_rule(function, "vjp", wrt)
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    forward, backward = (
        derivatives.functions[attribute(function, n)] for n in ("forward", "backward")
    )
    slot = next(derivatives.slots)

    def record(b: Builder, *values: SSAValue) -> Values:
        *arguments, tape = values
        results = b.call(forward, arguments)
        residuals = results[len(outputs) :]
        for residual in filter(is_buffer, residuals):
            b.op("tape.keep", [tape, residual])
        b.op("tape.push", [tape, *residuals], slot=slot)
        return results[: len(outputs)]

    def reverse(b: Builder, tape: SSAValue, *cotangents: SSAValue) -> Values:
        types = forward.function_type.outputs.data[len(outputs) :]
        residuals = b.op("tape.pop", [tape], types, slot=slot).results
        seeds = spread(b, cotangents, of, attribute(function, "of"), outputs)
        gradients = b.call(backward, [*residuals, *seeds])
        return spread(b, gradients, attribute(function, "wrt"), wrt, inputs)

    return Sweeps(
        derivatives.build(function, "record", [*inputs, TAPE], record),
        derivatives.build(function, "reverse", [TAPE, *(outputs[i] for i in of)], reverse),
        (),
    )


def _is_repeatable(functions: Functions, function: FuncOp) -> bool:
    """Gates cannot be applied a second time, and a second run would measure other outcomes."""
    ops = (op for reached in functions.reachable([function]) for op in walk(reached.body.block))
    draws = any(effects_of(op).observable and any(map(is_handle, op.operands)) for op in ops)
    return not draws and not any(map(is_handle, function.function_type.inputs))


def checkpoint_sweeps(
    derivatives: Derivatives, function: FuncOp, wrt: Positions, of: Positions
) -> Sweeps:
    """The forward half tapes nothing; the reverse half runs the function again, on its own tape."""
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    plain = derivatives.functions.clone(function, "again")
    if not _is_repeatable(derivatives.functions, function):
        return derivatives.sweeps(plain, wrt, of, is_outermost=False)

    def reverse(b: Builder, _tape: SSAValue, *values: SSAValue) -> Values:
        cotangents, arguments = values[: len(of)], values[len(of) :]
        return request(b, "vjp", plain, [*arguments, *cotangents], wrt, of)[1]

    return Sweeps(
        derivatives.build(
            function, "forward", [*inputs, TAPE], lambda b, *xs: b.call(plain, xs[:-1])
        ),
        derivatives.build(function, "reverse", [TAPE, *(outputs[i] for i in of), *inputs], reverse),
        range(len(inputs)),
    )
