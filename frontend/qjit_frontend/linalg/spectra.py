"""Eigenvalues, singular values and Schur forms.

Vectors are unique only up to a phase, so each rule calls the routine that JAX calls on the CPU.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qjit_frontend.linalg.lapack import (
    INFO,
    Result,
    Scratch,
    Update,
    Work,
    call,
    finite_only,
    is_complex,
    or_nan,
    real_dtype,
    routine,
    succeeded,
)
from qjit_frontend.tracing.source import refusal

_LARGEST_UNDIVIDED = 25  # up to this size `syevd` lets NaN pass through like any other number


def _require_all(subset: tuple[int, int] | None, count: int) -> None:
    if subset not in (None, (0, count)):
        raise refusal("subset_by_index is not supported on the CPU; slice the whole result")


@routine("eigh")
def _eigh(a: Array, *, lower: bool, subset_by_index: Any, **_: Any) -> list[Array]:
    n, real, finite = a.shape[-1], real_dtype(a), jnp.array(True)
    _require_all(subset_by_index, n)
    if n > _LARGEST_UNDIVIDED:
        a, finite = finite_only(jnp.tril(a) if lower else jnp.triu(a))
    work = Work(a.dtype), *[Work(real)] * is_complex(a), Work(np.int64)
    arguments = "V", "L" if lower else "U", n, Update(a), n, Result((n,), real), *work, INFO
    vectors, values, info = call("syevd/heevd", *arguments, largest=2 * n * (n + 3) + 1)
    return or_nan(finite & succeeded(info), vectors, values)


def _paired(vectors: Array, imaginary: Array) -> Array:
    """For a conjugate pair of eigenvalues, two columns hold the parts of the first's vector."""
    first, second = imaginary[:, None] > 0, imaginary[:, None] < 0
    following, preceding = jnp.roll(vectors, -1, 2), jnp.roll(vectors, 1, 2)
    return lax.complex(
        jnp.where(second, preceding, vectors),
        jnp.where(first, following, jnp.where(second, -vectors, 0)),
    )


@routine("eig")
def _eig(
    a: Array, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool, **_: Any
) -> list[Array]:
    n, wanted = a.shape[-1], (compute_left_eigenvectors, compute_right_eigenvectors)
    a, finite = finite_only(a)
    values = [Result((n,), a.dtype)] * (1 if is_complex(a) else 2)
    left, right = (Result((n, n), a.dtype) if flag else Scratch() for flag in wanted)
    work = Work(a.dtype), *[Scratch(n)] * is_complex(a)
    modes = ("NV"[flag] for flag in wanted)
    _a, *found, info = call(
        "geev", *modes, n, Update(a), n, *values, left, n, right, n, *work, INFO
    )
    if not is_complex(a):
        real, imaginary, *vectors = found
        found = [lax.complex(real, imaginary), *(_paired(v, imaginary) for v in vectors)]
    return or_nan(finite & succeeded(info), *found)


@routine("svd")
def _svd(
    a: Array, *, full_matrices: bool, compute_uv: bool, subset_by_index: Any, algorithm: Any = None
) -> list[Array]:
    _, m, n = a.shape
    k, longer = min(m, n), max(m, n)
    _require_all(subset_by_index, k)
    a, finite = finite_only(a)
    mode = ("A" if full_matrices else "S") if compute_uv else "N"
    columns, rows = (m, n) if full_matrices else (k, k)
    u, vt = (Result(s, a.dtype) if compute_uv else Scratch() for s in ((m, columns), (rows, n)))
    arguments = m, n, Update(a), m, Result((k,), real_dtype(a)), u, m, vt, rows, Work(a.dtype)
    if algorithm == lax.linalg.SvdAlgorithm.QR:
        found = call("gesvd", mode, mode, *arguments, *[Scratch(3 * k)] * is_complex(a), INFO)
    else:
        reals = k * max(5 * k + 7, 2 * (longer + k) + 1) if compute_uv else 7 * k
        scratch = *[Scratch(reals // 2 + 1)] * is_complex(a), Scratch(4 * k)
        largest = 4 * k * (k + 2) + longer if compute_uv else 0
        found = call("gesdd", mode, *arguments, *scratch, INFO, largest=largest)
    return or_nan(finite & succeeded(found[-1]), *found[1:-1])


@routine("schur")
def _schur(a: Array, *, compute_schur_vectors: bool, sort_eig_vals: bool, **_: Any) -> list[Array]:
    if sort_eig_vals:
        raise refusal("Sorting the eigenvalues of a Schur form is not supported, as in JAX")
    n, unused = a.shape[-1], Scratch()
    a, finite = finite_only(a)
    values = [Scratch(n)] * (1 if is_complex(a) else 2)
    vectors = Result((n, n), a.dtype) if compute_schur_vectors else unused
    work = Work(a.dtype), *[Scratch(n)] * is_complex(a), Scratch(n)
    modes = "NV"[compute_schur_vectors], "N"
    *found, info = call(
        "gees", *modes, unused, n, Update(a), n, unused, *values, vectors, n, *work, INFO
    )
    return or_nan(finite & succeeded(info), *found)
