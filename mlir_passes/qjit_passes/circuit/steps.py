"""A block of a circuit as a list of steps, which is what a circuit pass takes and gives.

A pass may add, drop and move gates. The other steps stay, in their order. No gate may move back
over one, since its angle and wires may be computed only after it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.circuit.gates import Gate, build_gate, read_gate
from qjit_passes.dialects.quantum import READOUTS
from qjit_passes.ir.attributes import attribute, constant_value, error_at, set_attributes
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import CONTROL_FLOW, blocks_of, enclosing, flows
from qjit_passes.ir.generic import position, tabulate
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import Functions, erase, is_call, replace, set_type, terminator
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import I64, size_of, with_shape
from qjit_passes.ops import Quantum
from qjit_runtime.errors import CompileError

MEASUREMENTS = (Quantum.MEASURE, Quantum.PAULI_MEASURE)


class Other(NamedTuple):
    """Such as a loop, a matrix or the start of a scope."""

    op: Any
    wires: tuple[int, ...] | None
    """None unless they are all known when compiling."""


class Measurement(NamedTuple):
    op: Operation
    word: str
    wires: tuple[Any, ...]
    is_negated: bool
    resets: bool


class Built(NamedTuple):
    """Code that a pass puts in place of a gate. `build` takes a builder and the register."""

    gate: Gate
    build: Callable[[Builder, SSAValue], object]


Step = Gate | Other | Measurement | Built


def names_of(register: SSAValue, functions: Functions) -> list[SSAValue]:
    """A register, and what it is called in the loops and functions that it is passed to."""

    def passed_as(value: SSAValue) -> list[SSAValue]:
        found: list[SSAValue] = []
        for use in value.uses:
            if is_call(op := use.operation):
                found.append(functions.callee(op).body.block.args[use.index])
            elif op.name in CONTROL_FLOW:
                found += [target for source, target in flows(op) if source is value]
        return found

    return reachable([register], passed_as)


def function_of(block: Block) -> FuncOp:
    return next(op for op in enclosing(terminator(block)) if isinstance(op, FuncOp))


def read_measurement(op: Operation) -> Measurement:
    operands = op.operands[1:2] if op.name == Quantum.MEASURE else op.operands[1:]
    wires = tuple(x if (known := constant_value(x)) is None else known for x in operands)
    word, is_negated = attribute(op, "word", "Z"), attribute(op, "negated", False)
    return Measurement(op, word, wires, is_negated, attribute(op, "reset"))


class Circuit:
    """All that is done to one register, up to its `quantum.end`.

    With a `turn`, it ends where the pass at that place in the register's list stops.
    """

    def __init__(self, alloc: Operation, functions: Functions, turn: int | None = None) -> None:
        self.alloc, self.functions = alloc, functions
        self.names = set(names_of(alloc.results[0], functions))
        users = {use.operation for name in self.names for use in name.uses}
        ends = [
            op
            for op in users
            if op.name == Quantum.END
            and (
                "passes" not in op.attributes
                or (turn is not None and turn < attribute(op, "passes"))
            )
        ]
        self.end = min(ends, key=lambda op: attribute(op, "passes", math.inf), default=None)
        self.top: Block = (self.end or alloc).parent  # type: ignore[assignment]
        """It runs once, from state 0."""
        self.is_read = self.end is None or attribute(self.end, "is_read", True)
        self.qubits: int = attribute(alloc, "qubits")
        self._states = [op for op in users if op.name == Quantum.STATE]
        self.is_split = any(op.name == Quantum.SPLIT for op in users)
        """Whether it follows every branch of its outcomes."""
        self._builders: dict[FuncOp, Builder] = {}

    def builder(self, block: Block) -> Builder:
        function = function_of(block)
        return self._builders.get(function) or self._builders.setdefault(
            function, Builder(function)
        )

    def ops_in(self, block: Block) -> Iterator[Operation]:
        """Those that use the register, or hold ops that do."""
        op = block.first_op
        while op is not None and op is not self.end and op.next_op is not None:
            following = op.next_op
            if self.is_used_by(op):
                yield op
            op = following

    def is_used_by(self, op: Operation) -> bool:
        if not self.names.isdisjoint(op.operands):
            return op.name != Quantum.END
        return op.name in CONTROL_FLOW and any(
            next(self.ops_in(block), None) for block in blocks_of(op)
        )

    def inner_blocks(self, op: Operation) -> list[Block]:
        if is_call(op):
            return [self.functions.callee(op).body.block]
        return blocks_of(op) if op.name in CONTROL_FLOW else []

    def blocks(self) -> list[Block]:
        """Each comes after those that it holds or calls."""
        found: dict[Block, None] = {}

        def visit(block: Block) -> None:
            if block not in found:
                for op in self.ops_in(block):
                    for inner in self.inner_blocks(op):
                        visit(inner)
                found[block] = None

        visit(self.top)
        return [*found]

    def _step(self, op: Operation) -> Any:
        if op.name == Quantum.GATE:
            return read_gate(op)
        if op.name in MEASUREMENTS:
            return read_measurement(op)
        wires: Any = None
        if op.name in (Quantum.MATRIX, Quantum.CHANNEL):
            known = constant_value(op.operands[-1])
            wires = None if known is None else known.tolist()
        elif op.name in CONTROL_FLOW and self.names.isdisjoint(op.operands):
            inner = [step.wires for block in blocks_of(op) for step in self.read(block)]
            wires = None if None in inner else {wire for each in inner for wire in each}
        is_fixed = wires is not None and {int}.issuperset(map(type, wires))
        return Other(op, tuple(wires) if is_fixed else None)

    def read(self, block: Block) -> list[Any]:
        return [*map(self._step, self.ops_in(block))]

    def write(self, block: Block, old: Sequence[Any], new: Sequence[Any]) -> None:
        """Puts new steps in place of those that were read."""
        if len(old) == len(new) and all(x is y for x, y in zip(old, new, strict=True)):
            return
        b, gates = self.builder(block), {x.origin: x for x in old if type(x) is Gate}
        register: Any = next(iter(gates)).operands[0] if gates else None
        waiting: list[Any] = []
        last = self.end if self.end and block is self.top else terminator(block)
        for step in [*new, Other(last, None)]:
            if type(step) in (Gate, Built):
                waiting.append(step)
                continue
            with b.before(step.op):
                for each in waiting:
                    origin = (each if type(each) is Gate else each.gate).origin
                    b.location = (origin or step.op).location
                    if type(each) is Built:
                        each.build(b, register)
                    elif gates.get(origin) is each:  # moving it is far quicker
                        gates.pop(origin).origin.detach()
                        b.insert(origin)
                    else:
                        build_gate(b, register, each)
            waiting = []
            if type(step) is Measurement and step != read_measurement(step.op):
                _change_measurement(b, step)
        for op in gates:
            erase(op)

    def add_qubit(self) -> int:
        """One that the program must leave in state 0, and that its results do not show."""
        self.qubits += 1
        set_attributes(self.alloc, qubits=self.qubits)
        for op in self._states:
            _hide_last_qubit(self.builder(op.parent), op)
        return self.qubits - 1


def _change_measurement(b: Builder, step: Measurement) -> None:
    with b.before(step.op):
        outcome = b.value(
            Quantum.PAULI_MEASURE,
            [step.op.operands[0], *map(b.i64, step.wires)],
            I64,
            **{**step.op.attributes, "word": step.word, "negated": step.is_negated or None},
        )
    replace(step.op, [outcome])


def _hide_last_qubit(b: Builder, op: Operation) -> None:
    state, size = op.results[0], size_of(op.results[0])
    uses = list(state.uses)
    set_type(state, with_shape(state, [2 * size]))
    with b.after(op):
        shown = tabulate(
            b, [size], [], lambda: b.load(state, [(Scalar(b, position(b, 0)) * 2).value])
        )
    for use in uses:
        use.operation.operands[use.index] = shown


@dataclass
class Place:
    """What a pass may know of its steps' surroundings. On a tape there is no `circuit`."""

    qubits: int
    is_start: bool = False
    """Whether all the qubits are in state 0 before the first step."""
    is_end: bool = False
    """Whether nothing depends on the state after the last."""
    is_differentiated: bool = False
    circuit: Circuit | None = None
    block: Block | None = None
    memory: dict[Any, Any] = field(default_factory=dict)
    """For the pass's own use. All the blocks of a circuit share it."""

    def in_program(self, what: str) -> Circuit:
        if self.circuit is None:
            raise CompileError(
                f"{what} cannot work on a tape. It needs qjit and one of its own devices, "
                "and must come after the transforms of tapes"
            )
        return self.circuit

    @property
    def builder(self) -> Builder:
        assert self.circuit is not None and self.block is not None
        return self.circuit.builder(self.block)


def fault(gate: Gate, message: str) -> Exception:
    return error_at(gate.origin, message) if gate.origin else CompileError(message)


def made_from(gate: Gate, parts: Iterable[Gate]) -> list[Gate]:
    """Parts that have the line of the gate which they replace."""
    return [part._replace(origin=gate.origin) for part in parts]


def for_each_gate(steps: Iterable[Step], rewrite: Callable[[Gate], Iterable[Step]]) -> list[Step]:
    return [x for step in steps for x in (rewrite(step) if type(step) is Gate else [step])]


def for_each_run(steps: Iterable[Step], rewrite: Callable[[Any], Iterable[Step]]) -> list[Step]:
    """Rewrites each list of gates that no other step interrupts."""
    runs = groupby(steps, lambda step: type(step) is Gate)
    return [x for are_gates, run in runs for x in (rewrite([*run]) if are_gates else run)]


def reads_state(step: Step) -> bool:
    return type(step) is Other and getattr(step.op, "name", "") in READOUTS
