"""Tapes values for a sweep that runs forwards, and so reads them in the order of writing.

A block is cut into *stretches* at each loop, branch or call that the sweep enters. The forward
function pushes one record at the end of a stretch, and the sweep reads it at the stretch's start.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.autodiff.taping import Frame, Recorder
from qjit_passes.ir.module import terminator
from qjit_passes.ops import Tape


class Queue(Recorder):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._places: dict[Operation | Block, Frame] = {}
        """The frames of the ops in finished stretches, and of the starts of blocks."""
        self._ends: dict[Block | None, list[tuple[Frame, Operation]]] = defaultdict(list)

    def _open(self, block: Block, values: dict[SSAValue, SSAValue]) -> Frame:
        pop = self.b.op(Tape.POP, [self.tape], forwards=True)
        frame = self._frames[block] = Frame(pop, pop, values=values)
        return frame

    def _frame_at(self, place: Operation | Block) -> Frame:
        return self._places.get(place) or super()._frame_at(place)

    @contextmanager
    def following(self, block: Block, known: Mapping[SSAValue, SSAValue] = {}) -> Iterator[None]:
        """Starts the counterpart of a block at the builder's position."""
        self._places[block] = self._open(block, dict(known))
        yield
        for frame, end in (*self._ends[block], (self._frames[block], terminator(block))):
            self._close(frame, end)
        self._leave(block)

    @contextmanager
    def entering(self, op: Operation) -> Iterator[None]:
        """Surrounds the counterpart of an op that may push records of its own."""
        assert op.parent is not None
        frame, earlier = self._frames[op.parent], op.prev_op
        while earlier is not None and earlier not in self._places:
            self._places[earlier], earlier = frame, earlier.prev_op
        self._ends[op.parent].append((frame, op))
        yield
        self._open(op.parent, frame.values)
