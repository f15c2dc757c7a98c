"""Sends large contractions to BLAS.

A dimension that two of `C += A * B` depend on is a row, a column or a term of a matrix product;
the rest are loops round it. An operand in which those do not make a matrix is copied into one.
Derivatives of contractions are contractions, so they need no routine but those that are here.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from qjit_passes.ir.generic import LARGE_CONTRACTION, Generic
from qjit_passes.ir.sizes import atom, guess, largest, smallest
from qjit_passes.ir.types import bytes_of, dtype_of, element_of
from qjit_passes.targets.llvm import access, flow, fortran
from qjit_passes.targets.llvm.emitter import Emitter
from qjit_passes.targets.llvm.kernels import copy_strided, in_parallel
from qjit_passes.targets.llvm.schedule import stride
from qjit_passes.targets.llvm.terms import Term
from qjit_runtime.blas import LETTERS

# In multiplications.
_UNTHREADED = 8192  # no library starts threads for less
_SHARE = 1 << 19  # enough to wake one of our threads for
_HUGE = 1 << 31  # long enough that the library's own threads do well even on a busy machine

_FEWEST_ROWS = 96  # in a share; each packs all of B for itself
_MOST_SHARES = 32


class _Axis(NamedTuple):
    extent: Any
    strides: tuple[Any, ...]
    """In A, B and C."""


class _Matrix(NamedTuple):
    address: Term
    rows: Any
    columns: Any
    down: Any
    across: Any
    """The strides. One is 1, unless the matrix is a single row or column."""

    @property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.address, self.columns, self.rows, self.across, self.down)

    @property
    def is_column_major(self) -> bool:
        return self.down == 1 if self.rows > 1 else self.across != 1

    @property
    def stored(self) -> tuple[str, "_Matrix"]:
        """The column-major matrix in memory, and BLAS's letter for getting this one from it."""
        return ("N", self) if self.is_column_major else ("T", self.transposed)

    @property
    def leading(self) -> Any:
        return largest(self.across, self.rows)


def _multiply(e: Emitter, a: _Matrix, b: _Matrix, c: _Matrix, dtype: np.dtype) -> None:
    """C += A B, by the routine that suits the shapes."""
    if (c.rows == 1 and c.columns > 1) or (c.columns > 1 and not c.is_column_major):
        a, b, c = b.transposed, a.transposed, c.transposed
    m, n, k = c.rows, c.columns, a.columns
    letter, one = LETTERS[dtype.name], e.constant(np.ones(1, dtype))
    (a_mode, a_stored), (b_mode, b_stored) = a.stored, b.stored
    first = a.address, a_stored.leading
    if m == n == 1 and letter == "d":  # libraries disagree on how the other dots return a value
        vectors = a.address, a.across, b.address, b.down
        total = fortran.call(e, "ddot", k, *vectors, result="double")
        access.store(access.load_term(c.address, "double") + total, c.address)
    elif n == 1 and k > 1:
        vectors = b.address, b.down, one, c.address, c.down or 1  # type: ignore[assignment]
        shape = a_stored.rows, a_stored.columns
        fortran.call(e, f"{letter}gemv", a_mode, *shape, one, *first, *vectors)
    else:  # `axpy` and `ger` skip a factor of zero, and so would lose a NaN
        rest = b.address, b_stored.leading, one, c.address, c.leading
        fortran.call(e, f"{letter}gemm", a_mode, b_mode, m, n, k, one, *first, *rest)


def _extent(axes: Sequence[_Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _merged_stride(axes: Sequence[_Axis], operand: int) -> int | None:
    """The stride of axes taken as one, if they can be; 0 if there are none."""
    for outer, inner in pairwise(axes):
        if outer.strides[operand] != inner.strides[operand] * inner.extent:
            return None
    return axes[-1].strides[operand] if axes else 0


def _layout(rows: list[_Axis], columns: list[_Axis], operand: int) -> tuple[int, int] | None:
    """The strides of an operand as a matrix, if BLAS can take it as it is."""
    down, across = _merged_stride(rows, operand), _merged_stride(columns, operand)
    if down is None or across is None or min(down, across) > 1:
        return None
    return down, across


def _group(axes: list[_Axis], absent: int, leader: int) -> list[_Axis]:
    """The axes that only one operand lacks, in the order in which the leader has them."""
    found = [x for x in axes if not x.strides[absent] and x.strides.count(0) == 1]
    return sorted(found, key=lambda axis: -guess(axis.strides[leader]))


def _multiply_on_threads(e: Emitter, matrices: list[_Matrix], dtype: np.dtype) -> None:
    """A small product runs on this thread, a huge one on BLAS's threads, the rest on ours."""
    a, b, c = matrices
    if c.columns > c.rows:
        a, b, c = b.transposed, a.transposed, c.transposed
    work = c.rows * c.columns * a.columns
    cost = work * (16 if 1 in (c.columns, a.columns) else 1)  # a vector product waits for memory
    items = smallest(smallest(cost // _SHARE, c.rows // _FEWEST_ROWS), _MOST_SHARES)
    is_known = type(work) is int
    if is_known and (work < _UNTHREADED or cost >= _HUGE):
        _multiply(e, a, b, c, dtype)
        return
    items = largest(items, 1)
    numbers = [items, -(-c.rows // items), *a[1:], *b[1:], *c[1:]]
    passed = [*dict.fromkeys(n for n in numbers if type(n) is not int)]

    def share(task: Emitter, item: Term, *values: Term) -> None:
        addresses, own = values[:3], dict(zip(passed, map(atom, values[3:]), strict=True))
        items, rows, *rest = (own.get(n, n) for n in numbers)
        a, b, c = (_Matrix(addresses[k], *rest[4 * k : 4 * k + 4]) for k in range(3))

        def multiply(count: Any) -> flow.Values:
            first, third = (
                x._replace(
                    address=access.advance(x.address, item * (rows * x.down * dtype.itemsize)),
                    rows=count,
                )
                for x in (a, c)
            )
            _multiply(task, first, b, third, dtype)
            return ()

        last = c.rows - rows * (items - 1)
        flow.branch(item < items - 1, lambda: multiply(rows), lambda: multiply(last))

    def on_ours() -> flow.Values:
        with fortran.single_threaded(e):
            if items == 1:
                _multiply(e, a, b, c, dtype)
            else:
                values = [a.address, b.address, c.address, *map(e.integer, passed)]
                in_parallel(e, [value.address for value in values], items, False, share)
        return ()

    def directly() -> flow.Values:
        _multiply(e, a, b, c, dtype)
        return ()

    if is_known:
        on_ours()
    else:
        flow.branch((e.integer(work) < _UNTHREADED) | (e.integer(cost) >= _HUGE), directly, on_ours)


class _Contraction:
    def __init__(self, generic: Generic) -> None:
        self.op, self.element = generic.op, element_of(generic.op.operands[0])
        axes = [
            _Axis(extent, tuple(stride(generic, operand, d) for operand in generic.operands))
            for d, extent in enumerate(generic.domain)
            if extent > 1
        ]
        larger = int(bytes_of(self.op.operands[1]) > bytes_of(self.op.operands[0]))
        rows, columns, terms = _group(axes, 1, 2), _group(axes, 0, 2), _group(axes, 2, larger)
        self.sizes = [_extent(group) for group in (rows, columns, terms)]
        self.loops = [axis for axis in axes if axis.strides.count(0) != 1]
        self.sides = [(rows, terms), (terms, columns), (rows, columns)]
        self.layouts = [_layout(*side, operand) for operand, side in enumerate(self.sides)]

    @property
    def suits_blas(self) -> bool:
        """In a thin product nothing is reused, so a copy or a strided walk costs too much."""
        dense = all(
            layout is not None and (1 in layout or not any(layout)) for layout in self.layouts
        )
        return math.prod(self.sizes) >= LARGE_CONTRACTION and (dense or min(self.sizes) >= 4)

    def _matrix(self, e: Emitter, operand: int, address: Term, stack: ExitStack) -> _Matrix:
        """An operand as it lies, or else a copy, which for C is copied back when the stack ends."""
        (rows, columns), layout = self.sides[operand], self.layouts[operand]
        if layout is not None:
            return _Matrix(address, _extent(rows), _extent(columns), *layout)
        extents = tuple(axis.extent for axis in (*rows, *columns))
        strides, dense = [x.strides[operand] for x in (*rows, *columns)], access.row_major(extents)
        packed = stack.enter_context(e.scratch(math.prod(extents) * bytes_of(self.element)))
        inward, outward = [*zip(extents, strides, dense)], [*zip(extents, dense, strides)]  # noqa: B905
        copy_strided(e, self.op, address, packed, self.element, inward)
        if operand == 2:
            stack.callback(copy_strided, e, self.op, packed, address, self.element, outward)
        return _Matrix(packed, _extent(rows), _extent(columns), _extent(columns), 1)

    def _advanced(self, addresses: Sequence[Term], axis: _Axis, index: Term) -> list[Term]:
        steps = [index * (step * bytes_of(self.element)) for step in axis.strides]
        return [*map(access.advance, addresses, steps)]

    def _batch_on_threads(self, e: Emitter, addresses: list[Term], axis: _Axis) -> bool:
        """Gives each thread whole products, if they are independent and need no copies."""
        work = math.prod(self.sizes) * axis.extent
        if type(work) is not int:
            return False
        items = min(work // _SHARE, axis.extent, _MOST_SHARES)
        if items < 2 or work >= _HUGE or not axis.strides[2] or None in self.layouts:
            return False

        def share(task: Emitter, item: Term, *bases: Term) -> None:
            def step(index: Term) -> tuple[Term, flow.Values]:
                places = enumerate(self._advanced(bases, axis, index))
                a, b, c = (self._matrix(task, i, place, ExitStack()) for i, place in places)
                _multiply(task, a, b, c, dtype_of(self.element))
                following = index + items
                return following < axis.extent, [following]

            flow.repeat(task, [item], step)

        with fortran.single_threaded(e):
            in_parallel(e, addresses, items, False, share)
        return True

    def emit(self, e: Emitter, addresses: list[Term], loops: list[_Axis]) -> None:
        def step(index: Term) -> flow.Values:
            e.poll()
            self.emit(e, self._advanced(addresses, loops[0], index), loops[1:])
            return ()

        if not loops:
            with ExitStack() as stack:
                matrices = [self._matrix(e, i, place, stack) for i, place in enumerate(addresses)]
                _multiply_on_threads(e, matrices, dtype_of(self.element))
        elif len(loops) > 1 or not self._batch_on_threads(e, addresses, loops[0]):
            flow.counted(e, loops[0].extent, (), step)


def call_blas(e: Emitter, generic: Generic) -> bool:
    """Emits a contraction, unless its matrices are too small or too thin to be worth it."""
    if generic.work < LARGE_CONTRACTION:
        return False
    contraction = _Contraction(generic)
    if contraction.suits_blas:
        contraction.emit(e, [e[array] for array in generic.op.operands], contraction.loops)
    return contraction.suits_blas
