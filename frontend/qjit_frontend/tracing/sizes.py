"""Lets a traced integer be the size of an array, by giving it a symbolic dimension."""

import operator
from collections.abc import Callable, Hashable, Iterable
from numbers import Integral
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.core import Tracer, max_dim, min_dim
from jax.extend.core import Primitive, set_current_trace
from jax.interpreters import batching

from qjit_frontend.compat.dimensions import accept_as_sizes, keep_always, wrap_slicing
from qjit_frontend.compat.jax import (
    StagedTracer,
    constant_of,
    is_being_traced,
    maker_of,
    operands_of,
    trace_of,
    variable_of,
)
from qjit_frontend.compat.patching import wrap_in_place
from qjit_frontend.tracing.attempts import holder_of, holders
from qjit_frontend.tracing.dimensions import (
    ON_INTEGERS,
    are_same,
    as_value,
    evaluated,
    is_dimension,
    named,
    names_in,
    new_name,
    origins_of,
)
from qjit_frontend.tracing.numbers import range_of
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.specialisation import specialisation
from qjit_frontend.tracing.state import capture_cache, is_capturing


def _without_results(name: str) -> Primitive:
    def refuse(*_: Any, **__: Any) -> Any:
        raise refusal("The size of an array cannot vary within a batch")

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_, **__: [])
    batching.primitive_batchers[primitive] = refuse
    keep_always(primitive)
    return primitive


name_size_p = _without_results("name_size")
"""From here on, the size `name` is the operand, or 0 if that is negative."""
use_size_p = _without_results("use_size")
"""Raises if the operand is negative, unless it `may_be_negative`. The size that was made of it is
right only if the arguments at the positions `trusts` are not negative."""

require_p = _without_results("require")
"""Raises a `ValueError` with the `message` unless the operand is true."""


def require(condition: Any, message: str) -> None:
    require_p.bind(condition, message=message)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
}
_DEEPEST = 12


class _Named(NamedTuple):
    dimension: Any
    tracer: Any


def origins(*values: Any) -> set[Any] | None:
    """The arguments on which traced values depend. None if unrolling would make them Python's."""
    found = holders(*values)
    if found is None:
        return _through_sizes(values)
    return {x for x in found if type(x) is int} or None


def _through_sizes(values: Iterable[Any], depth: int = _DEEPEST) -> set[Any]:
    found: set[Any] = set()
    for value in values:
        maker = maker_of(value)
        if maker is not None and maker.primitive.name == "dim_as_value":
            found |= origins_of(names_in(maker.params["dim"]))
        elif depth and isinstance(value, Tracer) and not value.shape:
            found |= {x for x in holders(value) or () if type(x) is int}
            found |= _through_sizes(operands_of(value), depth - 1)
    return found


def _key(value: Any, depth: int = _DEEPEST) -> Hashable:
    """The same for two values that are computed alike."""
    value = _source(value)
    if not isinstance(value, Tracer):
        return value if type(value) in (int, float, bool) else id(value)
    maker = maker_of(value)
    if not (maker and depth) or maker.effects or len(maker.outvars) > 1:
        return "tracer", id(value)
    parameters = [(k, x if isinstance(x, Hashable) else id(x)) for k, x in maker.params.items()]
    return maker.primitive, *parameters, *(_key(x, depth - 1) for x in maker.in_tracers)


def _source(value: Any) -> Any:
    """The tracer of an outer trace, or the number, that a value stands for."""
    while isinstance(value, StagedTracer):
        maker = maker_of(value)
        if maker is None:
            literal = getattr(variable_of(value), "val", None)
            outer = constant_of(value) if literal is None else literal
            if outer is value:
                break
            value = outer if isinstance(outer, Tracer) or jnp.ndim(outer) else _number(outer)
        elif maker.primitive.name == "checked" or (
            maker.primitive.name == "convert_element_type"
            and maker.in_tracers[0].dtype == value.dtype
        ):
            value = maker.in_tracers[0]
        else:
            break
    return value


def _number(constant: Any) -> Any:
    return {"b": bool, "f": float, "c": complex}.get(jnp.result_type(constant).kind, int)(constant)


def _name(tracer: Any) -> Any:
    """Its dimension, which is named in its own trace so that all later code knows it."""
    table, key = capture_cache().setdefault(_Named, {}), _key(tracer)
    if key not in table or not is_being_traced(table[key].tracer):
        name = new_name(origins(tracer) or ())
        with set_current_trace(trace_of(tracer)):
            name_size_p.bind(tracer, name=name)
        table[key] = _Named(named(name), tracer)
    return table[key].dimension


def _polynomial(value: Any, trusted: set[int], depth: int = _DEEPEST) -> Any:
    """A value in terms of sizes, or None. It adds the arguments that it takes to be sizes."""
    value = _source(value)
    if not isinstance(value, StagedTracer):
        return value if type(value) is int else None
    maker = maker_of(value)
    name = maker.primitive.name if maker else ""
    if name == "dim_as_value":
        return maker.params["dim"]
    if name in _ARITHMETIC and depth and value.dtype == jnp.int64:
        parts = [_polynomial(x, trusted, depth - 1) for x in maker.in_tracers]
        if all(part is not None for part in parts):
            return _ARITHMETIC[name](*parts)
    if type(holder := holder_of(value)) is int:
        trusted.add(holder)
    elif (range_of(value) or (-1, 0))[0] < 0:
        return None
    return _name(value)


def can_be_size(value: Any) -> bool:
    return (
        isinstance(value, StagedTracer)
        and is_capturing()
        and not value.shape
        and getattr(value.dtype, "kind", "") in ("i", "u")
        and not specialisation().has_static_sizes
        and origins(value) is not None
    )


def _is_scaled(polynomial: Any) -> bool:
    """Whether it is `a * n + c`, with `c < a`, which is negative whenever `n` is."""
    for name in (names := names_in(polynomial))[: len(names) == 1]:
        factor, rest = divmod(polynomial - (start := _at_zero(polynomial, name)), named(name))
        return not is_dimension(factor) and not is_dimension(rest) and start < factor > 0
    return False


def _at_zero(polynomial: Any, name: str) -> int:
    return evaluated(polynomial, {name: 1}, ON_INTEGERS)


def as_size(value: Any, may_be_negative: bool = False) -> Any:
    """A traced integer as a dimension. Anything else stays as it is, for JAX to take or refuse."""
    if not can_be_size(value):
        return value
    trusted: set[int] = set()
    polynomial = _polynomial(value, trusted)
    trusts = () if polynomial is None or _is_scaled(polynomial) else tuple(trusted)
    use_size_p.bind(value, may_be_negative=may_be_negative, trusts=trusts)
    return _name(value) if polynomial is None else max_dim(polynomial, 0)


def _as_slice(given: slice, size: Any) -> slice:
    """With bounds that JAX knows not to be negative."""
    bounds, step = (given.start, given.stop), given.step
    is_forward = step is None or (type(step) is int and step > 0)
    if not is_forward or not any(map(_is_open, bounds)):
        return given
    if not all(can_be_size(x) or not isinstance(x, Tracer) for x in bounds):
        return given

    def place(bound: Any) -> Any:
        if not _is_open(bound):
            return bound
        trusted: set[int] = set()
        polynomial = bound if is_dimension(bound) else _polynomial(bound, trusted)
        if polynomial is not None and are_same(max_dim(polynomial, 0), polynomial):
            use_size_p.bind(as_value(bound), may_be_negative=True, trusts=tuple(trusted))
            return min_dim(polynomial, size)
        bound = as_value(bound)
        return _name(jnp.where(bound < 0, bound + as_value(size), bound))

    return slice(place(given.start), place(given.stop), step)


def _is_open(bound: Any) -> bool:
    return isinstance(bound, Tracer) or is_dimension(bound)


def _with_traced_bounds(arange: Callable[..., Any]) -> Callable[..., Any]:
    def counted(start: Any, stop: Any = None, step: Any = None, dtype: Any = None, **k: Any) -> Any:
        traced = [x for x in (start, stop, step) if isinstance(x, Tracer)]
        first, end = (0, start) if stop is None else (start, stop)
        stride = 1 if step is None else step
        is_whole = all(_is_open(x) or isinstance(x, Integral) for x in (first, end, stride))
        if not (traced and is_whole and all(map(can_be_size, traced))) or _is_open(stride):
            return arange(start, stop, step, dtype, **k)
        span = end if type(first) is int and first == 0 else as_value(end) - as_value(first)
        span = as_size(as_value(span if stride > 0 else -span), may_be_negative=True)
        steps = arange((span + abs(stride) - 1) // abs(stride), dtype=dtype, **k)
        is_plain = type(first) is int and (first, stride) == (0, 1)
        return steps if is_plain else (as_value(first) + stride * steps).astype(steps.dtype)

    return counted


def _with_traced_count(linspace: Callable[..., Any]) -> Callable[..., Any]:
    def spaced(
        start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *a: Any, **k: Any
    ) -> Any:
        is_plain = not (a or k or jnp.ndim(start) or jnp.ndim(stop))
        if not (is_plain and is_dimension(size := as_size(num))):
            return linspace(start, stop, num, endpoint, *a, **k)
        dtype = jnp.result_type(start, stop, 1.0)
        share = jnp.arange(size, dtype=float) / jnp.maximum(as_value(size) - endpoint, 1)
        return (start * (1 - share) + stop * share).astype(dtype)

    return spaced


accept_as_sizes(as_size)
wrap_slicing(_as_slice)
wrap_in_place(jnp.arange, _with_traced_bounds)
wrap_in_place(jnp.linspace, _with_traced_count)
