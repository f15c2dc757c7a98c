"""Whether a buffer still holds, at the end of its function, what an op once saw in it."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.control import LOOPS, enclosing, flows
from qjit_passes.ir.effects import aliased_by, written_by
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import terminator, walk
from qjit_passes.ir.types import is_buffer
from qjit_passes.memory.aliases import base_of, is_allocation, is_inside, sources
from qjit_passes.ops import MemRef, Scf

Times = dict[SSAValue, float]
"""For each buffer, the position of the last op that writes it."""

_NEVER, _AT_ANY_TIME = -1, math.inf


def _spread(times: Times, neighbours: Callable[[SSAValue], list[SSAValue]]) -> Times:
    """Gives each value the latest time among the values that lead to it."""
    seen: set[SSAValue] = set()
    latest_first = sorted(times, key=times.__getitem__, reverse=True)
    return {v: times[root] for root in latest_first for v in reachable([root], neighbours, seen)}


class Overwrites:
    """`is_outermost` says that nothing runs between the function and its reverse sweep. Otherwise
    the caller may overwrite its arguments and results in the meantime."""

    def __init__(self, function: FuncOp, is_outermost: bool) -> None:
        entry = function.body.block
        ops = walk(entry)
        self._position = {op: i for i, op in enumerate(ops)}
        self._direct: Times = {}
        """Writes under the buffer's own name, or a view's."""
        renamed_at: dict[SSAValue, int] = {}
        names: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        for position, op in enumerate(ops):
            self._direct |= {base_of(v): position for v in written_by(op) if is_buffer(v)}
            for source, name in (*flows(op), *aliased_by(op)):
                names[source].append(name)
            if op.name in LOOPS or op.name == Scf.YIELD:
                for base in map(base_of, filter(is_buffer, op.operands)):
                    renamed_at.setdefault(base, self._earliest(op, position, base))

        # A write under a loop's or a branch's name goes up to the allocations that it may hit...
        written = {name: time for name, time in self._direct.items() if sources(name)}
        if not is_outermost:
            written |= dict.fromkeys(filter(is_buffer, terminator(entry).operands), _AT_ANY_TIME)
        origins = {v: time for v, time in _spread(written, sources).items() if is_allocation(v)}
        if not is_outermost:
            origins |= dict.fromkeys(entry.args, _AT_ANY_TIME)
        # ...and down to their other names. So does a direct write, unless it comes before them all.
        late = [v for v, at in renamed_at.items() if self._direct.get(v, _NEVER) >= at]
        roots = origins | dict.fromkeys(filter(is_allocation, late), _AT_ANY_TIME)
        others = {v: time for v, time in _spread(roots, names.__getitem__).items() if sources(v)}
        self._indirect = origins | others
        self._first_stores = cache(self._find_first_stores)

    def _earliest(self, op: Operation, position: int, fresh: SSAValue | None = None) -> int:
        """The first position that may run after an op: `position`, or the start of a loop.

        The loops around `fresh` do not count, since each of their iterations has its own.
        """
        loops = [outer for outer in enclosing(op) if outer.name in LOOPS]
        shared = [loop for loop in loops if fresh is None or not is_inside(fresh, loop)]
        return self._position[shared[-1]] if shared else position

    def is_overwritten(self, buffer: SSAValue, op: Operation, after: bool = False) -> bool:
        """Whether the contents of a buffer just before an op, or just after it, may be lost."""
        base, start = base_of(buffer), self._position[op] + after
        if self._indirect.get(base, _NEVER) >= self._earliest(op, start):
            return True
        return self._direct.get(base, _NEVER) >= self._earliest(op, start, base)

    def is_first_store(self, store: Operation) -> bool:
        """Whether a store is to an element that nothing has touched since it was allocated."""
        return store in self._first_stores(base_of(store.operands[1]))

    def _find_first_stores(self, buffer: SSAValue) -> set[Operation]:
        found: dict[tuple[int, ...], Operation] = {}
        if isinstance(buffer.owner, Operation) and buffer.owner.name == MemRef.ALLOC:
            users = [use.operation for use in buffer.uses if use.operation in self._position]
            for op in sorted(users, key=self._position.__getitem__):
                if op.name != MemRef.STORE or op.parent is not buffer.owner.parent:
                    break
                indices = tuple(map(constant_value, op.operands[2:]))
                if None in indices or found.setdefault(indices, op) is not op:
                    break
        return set(found.values())
