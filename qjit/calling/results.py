"""Turns a program's results into JAX's arrays.

This is most of the cost of a small call. `jax.device_put` takes 25 times as long as the routine of
jaxlib that it ends in, so that one is called directly, for as long as jaxlib has it in this form.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jaxlib import xla_client

from qjit_frontend.lowering.engine import from_stored, stored_dtype

Wrapper = Callable[[np.ndarray], Any]


@functools.cache
def _placement() -> tuple[Any, list[Any]]:
    device = jax.local_devices(backend="cpu")[0]
    new = getattr(jax.sharding, "make_single_device_sharding", None)
    return (new or jax.sharding.SingleDeviceSharding)(device), [device]


def _directly(aval: ShapedArray) -> Wrapper:
    put, (sharding, devices) = xla_client.batched_device_put, _placement()
    return lambda array: put(aval, sharding, [array], devices, False, enable_x64=True)


@functools.cache
def _has_direct_way() -> bool:
    try:
        return float(_directly(ShapedArray((), np.dtype(float)))(np.array(0.1))) == 0.1
    except (AttributeError, TypeError):
        return False


def _publicly(array: np.ndarray) -> Any:
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        return jax.device_put(array)


def wrapper(aval: Any) -> Wrapper:
    """The function that makes a value of this type from its stored form, which it takes over."""
    if stored_dtype(aval) != aval.dtype:
        return lambda array: from_stored(array, aval)
    if not _has_direct_way():
        return _publicly
    return _directly(ShapedArray(aval.shape, aval.dtype, weak_type=aval.weak_type))
