"""Linear systems."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.linalg.lapack import INFO, Update, call, or_nan, routine, succeeded
from qjit_frontend.lowering.engine import Scope, rule
from qjit_frontend.tracing.functions import Function
from qjit_passes.ir.builder import Values


@routine("triangular_solve")
def _triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> list[Array]:
    """Solves the transposed system, whose matrices in column-major order are these as they lie."""
    batch, m, n = b.shape
    a = a.conj() if conjugate_a else a
    modes = "LR"[left_side], "LU"[lower], "NT"[transpose_a], "NU"[unit_diagonal]
    one = jnp.ones((batch, 1), a.dtype)
    (x,) = call("trsm", *modes, n, m, one, a.mT, a.shape[-1], Update(b.mT), n)
    return [x.mT]


@routine("tridiagonal_solve", rank=1)
def _tridiagonal_solve(
    lower: Array, diagonal: Array, upper: Array, b: Array, **_: Any
) -> list[Array]:
    n, count = b.shape[1:]
    bands = Update(lower[:, 1:]), Update(diagonal), Update(upper[:, :-1])
    *_bands, x, info = call("gtsv", n, count, *bands, Update(b), n, INFO)
    return or_nan(succeeded(info), x)


@rule("custom_linear_solve")
@rules_from_jax
def _custom_linear_solve(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    """The operands are the constants of four functions, of which `solve` is the third, then b."""
    lengths: Any = equation.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    arguments = [*operands[start : start + lengths.solve], *operands[sum(lengths) :]]
    return scope.run(Function.of(equation.params["jaxprs"].solve), arguments)
