"""Removes the results that no caller uses, and the work that only they need.

A request for a derivative gives the function's value too, which `grad` throws away.
"""

from collections import defaultdict
from graphlib import TopologicalSorter

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.module import Functions, erase, is_call, is_public, retype, terminator, walk
from qjit_passes.ir.types import is_buffer
from qjit_passes.ops import MemRef
from qjit_passes.simplify.dead import remove_dead


def calls_in(function: FuncOp) -> list[Operation]:
    return [*filter(is_call, walk(function.body.block))]


def _is_used(result: SSAValue) -> bool:
    return any(use.operation.name != MemRef.DEALLOC for use in result.uses)


def _keep_results(function: FuncOp, calls: list[Operation], kept: list[int]) -> None:
    b, end = Builder(function, on_buffers=True), terminator(function.body.block)
    with b.before(end):
        for index, result in enumerate(end.operands):
            if index not in kept and is_buffer(result):
                b.op(MemRef.DEALLOC, [result])
    end.operands = [end.operands[index] for index in kept]
    retype(function)
    for call in calls:
        with b.before(call):
            types = [call.results[index].type for index in kept]
            new = b.op(call.name, call.operands, types, **call.properties, **call.attributes)
            for index, result in zip(kept, new.results, strict=True):
                call.results[index].replace_all_uses_with(result)
        for free in [use.operation for result in call.results for use in result.uses]:
            erase(free)
        erase(call)


def prune(functions: Functions) -> None:
    callees = {f: [*map(functions.callee, calls_in(f))] for f in functions}
    calls: dict[FuncOp, list[Operation]] = defaultdict(list)
    for function in reversed([*TopologicalSorter(callees).static_order()]):  # callers first
        if not is_public(function):
            if not calls[function]:
                functions.remove(function)
                continue
            columns = enumerate(zip(*(call.results for call in calls[function]), strict=True))
            kept = [index for index, results in columns if any(map(_is_used, results))]
            if len(kept) < len(function.function_type.outputs):
                _keep_results(function, calls[function], kept)
                remove_dead(function, functions)
        for call in calls_in(function):
            calls[functions.callee(call)].append(call)
