"""Turns a program's results into JAX's arrays, or NumPy's."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np
from jax.core import ShapedArray

from qjit_frontend.compat.jax import array_maker
from qjit_frontend.lowering.engine import from_stored, stored_dtype
from qjit_frontend.tracing.dimensions import is_dynamic

Wrapper = Callable[[np.ndarray], Any]


def wrapper(aval: Any, returns_numpy: bool = False) -> Wrapper:
    """The function that makes a value of this type from its stored form, which it takes over."""
    if stored_dtype(aval) != aval.dtype:
        return lambda array: from_stored(array, aval)
    if returns_numpy:
        return np.asarray if aval.shape else np.ndarray.item if aval.weak_type else itemgetter(())
    if is_dynamic(aval):
        return lambda array: wrapper(aval.update(shape=array.shape))(array)
    return array_maker(ShapedArray(aval.shape, aval.dtype, weak_type=aval.weak_type))
