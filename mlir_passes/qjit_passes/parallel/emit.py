"""A map becomes a task, `(context, addresses, item)`, which the runtime calls for each item."""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.types import bytes_of, shape_of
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
    count = (
        attribute(op, "count")
        if "count" in op.attributes
        else e.shape(op.operands[attribute(op, "mapped")[0]])[0]
    )
    for result in op.results:
        e.allocate(result, (count, *shape_of(result)[1:]))
    shared = [x for i, x in enumerate(op.operands) if i not in attribute(op, "mapped")]
    with (
        e.addresses(op.operands, described=shared) as given,
        e.scratch(8 * (len(given) + len(op.results))) as table,
    ):
        for position, address in enumerate([*given, *(e[result].address for result in op.results)]):
            access.store(address, table, position)
        e.call("qjit_map", "void", task, table, count)
