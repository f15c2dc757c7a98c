"""Measurements that a compiled branch returns. All are taken, and the branch picks the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import find_top_trace
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator

from qjit_frontend.compat.jax import trace_of
from qjit_frontend.quantum.tracer_substitution import map_tracers, tracers_in
from qjit_frontend.tracing.source import refusal


@dataclass(eq=False)
class Choice:
    """The one of some measurements that has a run-time index."""

    index: Any
    measurements: list[Any]


@dataclass(frozen=True)
class _Option:
    """A measurement, and those of its tracers that must leave the branch. Compared by identity."""

    key: int
    measurement: Any = field(compare=False)
    tracers: list[Any] = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """A `Choice` as the results of a branch."""

    index: Any
    values: list[list[Any]]
    options: tuple[_Option, ...] = field(metadata={"static": True})


def _each(function: Callable[[Any], Any], kinds: Any, tree: Any) -> Any:
    def is_leaf(node: Any) -> bool:
        return isinstance(node, Operator | MeasurementProcess | Packed | _Results)

    structure: Any
    leaves, structure = jax.tree.flatten(tree, is_leaf)
    if not any(isinstance(leaf, kinds) for leaf in leaves):
        return tree
    return structure.unflatten([function(x) if isinstance(x, kinds) else x for x in leaves])


def _pack(value: Any) -> Packed:
    choice = value if isinstance(value, Choice) else Choice(0, [value])
    here = find_top_trace(())
    options = tuple(
        _Option(id(m), m, [tracer for tracer in tracers_in(m) if trace_of(tracer) is here])
        for m in choice.measurements
    )
    return Packed(choice.index, [option.tracers for option in options], options)


def _unpack(packed: Packed) -> Any:
    def restored(option: _Option, values: list[Any]) -> Any:
        given = dict(zip(map(id, option.tracers), values, strict=True))
        return map_tracers(lambda tracer: given.get(id(tracer), tracer), option.measurement)

    measurements = [*map(restored, packed.options, packed.values)]
    return measurements[0] if len(measurements) == 1 else Choice(packed.index, measurements)


def packed(tree: Any) -> Any:
    return _each(_pack, MeasurementProcess | Choice, tree)


def unpacked(tree: Any) -> Any:
    return _each(_unpack, Packed, tree)


def blanked(tree: Any) -> Any:
    """With one and the same stand-in for all measurements, which any other can be merged with."""
    return _each(lambda _: Packed(0, [], ()), MeasurementProcess | Choice | Packed, tree)


def packs_in(tree: Any) -> list[Packed]:
    found: list[Packed] = []
    _each(found.append, Packed, tree)
    return found


def widened(tree: Any, rivals: Sequence[Sequence[Packed]]) -> Any:
    """One branch's results, each pack with the options that it has in any of the branches."""
    columns = zip(*rivals, strict=True)

    def widen(own: Packed) -> Packed:
        options = tuple(dict.fromkeys(option for pack in next(columns) for option in pack.options))
        values = dict(zip(own.options, own.values, strict=True))
        places = np.array([options.index(option) for option in own.options] or [0])
        return Packed(
            jnp.asarray(places)[own.index],
            [values.get(o) or [jnp.zeros(t.shape, t.dtype) for t in o.tracers] for o in options],
            options,
        )

    return _each(widen, Packed, tree)


class _Results(NamedTuple):
    which: Any
    results: list[Any]


def spread(tree: Any) -> Any:
    """What a quantum function returns, with all the measurements of each choice."""
    return _each(lambda choice: _Results(choice.index, choice.measurements), Choice, tree)


def deciders(tree: Any) -> list[Any]:
    """The index of each choice in what was `spread`."""
    found: list[_Results] = []
    _each(found.append, _Results, tree)
    return [choice.which for choice in found]


def chosen(tree: Any) -> Any:
    """The results of what was `spread`, with only the chosen one of each choice."""

    def choose(found: _Results) -> Any:
        shapes = [str(jax.tree.map(jnp.shape, result)) for result in found.results]
        if len(set(shapes)) > 1:
            message = "The measurements that branches return must have one shape, not"
            raise refusal(f"{message} {' and '.join(dict.fromkeys(shapes))}", TypeError)
        return jax.tree.map(
            lambda *xs: lax.dynamic_index_in_dim(jnp.stack(xs), found.which, keepdims=False),
            *found.results,
        )

    return _each(choose, _Results, tree)
