"""`abstracted_axes`: the axes of the arguments whose sizes one program leaves open."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from jax.tree_util import PyTreeDef

from qjit_frontend.tracing.dimensions import of_axis

Labels = Mapping[int, Hashable]


def _as_labels(given: Any) -> Labels | None:
    """Those of one array, which may be written as `{0: "n"}` or `("n", None)`."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return given if all(isinstance(axis, int) for axis in given) else None
    is_flat = all(label is None or isinstance(label, str) for label in given)
    return dict(enumerate(given)) if is_flat else None


def _for_leaves(given: Any, tree: PyTreeDef) -> Iterator[Labels]:
    if (labels := _as_labels(given)) is not None:
        yield from [labels] * tree.num_leaves
        return
    children = tree.children()
    if isinstance(given, Mapping):
        parts = [given.get(key) for key in (tree.node_data() or (None, None))[1] or ()]
    else:  # static arguments may have been left out
        parts = list(given)
        children = (
            children if len(parts) == len(children) else [x for x in children if x.num_leaves]
        )
    found = [
        x for part, child in zip(parts, children, strict=False) for x in _for_leaves(part, child)
    ]
    yield from found + [{}] * (tree.num_leaves - len(found))


def generalised(given: Any, tree: PyTreeDef, avals: Sequence[Any]) -> list[Any] | None:
    """The types with dimensions on the labelled axes. None if one label would have two sizes."""
    args, kwargs = tree.children()
    rows = [*_for_leaves(given, args), *[{}] * kwargs.num_leaves]
    sizes: dict[Hashable, int] = {}
    general = []
    for aval, labels in zip(avals, rows, strict=True):
        shape = list(aval.shape)
        for axis, label in labels.items():
            if label is not None and -aval.ndim <= axis < aval.ndim:
                if sizes.setdefault(label, aval.shape[axis]) != aval.shape[axis]:
                    return None
                shape[axis] = of_axis(label)
        general.append(aval.update(shape=tuple(shape)))
    return general if sizes else None
