"""The functions that replace the ops of the `gradient` dialect."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.jacobian import Assembly, Product
from qjit_passes.autodiff.requests import DRIVER
from qjit_passes.autodiff.strategy import Strategy, choose_strategy
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.types import INDEX, is_dynamic
from qjit_passes.ops import Gradient, Tape

if TYPE_CHECKING:
    from qjit_passes.autodiff.derived import Derivatives


def build_driver(derivatives: Derivatives, op: Operation) -> FuncOp:
    """A function with the same operands and results as the op."""
    callee, wrt, of = derivatives.functions.callee(op), attribute(op, "wrt"), attribute(op, "of")
    count = len(callee.function_type.inputs)

    def record(
        b: Builder, arguments: Values
    ) -> tuple[Values, SSAValue, Callable[[Values], Values]]:
        """Runs the forward sweep. Gives its results, its tape, and a way to run the reverse one."""
        sweeps = derivatives.sweeps(callee, wrt, of, DRIVER)
        tape = b.value(Tape.NEW, (), TAPE)
        needed = [arguments[i] for i in sweeps.arguments]
        results = b.call(sweeps.forward, [*arguments, tape])
        return results, tape, lambda seeds: b.call(sweeps.reverse, [tape, *seeds, *needed])

    def vjp(b: Builder, *values: SSAValue) -> Values:
        results, _, pull = record(b, values[:count])
        return [*results, *pull(values[count:])]

    def by_rows(b: Builder, *arguments: SSAValue) -> Values:
        results, tape, pull = record(b, arguments)
        end = b.value(Tape.POSITION, [tape], INDEX)

        def row(seeds: Values) -> Product:
            b.op(Tape.REWIND, [tape, end])
            return (), pull(seeds)

        return [*results, *Assembly(b, op, "vjp", arguments, results).in_turn(row)[1]]

    def by_columns(b: Builder, *arguments: SSAValue) -> Values:
        halves = derivatives.halves(callee, wrt, of, DRIVER)
        tape = b.value(Tape.NEW, (), TAPE)
        start = b.value(Tape.POSITION, [tape], INDEX)
        results = b.call(halves.forward, [*arguments, tape])
        needed = [arguments[i] for i in halves.arguments]

        def column(seeds: Values) -> Product:
            b.op(Tape.REWIND, [tape, start])
            return (), b.call(halves.tangent, [tape, *seeds, *needed])

        return [*results, *Assembly(b, op, "jvp", arguments, results).in_turn(column)[1]]

    def abreast(b: Builder, *arguments: SSAValue) -> Values:
        results: list[SSAValue] = []

        def columns(seeds: list[Values]) -> list[Values]:
            function = callee
            for _ in seeds:  # each time, only the function's own results are differentiated
                function = derivatives.jvp(function, wrt, of)
            found = b.call(function, [*arguments, *chain.from_iterable(seeds)])
            results.extend(found[: len(callee.function_type.outputs)])
            return [found[i : i + len(of)] for i in range(len(results), len(found), len(of))]

        blocks = Assembly(b, op, "jvp", arguments, callee.function_type.outputs.data).at_once(
            columns
        )
        return [*results, *blocks]

    def by_runs(b: Builder, *arguments: SSAValue) -> Values:
        results = callee.function_type.outputs.data

        def column(seeds: Values) -> Product:
            found = b.call(derivatives.jvp(callee, wrt, of), [*arguments, *seeds])
            return found[: len(results)], found[len(results) :]

        if any(map(is_dynamic, op.result_types)):  # there may be no column, and sizes come first
            values = b.call(callee, arguments)
            return [
                *values,
                *Assembly(b, op, "jvp", arguments, values).in_turn(
                    lambda seeds: ((), column(seeds)[1])
                )[1],
            ]
        values, blocks = Assembly(b, op, "jvp", arguments, results).in_turn(column, results)
        return [*values, *blocks]

    if op.name == Gradient.JVP:
        return derivatives.jvp(callee, wrt, of)
    if op.name == Gradient.VJP:
        return derivatives.build(callee, "vjp", op.operand_types, vjp)
    body = {
        Strategy.ROWS: by_rows,
        Strategy.COLUMNS: by_columns,
        Strategy.ABREAST: abreast,
        Strategy.RUNS: by_runs,
    }[choose_strategy(derivatives.functions, op)]
    return derivatives.build(callee, "jacobian", op.operand_types, body)
