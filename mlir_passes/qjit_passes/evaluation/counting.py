"""Counts the ops of circuits without running them, in Python's exact integers.

Only what steers the circuits is computed. A loop whose turns are alike is counted once and
multiplied. One whose count is a polynomial in its index is summed in closed form. Any other is
followed turn by turn while that is quick, and else bounded.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from qjit_passes.circuit.steps import MEASUREMENTS, Circuit
from qjit_passes.evaluation.spans import Span, bound, span_of
from qjit_passes.evaluation.values import Evaluator
from qjit_passes.ir.attributes import constant_value, line_of
from qjit_passes.ir.control import CONTROL_FLOW, LOOPS, blocks_of, first_slot, flows, slots
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import is_public, maker, terminator, walk
from qjit_passes.ops import Arith, Func, Quantum, Scf
from qjit_passes.simplify.arithmetic import predicate_of

_MOST_STEPS = 400_000  # a few seconds
_HIGHEST_DEGREE = 12
_UNBOUNDED = 2**62

Counts = Counter[tuple[tuple[Operation, ...], Hashable]]
"""By the ops that start the scopes around an op, outermost first, and the op's kind."""


class Tally(NamedTuple):
    """One run of a circuit."""

    circuit: Circuit
    counts: Counts
    doubts: list[str]
    """Why the counts are not exact."""


class _Induction(NamedTuple):
    counter: SSAValue
    start: SSAValue
    stop: SSAValue
    step: SSAValue


def _induction(loop: Operation) -> _Induction | None:
    """Also for a `while` that counts up to a fixed number, as JAX's `fori_loop` may be."""
    if loop.name == Scf.FOR:
        return _Induction(loop.regions[0].block.args[0], *loop.operands[:3])
    going, *others = slots(loop)
    first, again = maker(going.init, Arith.CMPI), maker(going.yielded, Arith.CMPI)
    for slot in others if first and again else ():
        assert first is not None and again is not None
        added, stop = maker(slot.yielded, Arith.ADDI), first.operands[1]
        if (
            predicate_of(first) == predicate_of(again) == "slt"
            and (first.operands[0], *again.operands) == (slot.init, slot.yielded, stop)
            and added
            and added.operands[0] is slot.argument
            and (constant_value(added.operands[1]) or 0) > 0
        ):
            return _Induction(slot.argument, slot.init, stop, added.operands[1])
    return None


def _scaled(counts: Counts, factor: int) -> Counts:
    return Counter({key: count * factor for key, count in counts.items() if factor})


class _Counter:
    def __init__(
        self, evaluator: Evaluator, kinds: Callable[[Circuit, Block], Iterable[Any]]
    ) -> None:
        self.evaluator, self.functions = evaluator, evaluator.functions
        ops = walk(self.functions.module.body.block)
        circuits = [Circuit(op, self.functions) for op in ops if op.name == Quantum.ALLOC]
        self.ends = {circuit.end: circuit for circuit in circuits}
        self.kinds: dict[Operation, list[Hashable]] = defaultdict(list)
        for circuit in circuits:
            for op, kind in (pair for block in circuit.blocks() for pair in kinds(circuit, block)):
                self.kinds[op].append((circuit, kind))
        self.steering = self._steering(ops)
        self.values: dict[SSAValue, Any] = {}
        self.tallies: list[Tally] = []
        self.doubts: list[str] = []
        self.steps = 0
        self.degree: float | None = None
        """While a loop's index is a span: a bound on the degree of the counts in that."""
        self._plans: dict[Block, Any] = {}
        self._calls: dict[Hashable, Any] = {}

    def _steering(self, ops: Sequence[Operation]) -> set[SSAValue]:
        """The values that decide how often some part of a circuit runs."""
        sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        roots: list[SSAValue] = []
        for op in filter(self.evaluator.quantum_ops, ops):
            pairs: Iterable[tuple[SSAValue, SSAValue]] = flows(op)
            if op.name in LOOPS and (induction := _induction(op)):
                roots += induction[1:]
            elif op.name in CONTROL_FLOW:
                roots += slots(op)[0][::2] if op.name == Scf.WHILE else op.operands
            elif op.get_attr_or_prop("callee"):
                body = self.functions.callee(op).body.block
                returned = zip(terminator(body).operands, op.results, strict=False)
                pairs = [*zip(op.operands, body.args, strict=False), *returned]
            for source, target in pairs:
                sources[target].append(source)

        def needs(value: SSAValue) -> list[SSAValue]:
            is_classical = type(value) is OpResult and not self.evaluator.quantum_ops(value.op)
            return self.evaluator.inputs(value.op) if is_classical else sources.get(value, [])  # type: ignore[attr-defined]

        return set(reachable(roots, needs))

    def _plan(self, block: Block) -> tuple[Counts, list[tuple[Operation, tuple[Operation, ...]]]]:
        """The counts of a block's own ops, and the ops that must be followed, with their scopes."""
        own: Counts = Counter()
        followed = []
        scopes: tuple[Operation, ...] = ()
        for op in block.ops:
            if op.name in (Quantum.CONTROL, Quantum.ADJOINT):
                scopes = (*scopes, op)
            elif op.name in (Quantum.END_CONTROL, Quantum.END_ADJOINT):
                scopes = scopes[:-1]
            own.update((scopes, kind) for kind in self.kinds.get(op, ()))
            holds_gates = self.evaluator.quantum_ops(op) and not op.name.startswith("quantum.")
            if holds_gates or op in self.ends or not self.steering.isdisjoint(op.results):
                followed.append((op, scopes))
        return own, followed

    def block(self, block: Block, arguments: Sequence[Any]) -> tuple[Counts, list[Any]]:
        """Its counts, and what is known of what it yields."""
        if block not in self._plans:
            self._plans[block] = self._plan(block)
        own, followed = self._plans[block]
        counts, values = own.copy(), self.values
        values.update(zip(block.args, arguments, strict=True))
        self.steps += len(followed) + 1
        for op, scopes in followed:
            if op in self.ends:
                results = self._finish(self.ends[op], counts)
            elif op.name.startswith("quantum.") or not self.evaluator.quantum_ops(op):
                results = self._classical(op)
            else:
                follow = (
                    self._loop if op.name in LOOPS else self._branch if op.regions else self._call
                )
                inner, results = follow(op)
                counts.update({(scopes + key[0], key[1]): count for key, count in inner.items()})
            values.update(zip(op.results, results, strict=True))
        return counts, [values.get(value) for value in terminator(block).operands]

    def _finish(self, circuit: Circuit, counts: Any) -> list[Any]:
        """Until now each kind has been paired with its circuit."""
        keys = [key for key in counts if key[1][0] is circuit]
        own = Counter({(key[0], key[1][1]): counts.pop(key) for key in keys})
        self.tallies.append(Tally(circuit, own, [*dict.fromkeys(self.doubts)]))
        self.doubts = []
        return []

    def _classical(self, op: Operation) -> list[Any]:
        if op.name in MEASUREMENTS:
            return [Span(0, 1)]
        given = [self.values.get(value) for value in self.evaluator.inputs(op)]
        if any(x is None or isinstance(x, Span) for x in given):
            if op.name.startswith("arith."):
                return [bound(op, given)]
        elif op.name.startswith("arith.") or self.evaluator.is_pure(op):
            return self.evaluator.results(op, given)
        return [None] * len(op.results)

    def _doubt(self, op: Operation, reason: str) -> None:
        self.doubts.append(f"{line}: {reason}" if (line := line_of(op)) else reason)

    def _raise_degree(self, by: float) -> None:
        if self.degree is not None:
            self.degree += by

    def _call(self, op: Operation) -> tuple[Counts, list[Any]]:
        callee: FuncOp = self.functions.callee(op)
        body, given = callee.body.block, dict(enumerate(op.operands))
        arguments = [
            self.values.get(given[k])
            if x in self.steering and k in given and given[k].type == x.type
            else None
            for k, x in enumerate(body.args)
        ]
        key = (
            callee,
            self.degree,
            *(x.tobytes() if isinstance(x, np.ndarray) else x for x in arguments),
        )
        if key not in self._calls or Quantum.END in self.evaluator.quantum_ops(op):
            start = len(self.doubts)
            self._calls[key] = *self.block(body, arguments), self.degree, self.doubts[start:]
        counts, results, self.degree, doubts = self._calls[key]
        self.doubts = [
            *dict.fromkeys(
                self.doubts + doubts * (Quantum.END not in self.evaluator.quantum_ops(op))
            )
        ]
        return counts, results if op.name == Func.CALL else [None] * len(op.results)

    def _branch(self, op: Operation) -> tuple[Counts, list[Any]]:
        blocks, condition = blocks_of(op), self.values.get(op.operands[0])
        if condition is not None:
            return self.block(blocks[not condition], ())
        first, second = (self.block(block, ())[0] for block in blocks)
        if first != second:
            self._raise_degree(math.inf)
            if "corrects" not in op.attributes:
                self._doubt(
                    op,
                    "a branch is not decided, so each gate counts as on the side with more of it",
                )
        return first | second, [None] * len(op.results)

    def _loop(self, op: Operation) -> tuple[Counts, list[Any]]:
        (body,), induction = blocks_of(op), _induction(op)
        unknown: list[Any] = [None] * len(op.results)

        def turn(index: Any) -> Counts:
            return self.block(
                body, [index if induction and x is induction.counter else None for x in body.args]
            )[0]

        if Quantum.END in self.evaluator.quantum_ops(op):  # each turn is a run of its own
            return turn(None), unknown
        bounds: list[Any] = [*map(self.values.get, induction[1:])] if induction else [None] * 3
        start, stop, step = bounds
        others = [
            x
            for x in body.args
            if x in self.steering and not (induction and x is induction.counter)
        ]
        is_counted = None not in (start, stop) and type(step) is int and step > 0
        if is_counted and (isinstance(start, Span) or isinstance(stop, Span)):
            low, high = span_of(start), span_of(stop)
            if high.most - low.least < _UNBOUNDED:
                degree = max(low.degree, high.degree)
                self._raise_degree(degree if high.least >= low.most and step == 1 else math.inf)
                self._doubt(op, "a loop's length varies, and it counts as at its longest")
                index = Span(low.least, max(low.least, high.most - 1), max(degree, 1))
                return _scaled(turn(index), max(0, -((low.least - high.most) // step))), unknown
        elif is_counted:
            count = max(0, -((start - stop) // step))
            if count and (others or not self.steering.isdisjoint(op.results)):
                found = self._follow(op, range(start, stop, step)) if count < _MOST_STEPS else None
                if found:
                    return found
            if not count:
                return Counter(), [self.values.get(x) for x in op.operands[first_slot(op) :]]
            return self._sum(turn, range(start, stop, step), count), unknown
        elif op.name == Scf.WHILE and (found := self._follow(op, range(_MOST_STEPS))):
            return found
        self._raise_degree(math.inf)
        self._doubt(op, "a loop's length is not known, and it counts as one turn")
        return turn(None), unknown

    def _follow(self, op: Operation, indices: range) -> tuple[Counts, list[Any]] | None:
        """Turn by turn, unless that takes too long or its end is not known."""
        (body,), total = blocks_of(op), Counter()  # type: ignore[var-annotated]
        carried, is_for = (
            [self.values.get(x) for x in op.operands[first_slot(op) :]],
            op.name == Scf.FOR,
        )
        for index in indices:
            if not is_for and not carried[0]:
                break
            if self.steps > _MOST_STEPS:
                return None
            counts, carried = self.block(body, [index] * is_for + carried)
            total.update(counts)
        return (total, carried) if is_for or carried[0] in (0, False) else None

    def _sum(self, turn: Callable[[Any], Counts], indices: range, count: int) -> Counts:
        """The counts of turns that depend on nothing but their index."""
        if count == 1:
            return turn(indices[0])
        span = Span(indices[0], indices[-1], 1)
        if self.degree is not None:
            return _scaled(turn(span), count)
        doubts, self.degree = [*self.doubts], 0
        most, degree, self.degree = _scaled(turn(span), count), self.degree, None
        if not degree:
            return most
        doubts, self.doubts = self.doubts, doubts
        total: Counts = Counter()
        if degree < min(count, _HIGHEST_DEGREE):  # by Newton's forward differences
            rows = [turn(index) for index in indices[: int(degree) + 1]]
            for key in {key: None for row in rows for key in row}:
                column = np.array([row[key] for row in rows], object)
                total[key] = sum(
                    np.diff(column, k)[0] * math.comb(count, k + 1) for k in range(len(rows))
                )
            return +total
        for index in indices:
            if self.steps > _MOST_STEPS or count > _MOST_STEPS:
                self.doubts += doubts
                return most
            total.update(turn(index))
        return total


def count(
    evaluator: Evaluator,
    arguments: Sequence[Any],
    kinds: Callable[[Circuit, Block], Iterable[tuple[Operation, Hashable]]],
) -> list[Tally]:
    """`kinds` says what the ops of a block count as. An argument that is not known is None."""
    counter = _Counter(evaluator, kinds)
    counter.block(next(filter(is_public, evaluator.functions)).body.block, arguments)
    return counter.tallies
