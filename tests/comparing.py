"""Compares results with a reference."""

import jax
import numpy as np


def assert_same(actual, expected, atol=1e-10, rtol=1e-9):
    """The same structure, shapes and values, with no NaN."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, got), want in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        where = jax.tree_util.keystr(path)
        assert np.shape(got) == np.shape(want), where
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, equal_nan=False, err_msg=where)
