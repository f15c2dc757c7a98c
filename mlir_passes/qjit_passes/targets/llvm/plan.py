"""What the emitter must know in advance: how often ops run, and which buffers outlive a frame."""

from collections import Counter
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ir.control import trip_count
from qjit_passes.ir.effects import aliased_by, allocated_by, escaping_from
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.module import Functions, is_call, is_public, terminator, walk
from qjit_passes.ir.sizes import guess
from qjit_passes.ir.types import is_buffer, is_dynamic
from qjit_passes.ops import Arith, Func, Linalg, Memory, MemRef, Scf

HOT = 4096
"""Below this many scalar operations in a call, slow code is lost in the cost of the call."""

TINY = 64
"""In optimised code, a generic of at most this many points costs less than a call."""

_CALL_COSTS = {"quantum": 600, "runtime": 50}  # by dialect, in scalar operations
_NOTICEABLE = 8  # a function's own work matters if it is at least this small a part of the rest
_UNKNOWN_TRIPS = 10_000
_REUSE = 8  # how often the average op must run for optimising its function to pay
_LARGEST_OPTIMISED = 4000  # in ops; LLVM's time grows faster than a function's size
_LARGEST_INLINED = 60
_PASS_ON = frozenset(
    {
        *(Func.RETURN, Scf.YIELD, Scf.FOR, Scf.WHILE, Scf.CONDITION, Arith.SELECT),
        *(Memory.ADDRESS, MemRef.EXTRACT_ALIGNED_POINTER_AS_INDEX),
    }
)


@dataclass
class _Tally:
    size: int = 0
    """A function's ops."""
    own: int = 0
    """How many of them are executed."""
    elsewhere: int = 0
    """The work in kernels and in the runtime, which optimising the function would not shorten."""


class Plan:
    """The functions that the entry reaches, callers first, with estimates of their work."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions
        entry = next(filter(is_public, functions), None)
        self.order: list[FuncOp] = []
        self._finished: dict[FuncOp, bool] = {}
        self._runs: dict[Block | None, int] = {}
        self._escapes: dict[SSAValue, bool] = {}
        self.optimised: set[FuncOp] = set()
        self.inlined: set[FuncOp] = set()
        """Small functions that call no others: in hot code, the call would be much of the cost."""
        self._callees: dict[FuncOp, list[FuncOp]] = {}
        if entry is None:
            raise error_at(functions.module, "The module has no public function")
        self.entry = entry
        self._visit(entry)
        self.order.reverse()
        self._runs[self.entry.body.block] = 1
        for function in self.order:
            tally = _Tally()
            self._count(function.body.block, tally)
            size = tally.size
            pays = tally.own >= max(HOT, _REUSE * size, tally.elsewhere // _NOTICEABLE)
            if pays and size <= _LARGEST_OPTIMISED:
                self.optimised.add(function)
                is_leaf = not self._callees[function]
                if is_leaf and size <= _LARGEST_INLINED and "noinline" not in function.attributes:
                    self.inlined.add(function)
        self.placed: dict[SSAValue, int] = {}
        """Buffers that are made directly in the caller's memory for the result of that number."""
        self._call_sites = Counter(f for callees in self._callees.values() for f in callees)
        for number, result in enumerate(terminator(entry.body.block).operands):
            self._place(result, number)

    def _place(self, buffer: SSAValue, number: int) -> None:
        """Follows a result back to where it is made, as long as it goes nowhere else."""
        if not (isinstance(buffer, OpResult) and is_buffer(buffer)) or is_dynamic(buffer):
            return
        if sum(self._lets_out(use.operation, use.index) for use in buffer.uses) > 1:
            return
        op = buffer.op
        if op.name == Memory.RESHAPE:
            self._place(op.operands[0], number)
        elif op.name == Func.CALL:
            callee = self.functions.callee(op)
            if self._call_sites[callee] == 1:
                self._place(terminator(callee.body.block).operands[buffer.index], number)
        elif buffer in allocated_by(op):
            self.placed[buffer] = number

    def _visit(self, function: FuncOp) -> None:
        if function in self._finished:
            if not self._finished[function]:
                raise error_at(function, "Recursive functions are not supported")
            return
        self._finished[function] = False
        calls = filter(is_call, walk(function.body.block))
        self._callees[function] = [*map(self.functions.callee, calls)]
        for callee in self._callees[function]:
            self._visit(callee)
        self._finished[function] = True
        self.order.append(function)

    def _count(self, block: Block, tally: _Tally) -> None:
        """Adds up the work in a block, and passes its count of runs inwards."""
        runs = self._runs[block]
        for op in block.ops:
            tally.size += 1
            tally.own += runs
            tally.elsewhere += runs * _CALL_COSTS.get(op.name.partition(".")[0], 0)
            if is_call(op):
                body = self.functions.callee(op).body.block
                self._runs[body] = self._runs.get(body, 0) + runs * attribute(
                    op, "count", 1 if op.name == Func.CALL else 100
                )
            elif op.name == Linalg.GENERIC:
                work = guess(Generic(op).work)
                if work <= TINY:
                    tally.own += runs * work
                else:
                    tally.elsewhere += runs * work // 4
            elif op.regions:
                trips = 1 if op.name == Scf.IF else trip_count(op)
                for inner in (b for region in op.regions for b in region.blocks):
                    self._runs[inner] = runs * (_UNKNOWN_TRIPS if trips is None else trips)
                    self._count(inner, tally)

    def runs(self, op: Operation) -> int:
        """An estimate of how often an op is executed in one call of the program."""
        return self._runs[op.parent]

    def escapes(self, buffer: SSAValue) -> bool:
        """Whether a buffer may get a name that is not a view of it, or an owner such as a tape."""
        if buffer not in self._escapes:
            self._escapes[buffer] = any(
                self._lets_out(use.operation, use.index) for use in buffer.uses
            )
        return self._escapes[buffer]

    def _lets_out(self, op: Operation, position: int) -> bool:
        if op.name == Linalg.GENERIC:
            return False
        if is_call(op):
            return self.escapes(self.functions.callee(op).body.block.args[position])
        buffer = op.operands[position]
        return (
            op.name in _PASS_ON
            or buffer in escaping_from(op)
            or any(source is buffer and self.escapes(view) for source, view in aliased_by(op))
        )
