"""What is known of scalars at compile time: constants, identities and ranges of integers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.module import maker
from qjit_passes.ir.scalar import FLOAT_PREDICATES, INTEGER_PREDICATES
from qjit_passes.ir.types import I1, I64, INDEX, dtype_of, kind_of
from qjit_passes.ops import Arith, Complex, Math

Range = tuple[int, int]
"""The least and the greatest value that a signed integer may have."""


def _same(x: Any) -> Any:
    return x


def _quotient(x: int, y: int) -> int:
    return abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1)


# On Python's integers, signed or not as the op's name says, and on NumPy's floats.
_EVALUATE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((Arith.ADDI, Arith.ADDF, Complex.ADD), operator.add),
    **dict.fromkeys((Arith.SUBI, Arith.SUBF, Complex.SUB), operator.sub),
    **dict.fromkeys((Arith.MULI, Arith.MULF, Complex.MUL), operator.mul),
    **dict.fromkeys((Arith.NEGF, Complex.NEG), operator.neg),
    **dict.fromkeys((Math.ABSI, Math.ABSF), abs),
    **dict.fromkeys((Arith.MINSI, Arith.MINUI), min),
    **dict.fromkeys((Arith.MAXSI, Arith.MAXUI), max),
    **dict.fromkeys((Arith.DIVSI, Arith.DIVUI), _quotient),
    **dict.fromkeys((Arith.REMSI, Arith.REMUI), lambda x, y: x - y * _quotient(x, y)),
    **dict.fromkeys(
        (
            Arith.INDEX_CAST,
            Arith.EXTSI,
            Arith.EXTUI,
            Arith.TRUNCI,
            Arith.EXTF,
            Arith.TRUNCF,
        ),
        _same,
    ),
    **dict.fromkeys((Arith.SITOFP, Arith.UITOFP), _same),
    **{f"math.{n}": getattr(np, n) for n in ("ceil", "floor", "sqrt", "sin", "cos", "exp", "log")},
    Arith.DIVF: operator.truediv,
    Arith.ANDI: operator.and_,
    Arith.ORI: operator.or_,
    Arith.XORI: operator.xor,
    Complex.CREATE: complex,
    Complex.RE: np.real,
    Complex.IM: np.imag,
    Complex.CONJ: np.conj,
}
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}

# The operand that leaves the other unchanged. -0.0 + 0.0 is 0.0, so floats keep their `+ 0.0`.
_RIGHT_IDENTITIES: dict[str, float] = {
    **dict.fromkeys(
        (
            Arith.ADDI,
            Arith.SUBI,
            Arith.ORI,
            Arith.XORI,
            Arith.SHLI,
            Arith.SHRSI,
            Arith.SHRUI,
        ),
        0,
    ),
    **dict.fromkeys((Arith.MULI, Arith.DIVSI, Arith.DIVUI, Arith.MULF, Arith.DIVF), 1),
    Arith.ANDI: -1,
}
_DIVISIONS = (Arith.DIVSI, Arith.DIVUI, Arith.REMSI, Arith.REMUI)
_ABSORBING = {Arith.MULI: 0, Arith.ANDI: 0, Arith.ORI: -1}
_COMMUTATIVE = frozenset((Arith.ADDI, Arith.MULI, Arith.MULF, Arith.ANDI, Arith.ORI, Arith.XORI))


def as_number(known: Any, value: SSAValue, unsigned: bool = False) -> Any:
    """What a number is as a value of that type. An integer wraps round."""
    if kind_of(value) != "int":
        return dtype_of(value).type(known)
    bits = 1 if value.type == I1 else 8 * dtype_of(value).itemsize
    known = int(known) % (1 << bits)
    return known if unsigned or known < 1 << (bits - 1) else known - (1 << bits)


def _number(value: SSAValue) -> Any:
    return None if (known := constant_value(value)) is None else as_number(known, value)


def predicate_of(op: Operation) -> str:
    names = INTEGER_PREDICATES if op.name == Arith.CMPI else FLOAT_PREDICATES
    return names[attribute(op, "predicate")]


def evaluate(op: Operation, given: Sequence[Any]) -> Any:
    """The value of a scalar op whose operands are these numbers, or None if it has no rule here."""
    if op.name == Arith.SELECT:
        return given[1 if given[0] else 2]
    is_comparison = op.name in (Arith.CMPI, Arith.CMPF)
    unsigned = predicate_of(op)[0] == "u" if is_comparison else op.name.endswith(("ui", "uitofp"))
    numbers = [as_number(x, value, unsigned) for x, value in zip(given, op.operands, strict=True)]
    if is_comparison:
        (x, y), relation = numbers, _RELATIONS.get(predicate_of(op)[-2:])
        return bool(relation(x, y)) if relation and x == x and y == y else None
    if op.name not in _EVALUATE or (op.name in _DIVISIONS and not numbers[1]):
        return None
    with np.errstate(all="ignore"):
        result = _EVALUATE[op.name](*numbers)
    return result.item() if isinstance(result, np.generic) else result


def _identity(op: Operation) -> SSAValue | None:
    """An existing value that the op's result is equal to."""
    operands = op.operands
    if op.name == Arith.SELECT:
        known = constant_value(operands[0])
        if known is None:
            return operands[1] if operands[1] is operands[2] else None
        return operands[1 if known else 2]
    if op.name in (Complex.RE, Complex.IM):
        made = maker(operands[0], Complex.CREATE)
        return made.operands[op.name == Complex.IM] if made else None
    if op.name == Arith.INDEX_CAST:
        made = maker(operands[0], op.name)
        if made and operands[0].type in (I64, INDEX) and op.results[0].type in (I64, INDEX):
            return made.operands[0] if made.operands[0].type == op.results[0].type else None
    if op.name in _RIGHT_IDENTITIES:
        for other, fixed in (operands, operands[::-1])[: 1 + (op.name in _COMMUTATIVE)]:
            known = _number(fixed)
            if known == _RIGHT_IDENTITIES[op.name]:
                return other
            if known is not None and known == _ABSORBING.get(op.name):
                return fixed
    return None


def _corners(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    def bounds(x: Range, y: Range) -> Range:
        values = [function(a, b) for a in x for b in y]
        return min(values), max(values)

    return bounds


def _remainder_range(x: Range, y: Range) -> Range | None:
    return (0, min(x[1], y[1] - 1)) if x[0] >= 0 and y[0] > 0 else None


def _quotient_range(x: Range, y: Range) -> Range | None:
    return (x[0] // y[1], x[1] // y[0]) if x[0] >= 0 and y[0] > 0 else None


RANGES: dict[str, Callable[..., Range | None]] = {
    **{
        name: _corners(_EVALUATE[name])
        for name in (Arith.ADDI, Arith.SUBI, Arith.MULI, Arith.MINSI, Arith.MAXSI)
    },
    **dict.fromkeys((Arith.REMSI, Arith.REMUI), _remainder_range),
    **dict.fromkeys((Arith.DIVSI, Arith.DIVUI), _quotient_range),
    **dict.fromkeys((Arith.INDEX_CAST, Arith.EXTSI, Arith.TRUNCI), _same),
    Arith.SELECT: lambda _, x, y: (min(x[0], y[0]), max(x[1], y[1])),
}


def limits_of(value: SSAValue) -> Range:
    half = 1 if value.type == I1 else 1 << (8 * dtype_of(value).itemsize - 1)
    return -half, half - 1


def decide(op: Operation, x: Range, y: Range) -> bool | None:
    """The result of an `arith.cmpi`, if that is the same for all operands in these ranges."""
    predicate = predicate_of(op)
    if predicate[0] == "u" and min(*x, *y) < 0:
        return None
    if predicate in ("eq", "ne") and x[0] <= y[1] and y[0] <= x[1]:
        return None
    outcomes = {_RELATIONS[predicate[-2:]](a, b) for a in x for b in y}
    return outcomes.pop() if len(outcomes) == 1 else None


class Arithmetic:
    """Folds scalar ops, which it must be shown in program order.

    Ranges remove the wrapping and clamping that JAX puts round every index.
    """

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.ranges: dict[SSAValue, Range] = {}

    def range_of(self, value: SSAValue) -> Range:
        if value not in self.ranges:
            known = _number(value)
            self.ranges[value] = limits_of(value) if known is None else (known, known)
        return self.ranges[value]

    def fold(self, op: Operation) -> SSAValue | None:
        """A value that can stand for the result of an op on scalars."""
        (result,) = op.results
        given = [*map(constant_value, op.operands)]
        if all(number is not None for number in given):
            known = evaluate(op, given)
            if known is not None:
                return self.b.constant(known, result.type)
        same = _identity(op)
        if same is not None or kind_of(result) != "int":
            return same
        if op.name == Arith.CMPI:
            return self._compare(op)
        return self._bound(op) if op.name in RANGES else None

    def _compare(self, op: Operation) -> SSAValue | None:
        outcome = decide(op, *map(self.range_of, op.operands))
        return None if outcome is None else self.b.constant(outcome, I1)

    def _bound(self, op: Operation) -> SSAValue | None:
        ranges = [self.range_of(value) for value in op.operands]
        if op.name in (Arith.MINSI, Arith.MAXSI):
            for low, high in ((0, 1), (1, 0)):
                if ranges[low][1] <= ranges[high][0]:
                    return op.operands[low if op.name == Arith.MINSI else high]
        found, limits = RANGES[op.name](*ranges), limits_of(op.results[0])
        if found is not None and limits[0] <= found[0] and found[1] <= limits[1]:
            self.ranges[op.results[0]] = found
        return None
