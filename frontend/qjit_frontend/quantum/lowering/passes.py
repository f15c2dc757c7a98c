"""Enters a register's circuit passes in its `quantum.alloc`, with what they need of Python."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.core import ShapedArray
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_frontend.lowering.engine import Scope, type_of
from qjit_frontend.quantum.operators.expansion import expanding
from qjit_frontend.quantum.operators.own_rules import UserRule, queued_by
from qjit_frontend.quantum.primitives import INTEGER, Qubit
from qjit_passes.circuit.gridsynth import callback_for
from qjit_passes.circuit.passes import Request
from qjit_passes.dialects.quantum import REGISTER
from qjit_passes.ir.attributes import Symbol, set_attributes
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Quantum
from qjit_runtime.gates import GATES


def _function_for(scope: Scope, rule: UserRule) -> FuncOp:
    """It takes the register, the gate's parameters and its wires."""
    count, wires = GATES[rule.name].parameters, GATES[rule.name].wires or 0
    avals = [ShapedArray((), np.float64)] * count + [INTEGER] * wires

    def apply(*values: Any) -> None:
        with expanding(scope.line) as out:
            out.apply(*queued_by(rule, values[:count], [*map(Qubit, values[count:])]))

    def body(inner: Scope, register: SSAValue, *values: SSAValue) -> Values:
        return replace(inner, register=register).inline(apply, avals, values)

    function = scope.define(f"rule_for_{rule.name}", [REGISTER, *map(type_of, avals)], body)
    (register, *_), block = function.body.block.args, function.body.block
    if any(
        use.operation.name != Quantum.GATE or use.operation.parent is not block
        for use in register.uses
    ):
        raise scope.refusal(f"A rule for {rule.name} must give a fixed list of plain gates")
    return function


def name_passes(scope: Scope, alloc: Operation, requests: Sequence[Request]) -> None:
    texts = []
    for request in requests:
        options, rows = dict(request.options), []
        if request.name == "gridsynth":
            options["callback"] = len(scope.translation.callbacks)
            scope.translation.callbacks.append(callback_for(options["epsilon"]))
        for rule in options.pop("rules", ()):
            if rule.name in GATES:
                key = f"rule_{len(alloc.attributes)}"
                set_attributes(alloc, **{key: Symbol(_function_for(scope, rule).sym_name.data)})
                rows.append((rule.name, "fixed" if rule.is_fixed else "other", key))
        texts.append(str(Request(request.name, options | ({"rules": rows} if rows else {}))))
    if texts:
        set_attributes(alloc, passes=" ".join(texts))
