"""Fourier transforms of many lines at once: one line in each lane, by Stockham's method."""

import cmath
import math
from typing import Any

from qjit_runtime import core, threads
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import Library, Ptr, Struct, Vec, export, f32, inline, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.kernel.trigonometry import cos_sin

RADICES = (8, 4, 2, 3, 5, 7)
COMPLEX, FROM_REAL, TO_REAL, FIRST_HALF = range(4)
"""The first half of a long transform has its twiddle factors, and is stored transposed."""

_LEAST_FOR_THREADS = 2**13
Pair = tuple[Any, Any]


class _Element(Struct):
    re: Vec
    im: Vec


class _Job(Struct):
    source: Ptr[float]
    result: Ptr[float]
    kind: int
    length: int  # in complex numbers; real lines have twice as many elements
    outer: int
    inner: int
    is_inverse: bool
    is_single: bool  # in memory; the arithmetic is in double precision
    scale: float
    roots: Ptr[float]  # the cosines of the half steps of a turn, and then the sines
    buffers: Ptr[_Element]
    slices: int


def _get(element: _Element) -> Pair:
    return element.re, element.im


def _put(element: _Element, value: Pair) -> None:
    element.re, element.im = value


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _add(a: Pair, b: Pair, sign: int = 1) -> Pair:
    return (a[0] + b[0], a[1] + b[1]) if sign > 0 else (a[0] - b[0], a[1] - b[1])


def _turned(a: Pair, steps: int, order: int) -> Pair:
    if steps == 0 or 4 * steps == order:
        return (a[1], -a[0]) if steps else a
    root = cmath.exp(-2j * math.pi * steps / order)
    return _times(a, (root.real, root.imag))


def _butterfly(values: list[Pair]) -> list[Pair]:
    order, half = len(values), len(values) // 2
    if order % 2 == 0:
        evens, odds = _butterfly(values[::2]), _butterfly(values[1::2])
        odds = [_turned(odd, j, order) for j, odd in enumerate(odds)]
        return [_add(a, b, sign) for sign in (1, -1) for a, b in zip(evens, odds, strict=True)]
    sums, gaps = ([_add(values[j], values[-j], s) for j in range(1, half + 1)] for s in (1, -1))
    found = [tuple(sum((x[part] for x in sums), values[0][part]) for part in (0, 1))] * order
    for t in range(1, half + 1):
        angles = [2 * math.pi * t * (j + 1) / order for j in range(half)]
        even = [
            sum((x[p] * math.cos(a) for x, a in zip(sums, angles, strict=True)), values[0][p])
            for p in (0, 1)
        ]
        odd = [sum(x[p] * math.sin(a) for x, a in zip(gaps, angles, strict=True)) for p in (0, 1)]
        found[t], found[-t] = (
            (even[0] + odd[1], even[1] - odd[0]),
            (even[0] - odd[1], even[1] + odd[0]),
        )
    return found


def _root(job: _Job, half_steps: int) -> Pair:
    return job.roots[half_steps], job.roots[2 * job.length + k.lanes() + half_steps]


@inline
def _pass(job: _Job, old: Ptr[_Element], new: Ptr[_Element], stride: int, radix: int) -> None:
    count = job.length // (stride * radix)
    for p in range(count):
        roots = [_root(job, 2 * p * t * stride) for t in k.unroll(radix)]
        for s in range(stride):
            values = _butterfly([_get(old[s + stride * (p + q * count)]) for q in k.unroll(radix)])
            for t in k.unroll(radix):
                _put(
                    new[s + stride * (radix * p + t)],
                    _times(values[t], roots[t]) if t else values[t],
                )


@inline
def _untangle(job: _Job, line: Ptr[_Element]) -> None:
    """Between the spectrum of a real line and that of its pairs, as complex numbers."""
    for j in range(job.length // 2 + 1):
        a, b = _get(line[j]), _get(line[job.length - j])
        even, (x, y) = (a[0] + b[0], a[1] - b[1]), _root(job, j)
        odd = _times((a[0] - b[0], a[1] + b[1]), (y, x if job.kind == TO_REAL else -x))
        _put(line[j], _add(even, odd))
        _put(line[job.length - j], (even[0] - odd[0], odd[1] - even[1]))


@inline
def _conjugate(line: Ptr[_Element], count: int) -> None:
    for j in range(count):
        line[j].im = -line[j].im


def _gather(start: Any, offsets: list[int]) -> Any:
    return [k.vector([start[at + part] for at in offsets]) for part in (0, 1)]


def _scatter(start: Any, offsets: list[int], value: Pair) -> None:
    for lane, at in enumerate(offsets):
        k.store_vector(start + at, k.shuffle(value[0], [lane, k.lanes() + lane], value[1]))


@inline
def _transform(job: _Job, first: int, line: Ptr[_Element], spare: Ptr[_Element]) -> None:
    """A last group that is not full repeats its last line."""
    length, inner, kind, stride = job.length, job.inner, job.kind, 1
    numbers = [min(first + lane, job.outer * inner - 1) for lane in k.unroll(k.lanes())]
    given, made = length + (kind == TO_REAL), length + (kind == FROM_REAL)
    starts = [2 * (n // inner * given * inner + n % inner) for n in numbers]
    sign = -1.0 if job.is_inverse else 1.0
    early = 1.0 if kind == TO_REAL else sign
    for j in range(given):
        if job.is_single:
            re, im = _gather(k.cast(Ptr[f32], job.source) + 2 * j * inner, starts)
        else:
            re, im = _gather(job.source + 2 * j * inner, starts)
        _put(line[j], (re, im * early))
    if kind == TO_REAL:
        line[0].im = line[length].im = k.splat(0.0)
        _untangle(job, line)
        _conjugate(line, length)
    for radix in RADICES:
        while length // stride % radix == 0:
            _pass(job, line, spare, stride, radix)
            line, spare, stride = spare, line, stride * radix
    if kind == FROM_REAL:
        _put(line[length], _get(line[0]))
        _untangle(job, line)
    turns = k.vector([float(n % inner) for n in numbers]) * (-2 * math.pi / (length * inner))
    for j in range(length if kind == FIRST_HALF else 0):
        _put(line[j], _times(_get(line[j]), cos_sin(turns * j)))
    step, scale = 1 if kind == FIRST_HALF else inner, job.scale / (2 if kind == FROM_REAL else 1)
    ends = [2 * (n // step * made * step + n % step) for n in numbers]
    for j in range(made):
        re, im = line[j].re * scale, line[j].im * (scale * sign)
        if job.is_single:
            _scatter(k.cast(Ptr[f32], job.result) + 2 * j * step, ends, (re, im))
        else:
            _scatter(job.result + 2 * j * step, ends, (re, im))


@kernel
def _run_slice(data: Ptr, number: int) -> None:
    job = k.cast(_Job, data)
    line, groups = (
        job.buffers + 2 * (job.length + 1) * number,
        (job.outer * job.inner - 1) // k.lanes() + 1,
    )
    for group in range(groups * number // job.slices, groups * (number + 1) // job.slices):
        _transform(job, group * k.lanes(), line, line + job.length + 1)


@export
def qjit_fourier(
    ctx: Context,
    source: Ptr[float],
    kind: int,
    outer: int,
    length: int,
    inner: int,
    is_inverse: int,
    is_single: int,
    scale: float,
    result: Ptr[float],
) -> None:
    """Along the middle axis of a complex array. `length` has no factors but the `RADICES`."""
    job, size = k.stack(_Job)[0], 2 * length + k.lanes()
    job.source, job.result, job.kind, job.scale = source, result, kind, scale
    job.outer, job.length, job.inner, job.is_inverse = outer, length, inner, is_inverse != 0
    job.slices = (
        max(threads.thread_count[0], 1) if outer * length * inner >= _LEAST_FOR_THREADS else 1
    )
    job.is_single, job.roots = is_single != 0, qjit_alloc(ctx, 16 * size)
    job.buffers = qjit_alloc(ctx, 2 * (length + 1) * job.slices * k.sizeof(_Element))
    for j in range(0, 2 * length, k.lanes()):
        cos, sin = cos_sin((k.vector(k.unroll(k.lanes())) + j) * (-math.pi / length))
        k.store_vector(job.roots + j, cos)
        k.store_vector(job.roots + size + j, sin)
    threads.qjit_parallel_for(_run_slice, k.cast(Ptr, job), job.slices)
    for memory in (job.roots, job.buffers):
        qjit_free(ctx, k.cast(Ptr, memory))


LIBRARY = Library(__name__, [core.LIBRARY, threads.LIBRARY])
