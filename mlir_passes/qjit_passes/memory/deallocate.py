"""The `deallocate` stage: every allocation is freed once, straight after its last use.

A function borrows its arguments and gives its caller results that it owns and that are distinct.
Within it, each allocation has one *owner* at a time: a value, with a flag that says whether it
really owns what it points to. Other names for the memory *borrow* from that owner and keep it
alive. A loop or branch takes over an owner that dies there and may come out as a result.

Flags are constants wherever they can be. Where they cannot, as here, they become `i1` values:

    %r, %owned = scf.if %c { yield %fresh, %true } else { yield %argument, %false }
    ...
    scf.if %owned { memref.dealloc %r }

A block that yields a borrower compares addresses to find the owner whose memory it hands on.
"""

from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import LOOPS, blocks_of, first_slot, slots, used_by
from qjit_passes.ir.effects import aliased_by, allocated_by, freed_by
from qjit_passes.ir.module import Functions, terminator
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import INDEX, is_mutable
from qjit_passes.memory.aliases import base_of, entering
from qjit_passes.memory.ownership import Carried, Computed, Flag, Flags, Merge
from qjit_passes.ops import MemRef, Quantum, Scf, Tape

FREE_OPS = {
    "memref": MemRef.DEALLOC,
    "tape.tape": Tape.FREE,
    "quantum.register": Quantum.RELEASE,
}


class _Plan:
    """What is known of a whole function."""

    def __init__(self, function: FuncOp) -> None:
        self.b = Builder(function, on_buffers=True)
        self.holders: dict[SSAValue, list[SSAValue]] = {}
        """The owners that must stay alive while a value is used."""
        self.frees: list[tuple[Operation, SSAValue, Flag]] = []
        """The op before which to free an owner."""

    def holding(self, values: list[SSAValue]) -> list[SSAValue]:
        return list(dict.fromkeys(o for value in values for o in self.holders.get(value, ())))


class _BlockPlanner:
    """Follows the owners in one block, from the ones that it is given to the ones that it
    yields."""

    def __init__(self, plan: _Plan, block: Block, given: dict[SSAValue, Flag]) -> None:
        self.plan = plan
        self.ops = list(block.ops)
        self.owned = dict(given)
        self.last_use = {value: i for i, op in enumerate(self.ops) for value in used_by(op)}
        self.death: dict[SSAValue, int] = {}
        self.dying: dict[int, list[SSAValue]] = defaultdict(list)
        self.now = -1
        for value in (*given, *(self.last_use if given else ())):
            self.keep_alive(value)

    def keep_alive(self, value: SSAValue) -> None:
        until = self.last_use.get(value, self.now)
        for owner in self.plan.holders.get(value, ()):
            if owner in self.owned and self.death.get(owner, -2) < until:
                self.death[owner] = until
                self.dying[until].append(owner)

    def define(self, value: SSAValue, flag: Flag | None, lenders: list[SSAValue]) -> None:
        """Enters a new name, which is an owner if it has a flag."""
        self.plan.holders[value] = lenders if flag is None else [value, *lenders]
        if flag is not None:
            self.owned[value] = flag
        self.keep_alive(value)

    def dies_now(self, owner: SSAValue) -> bool:
        return owner in self.owned and self.death[owner] == self.now

    def run(self) -> list[Flag]:
        """Plans the block's frees, and returns the ownership of each value that it yields."""
        for index, op in enumerate(self.ops):
            for owner in filter(self.dies_now, self.dying.pop(self.now, ())):
                self.plan.frees.append((op, owner, self.owned.pop(owner)))
            self.now = index
            if op.name in LOOPS:
                self.loop(op)
            elif op.name == Scf.IF:
                self.branch(op)
            else:
                self.plain(op)
        end = self.ops[-1]
        flags = self.hand_on(end)
        self.plan.frees += [(end, owner, flag) for owner, flag in self.owned.items()]
        return flags

    def plain(self, op: Operation) -> None:
        for result in allocated_by(op):
            self.define(result, True, [])
        for source, result in aliased_by(op):
            self.define(result, None, self.plan.holding([source]))
        for value in freed_by(op):
            self.owned.pop(base_of(value), None)

    def lenders(self, op: Operation) -> dict[SSAValue, list[SSAValue]]:
        return {r: self.plan.holding(entering(r)) for r in op.results if is_mutable(r)}

    def branch(self, op: Operation) -> None:
        lenders = self.lenders(op)
        reached = dict.fromkeys(owner for owners in lenders.values() for owner in owners)
        moved = {owner: self.owned.pop(owner) for owner in reached if self.dies_now(owner)}
        yields = [_BlockPlanner(self.plan, block, moved).run() for block in blocks_of(op)]
        for result, *flags in zip(op.results, *yields, strict=True):
            if result in lenders:
                self.define(
                    result, Merge(op, flags), [o for o in lenders[result] if o not in moved]
                )

    def loop(self, op: Operation) -> None:
        (body,) = blocks_of(op)
        lenders = self.lenders(op)
        captured = self.plan.holding([value for inner in body.ops for value in used_by(inner)])
        inits = op.operands[first_slot(op) :]
        merges, given, moved = {}, {}, set()
        for index, slot in enumerate(slots(op)):
            if not is_mutable(slot.init):
                continue
            owner = base_of(slot.init)
            others = self.plan.holding([*inits[:index], *inits[index + 1 :]])
            if self.dies_now(owner) and owner not in captured and owner not in others:
                moved.add(owner)
            merges[index] = Merge(op, [self.owned.pop(owner) if owner in moved else False])
            given[slot.argument] = Carried(merges[index])
            self.plan.holders[slot.argument] = [slot.argument]
        flags = _BlockPlanner(self.plan, body, dict(given)).run()
        for index, merge in merges.items():
            merge.sources.append(flags[index])
            result = op.results[index]
            self.define(result, merge, [owner for owner in lenders[result] if owner not in moved])

    def hand_on(self, end: Operation) -> list[Flag]:
        """Gives each yielded value the ownership of the memory that it points to."""
        candidates = [[o for o in self.plan.holding([v]) if o in self.owned] for v in end.operands]
        flags: list[Flag] = [False] * len(candidates)
        claimed: set[SSAValue] = set()
        for index in sorted(range(len(candidates)), key=lambda i: len(candidates[i])):
            value = end.operands[index]
            if claimed.intersection(candidates[index]):  # two results must not share an owner
                with self.plan.b.before(end):
                    end.operands[index], flags[index] = self.plan.b.copy(value), True
                continue
            claimed.update(candidates[index])
            for owner in candidates[index]:
                taken = self.take(end, owner, value)
                flags[index] = (
                    taken
                    if flags[index] is False
                    else Computed(end, Scalar.__or__, (flags[index], taken))
                )
        return flags

    def take(self, end: Operation, owner: SSAValue, value: SSAValue) -> Flag:
        """Takes an owner's flag away from it if it is the same memory as `value`."""
        if owner is base_of(value):
            return self.owned.pop(owner)
        b = self.plan.b

        def address(buffer: SSAValue) -> Scalar:
            return Scalar(b, b.value(MemRef.EXTRACT_ALIGNED_POINTER_AS_INDEX, [buffer], INDEX))

        operands = self.owned[owner], Computed(end, lambda: address(owner).equals(address(value)))
        self.owned[owner] = Computed(end, lambda owned, same: owned & ~same, operands)
        return Computed(end, Scalar.__and__, operands)


def _free(b: Builder, flags: Flags, owner: SSAValue, flag: Flag) -> None:
    def free() -> list[SSAValue]:
        b.op(FREE_OPS[owner.type.name], [owner])
        return []

    static = flags.known(flag)
    if static is None:
        b.branch(flags.value(flag), free, list)
    elif static:
        free()


def _owned(b: Builder, flags: Flags, value: SSAValue, flag: Flag) -> SSAValue:
    static = flags.known(flag)
    if static is None:
        return b.branch(flags.value(flag), lambda: [value], lambda: [b.copy(value)])[0]
    return value if static else b.copy(value)


def deallocate_function(function: FuncOp) -> None:
    plan = _Plan(function)
    returned = _BlockPlanner(plan, function.body.block, {}).run()
    b, flags = plan.b, Flags(plan.b)
    for anchor, owner, flag in plan.frees:
        with b.before(anchor):
            _free(b, flags, owner, flag)
    end = terminator(function.body.block)
    with b.before(end):
        end.operands = [
            _owned(b, flags, value, flag) if is_mutable(value) else value
            for value, flag in zip(end.operands, returned, strict=True)
        ]


def deallocate(module: ModuleOp) -> None:
    for function in Functions(module):
        deallocate_function(function)
