"""Angles that a pass can add and scale, whether or not they are known when compiling."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from xdsl.ir import OpResult, SSAValue

from qjit_passes.ir.attributes import constant_value
from qjit_passes.ops import Arith

ROUNDING = 1e-13
"""How far a constant may be from a special angle, and still count as that."""
_DEEPEST_FORMULA = 3


class Angle:
    """A constant plus multiples of terms, which are known only at run time.

    Arithmetic in which all the terms cancel gives a float.
    """

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[Hashable, float], constant: float = 0.0) -> None:
        self.terms, self.constant = terms, constant

    def __add__(self, other: Any) -> Any:
        return total([self, other])

    __radd__ = __add__

    def __mul__(self, factor: float) -> Any:
        terms = {term: factor * weight for term, weight in self.terms.items()}
        return Angle(terms, factor * self.constant) if factor else 0.0

    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1.0

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, divisor: float) -> Any:
        return self * (1 / divisor)

    def evaluate(self, value_of: Callable[[Any], Any]) -> Any:
        """The sum, in the arithmetic of whatever stands for its terms."""
        result = None
        for term, weight in self.terms.items():
            value = value_of(term)
            if result is None:
                result = value if weight == 1 else value * weight
            elif weight == -1:
                result = result - value
            else:
                result = result + (value if weight == 1 else value * weight)
        return result + self.constant if self.constant else result  # type: ignore[operator]


def total(angles: Iterable[Any]) -> Any:
    constant, terms = 0.0, {}  # type: ignore[var-annotated]
    for each in angles:
        if isinstance(each, Angle):
            constant += each.constant
            for term, weight in each.terms.items():
                terms[term] = terms.get(term, 0.0) + weight
        else:
            constant += each
    terms = {term: weight for term, weight in terms.items() if weight}
    return Angle(terms, constant) if terms else constant


def _product(x: Any, y: Any) -> Any:
    return x * y if float in (type(x), type(y)) else None


_LINEAR: dict[str, Callable[..., Any]] = {
    Arith.ADDF: operator.add,
    Arith.SUBF: operator.sub,
    Arith.NEGF: operator.neg,
    Arith.MULF: _product,
    Arith.DIVF: lambda x, y: x / y if type(y) is float and y else None,
}


def angle_of(parameter: Any, depth: int = _DEEPEST_FORMULA) -> Any:
    """A gate's parameter as a float or an `Angle`. It shows that `x` and `-x` add up to 0."""
    if isinstance(parameter, float | Angle):
        return parameter
    if isinstance(parameter, SSAValue) and (known := constant_value(parameter)) is not None:
        return known
    if depth and type(parameter) is OpResult and (combine := _LINEAR.get(parameter.op.name)):
        found = combine(*(angle_of(x, depth - 1) for x in parameter.op.operands))
        if found is not None:
            return found
    return Angle({parameter: 1.0})


def multiple_of(angle: Any, unit: float) -> int | None:
    """How many units an angle has, if it is a constant and has a whole number of them."""
    if type(angle) is not float or not abs(angle) < 1e3:
        return None
    count = round(angle / unit)
    return count if abs(angle - count * unit) <= ROUNDING else None


def eighths_in(angle: Any) -> int | None:
    """In eighths of a turn."""
    return multiple_of(angle, math.pi / 4)
