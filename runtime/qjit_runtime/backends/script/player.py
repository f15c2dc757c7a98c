"""The program that plays a `Script`."""

from collections.abc import Callable
from typing import Any

from qjit_runtime.core.context import Context
from qjit_runtime.core.random import seed_generator
from qjit_runtime.kernel import Ptr, Struct, export
from qjit_runtime.kernel import intrinsics as k

ARGUMENTS = 8
"""The most that a back end's function takes after the register. C lets it be given too many."""

_New = Callable[[Context, int, int, int, int, float, int], Ptr[Ptr[Ptr]]]
_NewSplit = Callable[[Context, int, int, int, int, int, float, int], Ptr[Ptr[Ptr]]]
_Function: Any = Callable[[Context, Ptr, *[int] * ARGUMENTS], None]  # type: ignore[misc,valid-type]


class _Start(Struct):
    new: Ptr
    is_split: int
    comm: int
    qubits: int
    recorded: int
    seed: int
    calls: int


@export
def qjit_script_play(ctx: Context, arguments: Ptr[Ptr], results: Ptr[Ptr]) -> None:
    start, row = k.cast(_Start, arguments[0]), k.cast(Ptr[int], arguments[1])
    seed_generator(ctx, start.seed)
    settings = start.qubits, 0, 0, start.recorded, 0.0, 0
    if start.is_split:
        register = k.cast(_NewSplit, start.new)(ctx, start.comm, *settings)
    else:
        register = k.cast(_New, start.new)(ctx, *settings)
    for _ in range(start.calls):
        function = k.cast(_Function, register[0][row[0]])
        function(ctx, k.cast(Ptr, register), *[row[1 + i] for i in k.unroll(ARGUMENTS)])
        row += 1 + ARGUMENTS
