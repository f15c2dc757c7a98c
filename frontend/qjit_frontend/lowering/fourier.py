"""Fourier transforms, as matrix products: they reach BLAS, and need no derivative of their own.

Cooley and Tukey's factorisation splits a length into small factors. A large prime goes through
Bluestein's convolution. The steps are written with JAX and translated like any other code.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from xdsl.ir import SSAValue

from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_passes.ir.builder import Values

_RADIX = 32
"""The largest factor that is split off when there is a choice."""
_DIRECT = 128
"""The largest prime factor that is transformed by its whole matrix."""


def _roots(exponents: np.ndarray, order: int, sign: int, dtype: Any) -> np.ndarray:
    """Powers of a root of unity, exact on the axes."""
    powers = np.exp(sign * 2j * np.pi * (exponents % order) / order)
    return np.where(4 * exponents % order == 0, np.round(powers), powers).astype(dtype)


def _bluestein(x: Any, sign: int) -> Any:
    n = x.shape[-1]
    size = 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n, sign, complex)
    response = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    padded = jnp.pad(x * chirp.astype(x.dtype), [(0, 0), (0, size - n)])
    spectrum = _transform(padded, -1) * (np.fft.fft(response) / size).astype(x.dtype)
    return _transform(spectrum, 1)[:, :n] * chirp.astype(x.dtype)


def _transform(x: Any, sign: int) -> Any:
    """The unscaled transform of each row of a matrix."""
    rows, n = x.shape
    factors = [k for k in range(2, min(n, _DIRECT) + 1) if n % k == 0]
    if not factors:
        return _bluestein(x, sign) if n > 1 else x
    radix = max((k for k in factors if k <= _RADIX), default=factors[0])
    rest, first = n // radix, np.arange(radix)
    matrix = _roots(np.outer(first, first), radix, sign, x.dtype)
    if rest == 1:
        return lax.dot(x, matrix)
    columns = x.reshape(rows, radix, rest).transpose(0, 2, 1)
    twiddled = (columns @ matrix) * _roots(np.outer(np.arange(rest), first), n, sign, x.dtype)
    done = _transform(twiddled.transpose(0, 2, 1).reshape(-1, rest), sign)
    return done.reshape(rows, radix, rest).transpose(0, 2, 1).reshape(rows, n)


def _along(x: Any, axis: int, sign: int) -> Any:
    moved = jnp.moveaxis(x, axis, -1)
    done = _transform(moved.reshape(-1, moved.shape[-1]), sign).reshape(moved.shape)
    return jnp.moveaxis(done / done.shape[-1] if sign > 0 else done, -1, axis)


@rule("fft")
def _fft(scope: Scope, equation: Equation, array: SSAValue) -> Values:
    kind, lengths = equation.params["fft_type"], equation.params["fft_lengths"]
    sign = 1 if kind in (lax.FftType.IFFT, lax.FftType.IRFFT) else -1

    def transform(x: Any) -> Any:
        x = x.astype(np.result_type(x.dtype, np.complex64))
        for axis in range(-len(lengths), -1):
            x = _along(x, axis, sign)
        if kind == lax.FftType.IRFFT:
            mirrored = x[..., 1 : (lengths[-1] + 1) // 2][..., ::-1].conj()
            return _along(jnp.concatenate([x, mirrored], axis=-1), -1, sign).real
        return _along(x, -1, sign)[..., : equation.outvars[0].aval.shape[-1]]

    return scope.inline(transform, [equation.invars[0].aval], [array])
