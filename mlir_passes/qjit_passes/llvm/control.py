"""Rules for `scf` and `func`.

A function takes the context, the program's table of results, an address for its own results, and
its arguments. A lone result that is one term is returned instead.
"""

import re
from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from qjit_passes.ir.control import blocks_of, trip_count
from qjit_passes.ir.module import walk
from qjit_passes.ir.types import bytes_of, is_buffer
from qjit_passes.llvm import access, flow
from qjit_passes.llvm.code import COLD, Unit
from qjit_passes.llvm.emitter import Emitter, rule
from qjit_passes.llvm.plan import Plan
from qjit_passes.llvm.terms import Term, Value, parts

_SLOT = 16  # bytes for one result
_UNPOLLED_TRIPS = 1 << 20


def _symbol(name: str) -> str:
    """A prefix that no C name can have keeps users' functions apart from the libraries'."""
    return "@user." + re.sub(r"[^\w.]", lambda found: f"${ord(found[0])}$", name, flags=re.ASCII)


def _returned(results: Sequence[Attribute]) -> str:
    direct = len(results) == 1 and results[0].name != "complex"
    return access.scalar_type(results[0]) if direct else "void"


def define_function(unit: Unit, plan: Plan, function: FuncOp) -> None:
    e = Emitter(unit, plan, optimised=function in plan.optimised)
    block, returned = function.body.block, _returned(function.function_type.outputs.data)
    arguments = [e.parameter(argument.type) for argument in block.args]
    e.results, out = e.pointer("%results"), e.pointer("%out")
    results = e.run(block, arguments)
    if returned == "void":
        for i, result in enumerate(results):
            access.store(result, access.advance(out, _SLOT * i))
    e.line("ret void" if returned == "void" else f"ret {results[0]}")
    attributes = "hot" + " noinline" * ("noinline" in function.attributes) if e.optimised else COLD
    definition = e.definition(
        [str(p) for p in parts(e.context, e.results, out, *arguments)], attributes
    )
    unit.definitions.append(
        f"define internal {returned} {_symbol(function.sym_name.data)}{definition}"
    )


def call_function(e: Emitter, callee: FuncOp, arguments: Sequence[Value]) -> list[Value]:
    name, results = _symbol(callee.sym_name.data), callee.function_type.outputs.data
    hint = "alwaysinline" * (e.optimised and callee in e.plan.inlined)
    returned = _returned(results)
    if returned != "void":
        return [
            e.invoke(name, returned, parts(e.context, e.results, e.pointer(), *arguments), hint)
        ]
    with e.scratch(_SLOT * len(results)) as out:
        e.invoke(name, returned, parts(e.context, e.results, out, *arguments), hint)
        return [access.load(access.advance(out, _SLOT * i), t) for i, t in enumerate(results)]


def call_on_memory(
    e: Emitter, callee: FuncOp, arguments: Sequence[Term], results: Sequence[Term]
) -> None:
    """Calls a function whose arguments are at some addresses, and writes its results to others."""
    signature = callee.function_type
    given = zip(arguments, signature.inputs, strict=True)
    values = [address if is_buffer(type) else access.load(address, type) for address, type in given]
    returned = call_function(e, callee, values)
    in_place = set(e.plan.placed.values()) if callee is e.plan.entry else set()
    for i, (result, address, type) in enumerate(
        zip(returned, results, signature.outputs, strict=True)
    ):
        if i in in_place:
            continue
        if isinstance(result, Term) and is_buffer(type):
            access.copy(result, address, bytes_of(type))
            e.call("qjit_free", "void", result)
        else:
            access.store(result, address)


@rule("func.call")
def _call(e: Emitter, op: Operation) -> list[Value]:
    arguments = [e[operand] for operand in op.operands]
    return call_function(e, e.plan.functions.callee(op), arguments)


@rule("scf.if")
def _if(e: Emitter, op: Operation) -> flow.Values:
    then, otherwise = blocks_of(op)
    return flow.branch(e[op.operands[0]], lambda: e.run(then), lambda: e.run(otherwise))


def _is_brief(loop: Operation) -> bool:
    """Whether a loop is sure to end so soon that it need not look for Ctrl-C."""
    trips = trip_count(loop)
    if trips is None or trips > _UNPOLLED_TRIPS:
        return False
    return all(
        inner.name == "scf.if"
        or inner.name.startswith(("arith", "math", "complex", "scf.yield", "tape.p"))
        or inner.name in ("memref.load", "memref.store")
        for inner in walk(loop.regions[0].block)
    )


@rule("scf.for")
def _for(e: Emitter, op: Operation) -> flow.Values:
    start, stop, step, *inits = (e[operand] for operand in op.operands)

    def once(index: Term, *carried: Value) -> tuple[Term, flow.Values]:
        yielded = e.run(op.regions[0].block, [index, *carried])
        if not _is_brief(op):
            e.poll()
        following = index + step
        # With a longer step, the next index may wrap round.
        go_on = following < stop if step.known == 1 else (stop - index).compare("ugt", step)
        return go_on, [following, *yielded]

    def loop() -> flow.Values:
        return flow.repeat(e, [start, *inits], once)[1:]

    return loop() if trip_count(op) else flow.branch(start < stop, loop, lambda: inits)


@rule("scf.while")
def _while(e: Emitter, op: Operation) -> flow.Values:
    inits = [e[operand] for operand in op.operands]

    def once(*carried: Value) -> tuple[Term, flow.Values]:
        yielded = e.run(blocks_of(op)[0], carried)
        e.poll()
        assert isinstance(yielded[0], Term)
        return yielded[0], yielded

    return flow.branch(inits[0], lambda: flow.repeat(e, inits, once), lambda: inits)
