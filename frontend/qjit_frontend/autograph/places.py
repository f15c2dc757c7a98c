"""The places that a block of Python has changed, which become the results of a branch or the state
of a loop. A `list.append` in a helper is thus noticed as surely as an assignment.
"""

from typing import Any

from qjit_frontend.tracing.snapshot import UNDEFINED, Place, Snapshot
from qjit_frontend.tracing.source import refusal
from qjit_runtime.errors import CompileError


class AutoGraphError(CompileError):
    """Python control flow that depends on run-time values cannot be compiled as it is written.

    >>> import qjit
    >>> @qjit.qjit(autograph=True)
    ... def undefined(x):
    ...     if x > 0:
    ...         y = x
    ...     return y
    >>> try:
    ...     undefined(1.0)
    ... except qjit.AutoGraphError as error:
    ...     print("'y'" in str(error))
    True
    """


def changes(snapshot: Snapshot) -> dict[Place, Any]:
    """The places that hold something else now, with what they held."""
    found = snapshot.changed_variables()
    for name, now, before in snapshot.changed_containers():
        if isinstance(now, dict):
            olds = {key: before.get(key, UNDEFINED) for key in {**before, **now}}
        elif isinstance(now, list) and len(now) == len(before):
            olds = dict(enumerate(before))
        else:
            message = (
                f"'{name}' is changed in place in code that run-time values control; "
                "make it a JAX array of fixed size and assign to its items"
            )
            raise refusal(message, AutoGraphError)
        places = {Place(now, key, f"{name}[{key!r}]"): old for key, old in olds.items()}
        found |= {place: old for place, old in places.items() if place.get() is not old}
    return found
