"""Complex matrices, row after row, by BLAS and LAPACK. Those see each as its transpose."""

import ctypes
from collections.abc import Callable
from typing import Any

from qjit_runtime import blas
from qjit_runtime.backends.arena import Arena
from qjit_runtime.core.failure import NO_SITE, fail
from qjit_runtime.kernel import Ptr, attributes, i32, inline, kernel, variable
from qjit_runtime.kernel import intrinsics as k

Matrix = Ptr[float]
AS_IT_IS, DAGGER = ord("N"), ord("C")

_ROUTINES = ("zgemm", "zgelqf", "zgesvd", "zheevd")
_ADDRESSES: Ptr[Ptr] = variable("qjit_mps_routines", Ptr, len(_ROUTINES) + 1)
_WORK_FOR_A_ROW = 80
_MOST_WORK_BY_HAND = 64


def bind(addresses: dict[str, int]) -> None:
    names = [*(blas.PREFIX + routine for routine in _ROUTINES), blas.THREADS]
    table = (ctypes.c_uint64 * len(names)).from_address(addresses["qjit_mps_routines"])
    table[:] = [blas.provider().bind(name) for name in names]


def _boxed(*numbers: Any) -> list[Any]:
    """Fortran takes an integer or a letter by its address."""
    boxes = k.stack(int, len(numbers))
    for i, number in enumerate(numbers):
        boxes[i] = number
    return [boxes + i for i in range(len(numbers))]


@attributes("noinline")
@kernel
def swap_threads(count: int) -> int:
    """Sets the number of the library's threads, and gives the old one.

    They gain nothing on such sizes, and need a large stack.
    """
    controls = k.cast(Ptr[Ptr], _ADDRESSES[len(_ROUTINES)])
    old = k.cast(Callable[[], i32], controls[0])() if controls[0] else 1
    if old != count:
        k.cast(Callable[[i32], None], controls[1])(count)
    return old


@inline
def _call(routine: str, letters: int, *arguments: Any) -> None:
    signature: Any = Callable[[Ptr] * len(arguments) + [int] * letters, None]
    function, threads = k.cast(signature, _ADDRESSES[_ROUTINES.index(routine)]), swap_threads(1)
    function(*[k.cast(Ptr, argument) for argument in arguments], *[1] * letters)
    if threads > 1:
        swap_threads(threads)


def new_matrix(room: Arena, rows: int, columns: int) -> Matrix:
    return room.take(float, 2 * rows * columns)


@attributes("noinline")
@kernel
def multiply(
    out: Matrix, a: Matrix, of_a: int, b: Matrix, of_b: int, rows: int, inner: int, columns: int
) -> None:
    """Each factor is taken `AS_IT_IS`, or as its `DAGGER`."""
    if rows * inner * columns <= _MOST_WORK_BY_HAND:
        for i in range(rows):
            for j in range(columns):
                re, im = 0.0, 0.0
                for n in range(inner):
                    x = a + 2 * (i * inner + n if of_a == AS_IT_IS else n * rows + i)
                    y = b + 2 * (n * columns + j if of_b == AS_IT_IS else j * inner + n)
                    xi, yi = (
                        x[1] if of_a == AS_IT_IS else -x[1],
                        y[1] if of_b == AS_IT_IS else -y[1],
                    )
                    re, im = re + x[0] * y[0] - xi * yi, im + x[0] * yi + xi * y[0]
                out[2 * (i * columns + j)], out[2 * (i * columns + j) + 1] = re, im
        return
    strides = inner if of_a == AS_IT_IS else rows, columns if of_b == AS_IT_IS else inner
    first, second, m, n, size, of_first, of_second = _boxed(
        of_b, of_a, columns, rows, inner, strides[1], strides[0]
    )
    one = k.table([1.0, 0.0, 0.0])
    _call("zgemm", 2, first, second, m, n, size, one, b, of_first, a, of_second, one + 1, out, m)


def product(room: Arena, a: Matrix, b: Matrix, rows: int, inner: int, columns: int) -> Matrix:
    out = new_matrix(room, rows, columns)
    multiply(out, a, AS_IT_IS, b, AS_IT_IS, rows, inner, columns)
    return out


@attributes("noinline")
@kernel
def triangularise(room: Arena, matrix: Matrix, rows: int, columns: int) -> None:
    """Leaves the R of a tall matrix's QR decomposition in its first rows."""
    m, n, size, info = _boxed(columns, rows, _WORK_FOR_A_ROW * columns, 0)
    scalars, work = new_matrix(room, columns, 1), new_matrix(room, size[0], 1)
    _call("zgelqf", 0, m, n, matrix, m, scalars, work, size, info)
    for row in range(columns):
        k.clear(matrix + 2 * row * columns, 2 * row)


@attributes("noinline")
@kernel
def singular_rows(
    room: Arena, matrix: Matrix, rows: int, columns: int, weights: Ptr[float], is_rough: bool
) -> Matrix:
    """The V^dagger of a matrix, which it destroys, and its squared singular values, largest first.

    If it `is_rough`, it is faster, but those below 1e-16 of the largest are lost in rounding.
    """
    count, width = min(rows, columns), rows + columns
    basis, reals = new_matrix(room, count, columns), room.take(float, 2 * width * (width + 3))
    work = new_matrix(room, width, columns + _WORK_FOR_A_ROW)
    m, n, size, info, none = _boxed(columns, rows, width * (columns + _WORK_FOR_A_ROW), 0, ord("N"))
    if is_rough:
        gram, values = new_matrix(room, columns, columns), room.take(float, columns)
        multiply(gram, matrix, DAGGER, matrix, AS_IT_IS, columns, rows, columns)
        vectors, lower, real_size, whole_size = _boxed(
            ord("V"), ord("L"), 2 * width * (width + 3), 5 * width
        )
        spaces = work, size, reals, real_size, room.take(int, 5 * width), whole_size
        _call("zheevd", 2, vectors, lower, m, gram, m, values, *spaces, info)
        for i in range(count):
            weights[i] = max(values[columns - 1 - i], 0.0)
            k.copy(basis + 2 * i * columns, gram + 2 * (columns - 1 - i) * columns, 2 * columns)
    else:
        (some,) = _boxed(ord("S"))
        _call(
            "zgesvd",
            2,
            some,
            none,
            m,
            n,
            matrix,
            m,
            weights,
            basis,
            m,
            work,
            m,
            work,
            size,
            reals,
            info,
        )
        for i in range(count):
            weights[i] *= weights[i]
    if info[0] & 0xFFFFFFFF:
        fail(
            room.ctx, ValueError, NO_SITE, "a bond of the matrix product state cannot be decomposed"
        )
    return basis
