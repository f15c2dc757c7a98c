"""Whether a buffer still holds, at the end of its function, what an op once saw in it."""

from collections import defaultdict
from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.control import LOOPS, enclosing
from qjit_passes.ir.effects import written_by
from qjit_passes.ir.module import terminator, walk
from qjit_passes.ir.types import is_buffer
from qjit_passes.memory.aliases import base_of, is_allocation, is_inside, origins


class Overwrites:
    """`is_outermost` says that nothing runs between the function and its reverse sweep. Otherwise
    the caller may overwrite its arguments and results in the meantime."""

    def __init__(self, function: FuncOp, is_outermost: bool) -> None:
        entry = function.body.block
        ops = walk(entry)
        self.origins = cache(origins)
        self._position = {op: i for i, op in enumerate(ops)}
        self._writes: dict[SSAValue, list[tuple[Operation, SSAValue]]] = defaultdict(list)
        self._renamed_at: dict[SSAValue, int] = {}
        """Where an allocation first gets a name other than a view."""
        for op in ops:
            for base in map(base_of, filter(is_buffer, written_by(op))):
                for origin in self.origins(base):
                    self._writes[origin].append((op, base))
            if op.name in LOOPS or op.name == "scf.yield":
                for base in map(base_of, filter(is_buffer, op.operands)):
                    self._renamed_at.setdefault(base, self._position[op])
        self._callers: set[SSAValue] = set()
        if not is_outermost:
            returned = filter(is_buffer, terminator(entry).operands)
            self._callers = {
                *entry.args,
                *(o for r in returned for o in origins(r) if is_allocation(o)),
            }
        self._first_stores = cache(self._find_first_stores)

    def is_overwritten(self, buffer: SSAValue, op: Operation, after: bool = False) -> bool:
        """Whether the contents of a buffer just before an op, or just after it, may be lost."""
        base = base_of(buffer)
        start = self._position[op] + after
        loops = [outer for outer in enclosing(op) if outer.name in LOOPS]
        for origin in self.origins(base):
            if origin in self._callers:
                return True
            for write, target in reversed(self._writes.get(origin, ())):
                shared = [loop for loop in loops if loop.is_ancestor(write)]
                if target is origin:  # each iteration of a loop around the allocation has its own
                    shared = [loop for loop in shared if not is_inside(origin, loop)]
                    if base is not origin and not shared and self._initialises(write, origin):
                        continue
                    if base is not origin:
                        return True
                if shared or self._position[write] >= start:
                    return True
        return False

    def _initialises(self, write: Operation, allocation: SSAValue) -> bool:
        return self._position[write] < self._renamed_at.get(allocation, len(self._position))

    def is_first_store(self, store: Operation) -> bool:
        """Whether a store is to an element that nothing has touched since it was allocated."""
        return store in self._first_stores(base_of(store.operands[1]))

    def _find_first_stores(self, buffer: SSAValue) -> set[Operation]:
        found: dict[tuple[int, ...], Operation] = {}
        if isinstance(buffer.owner, Operation) and buffer.owner.name == "memref.alloc":
            users = [use.operation for use in buffer.uses if use.operation in self._position]
            for op in sorted(users, key=self._position.__getitem__):
                if op.name != "memref.store" or op.parent is not buffer.owner.parent:
                    break
                indices = tuple(map(constant_value, op.operands[2:]))
                if None in indices or found.setdefault(indices, op) is not op:
                    break
        return set(found.values())
