"""Compares pytrees of results with a reference, and makes arguments for them."""

import jax
import numpy as np


def normal(*shape, dtype=float, seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    kind = np.dtype(dtype).kind
    if kind in "iub":
        return np.asarray(np.round(3 * values.real)).astype(int).astype(dtype)
    return np.asarray(values if kind == "c" else values.real).astype(dtype)


def _as_numpy(leaf):
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(leaf) if is_key else leaf)


def assert_same(actual, expected, atol=1e-10, rtol=1e-9):
    """For any reference: the same structure, shapes and values, with no NaN."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, got), want in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        where = jax.tree_util.keystr(path)
        assert np.shape(got) == np.shape(want), where
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, equal_nan=False, err_msg=where)


def assert_agree(actual, expected, ulps=2000):
    """For JAX's results: the same dtypes and NaNs too, and floats equal to within `ulps`."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    faults = []
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, got), wanted in pairs:
        got, wanted = _as_numpy(got), _as_numpy(wanted)
        where = jax.tree_util.keystr(path)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            faults.append(f"{where}: {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}")
            continue
        if wanted.dtype.kind in "fc":
            error = min(ulps * np.finfo(wanted.dtype).eps, 2e-5)
            wrong = ~np.isclose(got, wanted, rtol=error, atol=error, equal_nan=True)
        else:
            wrong = got != wanted
        if wrong.any():
            places = np.flatnonzero(wrong)[:6]
            faults.append(f"{where} at {places}: {got.flat[places]}, not {wanted.flat[places]}")
    assert not faults, "\n".join(faults)


def by_jax(function, *arguments):
    """What `jax.jit` gives. XLA's optimiser would take most of the tests' time."""
    options = {"xla_backend_optimization_level": 0}
    return jax.jit(function, compiler_options=options)(*arguments)
