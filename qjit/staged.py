"""Lets a function that is written for use inside `@qjit` be called from plain Python too."""

from collections.abc import Callable
from typing import Any

import jax

from qjit.decorator import qjit
from qjit_frontend.classical.values import is_numeric
from qjit_frontend.tracing.state import is_capturing


def _is_data(leaf: Any) -> bool:
    """Python's integers often steer Python code, so they stay out of the compiled signature."""
    return is_numeric(leaf) and not isinstance(leaf, int)


def run_staged(stage: Callable[..., Any], name: str, *arguments: Any) -> Any:
    """`stage(*arguments)`, in the program being traced or else as a program of its own."""
    if is_capturing():
        return stage(*arguments)
    leaves, tree = jax.tree.flatten(arguments)

    def program(data: list[Any]) -> Any:
        remaining = iter(data)
        return stage(
            *jax.tree.unflatten(tree, [next(remaining) if _is_data(x) else x for x in leaves])
        )

    program.__name__ = name
    return qjit(program)([*filter(_is_data, leaves)])
