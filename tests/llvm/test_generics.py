"""Generics under every kind of schedule, against NumPy."""

import numpy as np
import pytest

from qjit_passes.ir.generic import Operand, full, generic, position, read_slice, tabulate, whole
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import I64, element_of, shape_of

rng = np.random.default_rng(0)


def random(shape, dtype):
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    if dtype is bool:
        return values.real > -3.5
    return (values if np.dtype(dtype).kind == "c" else values.real * 3).astype(dtype)


def reduce(b, array, axes, name, start):
    domain = shape_of(array)
    kept = tuple(d for d in range(len(domain)) if d not in axes)
    total = full(b, [domain[d] for d in kept] or [1], b.constant(start, element_of(array)))
    output = Operand(total, kept or (None,))
    return generic(b, domain, [whole(array)], [output], lambda x, t: [b.value(name, [t, x])])[0]


REDUCTIONS = [
    (np.float64, "arith.addf", 0, np.sum),
    (np.complex128, "complex.add", 0, np.sum),
    (np.float32, "arith.maximumf", -np.inf, np.max),
    (np.int8, "arith.minsi", 127, np.min),
    (bool, "arith.andi", 1, np.all),
]


def test_reductions(run, any_vectors):
    cases = [
        (random(shape, dtype), axes, *rest)
        for dtype, *rest in REDUCTIONS
        for shape, axes in [((4097,), (0,)), ((9, 11, 67), (0, 2)), ((700, 101), (0,))]
    ]
    cases += [(random((3001, 3), float), (1,), *REDUCTIONS[0][1:])]
    cases += [(random((0, 3), float), (0,), *REDUCTIONS[0][1:])]

    def body(b, *arrays):
        return [reduce(b, x, *case[1:4]) for x, case in zip(arrays, cases, strict=True)]

    for found, (x, axes, *_, oracle) in zip(run(body, *(c[0] for c in cases)), cases, strict=True):
        np.testing.assert_allclose(found, oracle(x, axes), atol=1e-11)


def test_argmax_keeps_the_first_of_equals(run, any_vectors):
    x = rng.integers(0, 5, (130, 70))

    def argmax(b, array, axis):
        def step(value, best, where):
            wins = Scalar(b, value) > best
            return [
                wins.select(value, best).value,
                wins.select(b.i64(position(b, axis)), where).value,
            ]

        starts = [full(b, [x.shape[1 - axis]], b.constant(-1, I64)) for _ in range(2)]
        outputs = [Operand(start, (1 - axis,)) for start in starts]
        best, where = generic(b, x.shape, [whole(array)], outputs, step)
        b.op("memref.dealloc", [best])
        return where

    found = run(lambda b, array: [argmax(b, array, 0), argmax(b, array, 1)], x)
    assert [f.tolist() for f in found] == [x.argmax(0).tolist(), x.argmax(1).tolist()]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128, bool])
def test_transposes_slices_and_gathers(run, dtype):
    x, picks = random((75, 91), dtype), rng.integers(0, 75, 2000)

    def body(b, array, rows):
        return [
            tabulate(b, (91, 75), [Operand(array, (1, 0))], lambda v: v),
            read_slice(b, array, [3, 5], (70, 81)),
            read_slice(b, array, [74, 90], (75, 91), [-1, -1]),
            read_slice(b, array, [0, 1], (75, 45), [1, 2]),
            tabulate(b, (2000,), [whole(rows)], lambda row: b.load(array, [row, 7])),
        ]

    expected = [x.T, x[3:73, 5:86], x[::-1, ::-1], x[:, 1::2], x[picks, 7]]
    for found, wanted in zip(run(body, x, picks), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_accumulating_stores_lose_nothing(run, any_vectors):
    """Overlapping windows may be vectors; indices that may repeat must not."""
    x, picks = random(3001, float), rng.integers(0, 9, 3001)

    def body(b, array, places):
        def add(total, index, value):
            b.store(b.value("arith.addf", [b.load(total, [index]), value]), total, [index])

        def stencil(value):
            here = Scalar(b, position(b, 0))
            for index in (here, here + 1):
                add(sums, index.value, value)
            return []

        sums, bins = (full(b, [n], b.constant(0, element_of(array))) for n in (3002, 9))
        generic(b, x.shape, [whole(array)], [], stencil)
        generic(b, x.shape, [whole(array), whole(places)], [], lambda v, i: add(bins, i, v) or [])
        return sums, bins

    sums, bins = run(body, x, picks)
    np.testing.assert_allclose(sums, np.convolve(x, [1, 1]))
    np.testing.assert_allclose(bins, np.bincount(picks, x))


@pytest.mark.parametrize("shape", [(1_200_013,), (1001, 1277), (3, 400_001)])
def test_large_generics_are_shared_among_threads(run, shape):
    x = random(shape, float)

    def body(b, array):
        def element(value):
            return b.value("math.tanh", [(Scalar(b, value) * 2).value])

        turned = Operand(array, tuple(reversed(range(x.ndim))))
        return [
            tabulate(b, shape[::-1], [turned], element),
            reduce(b, array, (1,), "arith.addf", 0),
            reduce(b, array, (0, 1), "arith.addf", 5),
            reduce(b, array, (0, 1), "arith.minimumf", np.inf),
        ]

    mapped, sums, total, least = run(body, x)
    np.testing.assert_allclose([*total, *least], [5 + x.sum(), x.min()])
    np.testing.assert_allclose(mapped, np.tanh(2 * x.T))
    np.testing.assert_allclose(sums, x.sum(1) if x.ndim > 1 else x, atol=1e-9)


def test_windows_are_written_with_any_strides(run):
    x, window = random((6, 9, 5), float), random((2, 3, 5), float)

    def body(b, array, source):
        steps = [(1, 1, 1), (3, 2, 1)]
        return [b.write_slice(source, b.copy(array), [1, 2, 0], strides) for strides in steps]

    expected = [x.copy(), x.copy()]
    expected[0][1:3, 2:5] = expected[1][1:5:3, 2:7:2] = window
    np.testing.assert_array_equal(run(body, x, window), expected)
