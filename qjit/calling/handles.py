"""Arguments that are no arrays. Settings become static, and mpi4py's handles run-time values."""

import operator
from collections.abc import Iterator
from typing import Any

import jax
from jax.tree_util import PyTreeDef

from qjit.calling.statics import Static, is_setting
from qjit_frontend.mpi.handles import as_pytree, is_handle


def grafted(tree: PyTreeDef, twigs: Iterator[PyTreeDef]) -> PyTreeDef:
    """The structure with another in the place of each leaf."""
    if tree.node_data() is None:
        return next(twigs)
    children = [grafted(child, twigs) for child in tree.children()]
    registry = jax.tree_util.default_registry
    return PyTreeDef.from_node_data_and_children(registry, tree.node_data(), children)


def _as_pytree(leaf: Any) -> Any:
    if is_handle(leaf):
        return as_pytree(leaf)
    return Static(leaf, by_identity=True) if is_setting(leaf) else leaf


def opened(leaves: list[Any], tree: PyTreeDef) -> tuple[list[Any], PyTreeDef]:
    """The flat arguments, with each handle and each setting flattened in its turn."""
    nodes = [*map(_as_pytree, leaves)]
    if all(map(operator.is_, nodes, leaves)):
        return leaves, tree
    parts = [*map(jax.tree.flatten, nodes)]
    structure = grafted(tree, (twig for _, twig in parts))
    return [leaf for inner, _ in parts for leaf in inner], structure
