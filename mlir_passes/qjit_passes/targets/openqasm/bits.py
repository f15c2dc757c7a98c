"""Finds the values that are functions of a few measured bits, and which bits can share a name."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from xdsl.ir import Block, Operation, OpResult, SSAValue

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.control import Slot, blocks_of, slots
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import terminator, walk
from qjit_passes.ir.types import I1
from qjit_passes.ops import Quantum, Scf
from qjit_passes.simplify.arithmetic import as_number, evaluate

_MOST_BITS = 6

Bit = Operation
"""The first of the measurements that write one variable."""
Table = tuple[tuple[Bit, ...], dict[tuple[int, ...], Any]]
"""Bits, and a value for each of their combinations."""


def _is_formula(op: Operation) -> bool:
    return op.name.startswith(("arith.", "math."))


class Bits:
    def __init__(self, block: Block) -> None:
        ops = walk(block)
        self._order = {op: k for k, op in enumerate(ops)}
        self._shared: dict[Bit, Bit] = {}
        self._tables: dict[SSAValue, Table | None] = {}
        self.implied: set[SSAValue] = set()
        """The results of loops and branches that need no variable, as they are a bit's value."""
        self._tabulate(block)

    def bit_of(self, measure: Operation) -> Bit:
        while measure in self._shared:
            measure = self._shared[measure]
        return measure

    def table(self, value: SSAValue) -> Table | None:
        if (known := constant_value(value)) is not None:
            return (), {(): known}
        return self._tables.get(value)

    def under(self, value: SSAValue, assumed: Mapping[Bit, int]) -> tuple[Any, Bit | None]:
        """A value, or else a bit on which it still depends; or neither, if it has no table."""
        if (table := self.table(value)) is None:
            return None, None
        bits = [*map(self.bit_of, table[0])]
        rows = {
            case: x
            for case, x in table[1].items()
            if all(assumed.get(bit, own) == own for bit, own in zip(bits, case, strict=True))
        }
        for k, bit in enumerate(bits):
            if any(
                rows.get((*case[:k], 1 - case[k], *case[k + 1 :]), x) != x
                for case, x in rows.items()
            ):
                return None, bit
        return next(iter(rows.values())), None

    def _tabulate(self, block: Block) -> None:
        for op in block.ops:
            if op.name == Quantum.MEASURE:
                self._tables[op.results[0]] = (op,), {(0,): 0, (1,): 1}
            elif op.name in (Scf.IF, Scf.FOR, Scf.WHILE):
                for inner in blocks_of(op):
                    self._tabulate(inner)
                for result in op.results if op.name == Scf.IF else ():
                    self._share_in_branch(op, result)
                if op.name == Scf.WHILE and [self._share_in_loop(op, x) for x in slots(op)].count(
                    True
                ):
                    self._tabulate(blocks_of(op)[0])
            elif _is_formula(op) and op.operands:
                self._tables[op.results[0]] = self._combined(op)

    def _combined(self, op: Operation) -> Table | None:
        tables: list[Any] = [*map(self.table, op.operands)]
        if None in tables:
            return None
        bits = tuple(dict.fromkeys(bit for own, _ in tables for bit in own))
        rows = {}
        for case in product((0, 1), repeat=len(bits)) if len(bits) <= _MOST_BITS else ():
            given = [table[tuple(case[bits.index(bit)] for bit in own)] for own, table in tables]
            if (found := evaluate(op, given)) is None or found != found:
                return None
            rows[case] = as_number(found, op.results[0], unsigned=op.results[0].type == I1)
        return (bits, rows) if rows else None

    def _alike(self, first: SSAValue, second: SSAValue) -> tuple[Bit, Bit] | None:
        """The measurements of two values that are the same function of one bit each."""
        one, other = self.table(first), self.table(second)
        if one and other and len(one[0]) == len(other[0]) == 1 and one[1] == other[1]:
            return one[0][0], other[0][0]
        return None

    def _share(self, pair: tuple[Bit, Bit], model: SSAValue, *values: SSAValue) -> None:
        first, second = map(self.bit_of, pair)
        if first is not second:
            self._shared[second] = first
        self._tables.update(dict.fromkeys(values, self.table(model)))
        self.implied.update(values)

    def _share_in_branch(self, op: Operation, result: OpResult) -> None:
        blocks = blocks_of(op)
        ends = [terminator(block).operands[result.index] for block in blocks]
        pair = self._alike(*ends)
        if (
            pair
            and [bit.parent for bit in pair] == blocks
            and all(self._is_yielded_once(x) for x in pair)
        ):
            self._share(pair, ends[0], result)

    def _readers(self, *values: SSAValue) -> list[Operation]:
        """The ops other than formulas that need these values, or ones computed from them."""

        def computed(value: SSAValue) -> list[SSAValue]:
            return [x.operation.results[0] for x in value.uses if _is_formula(x.operation)]

        return [
            x.operation
            for y in reachable(values, computed)
            for x in y.uses
            if not _is_formula(x.operation)
        ]

    def _is_yielded_once(self, measure: Operation) -> bool:
        return self._readers(measure.results[0]).count(terminator(measure.parent)) == 1  # type: ignore[arg-type]

    def _share_in_loop(self, loop: Operation, slot: Slot) -> bool:
        """A measurement in the body may overwrite an earlier one that is then not needed."""
        pair, (body,) = self._alike(slot.init, slot.yielded), blocks_of(loop)
        if not pair or [bit.parent for bit in pair] != [loop.parent, body]:
            return False
        alike = [x for x in slots(loop) if self._alike(x.init, x.yielded) == pair]
        old = self._readers(pair[0].results[0])
        inside = self._readers(*(x.argument for x in alike))
        are_early = all(self._order[x] < self._order[pair[1]] for x in inside)
        if not are_early or any(self._order[x] > self._order[loop] for x in old):
            return False
        if old.count(loop) != len(alike) or self._readers(pair[1].results[0]).count(
            terminator(body)
        ) != len(alike):
            return False
        self._share(pair, slot.init, slot.argument, slot.result)
        return True
