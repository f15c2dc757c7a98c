"""Cholesky, LU, QR, and reductions by Householder reflectors."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn
from xdsl.ir import SSAValue

from qjit_frontend.linalg.lapack import (
    INFO,
    Indices,
    Result,
    Scratch,
    Update,
    Work,
    call,
    is_complex,
    or_nan,
    real_dtype,
    routine,
    succeeded,
)
from qjit_frontend.lowering import arrays
from qjit_frontend.lowering.conversion import from_index
from qjit_frontend.lowering.engine import Scope, rule
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import shape_of, size_of


@routine("cholesky")
def _cholesky(a: Array) -> list[Array]:
    n = a.shape[-1]
    factor, info = call("potrf", "L", n, Update(a), n, INFO)
    return or_nan(succeeded(info), factor)


@routine("cholesky_update")
def _cholesky_update(r: Array, w: Array) -> list[Array]:
    """Rotates the vector into each row in turn."""

    def rotate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        r, w = state
        x, y = r[:, k, k, None], w[:, k, None]
        length = jnp.hypot(x, y)
        c, s = jnp.where(y == 0, 1, x / length), jnp.where(y == 0, 0, y / length)
        return r.at[:, k].set(c * r[:, k] + s * w), c * w - s * r[:, k]

    return [lax.fori_loop(0, w.shape[-1], rotate, (r, w))[0]]


@routine("symmetric_product")
def _symmetric_product(a: Array, c: Array, *, alpha: float, beta: float) -> list[Array]:
    return [alpha * (a @ a.mT) + beta * c]


@routine("lu")
def _lu(a: Array) -> list[Array]:
    _, m, n = a.shape
    lu, pivots, _ = call("getrf", m, n, Update(a), m, Indices(min(m, n)), INFO)
    return [lu, pivots, lax.linalg.lu_pivots_to_permutation(pivots, m)]


@rule("lu_pivots_to_permutation")
def _permutation(scope: Scope, equation: JaxprEqn, pivots: SSAValue) -> SSAValue:
    aval: Any = equation.outvars[0].aval
    b, count = scope.b, shape_of(pivots)[-1]
    batch, size = aval.shape[:-1], aval.shape[-1]
    order = arrays.from_indices(b, aval.shape, lambda *at: from_index(b, at[-1], aval.dtype).value)

    def swap(number: arrays.Index, order: SSAValue) -> Values:
        *row, i = (arrays.value_of(b, x) for x in arrays.unravel(number, (*batch, count)))
        j = Scalar(b, b.index(b.load(pivots, [*row, i]))).apply("max", 0).apply("min", size - 1)
        first, second = b.load(order, [*row, i]), b.load(order, [*row, j.value])
        return [b.store(first, b.store(second, order, [*row, i]), [*row, j.value])]

    return arrays.repeat(b, size_of(pivots), [order], swap)[0]


@routine("geqrf")
def _reflectors(a: Array) -> list[Array]:
    _, m, n = a.shape
    return call("geqrf", m, n, Update(a), m, Result((min(m, n),), a.dtype), Work(a.dtype), INFO)[:2]


@routine("householder_product")
def _householder_product(a: Array, taus: Array) -> list[Array]:
    _, m, n = a.shape
    return call("orgqr/ungqr", m, n, taus.shape[1], Update(a), m, taus, Work(a.dtype), INFO)[:1]


@routine("ormqr")
def _reflect(a: Array, taus: Array, c: Array, *, left: bool, transpose: bool) -> list[Array]:
    _, m, n = c.shape
    modes = "L" if left else "R", ("C" if is_complex(a) else "T") if transpose else "N"
    # The routine changes `a` for a moment, so it cannot have an argument or a constant.
    matrices = Update(a), a.shape[1], taus, Update(c), m
    return call("ormqr/unmqr", *modes, m, n, taus.shape[1], *matrices, Work(a.dtype), INFO)[1:2]


@routine("qr")
def _qr(a: Array, *, pivoting: bool, full_matrices: bool, **_: Any) -> list[Array]:
    _batch, m, n = a.shape
    k, order = min(m, n), []
    if pivoting:
        outputs = Indices(n), Result((k,), a.dtype)
        work = Work(a.dtype), *[Scratch(n)] * is_complex(a)
        packed, *order, taus, _info = call("geqp3", m, n, Update(a), m, *outputs, *work, INFO)
    else:
        packed, taus = _reflectors(a)
    width = m if full_matrices else k
    square = jnp.pad(packed[:, :, :k], ((0, 0), (0, 0), (0, width - k)))
    return [*_householder_product(square, taus), jnp.triu(packed[:, :width]), *order]


@routine("hessenberg")
def _hessenberg(a: Array) -> list[Array]:
    n = a.shape[-1]
    return call("gehrd", n, 1, n, Update(a), n, Result((n - 1,), a.dtype), Work(a.dtype), INFO)[:2]


@routine("tridiagonal")
def _tridiagonal(a: Array, *, lower: bool) -> list[Array]:
    n, real = a.shape[-1], real_dtype(a)
    outputs = Result((n,), real), Result((n - 1,), real), Result((n - 1,), a.dtype)
    triangle = "L" if lower else "U"
    return call("sytrd/hetrd", triangle, n, Update(a), n, *outputs, Work(a.dtype), INFO)[:4]
