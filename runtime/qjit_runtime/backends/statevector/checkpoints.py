"""Gives a backward sweep the states before the steps that it cannot undo, last first.

Running the circuit again for each of n such steps would take n runs. So on the way to one, states
are saved: before every such step if they fit into `SPARE_BYTES`. Else it is before the middle one
of those between, and so on, which takes log n runs and as many states.
"""

from qjit_runtime.backends.arena import Growing
from qjit_runtime.backends.statevector.records import Register, step_at
from qjit_runtime.backends.statevector.timeline import (
    SPARE_BYTES,
    new_state,
    release,
    seek,
    state_bytes,
)
from qjit_runtime.core.context import process
from qjit_runtime.kernel import Ptr, Real, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k


class _Saved(Struct):
    position: int  # among the register's steps
    state: Ptr[Real]


class Checkpoints(Struct):
    """A stack, which must be cleared at first and whose memory must be released."""

    count: int
    stack: Growing = embedded()


@inline
def _next_to_save(sim: Register, saved: Checkpoints, low: int, high: int) -> int:
    """A lossy step strictly between two positions, or else `high`."""
    is_ample = (saved.count + high - low) * state_bytes(sim) <= SPARE_BYTES
    middle = low if is_ample else (low + high) // 2
    for distance in range(high - middle):
        for position in (middle - distance, middle + distance):
            if low < position < high and step_at(sim.steps(), position).lossy:
                return position
    return high


@inline
def _has_room(sim: Register) -> bool:
    return (
        not sim.partition
        and sim.ctx.heap.live_bytes + state_bytes(sim) < process[0].memory_limit // 2
    )


@attributes("noinline")
@kernel
def seek_back(sim: Register, saved: Checkpoints, origin: int, start: int, position: int) -> None:
    """As `seek`, for a sweep that will go on to `start`. It gives up a state once it is used."""
    size, low = sim.copies * sim.stride, start - 1
    if saved.count:
        top = k.cast(Ptr[_Saved], saved.stack.memory)[saved.count - 1]
        low = sim.ket_position = top.position
        if low == position:
            release(sim, sim.ket)
            sim.ket, saved.count = top.state, saved.count - 1
            return
        k.copy(sim.ket, top.state, size)
    while _has_room(sim):
        low = _next_to_save(sim, saved, max(low, origin), position)
        if low == position:
            break
        seek(sim, origin, low)
        top = saved.stack.reserve(sim.ctx, _Saved, saved.count + 1)[saved.count]
        top.position, top.state, saved.count = low, new_state(sim), saved.count + 1
        k.copy(top.state, sim.ket, size)
    seek(sim, origin, position)
