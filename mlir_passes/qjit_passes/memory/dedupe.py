"""The `dedupe-frees` stage: each allocation is freed once, by the program or by the tape.

Differentiation hands each allocation that the reverse sweep may read to the tape, with `tape.keep`,
and leaves the program's own free where it was:

    %a = memref.alloc()                       %a = memref.alloc()
    tape.keep %tape, %a             ->        tape.keep %tape, %a
    memref.dealloc %a

A free is dropped if everything that it might free is kept. If it might also free something else, or
the buffer is returned, the free stays and the tape becomes a second owner, with `tape.share`.
"""

from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import block_of
from qjit_passes.ir.effects import freed_by
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import Functions, erase, terminator, walk
from qjit_passes.ir.types import is_mutable
from qjit_passes.memory.aliases import ancestors, base_of, is_allocation, may_be_allocation, sources
from qjit_passes.ops import Scf, Tape


def _links(values: list[SSAValue]) -> dict[SSAValue, list[SSAValue]]:
    """Joins values, both ways, with each name by which an allocation may reach them."""
    links: dict[SSAValue, list[SSAValue]] = defaultdict(list)
    for name in ancestors(values):
        for source in filter(may_be_allocation, sources(name)):
            links[name].append(source)
            links[source].append(name)
    return links


def _drop(free: Operation) -> None:
    """Erases a free, and the test of its ownership flag with it."""
    guard = free.parent_op()
    erase(free)
    if (
        guard is not None
        and guard.name == Scf.IF
        and not guard.results
        and all(len(block.ops) == 1 for region in guard.regions for block in region.blocks)
    ):
        erase(guard)


def _dedupe(function: FuncOp) -> None:
    ops = walk(function.body.block)
    keeps: dict[SSAValue, Operation] = {}
    sharing = []
    for op in ops:
        if op.name == Tape.KEEP:
            buffer = base_of(op.operands[1])
            if not is_allocation(buffer) or block_of(buffer) is not op.parent:
                sharing.append(op)  # it may run any number of times for one allocation
            elif keeps.setdefault(buffer, op) is not op:
                erase(op)
    if not keeps and not sharing:
        return

    frees = {op: value for op in ops for value in freed_by(op)}
    returned = [*filter(is_mutable, terminator(function.body.block).operands)]
    links = _links([*frees.values(), *returned])
    not_kept = [value for value in links if is_allocation(value) and value not in keeps]
    still_freed = set(reachable([*returned, *not_kept], links.__getitem__))
    left_to_the_tape = set(reachable(keeps, links.__getitem__)) - still_freed
    for op, value in frees.items():
        if value in left_to_the_tape:
            _drop(op)
    b = Builder(function, on_buffers=True)
    for op in (*sharing, *(keep for buffer, keep in keeps.items() if buffer in still_freed)):
        with b.before(op):
            b.op(Tape.SHARE, op.operands)
        erase(op)


def dedupe_frees(module: ModuleOp) -> None:
    for function in Functions(module):
        _dedupe(function)
