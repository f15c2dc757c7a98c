"""Traced values that stand for Python's numbers: loop indices, integer arguments, and what comes of
them by Python's operators.

An integer of Python's has negative powers and never wraps, and a bool counts as one. Each `Number`
has a range. Where that does not show that 64 bits will do, the result is also worked out as a
float, for any use as one. Any other use is checked at run time, and is a `doubt` until then.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from qjit_frontend.compat.jax import StagedTracer, weakly_typed
from qjit_frontend.tracing.attempts import doubt
from qjit_frontend.tracing.source import is_user_file
from qjit_frontend.tracing.state import capture_cache

Range = tuple[int, int]

_LIMIT = 2**63
ANY: Range = (2**24 - _LIMIT, _LIMIT - 2**24)
"""Small steps take too long to leave this, so a counter needs no check."""
_JAX = jax.__path__[0]

checked_p = Primitive("checked")
"""(value, condition) -> the value. If it is used and the condition fails, `message` is raised."""
checked_p.def_abstract_eval(lambda value, *_, **__: value)
mlir.register_lowering(checked_p, lambda _, value, condition, **__: [value])
batching.primitive_batchers[checked_p] = lambda operands, axes, **params: (
    checked_p.bind(operands[0], operands[1].all(), **params),
    axes[0],
)


@checked_p.def_impl
def _check(value: Any, condition: Any, *, message: str, doubt: int) -> Any:
    if not condition:
        raise RuntimeError(message)
    return value


class _Wide(NamedTuple):
    """An integer that may not be one, or may need more than 64 bits."""

    wrapped: Any
    real: Any
    fits: Any
    has_low_bits: bool
    """Whether those of `wrapped` are right in any case."""


class _Facts(NamedTuple):
    number: Any
    range: Range
    wide: _Wide | None = None


class Number(StagedTracer):
    __slots__ = ()
    __module__ = StagedTracer.__module__  # by which PennyLane knows an array of JAX's

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this before it says no."""
        code = sys._getframe(1).f_code
        if "isinstance" in code.co_names and is_user_file(code.co_filename):
            doubt([self], "a number's type is looked at")
        return Number


Number.__name__ = StagedTracer.__name__  # for Python's messages


def _table() -> dict[int, _Facts]:
    return capture_cache().get(Number) or capture_cache().setdefault(Number, {})


def as_number(value: Any, bounds: Range | None = ANY, wide: _Wide | None = None) -> Any:
    """Says that a tracer stands for a number of Python's, if it has such a type."""
    if bounds is not None and type(value) in (StagedTracer, Number) and not value.shape:
        if value.dtype == np.bool_:
            bounds = 0, 1
        elif not value.weak_type or value.dtype not in (np.int64, np.float64):
            return value
        if type(value) is StagedTracer:
            value.__class__ = Number
        _table().setdefault(id(value), _Facts(value, bounds, wide))
    return value


def as_arguments(values: Sequence[Any]) -> None:
    """Of a function's arguments, only an integer shows by its type that it is Python's."""
    for value in values:
        if isinstance(value, Tracer) and value.dtype == np.int64:
            as_number(value)


def range_of(value: Any) -> Range | None:
    """None if it is no number of Python's. That of a float means nothing."""
    if type(value) in (int, bool):
        return value, value
    if type(value) is Number and id(value) in _table():
        return _table()[id(value)].range
    return ANY if type(value) is float else None


def joined(ranges: Sequence[Range | None]) -> Range | None:
    known = [bounds for bounds in ranges if bounds is not None]
    if len(known) < len(ranges):
        return None
    return min(low for low, _ in known), max(high for _, high in known)


def checks_made() -> int:
    return capture_cache().get(checks_made, 0)


def _kind(value: Any) -> str:
    return getattr(getattr(value, "dtype", None), "kind", None) or {
        bool: "b",
        int: "i",
        float: "f",
        complex: "c",
    }.get(type(value), "O")


def _wide(value: Any) -> _Wide | None:
    return facts.wide if type(value) is Number and (facts := _table().get(id(value))) else None


def _cast(value: Any, kind: type) -> Any:
    """As Python's own, the result is weakly typed."""
    if not isinstance(value, Tracer):
        return kind(value)
    if kind is int and value.dtype == np.bool_:
        return lax.select(value, 1, 0)
    return StagedTracer.__mul__(value, 1.0) if kind is float else value


def _real(value: Any) -> Any:
    if wide := _wide(value):
        return lax.select(wide.fits, _cast(wide.wrapped, float), wide.real)
    return _cast(_cast(value, int), float)


def _plain(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, Tracer):
        return getattr(StagedTracer if isinstance(a, StagedTracer) else type(a), f"__{name}__")(
            a, b
        )
    if not isinstance(b, Tracer):
        return getattr(operator, f"__{name}__")(a, b)
    return getattr(StagedTracer if isinstance(b, StagedTracer) else type(b), f"__r{name}__")(b, a)


def python_number(value: Any, kind: type) -> Any:
    """`int` or `float` of a `Number`."""
    if kind is float:
        return as_number(_real(value))
    if _kind(value) != "f":
        return value + 0
    fits = lax.lt(lax.abs(value), float(_LIMIT))
    fault = "an integer needs more than 64 bits"
    return as_number(checked(weakly_typed(value, int), fits, [value], fault))


def checked(value: Any, condition: Any, sources: Sequence[Any], fault: str) -> Any:
    capture_cache()[checks_made] = checks_made() + 1
    number = doubt(sources, f"it may be that {fault}", is_checked=True)
    return checked_p.bind(value, condition, message=f"Here {fault}", doubt=number)


def _corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _size(bounds: Range) -> int:
    return max(map(abs, bounds))


def _power_range(base: Range, exponent: Range) -> Range | None:
    is_sign = base[0] == base[1] and _size(base) == 1
    if exponent[0] < 0 and not is_sign:
        return None
    most = max(_size(base), 1) ** min(max(exponent[1], 0), 64)
    return (-most if base[0] < 0 else min(base[0], 1)), most


def _bits_range(a: Range, b: Range) -> Range:
    most = 1 << max(_size(a), _size(b)).bit_length()
    return (-most if min(a[0], b[0]) < 0 else 0), min(most - 1, ANY[1])


_GROWING: dict[str, Callable[[Range, Range], Range | None]] = {
    **{name: partial(_corners, getattr(operator, name)) for name in ("add", "sub", "mul")},
    "pow": _power_range,
    "lshift": lambda a, b: (
        None if b[0] < 0 else _corners(operator.lshift, a, (b[0], min(b[1], 64)))
    ),
}
_BOUNDED: dict[str, Callable[[Range, Range], Range]] = {
    "floordiv": lambda a, b: (
        _corners(operator.floordiv, a, b) if b[0] > 0 else (-_size(a), _size(a))
    ),
    "mod": lambda a, b: (min(b[0] + 1, 0), max(b[1] - 1, 0)),
    "rshift": lambda a, b: (min(a[0], 0), max(a[1], 0)),
    "and": lambda a, b: (
        (0, min(x[1] for x in (a, b) if x[0] >= 0)) if max(a[0], b[0]) >= 0 else _bits_range(a, b)
    ),
    "or": _bits_range,
    "xor": _bits_range,
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _widened(name: str, a: Any, b: Any, exponents: Range) -> Any:
    is_power = name in ("pow", "lshift")
    if is_power:  # a wrong exponent leaves nothing right
        b = _cast(b, int)
    wides = [wide for wide in (_wide(a), None if is_power else _wide(b)) if wide]
    left = wide.wrapped if (wide := _wide(a)) else _cast(a, int)
    right = wide.wrapped if (wide := _wide(b)) and not is_power else _cast(b, int)
    wrapped, conditions = _plain(name, left, right), [wide.fits for wide in wides]
    if name == "lshift":
        real = _plain("mul", _real(a), _plain("pow", 2.0, _cast(right, float)))
        real = lax.select(lax.eq(_real(a), 0.0), 0.0, real)
    else:
        real = _plain(name, _real(a), _cast(right, float) if is_power else _real(b))
    conditions += [lax.ge(right, 0)] if is_power and exponents[0] < 0 else []
    fits = reduce(lax.bitwise_and, conditions, lax.lt(lax.abs(real), float(_LIMIT)))
    fault = "an integer needs more than 64 bits" + ", or a power is a fraction" * (name == "pow")
    is_doubling = name == "pow" and type(a) is int and a % 2 == 0 and exponents[0] >= 0
    if is_doubling:  # JAX reads only six bits of an exponent
        wrapped = lax.select(lax.lt(right, 64), wrapped, 0)
    has_low_bits = all(wide.has_low_bits for wide in wides) and (
        name != "pow" or is_doubling or 0 <= exponents[0] <= exponents[1] < 64
    )
    wrapped = wrapped if wrapped.weak_type else weakly_typed(wrapped, int)
    result = checked(wrapped, fits, [a, b], f"{fault}; use a float")
    return as_number(result, ANY, _Wide(wrapped, real, fits, has_low_bits))


def _low_bits(name: str, value: Any, other: Any) -> Any:
    """Wrapping does no harm to a value that is then masked."""
    is_mask = type(other) is int and other >= 0
    is_mask = is_mask and (name == "and" or (name == "mod" and other.bit_count() == 1))
    wide = _wide(value)
    return wide.wrapped if wide and wide.has_low_bits and is_mask else _cast(value, int)


def _of_integers(name: str, a: Any, b: Any, left: Range, right: Range) -> Any:
    if _kind(a) == _kind(b) == "b" and name in ("and", "or", "xor", "mul"):
        return as_number(_plain(name, a, b))
    if name == "truediv" or (name == "pow" and right[1] <= 0 and right[0] < 0):
        return as_number(_plain(name, _real(a), _real(b)))
    if name in _GROWING:
        bounds = _GROWING[name](left, right)
        if bounds is None or _size(bounds) >= _LIMIT or _wide(a) or _wide(b):
            return _widened(name, a, b, right)
        return as_number(_plain(name, _cast(a, int), _cast(b, int)), bounds)
    x, y = _low_bits(name, a, b), _low_bits(name, b, a) if name == "and" else _cast(b, int)
    if name in ("floordiv", "mod") and right[0] <= 0 <= right[1]:
        is_safe = _plain("ne", y, 0) if isinstance(y, Tracer) else lax.ne(y, 0)
        y = checked(y, is_safe, [a, b], "an integer is divided by zero")
    elif name == "rshift" and right[0] < 0:
        y = checked(y, lax.ge(y, 0), [a, b], "a shift count is negative")
    return as_number(_plain(name, x, y), _BOUNDED[name](left, right))


def apply(name: str, a: Any, b: Any) -> Any:
    """Python's operator, of which one operand at least is a `Number`."""
    left, right, kinds = range_of(a), range_of(b), _kind(a) + _kind(b)
    if left and right and set(kinds) <= set("bi"):
        return _of_integers(name, a, b, left, right)
    if set(kinds) & set("fc"):
        a, b = (_real(x) if _wide(x) else x for x in (a, b))
    return as_number(_plain(name, a, b), ANY if left and right else None)


def _is_from_jax() -> bool:
    return sys._getframe(2).f_code.co_filename.startswith(_JAX)


def _define_operators() -> None:
    def binary(name: str, is_reflected: bool) -> Callable[..., Any]:
        def method(self: Any, other: Any) -> Any:
            if _is_from_jax() or _kind(other) == "O":
                return getattr(StagedTracer, f"__{'r' * is_reflected}{name}__")(self, other)
            return apply(name, *((other, self) if is_reflected else (self, other)))

        return method

    def comparison(plain: Callable[..., Any]) -> Callable[..., Any]:
        def method(self: Any, other: Any) -> Any:
            if _is_from_jax() or not (range_of(self) and range_of(other)):
                return plain(self, other)
            return as_number(
                plain(
                    *(
                        _real(x) if "f" in (_kind(self), _kind(other)) and _wide(x) else x
                        for x in (self, other)
                    )
                )
            )

        return method

    def unary(name: str, meaning: Callable[[Any], Any]) -> Callable[..., Any]:
        plain = getattr(StagedTracer, name)

        def method(self: Any) -> Any:
            if _is_from_jax() or not range_of(self):
                return plain(self)
            # In a program that JAX may trace, `~` of a bool is written for `not`.
            is_kept = _kind(self) == "f" or (name == "__invert__" and _kind(self) == "b")
            return as_number(plain(self)) if is_kept else meaning(self)

        return method

    for name in (*_GROWING, *_BOUNDED, "truediv"):
        setattr(Number, f"__{name}__", binary(name, False))
        setattr(Number, f"__r{name}__", binary(name, True))
    for name in _COMPARISONS:
        setattr(Number, f"__{name}__", comparison(getattr(StagedTracer, f"__{name}__")))
    meanings: dict[str, Callable[[Any], Any]] = {
        "__neg__": partial(apply, "sub", 0),
        "__pos__": partial(apply, "add", 0),
        "__invert__": partial(apply, "sub", -1),
        "__abs__": lambda x: as_number(lax.abs(_cast(x, int)), (0, _size(range_of(x) or ANY))),
    }
    for name, meaning in meanings.items():
        setattr(Number, name, unary(name, meaning))
    Number.__divmod__ = lambda a, b: (a // b, a % b)  # type: ignore[method-assign,assignment,return-value]
    Number.__rdivmod__ = lambda b, a: (a // b, a % b)  # type: ignore


_define_operators()
