"""Type analysis: what untyped memory holds.

A raw pointer, or a buffer of bytes, says nothing of its contents, yet only floating-point contents
have derivatives. Each value gets an element of the lattice

    unknown  <  Integer, Float, Pointer to an element of the lattice

from its type and from how it is used. Two facts that have no join are an error, never a guess.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from qjit_passes.ir.attributes import error_at
from qjit_passes.ir.control import flows
from qjit_passes.ir.effects import aliased_by
from qjit_passes.ir.module import walk
from qjit_passes.ir.types import I8, element_of, is_buffer, is_inexact, is_pointer, kind_of
from qjit_passes.memory.casts import TO_INTEGER
from qjit_passes.ops import Arith, Llvm, Memory, MemRef
from qjit_runtime.errors import DifferentiableCompileError

_UNTYPED = TO_INTEGER | {Llvm.INTTOPTR, Memory.ADDRESS, Memory.AT}
_DEEPEST = 8  # memory that holds its own address would otherwise grow for ever


class Contradiction(Exception):
    pass


class Held(NamedTuple):
    kind: Literal["unknown", "Integer", "Float", "Pointer"] = "unknown"
    pointee: Held | None = None

    def join(self, other: Held, depth: int = 0) -> Held:
        if other.kind == "unknown" or depth == _DEEPEST:
            return self
        if self.kind not in ("unknown", other.kind):
            raise Contradiction(f"{self} and {other}")
        if other.pointee is None:
            return other
        return pointer_to((self.pointee or UNKNOWN).join(other.pointee, depth + 1))

    def __str__(self) -> str:
        return self.kind if self.pointee in (None, UNKNOWN) else f"Pointer to {self.pointee}"


UNKNOWN, INTEGER, FLOAT = Held(), Held("Integer"), Held("Float")


def pointer_to(pointee: Held) -> Held:
    return Held("Pointer", pointee)


def _declared(type: Attribute) -> Held:
    """What a type says by itself. An integer may be an address, and a byte anything."""
    if is_pointer(type):
        return pointer_to(UNKNOWN)
    if not is_buffer(type):
        return FLOAT if is_inexact(type) else UNKNOWN
    element = element_of(type)
    return pointer_to(INTEGER if kind_of(type) == "int" and element != I8 else _declared(element))


def _facts(op: Operation, held: dict[SSAValue, Held]) -> Iterator[tuple[SSAValue, Held]]:
    """What one op implies of its operands and results, given what is known so far."""
    equal = [*flows(op), *aliased_by(op)]
    if op.name in TO_INTEGER or op.name in (Llvm.INTTOPTR, Arith.INDEX_CAST):
        equal.append((op.operands[0], op.results[0]))
    elif op.name.startswith("arith.") and op.name != Arith.SELECT:
        yield from ((v, INTEGER) for v in (*op.operands, *op.results) if kind_of(v) == "int")
    elif op.name in (MemRef.LOAD, MemRef.STORE):
        element, buffer = (*op.results, *op.operands)[:2]
        yield buffer, pointer_to(held[element])
        yield element, held[buffer].pointee or UNKNOWN
    for first, second in equal:
        yield first, held[second]
        yield second, held[first]


def analyse_types(function: FuncOp) -> dict[SSAValue, Held]:
    """What each value holds. Empty for a function in which every type speaks for itself."""
    ops = walk(function.body.block)
    if not any(op.name in _UNTYPED for op in ops):
        return {}
    arguments = [v for op in (function, *ops) for r in op.regions for b in r.blocks for v in b.args]
    held = {v: _declared(v.type) for v in (*arguments, *(r for op in ops for r in op.results))}
    changed = True
    while changed:
        changed = False
        for op in ops:
            for value, fact in _facts(op, held):
                try:
                    joined = held[value].join(fact)
                except Contradiction as both:
                    message = f"Type analysis finds a value of {op.name} to be both {both}"
                    raise error_at(op, message, DifferentiableCompileError) from None
                changed |= joined != held[value]
                held[value] = joined
    return held
