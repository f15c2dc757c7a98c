"""Takes the `control` and `adjoint` scopes out of a circuit, by changing the gates in them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.circuit.gates import X, build_gate, controlled, read_gate
from qjit_passes.circuit.steps import Circuit
from qjit_passes.ir.attributes import attribute, constant_value, error_at
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.control import (
    CONTROL_FLOW,
    argument_for,
    blocks_of,
    first_slot,
    set_yield,
    widen,
)
from qjit_passes.ir.effects import effects_of
from qjit_passes.ir.module import erase, is_call, maker, nested, replace, terminator
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import size_of
from qjit_passes.ops import Quantum, Runtime, Scf, Tensor
from qjit_runtime.gates import GATES, WIDEST_MASK


def _between(start: Operation, end: Operation) -> list[Operation]:
    ops, op = [], start.next_op
    while op is not end and op is not None:
        ops.append(op)
        op = op.next_op
    return ops


def _copy(b: Builder, block: Block, arguments: Values) -> tuple[list[Operation], Values]:
    """A block's ops once more, and what they yield."""
    names: dict[SSAValue, SSAValue] = dict(zip(block.args, arguments, strict=True))
    ops = [b.clone(op, names) for op in list(block.ops)[:-1]]
    return ops, [names.get(x, x) for x in terminator(block).operands]


def _elements(b: Builder, array: SSAValue) -> list[Any]:
    if (known := constant_value(array)) is not None:
        return known.tolist()
    if made := maker(array, Tensor.FROM_ELEMENTS):
        return [x if (known := constant_value(x)) is None else known for x in made.operands]
    return [b.load(array, [i]) for i in range(size_of(array))]


class _Flattener:
    def __init__(self, circuit: Circuit, b: Builder) -> None:
        self.circuit, self.b = circuit, b

    def quantum(self, ops: Sequence[Operation]) -> list[Operation]:
        return [op for op in nested(ops) if not self.circuit.names.isdisjoint(op.operands)]

    def inline_calls(self, start: Operation, end: Operation) -> None:
        while calls := [*filter(is_call, self.quantum(_between(start, end)))]:
            for call in calls:
                body = self.circuit.functions.callee(call).body.block
                with self.b.before(call):
                    replace(call, _copy(self.b, body, call.operands)[1])

    def control(self, start: Operation, end: Operation) -> None:
        b, (register, *arrays) = self.b, start.operands
        ops = self.quantum(_between(start, end))
        with b.before(start):
            wires, values = (_elements(b, array) for array in arrays)
        for op in ops:
            if op.name != Quantum.GATE:
                raise error_at(op, f"{attribute(op, 'what', op.name)} cannot be given controls")
            gate = controlled(read_gate(op), wires, [value != 0 for value in values])
            if len(gate.controls) > WIDEST_MASK:
                raise error_at(op, f"{gate.name} may have at most {WIDEST_MASK} controls")
            with b.before(op):
                build_gate(b, op.operands[0], gate)
            erase(op)

        def flip(wire: Any) -> Values:
            return build_gate(b, register, X(wire)).results

        for wire, value in zip(wires, values, strict=True):
            for edge in (start, end) if isinstance(value, SSAValue) else ():
                with b.before(edge):
                    b.branch(Scalar(b, value).equals(0).value, partial(flip, wire), tuple)

    def keep_classical(self, ops: Sequence[Operation]) -> None:
        for op in self.quantum(ops):
            erase(op)

    def silenced(self, ops: Sequence[Operation]) -> list[Operation]:
        """Copies, less what would be seen to happen a second time."""
        for op in nested(ops):
            is_seen = self.circuit.functions.is_observable(op) and op.name != Runtime.ASSERT
            if is_seen and self.circuit.names.isdisjoint(op.operands):
                if op.results or not effects_of(op).observable:
                    raise error_at(op, "A loop or branch with side effects cannot be inverted")
                erase(op)
        return [op for op in ops if op.parent is not None]

    def invert(self, ops: Sequence[Operation]) -> None:
        """Leaves the classical part of ops where it is, and builds the inverse of the rest."""
        b = self.b
        for op in reversed([*filter(self.circuit.is_used_by, ops)]):
            b.location = op.location
            if op.name == Quantum.GATE:
                gate = read_gate(op)
                is_inverted = not (gate.adjoint or GATES[gate.name].is_own_inverse)
                build_gate(b, op.operands[0], gate._replace(adjoint=is_inverted))
            elif op.name == Quantum.CHANNEL:  # the noise of a gate, which its inverse has too
                b.clone(op, {})
            elif op.name == Scf.IF:
                for block in blocks_of(self.silenced([b.clone(op, {})])[0]):
                    with b.inside(block, terminator(block)):
                        self.invert(list(block.ops)[:-1])
            elif op.name in CONTROL_FLOW:
                self.invert_loop(op)
            else:
                raise error_at(op, f"{attribute(op, 'what', op.name)} cannot be inverted")
            self.keep_classical([op])

    def invert_loop(self, loop: Operation) -> None:
        """Each turn first computes anew what the turns before it carry, if it needs any of that."""
        b, (body,) = self.b, blocks_of(loop)
        if is_for := loop.name == Scf.FOR:
            start, stop, step = (Scalar(b, x) for x in loop.operands[:3])
            count = ((stop - start + step - 1) / step).value
        else:
            count = widen(loop, b.index(0))
            with b.inside(body, terminator(body)):
                set_yield(body, count, (Scalar(b, argument_for(count)) + 1).value)

        def turn(number: SSAValue, carried: Values) -> tuple[list[Operation], Values]:
            index = [(start + step * number).value] if is_for else []
            ops, results = _copy(b, body, [*index, *carried])
            return self.silenced(ops), results

        def classical_turn(number: SSAValue, *carried: SSAValue) -> Values:
            ops, results = turn(number, carried)
            self.keep_classical(ops)
            return results

        def inverted_turn(k: SSAValue) -> Values:
            number, inits = (Scalar(b, count) - 1 - k).value, loop.operands[first_slot(loop) :]
            self.invert(turn(number, b.loop(number, inits, classical_turn) if inits else ())[0])
            return ()

        b.loop(count, (), inverted_turn)


def flatten_scopes(circuit: Circuit) -> bool:
    """Tells whether there were any. It leaves dead code, and copies of constants, behind."""
    found = False
    for block in circuit.blocks():
        flattener, starts = _Flattener(circuit, circuit.builder(block)), []
        for op in list(circuit.ops_in(block)):
            if op.name in (Quantum.CONTROL, Quantum.ADJOINT):
                starts.append(op)
            elif op.name in (Quantum.END_CONTROL, Quantum.END_ADJOINT):
                flattener.inline_calls(start := starts.pop(), op)
                if op.name == Quantum.END_CONTROL:
                    flattener.control(start, op)
                else:
                    with flattener.b.before(op):
                        flattener.invert(_between(start, op))
                erase(start)
                erase(op)
                found = True
    return found
