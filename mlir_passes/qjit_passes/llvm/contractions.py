"""Sends large contractions to BLAS.

A dimension that two of `C += A * B` depend on is a row, a column or a term of a matrix product;
the rest are loops round it. An operand in which those do not make a matrix is copied into one.
Derivatives of contractions are contractions, so they need no routine but those that are here.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from qjit_passes.ir.generic import LARGE_CONTRACTION, Generic
from qjit_passes.ir.types import bytes_of, dtype_of, element_of
from qjit_passes.llvm import access, flow, fortran
from qjit_passes.llvm.emitter import Emitter
from qjit_passes.llvm.kernels import copy_strided
from qjit_passes.llvm.schedule import stride
from qjit_passes.llvm.terms import Term
from qjit_runtime.blas import LETTERS


class _Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]
    """In A, B and C."""


class _Matrix(NamedTuple):
    address: Term
    rows: int
    columns: int
    down: int
    across: int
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
    def leading(self) -> int:
        return max(self.across, self.rows)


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
    elif n == k == 1:
        fortran.call(e, f"{letter}axpy", m, b.address, a.address, a.down, c.address, c.down)
    elif n == 1:
        vectors = b.address, b.down, one, c.address, c.down or 1  # type: ignore[assignment]
        shape = a_stored.rows, a_stored.columns
        fortran.call(e, f"{letter}gemv", a_mode, *shape, one, *first, *vectors)
    elif k == 1:
        vectors = a.address, a.down, b.address, b.across
        routine = f"{letter}ger{'u' * (dtype.kind == 'c')}"
        fortran.call(e, routine, m, n, one, *vectors, c.address, c.leading)
    else:
        rest = b.address, b_stored.leading, one, c.address, c.leading
        fortran.call(e, f"{letter}gemm", a_mode, b_mode, m, n, k, one, *first, *rest)


def _extent(axes: Sequence[_Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def _merged_stride(axes: Sequence[_Axis], operand: int) -> int | None:
    """The stride of axes taken as one, if they can be; 0 if there are none."""
    for outer, inner in zip(axes, axes[1:], strict=False):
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
    return sorted(found, key=lambda axis: -axis.strides[leader])


def call_blas(e: Emitter, generic: Generic) -> bool:
    """Emits a contraction, unless its matrices are too small or too thin to be worth it."""
    if generic.work < LARGE_CONTRACTION:
        return False
    arrays = [operand.array for operand in generic.operands]
    axes = [
        _Axis(extent, tuple(stride(operand, d) for operand in generic.operands))
        for d, extent in enumerate(generic.domain)
        if extent > 1
    ]
    larger = int(bytes_of(arrays[1]) > bytes_of(arrays[0]))
    rows, columns, terms = _group(axes, 1, 2), _group(axes, 0, 2), _group(axes, 2, larger)
    loops = [axis for axis in axes if axis.strides.count(0) != 1]
    sides = [(rows, terms), (terms, columns), (rows, columns)]
    layouts = [_layout(*side, operand) for operand, side in enumerate(sides)]
    sizes = [_extent(group) for group in (rows, columns, terms)]
    # Without reuse, a copy or a strided walk costs more than BLAS saves.
    strided = any(layout is None or 1 not in (*layout, max(layout) + 1) for layout in layouts)
    if math.prod(sizes) < LARGE_CONTRACTION or (strided and min(sizes) < 4):
        return False
    element = element_of(arrays[0])

    def product(addresses: list[Term]) -> None:
        with ExitStack() as stack:
            matrices = []
            for operand, (first, second) in enumerate(sides):
                address, layout, both = addresses[operand], layouts[operand], [*first, *second]
                if layout is None:
                    packed = stack.enter_context(e.scratch(_extent(both) * bytes_of(element)))
                    extents, steps = [x.extent for x in both], [x.strides[operand] for x in both]
                    dense = access.row_major(tuple(extents))
                    inward = [*zip(extents, steps, dense, strict=True)]
                    copy_strided(e, generic.op, address, packed, element, inward)
                    if operand == 2:
                        back = [*zip(extents, dense, steps, strict=True)]
                        stack.callback(copy_strided, e, generic.op, packed, address, element, back)
                    address, layout = packed, (_extent(second), 1)
                matrices.append(_Matrix(address, _extent(first), _extent(second), *layout))
            _multiply(e, matrices[0], matrices[1], matrices[2], dtype_of(element))

    def nest(depth: int, addresses: list[Term]) -> flow.Values:
        def step(index: Term) -> flow.Values:
            e.poll()
            steps = zip(addresses, loops[depth].strides, strict=True)
            return nest(
                depth + 1, [access.advance(p, index * (s * bytes_of(element))) for p, s in steps]
            )

        if depth == len(loops):
            product(addresses)
            return ()
        return flow.counted(e, loops[depth].extent, (), step)

    nest(0, [e[array] for array in arrays])
    return True
