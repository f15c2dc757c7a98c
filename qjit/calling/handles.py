"""mpi4py's handles among a call's arguments, as run-time values: one program serves them all."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.tree_util import PyTreeDef

from qjit_frontend.mpi.handles import as_pytree, is_handle


def grafted(tree: PyTreeDef, twigs: Iterator[PyTreeDef]) -> PyTreeDef:
    """The structure with another in the place of each leaf."""
    if tree.node_data() is None:
        return next(twigs)
    children = [grafted(child, twigs) for child in tree.children()]
    registry = jax.tree_util.default_registry
    return PyTreeDef.from_node_data_and_children(registry, tree.node_data(), children)


def opened(leaves: list[Any], tree: PyTreeDef) -> tuple[list[Any], PyTreeDef]:
    """The flat arguments, with each handle flattened in its turn."""
    if not any(map(is_handle, leaves)):
        return leaves, tree
    parts = [jax.tree.flatten(as_pytree(leaf) if is_handle(leaf) else leaf) for leaf in leaves]
    structure = grafted(tree, (twig for _, twig in parts))
    return [leaf for inner, _ in parts for leaf in inner], structure
