"""Fourier transforms. The runtime's kernel takes lengths that have only small factors.

Cooley and Tukey's factorisation splits a long line into many short ones, and any other length goes
through Bluestein's convolution. Those steps are written with JAX and translated like other code.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.engine import Equation, Scope, rule, type_of
from qjit_passes.ir.builder import Values
from qjit_passes.ir.types import F64
from qjit_passes.ops import Runtime
from qjit_runtime.fourier import COMPLEX, FIRST_HALF, FROM_REAL, RADICES, TO_REAL

_LONGEST_LINE = 2048  # whose buffers stay in the second-level cache
_FEWEST_LINES = 4  # to fill the lanes
_LONGEST_BY_MATRIX = 16

_lines = Primitive("fourier_lines")
_lines.def_abstract_eval(lambda _, result, **__: result)


@rule("fourier_lines")
def _lower_lines(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    b, params = scope.b, equation.params
    operands = [array, *map(b.i64, params["integers"]), b.constant(params["scale"], F64)]
    return b.op(Runtime.CALL, operands, [type_of(params["result"])], symbol="qjit_fourier").results


def _kernel(x: Any, kind: int, shape: tuple[int, ...], sign: int, scale: float = 1.0) -> Any:
    (outer, length, inner), real = shape, np.finfo(x.dtype).dtype
    made = {
        FIRST_HALF: (outer, inner, length),
        FROM_REAL: (outer, length + 1),
        TO_REAL: (outer, 2 * length),
    }
    result = ShapedArray(
        made.get(kind, shape), real if kind == TO_REAL else np.result_type(real, np.complex64)
    )
    return _lines.bind(
        x,
        integers=(kind, *shape, int(sign > 0), int(real == np.float32)),
        scale=scale,
        result=result,
    )


def _is_smooth(n: int) -> bool:
    return pow(math.prod(RADICES), 64, n) == 0


def _roots(exponents: np.ndarray, order: int, sign: int) -> np.ndarray:
    """Powers of a root of unity, exact on the axes."""
    powers = np.exp(sign * 2j * np.pi * (exponents % order) / order)
    return np.where(4 * exponents % order == 0, np.round(powers), powers)


def _bluestein(x: Any, sign: int, scale: float) -> Any:
    n = x.shape[-1]
    size = min(factor << ((2 * n - 2) // factor).bit_length() for factor in (1, 3, 5))
    chirp = _roots(np.arange(n) ** 2, 2 * n, sign)
    response = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    padded = jnp.pad(x * chirp, [(0, 0), (0, size - n)])
    spectrum = _along(padded, 1, -1, 1.0) * (np.fft.fft(response) / size)
    return _along(spectrum, 1, 1, scale)[:, :n] * chirp


def _along(x: Any, axis: int, sign: int, scale: float) -> Any:
    outer, n, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    fits = n <= _LONGEST_LINE and (outer * inner >= _FEWEST_LINES or n < 64)
    if n > _LONGEST_BY_MATRIX and _is_smooth(n) and fits:
        return _kernel(x, COMPLEX, (outer, n, inner), sign, scale).reshape(x.shape)
    moved = jnp.moveaxis(x, axis, -1)
    rows = moved.reshape(-1, n)
    if n <= _LONGEST_BY_MATRIX:
        done = lax.dot(
            rows, (scale * _roots(np.outer(range(n), range(n)), n, sign)).astype(x.dtype)
        )
    elif _is_smooth(n):
        first = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
        half = _kernel(rows, FIRST_HALF, (len(rows), first, n // first), sign)
        done = _kernel(half, COMPLEX, half.shape, sign, scale)
    else:
        done = _bluestein(rows, sign, scale)
    return jnp.moveaxis(done.reshape(moved.shape), -1, axis)


@rule("fft")
@rules_from_jax
def _fft(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    kind, lengths = equation.params["fft_type"], equation.params["fft_lengths"]
    sign = 1 if kind in (lax.FftType.IFFT, lax.FftType.IRFFT) else -1
    aval: Any = equation.outvars[0].aval
    n, last, lines = lengths[-1], aval.ndim - 1, math.prod(aval.shape[:-1])
    can_halve = (
        4 < n // 2 <= _LONGEST_LINE and n % 2 == 0 and _is_smooth(n) and lines >= _FEWEST_LINES
    )
    halved, scale = (lines, n // 2, 1), 1 / max(math.prod(lengths), 1) if sign > 0 else 1.0

    def other_axes(x: Any) -> Any:
        for axis in range(aval.ndim - len(lengths), last):
            x = _along(x, axis, sign, 1.0)
        return x

    def transform(x: Any) -> Any:
        if kind == lax.FftType.RFFT and can_halve:
            return other_axes(_kernel(x, FROM_REAL, halved, sign).reshape(aval.shape))
        x = other_axes(x.astype(np.result_type(x.dtype, np.complex64)))
        if kind != lax.FftType.IRFFT:
            return _along(x, last, sign, scale)[..., : aval.shape[-1]]
        if can_halve:
            return _kernel(x, TO_REAL, halved, sign, scale).reshape(aval.shape)
        mirrored = x[..., 1 : (n + 1) // 2][..., ::-1].conj()
        return _along(jnp.concatenate([x, mirrored], axis=-1), last, sign, scale).real

    return scope.inline(
        lambda x: (
            transform(x).astype(aval.dtype) if aval.size else jnp.zeros(aval.shape, aval.dtype)
        ),
        [equation.invars[0].aval],
        [array],
    )
