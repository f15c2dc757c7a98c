"""A compiled function in PyTorch: one function of its autograd, whose derivatives are programs too.

Nothing here imports PyTorch before the user has, since no tensor can exist until then.
"""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from qjit.calling import transforms
from qjit.calling.arguments import readable_leaf
from qjit.compilation.executable import Executable
from qjit_frontend.derivatives.primitive import inexact_positions
from qjit_frontend.lowering.engine import from_stored, stored_dtype


def is_tensor(leaf: Any) -> bool:
    return "torch" in sys.modules and isinstance(leaf, sys.modules["torch"].Tensor)


@functools.cache
def _dtype(of_torch: Any) -> np.dtype:
    return jnp.dtype(str(of_torch).removeprefix("torch."))


def _empty_like(tensor: Any) -> np.ndarray:
    return np.empty(tensor.shape, _dtype(tensor.dtype))


def _as_array(leaf: Any) -> Any:
    """It shares the memory of a tensor on the CPU."""
    return leaf.numpy(force=True) if is_tensor(leaf) else readable_leaf(leaf)


def _as_tensor(array: np.ndarray, aval: Any, device: Any) -> Any:
    if stored_dtype(aval) != aval.dtype:  # a random key of JAX's
        return from_stored(array, aval)
    return sys.modules["torch"].from_numpy(array).to(device)


def stand_in(leaf: Any) -> Any:
    """What picks a program. The values of a tensor that `torch.func` is tracing cannot be read."""
    if not is_tensor(leaf):
        return leaf
    is_inexact = leaf.is_floating_point() or leaf.is_complex()
    return _empty_like(leaf) if is_inexact else _as_array(leaf)


def _leaves(ctx: Any) -> list[Any]:
    tensors = iter(ctx.saved_tensors)
    return [next(tensors) if leaf is None else leaf for leaf in ctx.others]


def _types(leaves: Sequence[Any]) -> list[Any]:
    return [_empty_like(x) if is_tensor(x) else x for x in leaves]


def _forward(executable: Executable, *leaves: Any) -> tuple[Any, ...]:
    devices = [leaf.device for leaf in leaves if is_tensor(leaf)]
    device = next((each for each in devices if each.type != "cpu"), devices[0])
    results = transforms.compiled(executable).run_stored([*map(_as_array, leaves)])
    pairs = zip(results, executable.function.out_avals, strict=True)
    return tuple(_as_tensor(array, aval, device) for array, aval in pairs)


def _remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.executable, *leaves = inputs
    ctx.others = [None if is_tensor(leaf) else leaf for leaf in leaves]
    ctx.save_for_backward(*filter(is_tensor, leaves))
    ctx.save_for_forward(*filter(is_tensor, leaves))


def _backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
    """PyTorch's cotangents are the conjugates of JAX's."""
    executable, primals = ctx.executable, _leaves(ctx)
    wrt = tuple(k for k, is_wanted in enumerate(ctx.needs_input_grad[1:]) if is_wanted)
    cotangents = [given[k].conj() for k in inexact_positions(executable.function.out_avals)]
    leaves = [*primals, *cotangents]
    gradients = call(transforms.pullback(executable, wrt, _types(leaves)), leaves)
    found = {k: x.conj().to(primals[k].device) for k, x in zip(wrt, gradients, strict=True)}
    return None, *map(found.get, range(len(primals)))


def _jvp(ctx: Any, _: None, *given: Any) -> tuple[Any, ...]:
    executable, primals = ctx.executable, _leaves(ctx)
    inputs, outputs = executable.function.in_avals, executable.function.out_avals
    wrt = tuple(k for k in inexact_positions(inputs) if given[k] is not None)
    leaves = [*primals, *(given[k] for k in wrt)]
    changes = call(transforms.pushforward(executable, wrt, _types(leaves)), leaves)
    found = dict(zip(inexact_positions(outputs), changes, strict=True))
    return tuple(map(found.get, range(len(outputs))))


def _vmap(info: Any, axes: Sequence[int | None], executable: Executable, *leaves: Any) -> Any:
    results = call(transforms.batched(executable, tuple(axes[1:]), _types(leaves)), leaves)
    return results, (0,) * len(results)


@functools.cache
def _function() -> Any:
    methods = {
        "forward": _forward,
        "setup_context": _remember,
        "backward": _backward,
        "jvp": _jvp,
        "vmap": _vmap,
    }
    bases = (sys.modules["torch"].autograd.Function,)
    return type("Compiled", bases, {name: staticmethod(x) for name, x in methods.items()})  # type: ignore[arg-type]


def call(executable: Executable, leaves: Sequence[Any]) -> Sequence[Any]:
    """The flat results, as tensors, for leaves of which some are tensors."""
    return _function().apply(executable, *leaves)
