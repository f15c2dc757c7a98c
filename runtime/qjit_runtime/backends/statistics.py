"""Arithmetic on probabilities and expectation values, for any back end."""

from qjit_runtime.core.context import Context
from qjit_runtime.core.random import qjit_random_binomial
from qjit_runtime.kernel import Ptr, attributes, inline, kernel


@attributes("noinline")
@kernel
def draw_frequencies(ctx: Context, values: Ptr[float], count: int, shots: int) -> None:
    """Replaces probabilities by an estimate from `shots` draws, and keeps their sum."""
    total, last = 0.0, 0
    for i in range(count):
        total, last = total + values[i], i if values[i] > 0 else last
    rest, left = total, shots
    for i in range(count):
        hits = left if i == last else 0
        if i < last and left and values[i] > 0:
            hits = qjit_random_binomial(ctx, left, values[i] / max(rest, values[i]))
        rest, left, values[i] = rest - values[i], left - hits, total * hits / shots


@inline
def draw_mean(ctx: Context, value: float, norm: float, shots: int) -> float:
    """An estimate of a Pauli word's expectation value, in a state with that squared norm."""
    hits = qjit_random_binomial(ctx, shots, min(max((1 + value / norm) / 2, 0.0), 1.0))
    return norm * (2 * hits / shots - 1)


@inline
def walsh_hadamard(values: Ptr[float], count: int) -> None:
    for j in range(count):
        for first in range(0, 1 << count, 2 << j):
            for i in range(first, first + (1 << j)):
                a, b = values[i], values[i + (1 << j)]
                values[i], values[i + (1 << j)] = a + b, a - b


@attributes("noinline")
@kernel
def multiply_jets(size: int, total: Ptr[float], factor: Ptr[float]) -> None:
    for copy in range(size - 1, -1, -1):
        value = 0.0
        for part in range(copy + 1):
            if part & ~copy == 0:
                value += total[part] * factor[copy ^ part]
        total[copy] = value
