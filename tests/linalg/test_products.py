"""Contractions, on BLAS and in line, against NumPy."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit

SIZES = {"a": 3, "b": 5, "i": 47, "j": 53, "k": 59, "m": 8, "n": 9, "v": 3000, "u": 1}
FORMULAS = """v,v-> ij,j->i ji,j->i i,ij->j i,j->ij vu,u->v ik,kj->ij ki,kj->ij ik,jk->ij ki,jk->ji
    aik,akj->aij iak,kaj->aij aik,kj->aij aij,aj->ai av,av->a va,va->a imn,njm->ij
    mian,nbja->mbij abm,amn->abn vab,vb->va ab,bm->am"""
PRODUCTS = FORMULAS.split()


def operands(formula, dtype):
    rng = np.random.default_rng(len(formula))
    shapes = [[SIZES[c] for c in side] for side in formula.partition("->")[0].split(",")]
    values = [rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in shapes]
    return [(x if np.dtype(dtype).kind == "c" else x.real).astype(dtype) for x in values]


def routines(compiled):
    return set(
        re.findall(r"@qjit_blas_(\w+)\(", qjit.debug.get_compilation_stage(compiled, "llvm"))
    )


def products(pairs):
    return [jnp.einsum(formula, *pair) for formula, pair in zip(PRODUCTS, pairs, strict=True)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_every_layout(dtype):
    pairs = [operands(formula, dtype) for formula in PRODUCTS]
    tolerance = 1e4 * np.finfo(dtype).eps
    for formula, pair, found in zip(PRODUCTS, pairs, qjit.qjit(products)(pairs), strict=True):
        np.testing.assert_allclose(found, np.einsum(formula, *pair), 0, tolerance, err_msg=formula)


def test_derivatives_are_blas_calls_too():
    def loss(pairs):
        return sum(jnp.sin(x / 50).sum() for x in products(pairs))

    pairs = [operands(formula, np.float64) for formula in PRODUCTS]
    compiled = qjit.qjit(qjit.grad(loss))
    expected = jax.tree.leaves(jax.jit(jax.grad(loss))(pairs))
    for found, wanted in zip(jax.tree.leaves(compiled(pairs)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-11)
    assert routines(compiled) == {"ddot", "dgemv", "dgemm"}


def test_products_that_are_shared_among_threads():
    rng = np.random.default_rng(0)
    a, b, stack = (
        rng.normal(size=(701, 450)),
        rng.normal(size=(450, 33)),
        rng.normal(size=(7, 99, 99)),
    )

    def program(a, b, stack):
        return a @ b, b.T @ a.T, a.T @ a, a @ b[:, 0], a[:, 0] @ a, stack @ stack.mT

    for found, expected in zip(qjit.qjit(program)(a, b, stack), program(a, b, stack), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_small_products_and_integers_stay_in_line():
    small, integers = np.arange(16.0).reshape(4, 4), np.arange(2500).reshape(50, 50)
    compiled = qjit.qjit(lambda x, k: (x @ x.T, k @ k))
    found = compiled(small, integers)
    np.testing.assert_array_equal(found[0], small @ small.T)
    np.testing.assert_array_equal(found[1], integers @ integers)
    assert not routines(compiled)
