"""Sizes that are known only at run time, as JAX sees them: symbolic dimensions.

JAX takes each variable to be at least 1, so a size is `name - 1`. A name also says which arguments
the size comes from. Whatever needs a size as a number can then have those compiled in: see
`release`.
"""

import itertools
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache, lru_cache, partial
from types import FrameType
from typing import Any, NoReturn

import jax
import jax.export

from qjit_frontend.compat.dimensions import SCOPE, Dimension, replace_methods
from qjit_frontend.tracing.source import is_user_file, raising_line, refusal, with_line
from qjit_frontend.tracing.specialisation import respecialise, specialisation
from qjit_frontend.tracing.state import capture_cache, is_capturing

AXES = "x"
"""The origin of `abstracted_axes`."""
CARRIED = "c"
"""That of a size which a loop changes. Any other origin is the position of an argument."""

_NAME = re.compile(r"\bsize\d+\w*")
_NUMBERS = itertools.count()  # never used twice, since JAX keeps traces from capture to capture
ON_INTEGERS = {"max": max, "min": min, "mod": operator.mod, "floordiv": operator.floordiv}
_JAX = jax.__path__[0]

# JAX's functions that ask only in order to reject an operation. `lowering.dynamic` checks instead.
_CHECKERS = {
    "_try_broadcast_shapes",
    "_broadcast_in_dim_shape_rule",
    "_broadcast_to",
    "_concatenate_shape_rule",
    "_dot_general_shape_rule",
    "_reshape_shape_rule",
    "_select_shape_rule",
    "_stack_shape_rule",
    "_compute_newshape",
    "divide_shape_sizes",
    "check_same_shapes",
    "concatenate",
    "matmul",
    "stack",
}
_NEED_ROOM = {
    "_reduction",
    *(
        f"_{name}_shape_rule"
        for name in ("argminmax", "gather", "dynamic_slice", "dynamic_update_slice")
    ),
}
"""Those that ask whether an axis is long enough, for the same reason."""
_GO_BETWEENS = {"definitely_equal", "definitely_equal_shape", "definitely_equal_one_of_dim"}
_ANSWERERS = {"array_equal", "array_equiv"}
"""Those whose result is the comparison."""


def is_dimension(value: Any) -> bool:
    return type(value) is Dimension


def is_dynamic(aval: Any) -> bool:
    return Dimension in map(type, getattr(aval, "shape", ()))


def named(name: str) -> Any:
    return jax.export.symbolic_shape(name, scope=SCOPE)[0] - 1


def new_name(origins: Iterable[Hashable]) -> str:
    name = "_".join([f"size{next(_NUMBERS)}", *sorted(map(str, origins))])
    capture_cache().setdefault(new_name, []).append(name)
    return name


@cache
def of_axis(label: Hashable) -> Any:
    """The dimension that a label of `abstracted_axes` stands for."""
    return named(new_name([AXES]))


def names_in(*things: Any) -> list[str]:
    """Those in the text of dimensions, types or a message."""
    return list(dict.fromkeys(_NAME.findall(" ".join(map(str, things)))))


def origins_of(names: Iterable[str]) -> set[Any]:
    return {int(x) if x.isdigit() else x for name in names for x in name.split("_")[1:]}


def readable(text: Any) -> str:
    return _NAME.sub("?", re.sub(f"{_NAME.pattern} - 1\\b", "?", str(text)))


def release(names: Iterable[str], reason: str) -> None:
    """Captures the program again with these sizes compiled in. It returns if they cannot be."""
    known, origins = specialisation(), origins_of(names)
    respecialise(
        readable(reason),
        known_arguments=known.known_arguments | origins - {AXES, CARRIED},
        knows_axes=known.knows_axes or AXES in origins,
    )


def mentions_sizes(error: Exception) -> bool:
    return bool(names_in(error)) or any(x in str(error) for x in (Dimension.__name__, "'Size'"))


def release_after(error: Exception) -> None:
    """For an exception that may come of a run-time size. If it returns, the message has a line."""
    if names := capture_cache().get(new_name):
        reason = f"a size is needed when compiling: {error}".partition("\n")[0]
        release(names_in(error), reason)
        release(names, reason)
        if mentions_sizes(error):
            error.args = (f"This needs a size that is known only at run time: {readable(error)}",)
            with_line(error, raising_line(error.__traceback__))


def need_number(dimension: Any, reason: str) -> NoReturn:
    release(names_in(dimension), reason)
    raise refusal(f"{reason}, but it is known only at run time")


@lru_cache(4096)
def _code(text: str) -> Any:
    return compile(text.replace("^", "**"), "<size>", "eval")


def evaluated(dimension: Any, values: Mapping[str, Any], functions: Mapping[str, Any]) -> Any:
    """Its value for those of its variables. JAX writes it as an expression of Python's."""
    return eval(_code(str(dimension)), dict(functions), values)


@lru_cache(2**14)
def _is_zero(text: str) -> bool:
    """JAX knows no more than that `x[1:]` and `x[:-1]` are spelt differently. Such expressions are
    polynomials between the constants in them, so values around those tell."""
    names = names_in(text)
    marks = [int(x) for x in re.findall(r"\b\d+\b", text)]
    points = sorted({*range(1, 8), *(n + k for n in marks for k in range(1, 3)), 10**6 + 3, 10**9})
    grid: Iterable[Any] = itertools.product(points, repeat=len(names))
    if len(names) > 3:
        strides = range(len(points))
        grid = (
            [points[(a + b * k) % len(points)] for k in range(len(names))]
            for a, b in itertools.product(strides, strides)
        )
    try:
        rows = (dict(zip(names, point, strict=True)) for point in grid)
        return not any(evaluated(text, row, ON_INTEGERS) for row in rows)
    except ZeroDivisionError:
        return False


def are_same(first: Any, second: Any) -> bool:
    """Whether two sizes are equal whatever the run time brings."""
    gap = first - second
    return _is_zero(str(gap)) if is_dimension(gap) else gap == 0


@lru_cache(4096)
def _far_value(text: str) -> int:
    values = {name: 10**9 + hash(name) % 10**6 for name in names_in(text)}
    return evaluated(text, values, ON_INTEGERS)


def _is_foreign(caller: FrameType) -> bool:
    """Whether the code takes a size to be an `int`."""
    file, module = caller.f_code.co_filename, caller.f_globals.get("__name__", "")
    is_ours = module.startswith("qjit") and "autograph" not in module and not is_user_file(file)
    return is_capturing() and not (file.startswith((_JAX, "<string>")) or is_ours)


def _is_users(caller: FrameType) -> bool:
    """A file such as `<string>` holds the methods that `dataclasses` writes for JAX."""
    file = caller.f_code.co_filename
    return is_capturing() and is_user_file(file) and file != "<string>"


def _function_of(caller: Any) -> str:
    while caller.f_code.co_name in _GO_BETWEENS or caller.f_code.co_name.startswith("<"):
        if caller.f_back is None:
            break
        caller = caller.f_back
    return caller.f_code.co_name


def _is_answer(caller: FrameType | None) -> bool:
    while caller is not None and caller.f_code.co_filename.startswith(_JAX):
        if caller.f_code.co_name in _ANSWERERS:
            return True
        caller = caller.f_back
    return False


def _is_size(value: Any) -> bool:
    return value.scope is SCOPE if is_dimension(value) else hasattr(type(value), "__index__")


def _equals(plain: Callable[..., Any], caller: FrameType, size: Any, other: Any) -> Any:
    is_comparable = _is_size(other) and not isinstance(other, jax.Array) and not _rank(other)
    if is_comparable and are_same(size, other):
        return True
    if _is_foreign(caller):
        is_number = is_comparable or isinstance(other, float | jax.Array) or _rank(other)
        return as_value(size) == as_value(other) if is_number else False
    if not is_comparable or not is_dimension(size - other):
        return False
    if _is_answer(caller):
        need_number(size - other, "Two sizes are compared")
    is_checker = caller.f_code.co_filename.startswith(_JAX) and _function_of(caller) in _CHECKERS
    if is_checker and _function_of(caller) == "divide_shape_sizes":
        return caller.f_code.co_name == "divide_shape_sizes"  # that there is no remainder
    return is_checker and (is_dimension(other) or other > 1)


def _rank(value: Any) -> int:
    return getattr(value, "ndim", 0)


def _differs(plain: Callable[..., Any], caller: FrameType, size: Any, other: Any) -> Any:
    verdict = _equals(plain, caller, size, other)
    return not verdict if isinstance(verdict, bool) else ~verdict


def _ordered(name: str, plain: Callable[..., Any], caller: FrameType, size: Any, other: Any) -> Any:
    is_jax = caller.f_code.co_filename.startswith(_JAX)
    if name in ("ge", "lt") and is_jax and _function_of(caller) in _NEED_ROOM:
        return name == "ge"
    if not _is_foreign(caller):
        return plain(size, other)
    return getattr(operator, name)(as_value(size), as_value(other))


def _hash(plain: Callable[..., Any], caller: FrameType, size: Any) -> int:
    if _is_users(caller):
        need_number(size, "A size is used as a key")
    return hash(_far_value(str(size)))


def _truth(plain: Callable[..., Any], caller: FrameType, size: Any) -> bool:
    if _is_foreign(caller):
        need_number(size, "Python asks whether a size is zero")
    return True


def _text(plain: Callable[..., Any], caller: FrameType, size: Any, *rest: Any) -> str:
    if _is_users(caller):
        release(names_in(size), "a size is made into text")
    return plain(size, *rest)


def as_value(size: Any) -> Any:
    """A dimension as a traced integer. Anything else stays as it is."""
    return size.dimension_as_value() if is_dimension(size) else size


replace_methods(
    {
        "__eq__": _equals,
        "__ne__": _differs,
        "__hash__": _hash,
        "__bool__": _truth,
        "__format__": _text,
        "__str__": _text,
        **{f"__{name}__": partial(_ordered, name) for name in ("lt", "le", "gt", "ge")},
    }
)
