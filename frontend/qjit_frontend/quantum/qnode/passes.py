"""Circuit passes as PennyLane's transforms, and the passes that apply to every QNode."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import update_wrapper, wraps
from types import SimpleNamespace
from typing import Any

import pennylane as qml
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform, CompilePipeline, Transform

from qjit_frontend.quantum.measurements.bases import diagonalised
from qjit_frontend.quantum.qnode.tape_passes import on_tape
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import converted, setting
from qjit_passes.circuit.passes import Request

DIAGONALISE = "diagonalize_final_measurements"
"""The one pass that the front end runs, since it changes what is measured."""
_PENNYLANES = ("cancel_inverses", "merge_rotations", "combine_global_phases")
"""PennyLane's transforms of these names do the same to a tape."""

DEFAULT_PASSES: ContextVar[tuple[BoundTransform, ...]] = ContextVar("passes", default=())
"""They come after the transforms of every QNode that is called."""

_BY_NAME: dict[str, "Pass"] = {}
_TAPE_FORMS = SimpleNamespace()  # where `pickle` finds them


class Pass(Transform):
    """Made of a function that takes a QNode and the options, and returns those once checked."""

    def __init__(self, options_of: Callable[..., Mapping[str, Any]]) -> None:
        name = (
            DIAGONALISE
            if options_of.__name__ == "diagonalize_measurements"
            else options_of.__name__
        )

        def transform(tape: QuantumScript, *args: Any, **kwargs: Any) -> Any:
            if name in _PENNYLANES:
                return getattr(qml.transforms, name).tape_transform(tape)
            options = options_of(tape, *args, **kwargs)
            if name == DIAGONALISE:
                return [diagonalised(tape, **options)], _only_result
            return [on_tape(Request(name, options), tape)], _only_result

        def checked(*args: Any, **kwargs: Any) -> Any:
            options_of(None, *args, **kwargs)
            return args, kwargs

        transform.__name__, transform.__qualname__ = name, f"_TAPE_FORMS.{name}"
        setattr(_TAPE_FORMS, name, transform)
        super().__init__(transform, name.replace("_", "-"), setup_inputs=checked)
        update_wrapper(self, options_of)
        self.__signature__, self.options_of = inspect.signature(options_of), options_of
        _BY_NAME[name] = _BY_NAME[options_of.__name__] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """On a function that is no QNode, it applies to the QNodes that this calls."""
        args = (kwargs.pop("qnode"), *args) if "qnode" in kwargs else args
        if not args:
            return BoundTransform(self, *self.setup_inputs(**kwargs))
        if not callable(args[0]) or isinstance(args[0], qml.QNode | CompilePipeline):
            return super().__call__(*args, **kwargs)
        return with_passes(args[0], [BoundTransform(self, *self.setup_inputs(*args[1:], **kwargs))])

    def __reduce__(self) -> Any:
        return _named, (self.pass_name,)


def _only_result(results: Any) -> Any:
    return results[0]


def _named(name: str) -> Pass:
    if (key := name.replace("-", "_")) not in _BY_NAME:
        raise refusal(
            f"There is no pass called '{key}'; choose from {', '.join(_BY_NAME)}", ValueError
        )
    return _BY_NAME[key]


def passes_named(pipeline: Iterable[str]) -> list[BoundTransform]:
    """A mapping gives each name a dict of options."""
    options = pipeline if isinstance(pipeline, Mapping) else {}
    return [
        _named(name)(**{key.replace("-", "_"): x for key, x in (options.get(name) or {}).items()})
        for name in pipeline
    ]


def default_passes(passes: Iterable[BoundTransform]) -> AbstractContextManager[None]:
    """Gives these passes to every QNode that is called inside. The innermost run first."""
    return setting(DEFAULT_PASSES, (*passes, *DEFAULT_PASSES.get()))


def with_passes(function: Callable[..., Any], passes: list[BoundTransform]) -> Callable[..., Any]:
    if isinstance(function, qml.QNode):
        for each in passes:
            function = each(function)
        return function

    @wraps(function)
    def optimised(*args: Any, **kwargs: Any) -> Any:
        with default_passes(passes):
            return converted(function)(*args, **kwargs)

    return optimised


def is_pass(transform: BoundTransform) -> bool:
    """Whether the compiler can run it, with no tape."""
    function = transform.tape_transform
    if function is None or function.__module__ == __name__:
        return True
    is_pennylanes = (
        function.__module__.startswith("pennylane.") and function.__name__ in _PENNYLANES
    )
    return is_pennylanes and not (transform.args or transform.kwargs)


def request_of(transform: BoundTransform) -> Request:
    """For one that `is_pass`."""
    own = _named(transform.pass_name)
    return Request(
        own.tape_transform.__name__, own.options_of(None, *transform.args, **transform.kwargs)
    )


def count_tape_transforms(transforms: Iterable[BoundTransform]) -> int:
    """The passes among them must run on tapes too. Those after them run in the compiler."""
    return max((k + 1 for k, each in enumerate(transforms) if not is_pass(each)), default=0)
