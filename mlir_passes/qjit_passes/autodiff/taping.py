"""Brings values of the forward sweep to the reverse sweep, by the cheapest means.

- A constant is made again, and so is an index or a load that is cheap to recompute in a loop.
- A buffer argument becomes an argument of the reverse function too, unless the caller loses it.
- Any other scalar is pushed at the end of its block, and popped when the reverse block starts.
- A buffer is kept by the tape and its address pushed, unless it is overwritten or small: then the
  tape takes a copy. Loads and stores never ask for their buffer, so updates tape only elements.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from qjit_passes.autodiff.analysis.overwrites import Overwrites
from qjit_passes.autodiff.requests import Caller, Positions
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import CONSTANT_OPS, Symbol, set_attributes, to_attribute
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import LOOPS, block_of, enclosing
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import append_argument, append_result, erase, terminator
from qjit_passes.ir.types import bytes_of, is_buffer, is_dynamic, is_handle, kind_of, shape_of
from qjit_passes.memory.aliases import base_of, is_allocation, sources
from qjit_passes.ops import Memory, MemRef, Tape

_CONSTANTS = CONSTANT_OPS | {Memory.ZEROS}
_SMALL_BYTES = 256  # copying this much is cheaper than keeping an allocation off the stack
_LONGEST_RECOMPUTATION = 6


@dataclass
class Frame:
    """One record of the tape, and the code that reads it."""

    pop: Operation
    last: Operation
    """The end of the ops that fetch and recompute values."""
    pushed: list[SSAValue] = field(default_factory=list)
    values: dict[SSAValue, SSAValue] = field(default_factory=dict)


class Recorder:
    """Edits a forward function so that it tapes what is asked for. `b` builds the reverse one."""

    def __init__(self, function: FuncOp, b: Builder, caller: Caller, slots: Iterator[int]) -> None:
        self.b, self.forward = b, Builder(function, on_buffers=True)
        self.overwrites = Overwrites(function, caller.is_outermost)
        self.arguments: list[int] = []
        """The forward function's arguments that the reverse one takes as well."""
        self._entry = function.body.block
        self._lost = {self._entry.args[i] for i in caller.lost}
        self._tape = append_argument(self._entry, TAPE)
        self._slots = slots
        self._frames: dict[Block, Frame] = {}
        self._kept: list[SSAValue] = []
        self._kept_names: set[SSAValue] = set()
        b.fetch = self._size
        self._copies: dict[tuple[SSAValue, Operation | None, bool], SSAValue] = {}

    def _size(self, size: SSAValue) -> SSAValue:
        """The reverse function makes arrays in the shapes of the forward one's."""
        owner = block_of(size).parent_op()
        assert owner is not None
        return self.value(size) if self.forward.function in (owner, *enclosing(owner)) else size

    @property
    def tape(self) -> SSAValue:
        """The tape, in the function that reads it."""
        return self.b.function.body.block.args[0]

    @contextmanager
    def reversing(self, block: Block, known: Mapping[SSAValue, SSAValue] = {}) -> Iterator[None]:
        """Starts the reverse of a block at the builder's position."""
        pop = self.b.op(Tape.POP, [self.tape])
        frame = self._frames[block] = Frame(pop, pop, values=dict(known))
        yield
        self._close(frame, terminator(block))
        self._leave(block)

    def _close(self, frame: Frame, end: Operation) -> None:
        """Pushes what a frame pops, just before `end`."""
        if frame.pushed:
            set_attributes(frame.pop, slot=(slot := next(self._slots)))
            with self.forward.before(end):
                self.forward.op(Tape.PUSH, [self._tape, *frame.pushed], slot=slot)
        else:
            erase(frame.pop)

    def _leave(self, block: Block) -> None:
        for allocation in self._kept if block is self._entry else ():
            assert isinstance(allocation.owner, Operation)
            with self.forward.after(allocation.owner):
                self.forward.op(Tape.KEEP, [self._tape, allocation])

    def _frame_at(self, place: Operation | Block) -> Frame:
        """The frame for what is known at an op, or at the start of a block."""
        block = place if isinstance(place, Block) else place.parent
        assert block is not None
        return self._frames[block]

    def recall(self, value: SSAValue, op: Operation, after: bool = False) -> SSAValue:
        """A value as it was just before an op, or just after it."""
        if not is_buffer(value):
            return self.value(value)
        base = base_of(value)
        found = self.value(base if self._is_argument(base) else self._preserved(base, op, after))
        if base is value or (found.type is value.type and not is_dynamic(value)):
            return found
        self.b.prefetch(shape_of(value))  # which may add to the prologue too
        with self._prologue(self._frame_at(op)):
            return self.b.like(found, value)

    def is_lost(self, buffer: SSAValue, op: Operation) -> bool:
        """Whether recalling a buffer would mean copying it here."""
        return not self._is_argument(base_of(buffer)) and self.overwrites.is_overwritten(buffer, op)

    def redirect(self, call: Operation, forward: FuncOp) -> None:
        """Makes a call run the first half of its callee's derivative."""
        call.operands = [*call.operands, self._tape]
        call.properties["callee"] = to_attribute(Symbol(forward.sym_name.data))

    def lost_among(self, call: Operation, positions: Positions) -> Positions:
        return tuple(i for i in positions if self.is_lost(call.operands[i], call))

    def keep(self, value: SSAValue) -> None:
        """Makes the tape the owner of whatever a value may be."""
        self._kept += filter(is_allocation, reachable([value], sources, self._kept_names))

    def keep_new(self, op: Operation, build: Callable[[Builder], SSAValue]) -> SSAValue:
        """A buffer that is made, before an op, only for the reverse sweep."""
        with self.forward.before(op):
            return self.value(build(self.forward))

    def _is_argument(self, value: SSAValue) -> bool:
        return value.owner is self._entry and value not in self._lost

    def _preserved(self, buffer: SSAValue, op: Operation, after: bool) -> SSAValue:
        """The buffer, or a copy of it that belongs to the tape."""
        is_lost = self.overwrites.is_overwritten(buffer, op, after)
        is_local = is_allocation(buffer) and block_of(buffer) is op.parent
        if not is_lost and not (is_local and bytes_of(buffer) <= _SMALL_BYTES):
            return buffer
        key = (buffer, op, after) if is_lost else (buffer, None, False)
        if key not in self._copies:
            with (self.forward.after if after else self.forward.before)(op):
                self._copies[key] = self.forward.value(Tape.COPY, [self._tape, buffer])
        return self._copies[key]

    @contextmanager
    def _prologue(self, frame: Frame) -> Iterator[None]:
        block, following = frame.last.parent, frame.last.next_op
        assert block is not None
        with self.b.inside(block, following):
            yield
        frame.last = (block.last_op if following is None else following.prev_op) or frame.last

    def value(self, value: SSAValue) -> SSAValue:
        """A scalar, a handle, or a buffer whose contents are never lost."""
        op = value.owner if isinstance(value.owner, Operation) else None
        is_constant = op is not None and op.name in _CONSTANTS
        frame = self._frame_at(
            self._entry if is_constant and not is_dynamic(value) else value.owner
        )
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
                self.keep(value)
            frame.pushed.append(value)
            found = append_result(frame.pop, value.type)
        frame.values[value] = found
        return found

    def _is_cheap(self, op: Operation, depth: int) -> bool:
        """Whether an op in a loop can be done again without taping anything more in its block."""
        if depth == 0 or not any(outer.name in LOOPS for outer in enclosing(op)):
            return False
        operands = op.operands[:]
        if op.name == MemRef.LOAD:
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
