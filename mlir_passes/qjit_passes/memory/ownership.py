"""Ownership as a symbolic condition, which becomes an `i1` only if it depends on the path taken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import LOOPS, argument_for, blocks_of, first_slot, set_yield, widen
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import I1


@dataclass(eq=False)
class Merge:
    """Ownership of a result of a loop or branch.

    `sources` has that of a loop's initial value, if any, and then that of each block's yield.
    """

    op: Operation
    sources: list[Flag] = field(default_factory=list)


@dataclass(eq=False)
class Carried:
    """Ownership of the argument of a loop's body."""

    slot: Merge


@dataclass(eq=False)
class Computed:
    """Ownership that is worked out at run time, just before `anchor`, from other flags."""

    anchor: Operation
    formula: Callable[..., Scalar]
    operands: tuple[Flag, ...] = ()


Flag = bool | Merge | Carried | Computed


class Flags:
    """Builds the `i1` values of flags, widening loops and branches to carry them."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._built: dict[Flag, SSAValue] = {}
        self._unfinished: list[Merge] = []
        self._known: dict[Flag, bool | None] = {True: True, False: False}

    def known(self, flag: Flag) -> bool | None:
        """The flag's value, if it is the same on every path."""
        if flag not in self._known:
            found = reachable([flag], self._undecided_sources)
            ends = [f for f in found if f in self._known or isinstance(f, Computed)]
            outcomes = set(map(self._known.get, ends))
            self._known[flag] = outcomes.pop() if len(outcomes) == 1 else None
        return self._known[flag]

    def _undecided_sources(self, flag: Flag) -> list[Flag]:
        if flag in self._known:
            return []
        if isinstance(flag, Carried):
            return [flag.slot]
        return flag.sources if isinstance(flag, Merge) else []

    def value(self, flag: Flag) -> SSAValue:
        found = self._start(flag)
        while self._unfinished:  # not by recursion: a flag may pass through thousands of branches
            self._finish(self._unfinished.pop())
        return found

    def _start(self, flag: Flag) -> SSAValue:
        if flag in self._built:
            return self._built[flag]
        if (static := self.known(flag)) is not None:
            return self.b.constant(static, I1)
        if isinstance(flag, Carried):
            return argument_for(self._start(flag.slot))
        if isinstance(flag, Merge):
            self._built[flag] = widen(flag.op, self.b.constant(False, I1))
            self._unfinished.append(flag)
        else:
            assert isinstance(flag, Computed)
            operands = [Scalar(self.b, self._start(operand)) for operand in flag.operands]
            with self.b.before(flag.anchor):
                self._built[flag] = flag.formula(*operands).value
        return self._built[flag]

    def _finish(self, merge: Merge) -> None:
        op, result = merge.op, self._built[merge]
        values = [self._start(source) for source in merge.sources]
        if op.name in LOOPS:
            op.operands[first_slot(op) + op.results.index(result)] = values.pop(0)
        for block, value in zip(blocks_of(op), values, strict=True):
            set_yield(block, result, value)
