"""What we need of JAX's symbolic dimensions beyond their public interface."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.export
from jax.extend.core import Primitive
from jax.interpreters import partial_eval

from qjit_frontend.compat.patching import wrap_in_place

SCOPE = jax.export.SymbolicScope()
"""That of our dimensions. Those of a user's own `jax.export` are left alone."""
Dimension: Any = type(jax.export.symbolic_shape("n", scope=SCOPE)[0])


def replace_methods(methods: Mapping[str, Callable[..., Any]]) -> None:
    """Each stands in for that of our dimensions, and is given it and the calling frame first."""

    def switched(plain: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
        def method(dimension: Any, *others: Any) -> Any:
            if dimension.scope is not SCOPE:
                return plain(dimension, *others)
            return own(plain, sys._getframe(1), dimension, *others)

        return method

    for name, own in methods.items():
        setattr(Dimension, name, switched(getattr(Dimension, name, lambda _: True), own))


def accept_as_sizes(convert: Callable[[Any], Any]) -> None:
    """Whatever JAX is given as a size passes through `convert` first."""
    core: Any = importlib.import_module("jax._src.core")
    plain = core._canonicalize_dimension
    core._canonicalize_dimension = lambda x: x if type(x) is int else plain(convert(x))
    wrap_in_place(core.concrete_dim_or_error, lambda f: lambda x, *a, **k: f(convert(x), *a, **k))


def wrap_slicing(convert: Callable[[slice, Any], slice]) -> None:
    """Each slice among an array's indices passes through `convert`, with the size of its axis."""

    def wrap(parse: Callable[..., Any]) -> Callable[..., Any]:
        return lambda indices, shape: [
            x._replace(index=convert(x.index, shape[x.consumed_axes[0]]))
            if type(x.index) is slice
            else x
            for x in parse(indices, shape)
        ]

    wrap_in_place(importlib.import_module("jax._src.numpy.indexing")._parse_indices, wrap)


def keep_always(primitive: Primitive) -> None:
    """JAX drops an equation without results when it differentiates a loop or a jitted function."""
    partial_eval.dce_rules[primitive] = lambda _, equation: (
        [True] * len(equation.invars),
        equation,
    )
