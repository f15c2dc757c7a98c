"""Removes dead code by mark and sweep, on tensors or on buffers.

What a function returns is live, and so is whatever can be observed. A write or a free is live only
if something live uses that memory, so an unread buffer or register goes with all that was done to
it. Slots of loops and results of branches live and die one by one.
"""

from collections import defaultdict

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import CONTROL_FLOW, LOOPS, first_slot, flows, rebuild, slots
from qjit_passes.ir.effects import PURE, aliased_by, allocated_by, effects_of, freed_by, written_by
from qjit_passes.ir.module import Functions, erase, terminator, walk
from qjit_passes.ir.types import is_mutable, is_tensor
from qjit_passes.ops import Linalg, Memory, Scf

_VALUES = (OpResult, BlockArgument)


class _Liveness:
    def __init__(self, function: FuncOp, ops: list[Operation], functions: Functions) -> None:
        self.live: set[Operation | SSAValue] = {function}
        self._pending: list[Operation | SSAValue] = [ops[-1]]
        self._sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        """For what a loop or branch defines: the values that are live if it is."""
        self._aliases: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        self._writers: dict[SSAValue, list[Operation]] = defaultdict(list)
        self._used_memory: set[SSAValue] = set()
        self._foreign: list[SSAValue] = [*filter(is_mutable, function.body.block.args)]
        """Memory that was not made here, so that others may read it."""
        for op in ops:
            if op.name in CONTROL_FLOW:
                self._note_control(op)
            elif not (op.name == Linalg.GENERIC and op.results) and effects_of(op) is not PURE:
                self._note_effects(op)
                if functions.is_observable(op):
                    self._pending.append(op)
        self._use_memory(self._foreign)
        while self._pending:
            item = self._pending.pop()
            if item not in self.live:
                self.live.add(item)
                mark = self._mark_value if type(item) in _VALUES else self._mark_op
                mark(item)  # type: ignore[arg-type]

    def _note_alias(self, first: SSAValue, second: SSAValue) -> None:
        self._aliases[first].append(second)
        self._aliases[second].append(first)

    def _note_control(self, op: Operation) -> None:
        for source, target in flows(op):
            self._sources[target].append(source)
            if is_mutable(source):
                self._note_alias(source, target)
        for slot in slots(op) if op.name in LOOPS else ():
            self._sources[slot.argument].append(slot.result)

    def _note_effects(self, op: Operation) -> None:
        if not any(map(is_mutable, (*op.operands, *op.results))):
            return
        for value in (*written_by(op), *freed_by(op)):
            self._writers[value].append(op)
        for source, view in aliased_by(op):
            if not is_tensor(source):
                self._note_alias(source, view)
        if op.name == Memory.AT or not effects_of(op).aliases:
            made = allocated_by(op)
            self._foreign += [r for r in op.results if is_mutable(r) and r not in made]

    def _use_memory(self, names: list[SSAValue]) -> None:
        while names:
            name = names.pop()
            if name not in self._used_memory:
                self._used_memory.add(name)
                self._pending += self._writers.get(name, ())
                names += self._aliases.get(name, ())

    def _mark_value(self, value: SSAValue) -> None:
        if type(value) is OpResult:
            self._pending.append(value.op)
        self._pending += self._sources.get(value, ())
        if value in self._writers or value in self._aliases:
            self._use_memory([value])

    def _mark_op(self, op: Operation) -> None:
        self._pending.append(op.parent.parent.parent)  # type: ignore[union-attr, arg-type]
        if op.name == Scf.WHILE:
            self._pending.append(op.results[0])
        elif op.name == Scf.FOR:
            self._pending += op.operands[: first_slot(op)]
        else:
            self._pending += op.operands
            self._use_memory([*filter(is_mutable, op.results)])  # if unread, it must still be freed
        if op.name == Linalg.GENERIC:
            self._pending.append(terminator(op.regions[0].block))


def remove_dead(function: FuncOp, functions: Functions) -> None:
    ops = walk(function.body.block)
    live = _Liveness(function, ops, functions).live
    dead_slots = []
    for op in reversed(ops):
        if op not in live:
            if op.name not in (Scf.YIELD, Scf.CONDITION):
                erase(op)
        elif op.name in CONTROL_FLOW:
            dead_slots.append((op, [r.index for r in op.results if r not in live]))
    b = Builder(function)
    for op, dropped in dead_slots:
        if dropped:
            rebuild(b, op, drop=dropped)
