"""What a tracer would answer wrongly in silence: its hash, its text, an index too large."""

import dis
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from qjit_frontend.tracing.attempts import doubt, need_value, note_inspection, try_for_value
from qjit_frontend.tracing.dimensions import is_dynamic
from qjit_frontend.tracing.numbers import range_of
from qjit_frontend.tracing.source import is_user_file, user_frame, warn
from qjit_frontend.tracing.state import capture_cache

_LOOKS_UP = {"CONTAINS_OP", "BINARY_SUBSCR", "BINARY_OP", "BUILD_SET", "SET_ADD"}
_LOOKUP_METHODS = {"get", "pop", "setdefault", "discard", "isdisjoint", "issubset", "intersection"}
_REPORTS = {"print", "warn", "debug", "info", "warning", "write", "debug_assert", "named_scope"}


def _statement(frame: FrameType) -> set[Any]:
    """The operations and names in the calls, or the `raise`, around the running operation."""
    code = [*dis.get_instructions(frame.f_code)]
    now: Any = [x for x in code if x.offset <= frame.f_lasti][-1].positions
    around = [
        x.positions
        for x in code
        if x.positions
        and x.positions.lineno
        and x.positions.lineno <= now.lineno <= (x.positions.end_lineno or 0)
        if x.opname.startswith(("CALL", "RAISE"))
    ]
    first = min((x.lineno or 0 for x in around), default=now.lineno)
    near = [x for x in code if x.positions and first <= (x.positions.lineno or 0) <= now.lineno]
    return {x.opname for x in near} | {
        x.argval for x in near if x.opname.startswith("LOAD") and isinstance(x.argval, str)
    }


def on_hash(tracer: Any, caller: FrameType) -> None:
    """A tracer as a key is found again only by itself, which is all that a dict of wires needs."""
    if tracer.shape or (frame := user_frame(caller)) is None:
        return
    note_inspection(tracer)
    stored = capture_cache().setdefault(on_hash, {})
    operation = next(
        x for x in reversed([*dis.get_instructions(frame.f_code)]) if x.offset <= frame.f_lasti
    ).opname
    is_lookup = (
        operation in _LOOKS_UP
        or not is_user_file(caller.f_code.co_filename)
        or not _LOOKUP_METHODS.isdisjoint(_statement(frame))
    )
    reason = "a value is looked up in a set or a dict"
    if not is_lookup:
        stored[id(tracer)] = tracer
        try_for_value([tracer], reason) if {"set", "frozenset", "add", "Counter"} & _statement(
            frame
        ) else doubt([tracer], reason)
    elif id(tracer) in stored:
        try_for_value([tracer], reason)
    else:
        need_value([tracer], reason, "index an array with it, or compare it with each key")


def on_text(tracer: Any, caller: FrameType) -> None:
    if tracer.shape or (frame := user_frame(caller)) is None:
        return
    note_inspection(tracer)
    reason, statement = "a number is made into text", _statement(frame)
    if "RAISE_VARARGS" in statement or not _REPORTS.isdisjoint(statement):
        doubt([tracer], reason)
    elif range_of(tracer) and caller is frame:
        need_value([tracer], reason, "print it with qjit.debug.print")
    else:
        try_for_value([tracer], reason)


def check_index(array: Any, key: Any) -> None:
    """NumPy raises for an index out of range, but JAX takes the nearest element."""
    indices = key if type(key) is tuple else (key,)
    axes = [k for k, index in enumerate(indices) if index is not None]
    is_after = False
    for axis, k in enumerate(axes):
        index, is_after = indices[k], is_after or indices[k] is Ellipsis
        if type(index) is int or isinstance(index, np.integer):
            axis = axis - len(axes) if is_after else axis
            size = array.shape[axis] if -array.ndim <= axis < array.ndim else None
            if size is not None and not -size <= index < size:
                warn(f"The index {index} is out of range for an axis of size {size}")
        elif not (index is Ellipsis or isinstance(index, slice)):
            return


def on_item(tracer: Any, caller: FrameType, key: Any) -> None:
    if (
        not is_dynamic(tracer)
        and not (type(key) is int and tracer.shape and -tracer.shape[0] <= key < tracer.shape[0])
        and user_frame(caller)
    ):
        check_index(tracer, key)


HOOKS: dict[str, Callable[..., None]] = {
    "__hash__": on_hash,
    "__repr__": on_text,
    "__format__": lambda tracer, caller, _: on_text(tracer, caller),
    "__getitem__": on_item,
}
