"""Splits a function's own `jvp` rule for Jacobians, which want its values only once.

    rule(x, dx) -> (y, dy)      ->      early(x) -> (y, residuals);  late(residuals, dx) -> dy

It is done on tensors, where any op may be put off.
"""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import CONSTANT_OPS, Symbol, attribute, set_attributes
from qjit_passes.ir.builder import Builder, Values, types_of
from qjit_passes.ir.control import used_by
from qjit_passes.ir.module import Functions
from qjit_passes.ir.types import is_handle
from qjit_passes.ops import Tensor

_FREE = CONSTANT_OPS | {Tensor.EMPTY}


def split_rule(functions: Functions, function: FuncOp) -> None:
    """Leaves a rule whole if it makes values and tangents in one loop, call or circuit."""
    rule = functions[attribute(function, "jvp")]
    entry, signature = rule.body.block, function.function_type
    *ops, end = entry.ops
    arguments, tangents = entry.args[: len(signature.inputs)], entry.args[len(signature.inputs) :]
    results, derived = (
        end.operands[: len(signature.outputs)],
        end.operands[len(signature.outputs) :],
    )
    late: set[SSAValue] = set(tangents)
    free, early_ops, late_ops = [], [], []
    for op in ops:
        if op.name in _FREE:
            free.append(op)
        elif late.isdisjoint(used_by(op)):
            early_ops.append(op)
        else:
            late_ops.append(op)
            late.update(op.results)
    known = late.union(op.results[0] for op in free)
    needed = (*(value for op in late_ops for value in used_by(op)), *derived)
    residuals = [value for value in dict.fromkeys(needed) if value not in known]
    if not late.isdisjoint(results) or any(map(is_handle, residuals)):
        return

    def half(name: str, inputs: Values, steps: list[Operation], outputs: Values) -> Symbol:
        def body(b: Builder, *values: SSAValue) -> Values:
            b.location = b.function.location = rule.location
            copies = dict(zip(inputs, values, strict=True))
            used = {*outputs, *(value for op in steps for value in used_by(op))}
            for op in (*(op for op in free if op.results[0] in used), *steps):
                b.clone(op, copies)
            return [copies[value] for value in outputs]

        made = functions.build(f"{rule.sym_name.data}.{name}", types_of(inputs), body)
        return Symbol(made.sym_name.data)

    set_attributes(
        function,
        jvp_early=half("early", arguments, early_ops, [*results, *residuals]),
        jvp_late=half("late", [*residuals, *tangents], late_ops, derived),
    )
