"""Where each buffer, register and tape is allocated, taped and freed.

It reads the same declared effects and aliases as the passes that put those ops there.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from qjit_passes.ir.attributes import symbols
from qjit_passes.ir.effects import allocated_by, freed_by
from qjit_passes.ir.module import walk
from qjit_passes.ir.types import bytes_of, is_buffer, is_dynamic, is_mutable
from qjit_passes.memory.aliases import origins
from qjit_passes.ops import Func, Tape


class Event(NamedTuple):
    what: str
    row: int


class Lifetime(NamedTuple):
    function: str
    name: str
    type: str
    bytes: int | None
    """None for a register or a tape."""
    events: list[Event]


_USES = {
    Tape.PUSH: "address taped",
    Tape.KEEP: "kept by the tape",
    Tape.SHARE: "shared with the tape",
    Tape.COPY: "copied to the tape",
    Func.RETURN: "returned",
}
_TAPE_OWNS = (Tape.KEEP, Tape.SHARE)


class _Tapes:
    """Finds where a tape is freed, which is usually in a caller of the function that fills it."""

    def __init__(self, module: ModuleOp) -> None:
        self._calls: dict[str, list[Operation]] = defaultdict(list)
        self._frees: dict[SSAValue, list[Operation]] = {}
        for op in walk(module.body.block):
            if op.name == Func.CALL:
                self._calls[next(symbols(op))].append(op)

    def frees(self, tape: SSAValue) -> list[Operation]:
        if tape not in self._frees:
            self._frees[tape] = [op for origin in origins(tape) for op in self._find(origin)]
        return self._frees[tape]

    def _find(self, tape: SSAValue) -> Iterator[Operation]:
        yield from (use.operation for use in tape.uses if use.operation.name == Tape.FREE)
        if isinstance(tape, BlockArgument) and isinstance(owner := tape.block.parent_op(), FuncOp):
            for call in self._calls[owner.sym_name.data]:
                yield from self.frees(call.operands[tape.index])


def _events(function: FuncOp, tapes: _Tapes) -> Iterator[tuple[SSAValue, str, Operation]]:
    """What happens to which value, under whatever name, at which op."""
    for op in walk(function.body.block):
        for value in filter(is_mutable, allocated_by(op)):
            yield value, "received" if op.name == Func.CALL else "allocated", op
        for value in freed_by(op):
            yield value, "freed", op
        if op.name in _USES:
            used = op.operands if op.name == Func.RETURN else op.operands[1:]
            yield from ((value, _USES[op.name], op) for value in used if is_mutable(value))
        if op.name == Tape.COPY:
            yield op.results[0], "allocated on the tape", op
        if op.name == Tape.COPY or op.name in _TAPE_OWNS:
            owned = op.operands[1] if op.name in _TAPE_OWNS else op.results[0]
            yield from ((owned, "freed with the tape", at) for at in tapes.frees(op.operands[0]))


def lifetimes(
    module: ModuleOp, rows: Mapping[Operation, int], names: Mapping[SSAValue, str]
) -> list[Lifetime]:
    """One for each allocation, in program order. An event is listed if it happens on any path."""
    found, tapes = [], _Tapes(module)
    for function in module.body.block.ops:
        if not isinstance(function, FuncOp) or not function.body.blocks:
            continue
        events: dict[SSAValue, dict[Event, None]] = {}
        for value, what, op in _events(function, tapes):
            if value in op.results:
                events.setdefault(value, {})
            for origin in origins(value):
                if origin in events:
                    events[origin][Event(what, rows[op])] = None
        found += [
            Lifetime(
                function.sym_name.data,
                f"%{names[value]}",
                str(value.type),
                bytes_of(value) if is_buffer(value) and not is_dynamic(value) else None,
                sorted(history, key=lambda event: event.what == "freed with the tape"),
            )
            for value, history in events.items()
        ]
    return found
