"""The leaves of a call's arguments: their types, and the form in which programs read them."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.tree_util import PyTreeDef

from qjit.calling.statics import parameters_of, positional_names
from qjit_frontend.compat.tensors import TENSORS
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import refusal

ABSTRACT = (ShapedArray, jax.ShapeDtypeStruct)

_SCALARS: dict[Any, ShapedArray] = {
    kind: ShapedArray((), np.dtype(kind), weak_type=kind is not bool)
    for kind in (bool, int, float, complex)
}
_INT64 = range(-(2**63), 2**63)


def kind_of(leaf: Any) -> Any:
    """A cheap key that decides a leaf's type. It is None if the leaf must be made `readable`."""
    kind = type(leaf)
    if kind is np.ndarray:
        return leaf.shape, leaf.dtype
    if kind in TENSORS:
        return leaf.shape, leaf.dtype, leaf.requires_grad
    if kind in _SCALARS:
        return None if kind is int and leaf not in _INT64 else kind
    if isinstance(leaf, np.number | np.bool_):
        return (), leaf.dtype
    return leaf.aval if isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer) else None


def readable_leaf(leaf: Any) -> Any:
    if type(leaf) is int and leaf not in _INT64:
        raise OverflowError("an integer that does not fit into 64 bits")
    if type(leaf) in _SCALARS or isinstance(leaf, (jax.Array, Tracer, *ABSTRACT)):
        return leaf
    if isinstance(leaf, np.ma.MaskedArray):
        raise TypeError("a masked array, whose mask would be lost")
    if hasattr(leaf, "__jax_array__"):
        return leaf.__jax_array__()
    if not isinstance(leaf, np.ndarray | np.generic):
        for kind in _SCALARS:
            if isinstance(leaf, kind):  # a subclass, such as an IntEnum
                return readable_leaf(kind(leaf))
        raise TypeError(f"a {type(leaf).__name__}, which is not an array or a number")
    array = np.asarray(leaf)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    too_wide = array.dtype.itemsize > (16 if array.dtype.kind == "c" else 8)
    if too_wide or not (array.dtype == bool or _is_number(array.dtype)):
        raise TypeError(f"an array of {array.dtype}, which JAX cannot compute with")
    return array


@functools.cache
def _is_number(dtype: np.dtype) -> bool:
    return dtype.kind not in "mM" and jnp.issubdtype(dtype, jnp.number)


def readable(function: Callable[..., Any], tree: PyTreeDef, leaves: Sequence[Any]) -> list[Any]:
    """The leaves as Python numbers and plain arrays. What cannot be one is refused by name."""
    found = []
    for index, leaf in enumerate(leaves):
        try:
            found.append(readable_leaf(leaf))
        except (TypeError, OverflowError) as reason:
            message = f"The argument {leaf_names(function, tree)[index]} of '{name_of(function)}'"
            way_out = "if it is a setting, list it in static_argnums or static_argnames"
            raise refusal(f"{message} is {reason}; {way_out}", type(reason)) from None
    return found


def aval_of(leaf: Any) -> ShapedArray:
    """The type of a readable leaf, with 64-bit numbers whatever JAX's own setting is."""
    if type(leaf) in _SCALARS:
        return _SCALARS[type(leaf)]
    typed = jax.typeof(leaf) if isinstance(leaf, jax.Array | Tracer) else leaf
    return ShapedArray(typed.shape, typed.dtype, weak_type=getattr(typed, "weak_type", False))


def _arguments(function: Callable[..., Any], tree: PyTreeDef) -> Iterator[tuple[str, PyTreeDef]]:
    """The label and the structure of each argument of a call."""
    args, kwargs = tree.children()
    names = dict(enumerate(positional_names(function)))
    for position, child in enumerate(args.children()):
        name = f"'{names[position]}{{}}' " if position in names else "{} "
        yield f"{name}at position {position}", child
    keywords = (kwargs.node_data() or (dict, ()))[1]
    for keyword, child in zip(keywords, kwargs.children(), strict=True):
        yield f"'{keyword}{{}}'", child


def leaf_names(function: Callable[..., Any], tree: PyTreeDef) -> list[str]:
    """How a message names each leaf: `'params['w']' at position 0`."""
    names = []
    for label, child in _arguments(function, tree):
        paths = [""] * child.num_leaves
        with contextlib.suppress(Exception):  # a user's pytree may refuse stand-ins for its leaves
            found = jax.tree.leaves_with_path(child.unflatten(range(child.num_leaves)))
            paths = [jax.tree_util.keystr(found[leaf][0]) for leaf in range(child.num_leaves)]
        names += [label.replace("{}", path).strip() for path in paths]
    return names


def difference(function: Callable[..., Any], old: tuple[Any, ...], new: tuple[Any, ...]) -> str:
    """What tells two signatures apart. Each is a structure, JAX's flags and the leaves' types."""
    if old[1] != new[1]:
        return "JAX's configuration changed"
    if old[0] == new[0]:
        changes = zip(leaf_names(function, new[0]), old[2:], new[2:], strict=True)
        name, before, after = next(change for change in changes if change[1] != change[2])
        return f"the argument {name} changed from {_describe(before)} to {_describe(after)}"
    earlier = dict(_arguments(function, old[0]))
    for label, child in _arguments(function, new[0]):
        if label in earlier and earlier[label] != child:
            return f"the argument {label.replace('{}', '').strip()} changed its value or structure"
    return "other arguments were given"


def _describe(aval: ShapedArray) -> str:
    return f"{'weak ' * aval.weak_type}{aval.dtype}{list(aval.shape)}"


def annotated_type(annotation: Any) -> Any:
    if isinstance(annotation, ABSTRACT):
        return annotation
    if not isinstance(annotation, type):
        return None
    if isinstance(annotation, type(jnp.float64)) or annotation in np.sctypeDict.values():
        return ShapedArray((), np.dtype(annotation))
    return _SCALARS.get(annotation)


def annotated_types(function: Callable[..., Any]) -> tuple[Any, ...] | None:
    """The types of the parameters, if each is positional and has an annotation that gives one."""
    parameters = parameters_of(function)
    if parameters is None or len(parameters) != len(positional_names(function)):
        return None
    if any(isinstance(parameter.annotation, str) for parameter in parameters):
        try:
            parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        except Exception:  # an annotation may be any expression, and need not be meant for us
            return None
    types = tuple(annotated_type(parameter.annotation) for parameter in parameters)
    return None if any(type is None for type in types) else types
