"""Integers of which only bounds are known, such as the index of a loop that is not followed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.ir import Operation

from qjit_passes.ir.types import I1, is_array, kind_of
from qjit_passes.ops import Arith
from qjit_passes.simplify.arithmetic import RANGES, decide, limits_of

_KEEP_DEGREE = (Arith.ADDI, Arith.SUBI, Arith.INDEX_CAST, Arith.EXTSI, Arith.TRUNCI)


class Span(NamedTuple):
    least: int
    most: int
    degree: float = math.inf
    """As a polynomial in the indices of loops; infinite if it is none."""


def span_of(number: Any) -> Span:
    return number if isinstance(number, Span) else Span(number, number, 0)


def bound(op: Operation, given: Sequence[Any]) -> Any:
    """A number, a `Span` or None for an op's one result, if some operands are spans or None."""
    if op.name == Arith.SELECT and given[0] is not None and not isinstance(given[0], Span):
        return given[1 if given[0] else 2]
    if op.name == Arith.EXTUI and op.operands[0].type == I1:
        return Span(0, 1)
    values = (*op.operands, *op.results)
    if any(is_array(x) or kind_of(x) != "int" for x in values) or op.operands[-1].type == I1:
        return None
    spans = [
        Span(*limits_of(value)) if x is None else span_of(x)
        for x, value in zip(given, values, strict=False)
    ]
    ranges = [span[:2] for span in spans]
    if op.name == Arith.CMPI:
        return decide(op, *ranges)
    for low, high in ((0, 1), (1, 0)) if op.name in (Arith.MINSI, Arith.MAXSI) else ():
        if spans[low].most <= spans[high].least:
            return given[low if op.name == Arith.MINSI else high]
    found, limits = op.name in RANGES and RANGES[op.name](*ranges), limits_of(op.results[0])
    if not found or found[0] < limits[0] or found[1] > limits[1]:
        return None
    degrees = [span.degree for span in spans]
    degree = (
        sum(degrees)
        if op.name == Arith.MULI
        else max(degrees)
        if op.name in _KEEP_DEGREE
        else math.inf
    )
    return found[0] if found[0] == found[1] else Span(*found, degree)
