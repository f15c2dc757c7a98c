"""Changes a library's function for all who hold it."""

from collections.abc import Callable
from types import FunctionType
from typing import Any


def wrap_in_place(function: Any, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """For a function that may have been imported by name already."""

    def forward(*args: Any, _target: Any, **kwargs: Any) -> Any:
        return _target(*args, **kwargs)

    plain = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    plain.__annotations__, plain.__kwdefaults__ = function.__annotations__, function.__kwdefaults__
    function.__defaults__, function.__kwdefaults__ = None, {"_target": wrap(plain)}
    function.__code__, function.__wrapped__ = forward.__code__, plain
