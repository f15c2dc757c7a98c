"""`jnp.linalg` and `jax.scipy.linalg` on LAPACK, against JAX."""

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sla
import numpy as np
import pennylane as qml
import pytest
from jax import lax
from jax.numpy import linalg as la

import qjit


def normal(*shape, dtype=np.float64):
    rng = np.random.default_rng(shape)
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def assert_same(found, expected, tolerance=1e-9):
    for (path, wanted), got in zip(
        jax.tree.leaves_with_path(expected), jax.tree.leaves(found), strict=True
    ):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), path
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=str(path))


def check(function, *arguments, tolerance=1e-9):
    compiled = qjit.qjit(function)
    assert_same(compiled(*arguments), jax.jit(function)(*arguments), tolerance)
    assert "runtime.callback" not in compiled.mlir


def without_phases(vectors):
    """The projector on each column. Phases vary with the LAPACK, and JAX 0.12.2 has its own."""
    return vectors[..., :, None, :] * vectors[..., None, :, :].conj()


def square(a, b):
    values, *vectors = lax.linalg.eig(a)
    upper, basis = lax.linalg.schur(a)
    positive = a @ a.mT.conj() + jnp.eye(a.shape[-1], dtype=a.dtype)
    return {
        "solve": la.solve(a, b),
        "inv": la.inv(a),
        "slogdet": la.slogdet(a),
        "cholesky": la.cholesky(positive),
        "eigh": [lax.linalg.eigh(a, lower=x, symmetrize_input=False) for x in (True, False)],
        "eig": [values, *map(without_phases, vectors)],
        "eigvals": la.eigvals(a),
        "schur": [abs(upper), without_phases(basis), basis @ upper @ basis.mT.conj()],
        "hessenberg": sla.hessenberg(a, calc_q=True),
        "tridiagonal": lax.linalg.tridiagonal(a, lower=False),
        "bands": lax.linalg.tridiagonal_solve(a[..., 0], a[..., 1] + 3, a[..., 2], b),
    }


def oblong(a):
    return {
        "lu": lax.linalg.lu(a),
        "qr": [la.qr(a), la.qr(a, "complete"), sla.qr(a, pivoting=True)],
        "svd": [la.svd(a), la.svd(a, full_matrices=False), la.svdvals(a)],
        "svd by qr": lax.linalg.svd(a, algorithm=lax.linalg.SvdAlgorithm.QR),
    }


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_square_matrices(dtype):
    tolerance = 1e-9 if dtype is np.float64 else 1e-3
    check(
        square,
        normal(2, 3, 5, 5, dtype=dtype),
        normal(2, 3, 5, 2, dtype=dtype),
        tolerance=tolerance,
    )


@pytest.mark.skipif(jax.__version_info__ >= (0, 12, 2), reason="JAX has its own LAPACK")
@pytest.mark.parametrize("dtype, tolerance", [(np.float64, 1e-9), (np.complex64, 1e-3)])
def test_phases_agree_on_one_lapack(dtype, tolerance):
    a = normal(2, 3, 5, 5, dtype=dtype)
    check(lambda a: (lax.linalg.eig(a), lax.linalg.schur(a)), a, tolerance=tolerance)


@pytest.mark.parametrize(
    "shape, dtype", [((2, 6, 4), np.complex128), ((3, 5), np.float32), ((0, 3), np.float64)]
)
def test_oblong_matrices(shape, dtype):
    check(oblong, normal(*shape, dtype=dtype), tolerance=1e-4 if dtype is np.float32 else 1e-9)


def test_triangular_solves():
    def solves(a, b):
        names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
        return [
            lax.linalg.triangular_solve(
                a, b if flags[0] else b.T, **dict(zip(names, map(bool, flags), strict=True))
            )
            for flags in np.ndindex(2, 2, 2, 2, 2)
        ]

    check(solves, normal(4, 4, dtype=complex), normal(4, 3, dtype=complex))


def test_functions_built_on_the_factorisations():
    def program(a, tall):
        positive = a @ a.T + jnp.eye(len(a))
        packed, taus = la.qr(tall, "raw")
        return {
            "det": la.det(a),
            "expm": sla.expm(a),
            "sqrtm": sla.sqrtm(positive),
            "lstsq": la.lstsq(tall, tall[:, 0] ** 2),
            "pinv": la.pinv(tall),
            "rank": la.matrix_rank(tall),
            "update": lax.linalg.cholesky_update(la.cholesky(positive).T, a[0]),
            "product": lax.linalg.symmetric_product(a, positive, alpha=2.0, beta=0.5),
            "reflect": lax.linalg.ormqr(packed.T, taus, tall, transpose=True),
            "large eigh": la.eigvalsh(tall @ tall.T),
            "1 x 1": [la.inv(a[:1, :1]), la.eigh(a[:1, :1]), sla.hessenberg(a[:1, :1])],
        }

    check(program, normal(4, 4), normal(40, 3))


@pytest.mark.parametrize("size", [3, 30])
def test_singular_and_non_finite_matrices(size):
    """Only the matrix at fault is affected, and the process lives."""
    good = normal(size, size)
    stack = np.stack([good, np.zeros_like(good), good * np.nan, np.where(good > 0, np.inf, good)])

    def program(a):
        found = [
            la.inv(a[:3]),
            la.slogdet(a[:3]),
            la.cholesky(a[:2]),
            la.eigvalsh(a),
            la.eigvals(a),
        ]
        return [*found, la.svdvals(a[:3])]

    check(program, stack)
    assert np.isnan(qjit.qjit(la.svdvals)(stack[3])).all()


def loss(a):
    positive = a @ a.T + jnp.eye(len(a))
    values, vectors = la.eigh(positive)
    u, s, _ = la.svd(a[:, :3], full_matrices=False)
    terms = [la.solve(a, a[0] ** 2), la.slogdet(a)[1], la.cholesky(positive), *la.qr(a)]
    return sum(jnp.sin(x).sum() for x in [*terms, values, vectors**2, u**2, s])


def test_first_derivatives():
    def more(a):
        return loss(a) + sla.expm(a)[0, 1] + jnp.abs(la.eigvals(a)).sum() + la.det(a)

    a = normal(4, 4)
    assert_same(qjit.qjit(qjit.grad(more))(a), jax.jit(jax.grad(more))(a))


def test_second_derivatives():
    def small(a):
        return la.solve(a, a[0] ** 2)[1] * la.eigvalsh(a + a.T)[0]

    a = normal(3, 3)
    assert_same(qjit.qjit(qjit.hessian(small))(a), jax.jit(jax.hessian(small))(a))


def test_in_a_loop_and_in_a_qnode():
    @qml.qnode(qml.device("default.qubit", wires=1))
    def circuit(a):
        qml.RX(la.eigvalsh(a + a.T)[0], 0)
        return qml.expval(qml.Z(0))

    def program(a, expectation):
        return expectation(lax.fori_loop(0, 3, lambda _, x: la.inv(x) + a, a))

    def closed_form(a):
        return jnp.cos(la.eigvalsh(a + a.T)[0])

    a = normal(3, 3)
    found = qjit.qjit(qjit.grad(lambda x: program(x, circuit)))(a)
    assert_same(found, jax.jit(jax.grad(lambda x: program(x, closed_form)))(a))
