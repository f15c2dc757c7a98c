"""The choice of library. Each test changes the provider of this process, and changes it back."""

import ctypes
import ctypes.util
import os
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit
from qjit_runtime import blas, symbols

A = np.random.default_rng(0).normal(size=(60, 60))
X = np.linspace(0, 1, 60)


@pytest.fixture
def choose(monkeypatch):
    def forget():
        blas.provider.cache_clear()
        symbols.resolve.cache_clear()

    def choose(name):
        monkeypatch.setenv("QJIT_BLAS", name)
        forget()

    yield choose
    forget()


def loss(x):
    long, a = jnp.tile(x, 40), A * x + 9 * jnp.eye(60)
    pivoted = jax.scipy.linalg.lu_factor(a[::-1])[0]
    return long @ jnp.sin(long) + x @ (a @ A) @ x + pivoted.sum() + jnp.linalg.eigvalsh(a)[0]


def derivatives(api, x):
    return api.jvp(api.grad(loss), (x,), (jnp.cos(x),))


@pytest.fixture(scope="module")
def expected():
    return jax.jit(lambda x: derivatives(jax, x))(X)


def installed(package):
    return pytest.importorskip(f"scipy_{package}") and package


def library(name):
    return ctypes.util.find_library(name) or pytest.skip(f"lib{name} is not installed")


def mkl():
    """MKL_INTERFACE_LAYER=ILP64 makes it the wide one."""
    return "mkl" if "MKLROOT" in os.environ else pytest.skip("MKLROOT is not set")


PROVIDERS = {
    "scipy": (lambda: "scipy", 32),
    "openblas32": (lambda: installed("openblas32"), 32),
    "openblas64": (lambda: installed("openblas64"), 64),
    "system": (lambda: library("lapack"), 32),
    "mkl": (mkl, 64 if os.environ.get("MKL_INTERFACE_LAYER") == "ILP64" else 32),
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_first_and_second_derivatives(provider, choose, expected):
    """After the first, the program comes from the cache: it does not depend on the provider."""
    find, bits = PROVIDERS[provider]
    choose(find())
    found = qjit.qjit(lambda x: derivatives(qjit, x))(X)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
    info = qjit.debug.blas_info()
    assert (info.provider, info.integer_bits) == (find(), bits)
    assert {"dgemv", "dgemm", "dgetrf", "dsyevd"} <= info.symbols.keys()


DOT_AND_GEMV = """
double ddot_(int *n, double *x, int *dx, double *y, int *dy) {
    double sum = ERROR;
    for (int i = 0; i < *n; i++) sum += x[i * *dx] * y[i * *dy];
    return sum;
}
void dgemv_(char *mode, int *m, int *n, double *alpha, double *a, int *lda, double *x, int *dx,
            double *beta, double *y, int *dy) {
    int one = 1;
    for (int i = 0; i < (*mode == 'N' ? *m : *n); i++)
        y[i * *dy] += *mode == 'N' ? ddot_(n, a + i, lda, x, dx)
                                   : ddot_(m, a + i * *lda, &one, x, dx);
}
"""


def build(folder, error):
    compiler = shutil.which("cc") or pytest.skip("there is no C compiler")
    path = str(folder / "libpartial.so")
    command = [compiler, "-shared", "-fPIC", f"-DERROR={error}", "-o", path, "-xc", "-"]
    subprocess.run(command, input=DOT_AND_GEMV, text=True, check=True)
    return path


def test_routine_that_only_the_derivative_needs_is_named(choose, tmp_path):
    def norm(a):
        return jnp.dot(a.ravel(), A.ravel()) + jnp.sum((a @ X) ** 2)

    choose(build(tmp_path, 0))
    np.testing.assert_allclose(qjit.qjit(norm)(A), norm(A))
    assert qjit.debug.blas_info().symbols == {"ddot": "ddot_", "dgemv": "dgemv_"}
    with pytest.raises(qjit.CompileError, match=r"dgemm .*libpartial.so \(tried dgemm_"):
        qjit.qjit(qjit.grad(norm))(A)


def test_unfit_libraries_are_refused(choose, tmp_path):
    for name, message in [
        (build(tmp_path, 1), "ddot of .*libpartial.so gives a wrong result"),
        (library("m"), r"ddot is missing from libm.*\(tried ddot_, scipy_ddot_, "),
        (str(tmp_path / "absent.so"), "absent.so cannot be loaded"),
    ]:
        choose(name)
        with pytest.raises(qjit.CompileError, match=message):
            qjit.qjit(lambda a: a @ a)(A)


def test_a_library_loaded_later_changes_nothing(choose, tmp_path, request):
    choose(installed("openblas32"))
    other = ctypes.CDLL(build(tmp_path, 1), ctypes.RTLD_GLOBAL)
    request.addfinalizer(lambda: ctypes.CDLL(None).dlclose(ctypes.c_void_p(other._handle)))
    np.testing.assert_allclose(qjit.qjit(lambda a: a @ X)(A), A @ X)
    assert qjit.debug.blas_info().symbols == {"dgemv": "scipy_dgemv_"}


def test_a_dimension_beyond_32_bits_is_refused(choose):
    def long_dot(x):
        ramp = jnp.arange(2**31 + 5) * x
        return ramp @ jnp.cos(ramp)

    choose("scipy")
    with pytest.raises(qjit.CompileError, match="too large for the 32-bit integers"):
        qjit.qjit(long_dot)(0.5)
