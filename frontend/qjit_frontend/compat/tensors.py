"""PennyLane's arrays as the results of compiled functions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from autograd.core import VSpace
from autograd.numpy.numpy_boxes import ArrayBox
from pennylane.numpy import tensor


class Result(tensor):
    """One that also serves a program which expects an array of JAX's."""

    __module__ = tensor.__module__  # by which PennyLane knows its own

    @property
    def at(self) -> Any:
        return jnp.asarray(np.asarray(self)).at

    def block_until_ready(self) -> "Result":
        return self

    def __reduce__(self) -> Any:
        return tensor(np.asarray(self), requires_grad=self.requires_grad).__reduce__()


Result.__name__ = tensor.__name__  # as it is printed
ArrayBox.register(Result)
VSpace.register(Result, VSpace.mappings[tensor])

TENSORS = (tensor, Result)


def as_result(value: Any, requires_grad: bool) -> Result:
    """A writable copy."""
    result: Any = np.array(value).view(Result)
    result.requires_grad = requires_grad
    return result
