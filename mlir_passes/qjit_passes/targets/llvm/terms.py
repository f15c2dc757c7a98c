"""LLVM values with Python's operators, so that rules read like formulas.

One formula serves scalars and vectors: a term with one lane is broadcast when it meets one with
more. A complex number is a `Pair` of terms, so no instruction works on an aggregate.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qjit_passes.ir.sizes import Size
from qjit_passes.ops import Arith
from qjit_passes.targets.llvm.code import Code

FLOATS = {"float": "f32", "double": "f64"}
BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}


_NODES: dict[str, Any] = {
    Arith.MAXSI: lambda x, y: x.intrinsic("smax", y),
    Arith.MINSI: lambda x, y: x.intrinsic("smin", y),
    Arith.DIVSI: lambda x, y: x.binary("sdiv", y),
    Arith.REMSI: lambda x, y: x.binary("srem", y),
}


def vector_type(type: str, lanes: int) -> str:
    return type if lanes == 1 else f"<{lanes} x {type}>"


def literal(code: Code, type: str, number: Any) -> Term:
    if isinstance(number, Size):  # whose atoms are terms
        return number.evaluate(
            lambda x: x, lambda name, x, y: _NODES[name](literal(code, type, x), y)
        )
    if isinstance(number, Term):
        return number
    if type not in FLOATS:
        return Term(code, type, str(int(number)))
    if type == "float":
        with np.errstate(over="ignore"):
            number = float(np.float32(number))
    return Term(code, type, "0x" + struct.pack(">d", number).hex().upper())


def _integers(type: str, numbers: Iterable[int]) -> str:
    return "<" + ", ".join(f"{type} {number}" for number in numbers) + ">"


class Term:
    """A scalar or a vector. Integers count as signed; `==` keeps its Python meaning.

    A *ramp* is an integer vector whose lanes rise by a known `step`. Its text is its first lane
    alone, and sums of ramps are ramps, which is how loads know that they are contiguous.
    """

    __slots__ = ("code", "lanes", "step", "text", "type")

    def __init__(self, code: Code, type: str, text: str, lanes: int = 1, step: int = 0) -> None:
        self.code, self.type, self.text, self.lanes, self.step = code, type, text, lanes, step

    def __str__(self) -> str:
        """The type and the value, as an operand is written."""
        return f"{vector_type(self.type, self.lanes)} {self.spread(self.lanes)}"

    @property
    def known(self) -> int | None:
        """The value of an integer constant."""
        return int(self.text) if self.lanes == 1 and self.text.lstrip("-").isdigit() else None

    @property
    def first(self) -> Term:
        """The first lane of a ramp, or a scalar itself."""
        return Term(self.code, self.type, self.text)

    @property
    def address(self) -> Term:
        """Of a buffer, without its sizes."""
        return self

    def ramp(self, lanes: int, step: int) -> Term:
        return Term(self.code, self.type, self.text, lanes, step) if step and lanes > 1 else self

    def like(self, other: Any) -> Term:
        return other if isinstance(other, Term) else literal(self.code, self.type, other)

    def spread(self, lanes: int) -> str:
        """The text of this value with that many lanes."""
        if self.lanes == lanes and not self.step:
            return self.text
        vector = vector_type(self.type, lanes)
        if self.text.startswith("%"):
            one = self.code.assign(f"insertelement {vector} poison, {self.first}, i64 0")
            text = self.code.assign(
                f"shufflevector {vector} {one}, {vector} poison, <{lanes} x i32> zeroinitializer"
            )
        else:
            text = f"splat ({self.first})"
        if not self.step:
            return text
        rises = _integers(self.type, (self.step * lane for lane in range(lanes)))
        return self.code.assign(f"add {vector} {text}, {rises}")

    def widen(self, lanes: int) -> Term:
        return Term(self.code, self.type, self.spread(lanes), lanes)

    def _result(self, instruction: str, lanes: int, type: str | None = None) -> Term:
        return Term(self.code, type or self.type, self.code.assign(instruction), lanes)

    def binary(self, instruction: str, other: Any, type: str | None = None) -> Term:
        other = self.like(other)
        lanes = max(self.lanes, other.lanes)
        operands = f"{vector_type(self.type, lanes)} {self.spread(lanes)}, {other.spread(lanes)}"
        return self._result(f"{instruction} {operands}", lanes, type)

    def cast(self, instruction: str, type: str) -> Term:
        if type == self.type:
            return self
        target = vector_type(type, self.lanes)
        return self._result(f"{instruction} {self} to {target}", self.lanes, type)

    def intrinsic(self, name: str, *others: Any, flag: str | None = None) -> Term:
        """`llvm.<name>` of operands of one type, followed by an `i1` flag if it takes one."""
        terms = [self, *map(self.like, others)]
        lanes = max(term.lanes for term in terms)
        vector = vector_type(self.type, lanes)
        arguments = [f"{vector} {term.spread(lanes)}" for term in terms]
        if flag is not None:
            arguments.append(f"i1 {flag}")
        return self._result(f"call {vector} @llvm.{name}({', '.join(arguments)})", lanes)

    def select(self, then: Any, otherwise: Any) -> Any:
        """`then if self else otherwise`, for terms or pairs; one may be a Python number."""
        if isinstance(then, Pair | Sized):
            return regroup(map(self.select, parts(then), parts(otherwise)), [then])[0]
        typed = then if isinstance(then, Term) else otherwise
        choices = typed.like(then), typed.like(otherwise)
        lanes = max(self.lanes, choices[0].lanes, choices[1].lanes)
        first, second = (choice.widen(lanes) for choice in choices)
        return typed._result(f"select {self}, {first}, {second}", lanes)

    def shuffle(self, other: Term, picks: Sequence[int]) -> Term:
        """Chosen lanes of two vectors of one size, numbered through both."""
        mask = f"<{len(picks)} x i32> {_integers('i32', picks)}"
        return self._result(f"shufflevector {self}, {other}, {mask}", len(picks))

    def _linear(self, instruction: str, other: Term, step: int) -> Term:
        if (self.lanes > 1 and not self.step) or (other.lanes > 1 and not other.step):
            return self.binary(instruction, other)
        return self.first.binary(instruction, other.first).ramp(max(self.lanes, other.lanes), step)

    def __add__(self, other: Any) -> Term:
        other = self.like(other)
        if self.type in FLOATS:
            return self.binary("fadd contract", other)
        if self.known == 0 or other.known == 0:
            return other if self.known == 0 else self
        return self._linear("add", other, self.step + other.step)

    def __sub__(self, other: Any) -> Term:
        other = self.like(other)
        if self.type in FLOATS:
            return self.binary("fsub contract", other)
        return self._linear("sub", other, self.step - other.step)

    def __mul__(self, other: Any) -> Term:
        other = self.like(other)
        if self.type in FLOATS:
            return self.binary("fmul contract", other)
        varying, factor = (other, self) if other.known is None else (self, other)
        if factor.known is None:
            return self.binary("mul", other)
        if factor.known == 1:
            return varying
        if varying.known is not None and self.type == "i64":
            return self.like((varying.known * factor.known + 2**63) % 2**64 - 2**63)
        return varying._linear("mul", factor, varying.step * factor.known)

    def __truediv__(self, other: Any) -> Term:
        return self.binary("fdiv", other)

    def __and__(self, other: Any) -> Term:
        return self.binary("and", other)

    def __or__(self, other: Any) -> Term:
        return self.binary("or", other)

    def __xor__(self, other: Any) -> Term:
        return self.binary("xor", other)

    def __lshift__(self, other: Any) -> Term:
        return self.binary("shl", other)

    def __rshift__(self, other: Any) -> Term:
        return self.binary("ashr", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Term:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self._result(f"fneg {self}", self.lanes) if self.type in FLOATS else 0 - self

    def __invert__(self) -> Term:
        return self ^ -1

    def __abs__(self) -> Term:
        if self.type in FLOATS:
            return self.intrinsic("fabs")
        return self.intrinsic("abs", flag="false")

    def compare(self, predicate: str, other: Any) -> Term:
        return self.binary(f"{'f' if self.type in FLOATS else 'i'}cmp {predicate}", other, "i1")

    def _order(self, relation: str, other: Any) -> Term:
        return self.compare(("o" if self.type in FLOATS else "s") + relation, other)

    def equals(self, other: Any) -> Term:
        return self.compare("oeq" if self.type in FLOATS else "eq", other)

    def __lt__(self, other: Any) -> Term:
        return self._order("lt", other)

    def __le__(self, other: Any) -> Term:
        return self._order("le", other)

    def __gt__(self, other: Any) -> Term:
        return self._order("gt", other)

    def __ge__(self, other: Any) -> Term:
        return self._order("ge", other)


class Pair(NamedTuple):
    """A complex number, or a vector of them."""

    re: Term
    im: Term


class Sized(Term):
    """A buffer with dynamic sizes. It serves as its address."""

    __slots__ = ("sizes",)

    def __init__(self, address: Term, sizes: Iterable[Term]) -> None:
        super().__init__(address.code, "ptr", address.text)
        self.sizes = list(sizes)

    @property
    def address(self) -> Term:
        return Term(self.code, "ptr", self.text)


def with_sizes(address: Term, sizes: Sequence[Term]) -> Term:
    return Sized(address, sizes) if sizes else address.address


Value = Term | Pair


def _parts(value: Value) -> Sequence[Term]:
    if isinstance(value, Sized):
        return value.address, *value.sizes
    return value if isinstance(value, Pair) else (value,)


def parts(*values: Value) -> list[Term]:
    """The terms of which values are made."""
    return [term for value in values for term in _parts(value)]


def regroup(terms: Iterable[Term], models: Iterable[Value]) -> list[Value]:
    """The inverse of `parts`."""
    rest = iter(terms)

    def like(model: Value) -> Value:
        if isinstance(model, Sized):
            return Sized(next(rest), [next(rest) for _ in model.sizes])
        return Pair(next(rest), next(rest)) if isinstance(model, Pair) else next(rest)

    return [*map(like, models)]
