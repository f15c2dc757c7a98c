"""Sizes that are known only at run time, with the arithmetic of those that are known now.

A shape holds an `int` or a `Size` for each axis, so most code need not tell them apart:

- `==` is true only if two sizes are sure to be equal.
- `<` and its kin compare guesses, in which a size is large. They may steer only what is a matter of
  speed. For a value, use `largest` and `smallest`.
- A `Size` is no index, so `range` and NumPy refuse it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import reduce, total_ordering
from operator import add, mul
from typing import Any, NamedTuple

from qjit_passes.ops import Arith
from qjit_runtime.errors import CompileError

_GUESS, _LEAST_GUESS = 1000, 100

Monomial = frozenset[tuple[Hashable, int]]
"""Atoms with their powers."""


class UnknownSizesError(CompileError):
    """A pass needs sizes that are known only at run time."""


class Node(NamedTuple):
    """An atom that is one of the ops in `NODES`, on two sizes."""

    name: str
    first: Any
    second: Any


def _quotient(x: int, y: int) -> int:
    return abs(x) // y * (-1 if x < 0 else 1)


NODES: dict[str, Callable[[int, int], int]] = {
    Arith.MAXSI: max,
    Arith.MINSI: min,
    Arith.DIVSI: _quotient,
    Arith.REMSI: lambda x, y: x - y * _quotient(x, y),
}


@total_ordering
class Size:
    """A polynomial in atoms, which are values of the IR or of the code that is made from it."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __lt__(self, other: Any) -> bool:
        return guess(self) < guess(other)

    def __repr__(self) -> str:
        return "?"

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collected([*self.terms.items(), *_terms(other)])

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collected(
            (frozenset((Counter(dict(x)) + Counter(dict(y))).items()), a * b)
            for x, a in self.terms.items()
            for y, b in _terms(other)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __pow__(self, exponent: int) -> Any:
        return reduce(mul, [self] * exponent, 1)

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mod__(self, other: Any) -> Any:
        return _modulo(self, other)

    def __rmod__(self, other: Any) -> Any:
        return _modulo(other, self)

    def __floordiv__(self, other: Any) -> Any:
        return _floor_quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor_quotient(other, self)

    def evaluate(
        self, value_of: Callable[[Any], Any], apply: Callable[[str, Any, Any], Any]
    ) -> Any:
        """In the arithmetic of what stands for the atoms. `apply` may be given an int or two."""

        def inner(size: Any) -> Any:
            return size.evaluate(value_of, apply) if isinstance(size, Size) else size

        def leaf(x: Any) -> Any:
            return (
                apply(x.name, inner(x.first), inner(x.second)) if type(x) is Node else value_of(x)
            )

        products = [
            reduce(
                mul,
                [leaf(x) for x, power in monomial for _ in range(power)]
                + [a] * (a != 1 or not monomial),
            )
            for monomial, a in self.terms.items()
        ]
        return reduce(add, products)


def atom(value: Hashable) -> Size:
    return Size({frozenset([(value, 1)]): 1})


def _terms(size: int | Size) -> Iterable[tuple[Monomial, int]]:
    return size.terms.items() if isinstance(size, Size) else [(frozenset(), int(size))]


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Any:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = {monomial: factor for monomial, factor in sums.items() if factor}
    return Size(kept) if any(kept) else sum(kept.values())


def node(name: str, first: Any, second: Any) -> Any:
    if isinstance(first, Size) or isinstance(second, Size):
        return (
            first
            if first == second and name in (Arith.MAXSI, Arith.MINSI)
            else atom(Node(name, first, second))
        )
    return NODES[name](first, second)


def largest(first: Any, second: Any) -> Any:
    return node(Arith.MAXSI, first, second)


def smallest(first: Any, second: Any) -> Any:
    return node(Arith.MINSI, first, second)


def _modulo(first: Any, second: Any) -> Any:
    """As Python's. A divisor that is a `Size` counts as at least 1, so this cannot fail."""
    if isinstance(second, int) and second < 0:
        return -_modulo(-first, -second)
    if isinstance(second, int) and all(factor % second == 0 for _, factor in _terms(first)):
        return 0
    divisor = largest(second, 1)
    return node(Arith.REMSI, node(Arith.REMSI, first, divisor) + divisor, divisor)


def _floor_quotient(first: Any, second: Any) -> Any:
    if isinstance(second, int) and second < 0:
        return _floor_quotient(-first, -second)
    if (rest := _modulo(first, second)) == 0:
        return _collected((monomial, factor // second) for monomial, factor in _terms(first))
    return node(Arith.DIVSI, first - rest, largest(second, 1))


def guess(size: Any) -> Any:
    """A number that stands for a size where only speed depends on it."""
    if not isinstance(size, Size):
        return size
    terms = (
        factor * _GUESS ** sum(power for _, power in monomial)
        for monomial, factor in size.terms.items()
    )
    return max(abs(sum(terms)), _LEAST_GUESS)


def is_static(shape: Iterable[Any]) -> bool:
    return Size not in map(type, shape)
