"""Rules for the `runtime` dialect."""

from xdsl.ir import Operation

from qjit_passes.ir.attributes import attribute
from qjit_passes.ops import Runtime
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.flow import rarely


@rule(Runtime.CALL)
def _call(e: Emitter, op: Operation) -> None:
    by_address = [value for value in op.operands if value.type.name == "complex"]
    what = attribute(op, "what")
    site = [] if what is None else [e.site(op, what)]
    with e.addresses(by_address, op.results) as addresses:
        rest = iter(addresses)
        operands = [next(rest) if value in by_address else e[value] for value in op.operands]
        e.call(attribute(op, "symbol"), "void", *operands, *rest, *site)


@rule(Runtime.CALLBACK)
def _callback(e: Emitter, op: Operation) -> None:
    with (
        e.addresses(op.operands, op.results, op.operands) as addresses,
        e.scratch(8 * len(addresses)) as table,
    ):
        for i, address in enumerate(addresses):
            access.store(address, table, i)
        results = access.advance(table, len(op.operands), "ptr")
        e.call("qjit_callback", "void", attribute(op, "index"), table, results)


@rule(Runtime.ASSERT)
def _assert(e: Emitter, op: Operation) -> None:
    with rarely(~e[op.operands[0]]):
        fail = "qjit_refuse" if attribute(op, "of_value", False) else "qjit_fail"
        fail = "qjit_exhausted" if attribute(op, "of_memory", False) else fail
        e.call(fail, "void", e.site(op, attribute(op, "what")))
