"""Turns autograph on and off, and decides which functions it converts."""

import ast
import inspect
from collections.abc import Callable, Iterable
from contextvars import ContextVar, Token
from dataclasses import dataclass
from functools import partial, update_wrapper, wraps
from types import CellType, FunctionType, MethodType
from typing import Any

import jax

from qjit_frontend.autograph import operators
from qjit_frontend.autograph.blocks import explaining_lost_variables
from qjit_frontend.autograph.paths import path_by_path
from qjit_frontend.autograph.places import AutoGraphError
from qjit_frontend.autograph.sources import is_resumable, rewritten
from qjit_frontend.autograph.speculation import unroll_short_loops
from qjit_frontend.autograph.syntax import OPERATORS
from qjit_frontend.tracing.functions import name_of
from qjit_frontend.tracing.source import is_user_file, refusal
from qjit_frontend.tracing.specialisation import note_autograph
from qjit_frontend.tracing.state import CONVERTER, is_capturing, setting

_NEEDS_PYTHON_VALUE = (
    jax.errors.JAXTypeError,
    jax.errors.JAXIndexError,
    AutoGraphError,
    TypeError,
)


def _rewritten_function(function: FunctionType) -> Callable[..., Any]:
    if OPERATORS in function.__code__.co_freevars or is_resumable(function.__code__):
        return function
    if (found := rewritten(function)) is None:
        return path_by_path(function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[OPERATORS] = CellType(operators)
    closure = tuple(cells[name] for name in found.code.co_freevars)
    new = FunctionType(found.code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return update_wrapper(new, function)


@dataclass(frozen=True)
class _Converter:
    """Converts the user's functions, and those in the modules and packages of `include`."""

    include: tuple[str, ...]

    def covers(self, module: str | None, file: str) -> bool:
        return is_user_file(file) or f"{module}.".startswith(self.include)

    def _is_chosen(self, function: Any) -> bool:
        if not isinstance(function, FunctionType):
            return False
        return self.covers(function.__globals__.get("__name__"), function.__code__.co_filename)

    def __call__(self, function: Any) -> Any:
        if self._is_chosen(function):
            return _rewritten_function(function)
        if isinstance(function, MethodType) and self._is_chosen(function.__func__):
            return MethodType(self(function.__func__), function.__self__)
        if type(function) is partial:
            return partial(self(function.func), *function.args, **function.keywords)
        if isinstance(function, FunctionType):  # a library's, which may call what it is given
            return partial(self._call_with_functions, function)
        method = inspect.getattr_static(type(function), "__call__", None)
        return MethodType(self(method), function) if self._is_chosen(method) else function

    def _call_with_functions(
        self, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return function(*(self(x) if self._is_chosen(x) else x for x in args), **kwargs)


def run_autograph(fn: Callable[..., Any], *modules: str, include: Iterable[str] = ()) -> Any:
    """The function with its Python control flow compiled, as under `qjit(autograph=True)`.

    The user's functions that it calls are converted too, and so are those in the named modules.

    >>> import qjit
    >>> def magnitude(x):
    ...     return x if x > 0 else -x
    >>> float(qjit.qjit(qjit.run_autograph(magnitude))(-2.0))
    2.0
    """
    inner = inspect.unwrap(getattr(fn, "func", fn))
    package = str(getattr(inner, "__module__", "")).partition(".")[0]
    names = [*modules, *([include] if isinstance(include, str) else include)]
    if package not in ("jax", "numpy", "pennylane") and not package.startswith("qjit"):
        names.append(package)  # the user's own code may be installed as a library is
    converter = _Converter(tuple(f"{name}." for name in names))

    @wraps(fn, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        if not is_capturing():
            return fn(*args, **kwargs)
        try:
            with setting(CONVERTER, converter), explaining_lost_variables():
                return converter(fn)(*args, **kwargs)
        except _NEEDS_PYTHON_VALUE as error:
            note_autograph(error)
            unroll_short_loops(error)
            raise

    return run


def autograph_source(fn: Callable[..., Any]) -> str:
    """The source of a function, a QNode or a compiled function as autograph rewrites it.

    >>> import qjit
    >>> def magnitude(x):
    ...     return x if x > 0 else -x
    >>> "if_exp" in qjit.autograph_source(magnitude)
    True
    """
    function: Any = fn
    while inner := getattr(function, "__wrapped__", None) or getattr(function, "func", None):
        function = inner
    found = isinstance(function, FunctionType) and rewritten(function)
    if not found:
        raise refusal(f"Autograph cannot convert '{name_of(fn)}': it has no source", AutoGraphError)
    return ast.unparse(found.syntax)


class _Disabled:
    """Leaves control flow to Python, in a function that it decorates or in a `with` block.

    >>> import qjit
    >>> @qjit.disable_autograph
    ... def cube(x):
    ...     result = 1
    ...     for _ in range(3):
    ...         result = result * x
    ...     return result
    >>> float(qjit.qjit(lambda x: cube(x), autograph=True)(2.0))
    8.0
    """

    _tokens: ContextVar[tuple[Token[Any], ...]] = ContextVar("disabled", default=())

    def __enter__(self) -> None:
        self._tokens.set((*self._tokens.get(), CONVERTER.set(None)))

    def __exit__(self, *_: object) -> None:
        *outer, token = self._tokens.get()
        CONVERTER.reset(token)
        self._tokens.set(tuple(outer))

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(func, updated=())
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return func(*args, **kwargs)

        return plain


disable_autograph = _Disabled()
