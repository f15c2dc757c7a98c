"""A map becomes a task, `(context, addresses, item)`, which the runtime calls for each item."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.types import bytes_of
from qjit_passes.ops import Parallel
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.code import COLD
from qjit_passes.targets.llvm.control import call_on_memory
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.terms import Term


def _define_task(e: Emitter, callee: FuncOp, mapped: tuple[int, ...]) -> Term:
    task = Emitter(e.unit, e.plan)
    table, item = task.pointer("%addresses"), Term(task, "i64", "%item")
    inputs, outputs = callee.function_type.inputs.data, callee.function_type.outputs.data

    def address(position: int, row: Attribute) -> Term:
        start = access.load_term(table, "ptr", position)
        is_stack = position in mapped or position >= len(inputs)
        return access.advance(start, item * bytes_of(row)) if is_stack else start

    addresses = [address(*pair) for pair in enumerate((*inputs, *outputs))]
    call_on_memory(task, callee, addresses[: len(inputs)], addresses[len(inputs) :])
    task.line("ret void")
    definition = task.definition([str(task.context), str(table), str(item)], COLD)
    return e.pointer(e.unit.define("task", "void", definition))


@rule(Parallel.MAP)
def _map(e: Emitter, op: Operation) -> None:
    task = _define_task(e, e.plan.functions.callee(op), attribute(op, "mapped"))
    with e.addresses(op.operands, op.results) as addresses, e.scratch(8 * len(addresses)) as table:
        for position, address in enumerate(addresses):
            access.store(address, table, position)
        e.call("qjit_map", "void", task, table, attribute(op, "count"))
