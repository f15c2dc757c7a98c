"""Each way in which a Fourier transform is made, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from agreement import assert_same
from circuits import uniform


@pytest.mark.parametrize(
    "shape", [(3, 1), (2, 12), (1, 40), (9, 210), (5, 49), (2, 6000), (3, 101), (20, 34)]
)
def test_every_kind_of_transform(shape):
    def transforms(numbers, x, z):
        fft, n = numbers.fft, shape[1]
        return (
            fft.fft(z),
            fft.ifft(z),
            fft.rfft(x),
            fft.irfft(z, n),
            fft.ifft2(z),
            fft.rfft2(x),
            fft.irfft2(z, shape),
        )

    x, z = uniform(0, *shape), uniform(1, *shape) + 1j * uniform(2, *shape)
    assert_same(qjit.qjit(lambda x, z: transforms(jnp, x, z))(x, z), transforms(np, x, z))


def test_second_derivatives():
    def loss(x):
        return jnp.sum(jnp.fft.irfft(jnp.fft.rfft(jnp.outer(x, jnp.arange(20.0))) ** 2) ** 2) / 1e8

    x = uniform(0, 4)
    assert_same(qjit.qjit(qjit.jacobian(qjit.grad(loss)))(x), jax.hessian(loss)(x))
