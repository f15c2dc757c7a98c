"""Emits a generic as a nest of loops, by its schedule.

Each op of the body is placed in the outermost loop that its operands allow, and each output stays
in registers through the loops that do not move it.
"""

import math
from functools import partial
from typing import Any

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.sizes import is_static
from qjit_passes.ops import Linalg, MemRef
from qjit_passes.targets.llvm import access, flow
from qjit_passes.targets.llvm.emitter import Emitter
from qjit_passes.targets.llvm.schedule import COMBINERS, Loop, combiner, vector_part
from qjit_passes.targets.llvm.terms import FLOATS, Term, Value, literal, parts, regroup

_UNPOLLED_WORK = 1 << 24


def identity_of(e: Emitter, op: Operation) -> Term:
    """The value, for each part of its type, that a combining op leaves unchanged."""
    type, number = access.scalar_type(op.results[0].type), COMBINERS[op.name][1]
    if type not in FLOATS and math.isinf(number):
        half = 1 << (int(type[1:]) - 1)
        number = -half if number < 0 else half - 1
    return literal(e, type, number)


def combine(e: Emitter, op: Operation, first: Value, second: Value) -> Value:
    """Emits a combining op on other operands than its own."""
    saved = {value: e.values[value] for value in op.operands if value in e.values}
    e.bind(op.operands, [first, second])
    e.emit(op)
    e.values.update(saved)
    return e[op.results[0]]


def _pad(term: Term, used: int, lanes: int, filler: Term) -> Term:
    """The last, short vector of a loop, made as long as the others."""
    term = term.widen(used)
    if used == lanes:
        return term
    if used == 1:
        text = term.code.assign(f"insertelement {filler.widen(lanes)}, {term}, i64 0")
        return Term(term.code, term.type, text, lanes)
    return term.shuffle(filler.widen(used), [min(lane, used) for lane in range(lanes)])


def _fold(term: Term, op: Operation, identity: Term) -> Term:
    """Combines the lanes of a vector."""
    name = COMBINERS[op.name][0]
    flags, start = ("reassoc ", f"{identity}, ") if name in ("fadd", "fmul") else ("", "")
    text = term.code.assign(f"call {flags}{term.type} @llvm.vector.reduce.{name}({start}{term})")
    return Term(term.code, term.type, text)


class Nest:
    """A *depth* counts the loops that have been entered."""

    def __init__(self, e: Emitter, generic: Generic, loops: list[Loop]) -> None:
        self.e, self.generic, self.loops = e, generic, loops
        self.share: tuple[Term, Any] | None = None
        """The start and length of the part of the outermost loop that this thread does."""
        self.lanes = max((loop.lanes for loop in loops), default=1)
        count = len(generic.inputs)
        self.depths = [
            max((depth for depth, loop in enumerate(loops, 1) if loop.strides[i]), default=0)
            for i in range(len(generic.operands))
        ]
        self.outputs = range(count, len(generic.operands))
        # Outputs that the vector loop sums over hold a partial result in each lane.
        self.partial: dict[int, Operation] = {
            i: op
            for i in self.outputs
            if any(loop.lanes > 1 and not loop.strides[i] for loop in loops)
            and (op := combiner(generic, i - count))
        }
        self.steps = self._place_steps()

    def _place_steps(self) -> list[list[Operation]]:
        generic, innermost = self.generic, len(self.loops)
        depths: dict[SSAValue, int] = dict(zip(generic.body.args, self.depths, strict=True))
        depths.update(dict.fromkeys(generic.accumulators, innermost))
        depths.update({s.operands[1]: innermost for s in generic.steps if s.name == MemRef.STORE})
        entered = {loop.dimension: depth for depth, loop in enumerate(self.loops, 1)}
        steps: list[list[Operation]] = [[] for _ in range(innermost + 1)]
        for op in generic.steps:
            if op.name == Linalg.INDEX:
                depth = entered.get(attribute(op, "dim"), 0)
            else:
                depth = max((depths.get(value, 0) for value in op.operands), default=0)
            depths.update(dict.fromkeys(op.results, depth))
            if op not in self.partial.values():
                steps[depth].append(op)
        return steps

    def emit(self) -> None:
        self._enter([], {})

    def emit_share(self, item: Term, length: Any) -> None:
        """Emits one of the equal parts of the outermost loop."""
        self.share = item * length, length
        self.emit()

    def _run_steps(self, indices: list[Term]) -> None:
        """Emits the loads and ops that need these loops and no others."""
        e, depth, elements = self.e, len(indices), self.generic.body.args
        for i in range(len(self.generic.inputs)):
            if self.depths[i] == depth and elements[i].first_use is not None:
                e[elements[i]] = self._load(i, indices)
        for op in self.steps[depth]:
            if op.name == Linalg.INDEX:
                e[op.results[0]] = indices[-1] if depth else e.integer(0)
            else:
                e.emit(op)

    def _place(self, operand: int, indices: list[Term]) -> tuple[Term, Term]:
        base = self.e[self.generic.operands[operand].array]
        moving = [(i, loop.strides[operand]) for i, loop in zip(indices, self.loops, strict=False)]
        moving = [(index, stride) for index, stride in moving if stride]
        return base, access.position(base, [m[0] for m in moving], [m[1] for m in moving])

    def _load(self, operand: int, indices: list[Term]) -> Value:
        base, at = self._place(operand, indices)
        return access.load(base, self.generic.body.args[operand].type, at)

    def _enter(self, indices: list[Term], held: dict[int, Value]) -> dict[int, Value]:
        """Emits what lies inside the loops with these indices. Takes and gives the outputs held."""
        e, depth, elements = self.e, len(indices), self.generic.body.args
        innermost = depth == len(self.loops)
        opened = [i for i in self.outputs if self.depths[i] == depth]
        held = held | {
            i: self._start(i, indices)
            for i in opened
            if not innermost or elements[i].first_use is not None
        }
        if innermost:
            e.values.update({elements[i]: value for i, value in held.items()})
        self._run_steps(indices)
        held = self._update(indices, held) if innermost else self._loop(indices, held)
        for i in opened:
            self._finish(i, indices, held.pop(i))
        return held

    def _start(self, output: int, indices: list[Term]) -> Value:
        if output not in self.partial:
            return self._load(output, indices)
        identity = identity_of(self.e, self.partial[output]).widen(self.lanes)
        model = self.e.parameter(self.generic.body.args[output].type)
        return regroup([identity, identity], [model])[0]

    def _update(self, indices: list[Term], held: dict[int, Value]) -> dict[int, Value]:
        used = max((index.lanes for index in indices), default=1)
        updated = {}
        for i, value in zip(self.outputs, self.generic.yielded, strict=True):
            if i not in self.partial:
                updated[i] = self.e[value]
                continue
            op = self.partial[i]
            (new,) = (self.e[v] for v in op.operands if v is not self.generic.body.args[i])
            padded = [_pad(term, used, self.lanes, identity_of(self.e, op)) for term in parts(new)]
            updated[i] = combine(self.e, op, held[i], regroup(padded, [new])[0])
        return updated

    def _finish(self, output: int, indices: list[Term], value: Value) -> None:
        if output in self.partial:
            op = self.partial[output]
            folded = [_fold(term, op, identity_of(self.e, op)) for term in parts(value)]
            value = combine(self.e, op, self._load(output, indices), regroup(folded, [value])[0])
        access.store(value, *self._place(output, indices))

    def _loop(self, indices: list[Term], held: dict[int, Value]) -> dict[int, Value]:
        loop, *inner = self.loops[len(indices) :]
        inside = math.prod(x.extent for x in inner)
        is_known = is_static((inside, loop.extent))
        polls = (
            self.share is None
            and inside >= 256
            and (not is_known or inside * loop.extent > _UNPOLLED_WORK)
        )

        def once(lanes: int, index: Term, *carried: Value) -> list[Value]:
            if polls:
                self.e.poll()
            state = dict(zip(held, carried, strict=True))
            updated = self._enter([*indices, index.ramp(lanes, 1)], state)
            return [updated[i] for i in held]

        if loop.unrolled and (indices or self.share is None):
            for index in range(loop.extent):
                held = self._enter([*indices, self.e.integer(index)], held)
            return held
        whole, carried = vector_part(loop), [*held.values()]

        def tail() -> flow.Values:
            if type(loop.extent) is not int and loop.lanes > 1:
                return flow.counted(self.e, loop.extent, carried, partial(once, 1), start=whole)
            return once(loop.rest, self.e.integer(whole), *carried) if loop.rest else carried

        if indices or self.share is None:
            carried = [*flow.counted(self.e, whole, carried, partial(once, loop.lanes), loop.lanes)]
            return dict(zip(held, tail(), strict=True))
        start, length = self.share
        stop = (start + length).intrinsic("smin", whole)

        carried = [
            *flow.counted(self.e, stop, carried, partial(once, loop.lanes), loop.lanes, start)
        ]
        return dict(zip(held, flow.branch(stop.equals(whole), tail, lambda: carried), strict=True))
