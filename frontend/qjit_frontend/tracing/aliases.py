"""NumPy's arrays change in place and JAX's cannot, so a traced update makes a copy.

That is the same, unless the program goes on to read the array by another name, or through a view.
"""

import dis
import sys
from types import FrameType
from typing import Any

import numpy as np
from jax.core import Tracer

from qjit_frontend.compat.jax import maker_of, operands_of
from qjit_frontend.tracing.attempts import need_value
from qjit_frontend.tracing.source import is_user_file, refusal
from qjit_frontend.tracing.state import capture_cache

_MAKES_A_VIEW = {"slice", "dynamic_slice", "squeeze", "transpose", "reshape", "rev"}
_ASKS_FOR_SHAPE = {"len", "shape", "size", "ndim", "dtype"}
_VARIABLES = ("FAST", "DEREF", "CLOSURE")


def as_view(tracer: Any) -> Any:
    """Says that Python would have a view of a NumPy array in the place of this."""
    if isinstance(tracer, Tracer) and tracer.ndim:
        capture_cache().setdefault(as_view, {})[id(tracer)] = tracer
    return tracer


def check_not_a_view(tracer: Any) -> None:
    """For a traced array that is about to be changed in place."""
    views, source = capture_cache().get(as_view), tracer
    while views and tracer.ndim:
        if id(source) in views:
            reason = "an index chooses the part of an array that is changed in place"
            need_value([tracer], reason, "assign to the items of the whole array")
        if (maker := maker_of(source)) is None or maker.primitive.name not in _MAKES_A_VIEW:
            return
        source = operands_of(source)[0]


def _next_use(frame: FrameType, name: str) -> str | None:
    """Whether a frame's code will next LOAD or STORE a variable, taken in the order of its text."""
    code = [x for x in dis.get_instructions(frame.f_code) if x.offset > frame.f_lasti]
    for k, step in enumerate(code):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if any(kind in step.opname for kind in _VARIABLES) and name in names:
            around = {x.argval for x in code[max(k - 1, 0) : k + 2] if isinstance(x.argval, str)}
            if step.opname.startswith("STORE") and name == names[0]:
                return "STORE"
            if _ASKS_FOR_SHAPE.isdisjoint(around):
                return "LOAD"
    return None


def check_other_names(array: np.ndarray) -> None:
    """For a NumPy array whose update is about to go into a copy."""
    frame: FrameType | None = sys._getframe(1)
    rebound: set[str] = set()
    while frame is not None and frame.f_code.co_name != "trace_program":
        for name, value in frame.f_locals.items() if is_user_file(frame.f_code.co_filename) else ():
            if not isinstance(value, np.ndarray) or not np.shares_memory(value, array):
                continue
            is_shared = name in (*frame.f_code.co_freevars, *frame.f_code.co_cellvars)
            if (use := _next_use(frame, name)) == "STORE" and is_shared:
                rebound.add(name)
            elif use == "LOAD" and not (is_shared and name in rebound):
                raise refusal(
                    f"A NumPy array cannot take run-time values in place, and '{name}' of "
                    f"{frame.f_code.co_name} would not see its updated copy; use one name for "
                    "the array, and return it from a function that changes it"
                )
        frame = frame.f_back
