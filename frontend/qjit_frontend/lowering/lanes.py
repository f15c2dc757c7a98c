"""Puts a batch of very small circuits into the lanes of vectors.

The batch's loop is made twice, around one register of the `lanes` back end. The first applies each
circuit's gates, and the second makes its readouts and all that follows from them.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_frontend.lowering.engine import Scope
from qjit_passes.dialects.quantum import REGISTER, SCOPES
from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.builder import Builder, Values
from qjit_passes.ir.control import trip_count
from qjit_passes.ir.effects import effects_of
from qjit_passes.ir.module import Functions, erase, nested, terminator, walk
from qjit_passes.ir.sizes import is_static
from qjit_passes.ir.types import I64, is_inexact
from qjit_passes.ops import Func, Quantum, Runtime, Scf
from qjit_runtime.gates import NAMES

_MOST_QUBITS, _LEAST_COUNT = 7, 16
_MOST_NUMBERS = 2**23  # amplitudes or angles, since those of all the circuits are kept
_GATES = (Quantum.GATE, Quantum.GATES, *SCOPES)
_READOUTS = (Quantum.PAULIS, Quantum.PROBS)
_REFLECTION = "ReflectionAboutMean"


def _is_quantum(op: Operation) -> bool:
    return op.name.startswith("quantum.")


def _reached(functions: Functions, op: Operation) -> list[Operation]:
    """An op, those within it, and those of the functions that any of them calls."""
    ops = nested([op])
    callees = functions.reachable(functions.callee(x) for x in ops if x.get_attr_or_prop("callee"))
    return ops + [inner for function in callees for inner in walk(function.body.block)]


def _is_entered(functions: Functions, op: Operation) -> bool:
    """Whether it calls a function that holds part of the circuit, and has no rules of its own."""
    return (
        op.name == Func.CALL
        and "wrt" not in functions.callee(op).attributes
        and any(map(_is_quantum, _reached(functions, op)))
    )


def _straightened(
    functions: Functions, block: Block, names: dict[SSAValue, SSAValue]
) -> Iterator[Operation]:
    """A block's ops, with those of such functions. It enters what stands for their values."""
    for op in list(block.ops)[:-1]:
        if not _is_entered(functions, op):
            yield op
            continue
        inner = functions.callee(op).body.block
        names.update(zip(inner.args, [names.get(x, x) for x in op.operands], strict=True))
        yield from _straightened(functions, inner, names)
        names.update(
            zip(op.results, [names.get(x, x) for x in terminator(inner).operands], strict=True)
        )


def _is_same_for_all(op: Operation, varies: Callable[[SSAValue], bool]) -> bool:
    """Whether an op that is, or holds, part of the circuit does the same but for its angles."""
    if op.name in (Scf.FOR, Scf.IF):
        return not any(map(varies, op.operands[: 3 if op.name == Scf.FOR else 1]))
    if op.name == Quantum.GATES:
        return NAMES.index(_REFLECTION) not in attribute(op, "headers")[:, 0]
    is_exact = op.name in _READOUTS and constant_value(op.operands[-1]) == 0
    return (
        (is_exact or op.name in _GATES)
        and attribute(op, "gate", "") != _REFLECTION
        and not any(varies(x) for x in op.operands[1:] if not is_inexact(x))
    )


def _count_gates(op: Operation) -> float:
    if op.name in _GATES:
        return len(attribute(op, "headers", [None]))
    inner = sum(
        _count_gates(x) for region in op.regions for block in region.blocks for x in block.ops
    )
    trips = trip_count(op) if inner and op.name == Scf.FOR else 1
    return inner * (math.inf if trips is None else trips)


def register_to_share(scope: Scope, item: FuncOp, count: int, shared: int) -> Operation | None:
    """The `quantum.alloc` of an item that suits the lanes. Its first arguments are `shared`."""
    functions, block = scope.translation.functions, item.body.block
    if not is_static([count]):  # it may be too large for all the states to be kept
        return None
    if count < _LEAST_COUNT or scope.order > 1 or scope.translation.has_user_passes:
        return None
    names: dict[SSAValue, SSAValue] = {}
    varying: set[SSAValue] = set(block.args[shared:])
    alloc, has_read, gates = None, False, 0.0

    def varies(value: SSAValue) -> bool:
        return names.get(value, value) in varying

    for outer in _straightened(functions, block, names):
        reached = _reached(functions, outer)
        if any(effects_of(op).observable and op.name != Runtime.ASSERT for op in reached):
            return None
        if outer.name == Quantum.ALLOC and alloc is None:
            alloc = outer
            continue
        for op in nested([outer]):
            if any(map(_is_quantum, _reached(functions, op))):
                is_placed = op is outer if op.name in _READOUTS else not has_read
                if not (is_placed and _is_same_for_all(op, varies)):
                    return None
            arguments = [x for region in op.regions for inner in region.blocks for x in inner.args]
            varying.update(arguments[op.name == Scf.FOR :])
            if op.regions or op.name in _READOUTS or any(map(varies, op.operands)):
                varying.update(op.results)
        has_read, gates = has_read or outer.name in _READOUTS, gates + _count_gates(outer)
    if not (alloc and has_read) or alloc.operands or "passes" in alloc.attributes:
        return None
    if attribute(alloc, "backend", "statevector") not in ("statevector", "single"):
        return None
    qubits = attribute(alloc, "qubits")
    is_small = qubits <= _MOST_QUBITS and count * max(2**qubits, gates) <= _MOST_NUMBERS
    return alloc if is_small and attribute(alloc, "method") != "finite-diff" else None


def half_of_item(
    scope: Scope, item: FuncOp, register: SSAValue, reads: bool, arguments: Sequence[SSAValue]
) -> Values:
    """Its gates, or if it `reads`, all the rest."""
    b, block = scope.b, item.body.block
    names: dict[SSAValue, SSAValue] = dict(zip(block.args, arguments, strict=True))
    for op in _straightened(scope.translation.functions, block, names):
        if op.name == Quantum.ALLOC:
            names[op.results[0]] = register
        elif op.name in _READOUTS and not reads:
            break
        else:
            for copied in nested([b.clone(op, names)]):
                if reads and copied.name in _GATES:
                    erase(copied)
    b.value(Quantum.NEXT, [register], I64)
    return [names[x] for x in terminator(block).operands] if reads else []


def new_register(b: Builder, alloc: Operation) -> SSAValue:
    return b.value(Quantum.ALLOC, (), REGISTER, qubits=attribute(alloc, "qubits"), backend="lanes")
