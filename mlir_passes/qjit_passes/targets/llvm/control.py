"""Rules for `scf` and `func`.

A function takes the context, the program's table of results, an address for its own results, and
its arguments. A lone result that is one term is returned instead.
"""

import math
import re
from collections.abc import Sequence
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation

from qjit_passes.ir.control import blocks_of, trip_count
from qjit_passes.ir.module import walk
from qjit_passes.ir.types import bytes_of, element_of, is_buffer, is_dynamic, shape_of
from qjit_passes.ops import Func, MemRef, Scf, Tape
from qjit_passes.targets.llvm import access, flow
from qjit_passes.targets.llvm.code import COLD, Unit
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.plan import Plan
from qjit_passes.targets.llvm.terms import Sized, Term, Value, parts

_STRETCH = 1 << 16  # runs of a brief body
_BRIEF_OPS = (
    *("arith.", "math.", "complex.", Scf.IF, Scf.YIELD),
    *(MemRef.LOAD, MemRef.STORE, Tape.PUSH, Tape.POP),
)


def _symbol(name: str) -> str:
    """A prefix that no C name can have keeps users' functions apart from the libraries'."""
    return "@user." + re.sub(r"[^\w.]", lambda found: f"${ord(found[0])}$", name, flags=re.ASCII)


def _slot(results: Sequence[Attribute]) -> int:
    """The bytes for each result."""
    return max([16, *map(access.record_bytes, results)])


def _returned(results: Sequence[Attribute]) -> str:
    direct = len(results) == 1 and access.record_bytes(results[0]) == 8
    return access.scalar_type(results[0]) if direct else "void"


def define_function(unit: Unit, plan: Plan, function: FuncOp) -> None:
    e = Emitter(unit, plan, optimised=function in plan.optimised)
    block, returned = function.body.block, _returned(function.function_type.outputs.data)
    arguments = [e.parameter(argument.type) for argument in block.args]
    e.results, out = e.pointer("%results"), e.pointer("%out")
    results = e.run(block, arguments)
    if returned == "void":
        for i, result in enumerate(results):
            access.store(
                result, access.advance(out, _slot(function.function_type.outputs.data) * i)
            )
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
    with e.scratch(_slot(results) * len(results)) as out:
        e.invoke(name, returned, parts(e.context, e.results, out, *arguments), hint)
        return [
            access.load(access.advance(out, _slot(results) * i), t) for i, t in enumerate(results)
        ]


def call_on_memory(
    e: Emitter, callee: FuncOp, arguments: Sequence[Term], results: Sequence[Term]
) -> None:
    """Calls a function whose arguments are at some addresses, and writes its results to others.

    For a dynamic buffer that is its record. Such a result is a copy, which the caller must free.
    """
    signature = callee.function_type
    given = zip(arguments, signature.inputs, strict=True)
    values = [
        address if is_buffer(type) and not is_dynamic(type) else access.load(address, type)
        for address, type in given
    ]
    returned = call_function(e, callee, values)
    in_place = set(e.plan.placed.values()) if callee is e.plan.entry else set()
    for i, (result, address, type) in enumerate(
        zip(returned, results, signature.outputs, strict=True)
    ):
        if i in in_place:
            continue
        if isinstance(result, Sized):
            size = math.prod(n for n in shape_of(type) if isinstance(n, int)) * bytes_of(
                element_of(type)
            )
            copy = e.call("qjit_hand_over", "ptr", result, math.prod(result.sizes) * size)
            access.store(Sized(copy, result.sizes), address)
        elif isinstance(result, Term) and is_buffer(type):
            access.copy(result, address, bytes_of(type))
            e.call("qjit_free", "void", result)
        else:
            access.store(result, address)


@rule(Func.CALL)
def _call(e: Emitter, op: Operation) -> list[Value]:
    arguments = [e[operand] for operand in op.operands]
    return call_function(e, e.plan.functions.callee(op), arguments)


@rule(Scf.IF)
def _if(e: Emitter, op: Operation) -> flow.Values:
    then, otherwise = blocks_of(op)
    return flow.branch(e[op.operands[0]], lambda: e.run(then), lambda: e.run(otherwise))


def _is_brief(body: Block) -> bool:
    """Whether one run of a loop's body is sure to take no more than microseconds."""
    return all(op.name.startswith(_BRIEF_OPS) for op in walk(body))


@rule(Scf.FOR)
def _for(e: Emitter, op: Operation) -> flow.Values:
    """Looks for Ctrl-C after each run of the body, or if that is brief, after each stretch."""
    start, stop, step, *inits = (e[operand] for operand in op.operands)
    body, trips = op.regions[0].block, trip_count(op)
    is_brief = _is_brief(body) and step.known == 1

    def until(end: Term, index: Term, *carried: Value) -> tuple[Term, flow.Values]:
        yielded = e.run(body, [index, *carried])
        if not is_brief:
            e.poll()
        following = index + step
        # With a longer step, the next index may wrap round.
        go_on = following < end if step.known == 1 else (end - index).compare("ugt", step)
        return go_on, [following, *yielded]

    def stretch(index: Term, *carried: Value) -> tuple[Term, flow.Values]:
        end = index + (stop - index).intrinsic("umin", _STRETCH)
        state = flow.repeat(e, [index, *carried], partial(until, end))
        e.poll()
        return end < stop, state

    def loop() -> flow.Values:
        is_long = is_brief and (trips is None or trips > _STRETCH)
        return flow.repeat(e, [start, *inits], stretch if is_long else partial(until, stop))[1:]

    return loop() if trips else flow.branch(start < stop, loop, lambda: inits)


@rule(Scf.WHILE)
def _while(e: Emitter, op: Operation) -> flow.Values:
    inits = [e[operand] for operand in op.operands]

    def once(*carried: Value) -> tuple[Term, flow.Values]:
        yielded = e.run(blocks_of(op)[0], carried)
        e.poll()
        assert isinstance(yielded[0], Term)
        return yielded[0], yielded

    return flow.branch(inits[0], lambda: flow.repeat(e, inits, once), lambda: inits)
