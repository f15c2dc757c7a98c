"""Brings values of the forward sweep to the reverse sweep, by the cheapest means.

- A constant is made again, and so is an index or a load that is cheap to recompute in a loop.
- A buffer argument becomes an argument of the reverse function too.
- Any other scalar is pushed at the end of its block, and popped when the reverse block starts.
- A buffer is kept by the tape and its address pushed, unless it is overwritten or small: then the
  tape takes a copy. Loads and stores never ask for their buffer, so updates tape only elements.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from qjit_passes.autodiff.overwrites import Overwrites
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import CONSTANT_OPS, set_attributes
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import LOOPS, block_of, enclosing
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import append_argument, append_result, erase, terminator
from qjit_passes.ir.types import bytes_of, is_buffer, is_handle, kind_of
from qjit_passes.memory.aliases import base_of, is_allocation, sources

_CONSTANTS = CONSTANT_OPS | {"memory.zeros"}
_SMALL_BYTES = 256  # copying this much is cheaper than keeping an allocation off the stack
_LONGEST_RECOMPUTATION = 6


@dataclass
class _Frame:
    """The reverse of one forward block."""

    pop: Operation
    last: Operation
    """The end of the ops that fetch and recompute values."""
    pushed: list[SSAValue] = field(default_factory=list)
    values: dict[SSAValue, SSAValue] = field(default_factory=dict)


class Recorder:
    """Edits a forward function so that it tapes what is asked for. `b` builds the reverse one."""

    def __init__(
        self, function: FuncOp, b: Builder, overwrites: Overwrites, slots: Iterator[int]
    ) -> None:
        self.b, self.forward = b, Builder(function, on_buffers=True)
        self.overwrites = overwrites
        self.arguments: list[int] = []
        """The forward function's arguments that the reverse one takes as well."""
        self._entry = function.body.block
        self._tape = append_argument(self._entry, TAPE)
        self._slots = slots
        self._frames: dict[Block, _Frame] = {}
        self._kept: list[SSAValue] = []
        self._kept_names: set[SSAValue] = set()
        self._copies: dict[tuple[SSAValue, Operation | None, bool], SSAValue] = {}

    @property
    def tapes(self) -> tuple[SSAValue, SSAValue]:
        """The tape in the forward function, and in the reverse one."""
        return self._tape, self.b.function.body.block.args[0]

    @contextmanager
    def reversing(self, block: Block, known: Mapping[SSAValue, SSAValue] = {}) -> Iterator[None]:
        """Starts the reverse of a block at the builder's position."""
        pop = self.b.op("tape.pop", [self.tapes[1]])
        frame = self._frames[block] = _Frame(pop, pop, values=dict(known))
        yield
        if frame.pushed:
            set_attributes(pop, slot=(slot := next(self._slots)))
            with self.forward.before(terminator(block)):
                self.forward.op("tape.push", [self._tape, *frame.pushed], slot=slot)
        else:
            erase(pop)
        if block is self._entry:
            for allocation in self._kept:
                assert isinstance(allocation.owner, Operation)
                with self.forward.after(allocation.owner):
                    self.forward.op("tape.keep", [self._tape, allocation])

    def recall(self, value: SSAValue, op: Operation, after: bool = False) -> SSAValue:
        """A value as it was just before an op, or just after it."""
        if not is_buffer(value):
            return self.value(value)
        base = base_of(value)
        found = self.value(base if self._is_argument(base) else self._preserved(base, op, after))
        if found.type is value.type:
            return found
        assert op.parent is not None
        with self._prologue(self._frames[op.parent]):
            return self.b.like(found, value)

    def is_lost(self, buffer: SSAValue, op: Operation) -> bool:
        """Whether recalling a buffer would mean copying it here."""
        return not self._is_argument(base_of(buffer)) and self.overwrites.is_overwritten(buffer, op)

    def keep_new(self, op: Operation, build: Callable[[Builder], SSAValue]) -> SSAValue:
        """A buffer that is made, before an op, only for the reverse sweep."""
        with self.forward.before(op):
            return self.value(build(self.forward))

    def _is_argument(self, value: SSAValue) -> bool:
        return value.owner is self._entry

    def _preserved(self, buffer: SSAValue, op: Operation, after: bool) -> SSAValue:
        """The buffer, or a copy of it that belongs to the tape."""
        is_lost = self.overwrites.is_overwritten(buffer, op, after)
        is_local = is_allocation(buffer) and block_of(buffer) is op.parent
        if not is_lost and not (is_local and bytes_of(buffer) <= _SMALL_BYTES):
            return buffer
        key = (buffer, op, after) if is_lost else (buffer, None, False)
        if key not in self._copies:
            with (self.forward.after if after else self.forward.before)(op):
                self._copies[key] = self.forward.value("tape.copy", [self._tape, buffer])
        return self._copies[key]

    @contextmanager
    def _prologue(self, frame: _Frame) -> Iterator[None]:
        block, following = frame.last.parent, frame.last.next_op
        assert block is not None
        with self.b.inside(block, following):
            yield
        frame.last = (block.last_op if following is None else following.prev_op) or frame.last

    def value(self, value: SSAValue) -> SSAValue:
        """A scalar, a handle, or a buffer whose contents are never lost."""
        op = value.owner if isinstance(value.owner, Operation) else None
        is_constant = op is not None and op.name in _CONSTANTS
        frame = self._frames[self._entry if is_constant else block_of(value)]
        if value in frame.values:
            return frame.values[value]
        if isinstance(value, BlockArgument) and self._is_argument(value):
            self.arguments.append(value.index)
            found = append_argument(self.b.function.body.block, value.type)
        elif op is not None and (is_constant or self._is_cheap(op, _LONGEST_RECOMPUTATION)):
            operands = {operand: self.recall(operand, op) for operand in op.operands}
            with self._prologue(frame):
                found = self.b.clone(op, operands).results[0]
        else:
            if is_buffer(value) or is_handle(value):
                self._kept += filter(is_allocation, reachable([value], sources, self._kept_names))
            frame.pushed.append(value)
            found = append_result(frame.pop, value.type)
        frame.values[value] = found
        return found

    def _is_cheap(self, op: Operation, depth: int) -> bool:
        """Whether an op in a loop can be done again without taping anything more in its block."""
        if depth == 0 or not any(outer.name in LOOPS for outer in enclosing(op)):
            return False
        operands = op.operands[:]
        if op.name == "memref.load":
            buffer, operands = base_of(operands[0]), operands[1:]
            if block_of(buffer) is op.parent or self.overwrites.is_overwritten(buffer, op):
                return False
        elif not op.name.startswith("arith.") or any(kind_of(v) != "int" for v in operands):
            return False
        assert op.parent is not None
        known = self._frames[op.parent].values
        return all(
            block_of(v) is not op.parent
            or v in known
            or (isinstance(v.owner, Operation) and self._is_cheap(v.owner, depth - 1))
            for v in operands
        )
