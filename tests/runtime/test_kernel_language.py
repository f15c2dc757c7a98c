"""Kernels compute what the same Python would."""

import ctypes
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from qjit_runtime.kernel import (
    NULL,
    Const,
    Library,
    Ptr,
    Struct,
    Vec,
    embedded,
    export,
    extern,
    i32,
    inline,
    kernel,
    u8,
    variable,
)
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.kernel.functions import Kernel
from qjit_runtime.kernel.unit import CURRENT, KernelError, Unit

INT, FLOAT, POINTER = ctypes.c_int64, ctypes.c_double, ctypes.c_void_p


@export
def collatz(n: int) -> int:
    steps = 0
    while True:
        if n == 1:
            break
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@export
def skipping(start: int, stop: int) -> float:
    total = 0.0
    for i in range(stop, start, -2):
        if i % 3 == 0 or not 2 < i <= 40:
            continue
        for j in range(i):
            if j > 5 and i > 20:
                break
            total += min(i, j, 4) / max(2, abs(j - 3)) + int(i / 7)
    return total


class Pair(NamedTuple):
    re: float
    im: float

    def __mul__(self, other):
        return Pair(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )


@inline
def first_above(items, limit):
    for index, item in enumerate(items):
        if item > limit:
            return index
    return -1


@export
def aggregates(n: int) -> float:
    z, sums = Pair(1.0, 0.0), [0, 0, 0]
    for i in range(n):
        z = z * Pair(0.6, 0.8)
        for power in k.unroll(3):
            sums[power] += math.prod([i] * power)
    return z.re + 2 * z.im + sum(sums) + 1000 * first_above(sums, 20)


class Node(Struct):
    tag: u8
    weight: i32
    next: "Node"
    values: Ptr[float] = embedded(2)

    @inline
    def total(self):
        return self.weight * (self.values[0] + self.values[1]) + self.tag


@export
def linked(count: int) -> float:
    nodes = k.stack(Node, 8)
    head: Node = NULL
    for i in range(count):
        node = nodes[i]
        node.tag, node.weight, node.next = 250 + i, -i, head
        node.values[0], node.values[1] = i, 0.5
        head = node
    total = 0.0
    while head is not None:
        total += head.total()
        head = head.next
    return total + k.sizeof(Node)


@kernel
def scaled(x: Vec, factor: Const[float]) -> Vec:
    return k.fma(x, factor, 1.0)


@export
def swap_neighbours(data: Ptr[float], count: int) -> float:
    total = k.splat(0.0)
    for i in range(0, count, k.lanes()):
        x = k.load_vector(data + i)
        swapped = k.shuffle(x, [lane ^ 1 for lane in range(k.lanes())])
        same = k.permute(x, k.vector(range(k.lanes())) ^ 1)
        k.store_vector(data + i, k.select(swapped > 3, scaled(same, 2.0), scaled(swapped, -1.0)))
        total += k.sqrt(x)
    return k.sum_lanes(total)


@export
def dot(a: Ptr[float], b: Ptr[float], count: int) -> float:
    totals = [k.splat(0.0) for _ in range(4)]
    for start in range(0, count, 4 * k.lanes()):
        for part in k.unroll(4):
            at = start + part * k.lanes()
            totals[part] += k.load_vector(a + at) * k.load_vector(b + at)
    return k.sum_lanes(sum(totals))


@extern
def strlen(text: str) -> int: ...


@kernel
def power(x: int, exponent: Const[int]) -> int:
    if exponent == 0:
        return 1
    return x * power(x, exponent - 1)


calls = variable("calls", int)


@export
def dispatch(which: int, x: int) -> int:
    function: Callable[[int], int] = k.table(k.specialise(power, exponent=e) for e in range(4))[
        which
    ]
    k.compare_and_swap(calls, 2, 100)
    return function(x) + strlen('a"\\é') + 1000 * k.atomic_add(calls, 1)


@export
def bits(x: int) -> int:
    counts = k.popcount(x) + 100 * k.trailing_zeros(x) + 10_000 * k.leading_zeros(x)
    return counts + 1_000_000 * k.shift_right(k.rotate_left(k.reinterpret(-1.0), 0), 60)


@pytest.fixture(scope="module")
def library():
    return Library(__name__)


def test_loops_and_branches(library):
    for n in (1, 6, 27):
        assert library.function("collatz", INT, INT)(n) == collatz.function(n)
    for bounds in [(0, 0), (0, 45), (7, 30)]:
        native = library.function("skipping", FLOAT, INT, INT)(*bounds)
        assert native == pytest.approx(skipping.function(*bounds))


def test_lists_and_named_tuples_pass_through_loops(library):
    z = (0.6 + 0.8j) ** 6
    expected = z.real + 2 * z.imag + 6 + 15 + 55 + 2000
    assert library.function("aggregates", FLOAT, INT)(6) == pytest.approx(expected)


def test_structs_have_the_layout_and_narrow_fields_of_c(library):
    expected = sum(-i * (i + 0.5) + (250 + i) % 256 for i in range(8)) + 32
    assert library.function("linked", FLOAT, INT)(8) == expected


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_one_source_serves_every_vector_width(lanes):
    data = np.arange(16.0)
    swapped = data.reshape(-1, 2)[:, ::-1].flatten()
    function = Library(__name__, lanes=lanes).function("swap_neighbours", FLOAT, POINTER, INT)
    assert function(data.ctypes.data, 16) == pytest.approx(np.sqrt(np.arange(16)).sum())
    assert np.array_equal(data, np.where(swapped > 3, 2 * swapped + 1, 1 - swapped))


def test_unrolled_sums_in_a_list_of_vectors(library):
    a, b = np.random.default_rng(0).normal(size=(2, 96))
    native = library.function("dot", FLOAT, POINTER, POINTER, INT)
    assert native(a.ctypes.data, b.ctypes.data, 96) == pytest.approx(a @ b)


def test_function_pointers_externs_and_atomics(library):
    function = library.function("dispatch", INT, INT, INT)
    assert [function(which, 3) for which in range(4)] == [6, 1008, 100_014, 101_032]


def test_bit_operations(library):
    assert library.function("bits", INT, INT)(0b101000) == 2 + 300 + 580_000 + 11_000_000


def test_a_warm_start_translates_nothing(library, monkeypatch):
    assert library.addresses
    monkeypatch.delattr(Library, "translate")
    assert Library(__name__).function("collatz", INT, INT)(6) == 8


def changes_type(n: int) -> float:
    total = 0
    for _ in range(n):
        total += 0.5
    return total


def half_assigned(n: int) -> int:
    if n:
        x = 1
    return x


def loses_fraction(x: float) -> int:
    return x


def uses_try(n: int) -> int:
    try:
        return n
    finally:
        pass


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_type, "'total' changes its type"),
        (half_assigned, "'x' is not assigned on every path"),
        (loses_fraction, "expected .*i64"),
        (uses_try, "'try:' is not kernel code"),
    ],
)
def test_what_is_outside_the_language_is_refused(function, message):
    unit = Unit(2, lambda module: True)
    token = CURRENT.set(unit)
    Kernel(function, "exported").address()
    with pytest.raises(KernelError, match=message):
        unit.finish()
    CURRENT.reset(token)
