"""Gives a backward sweep the states before the steps that it cannot undo, last first.

Running the circuit again for each of n such steps would take n runs. On the way to one, the state
is saved at the middle one of those between, and so on, which takes log n runs and as many states.
"""

from qjit_runtime.backends.statevector.records import Register, step_at
from qjit_runtime.backends.statevector.timeline import (
    SPARE_BYTES,
    new_state,
    release,
    seek,
    state_bytes,
)
from qjit_runtime.kernel import Ptr, Struct, attributes, embedded, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_DEEPEST = 48


class Checkpoints(Struct):
    """A stack of states, with their positions among the register's steps."""

    count: int
    positions: Ptr[int] = embedded(_DEEPEST)
    states: Ptr[Ptr[float]] = embedded(_DEEPEST)


@inline
def _middle_lossy(sim: Register, low: int, high: int) -> int:
    """A lossy step strictly between two positions and near their middle, or else `high`."""
    middle = (low + high) // 2
    for distance in range((high - low + 1) // 2):
        for position in (middle - distance, middle + distance):
            if low < position < high and step_at(sim.steps(), position).lossy:
                return position
    return high


@attributes("noinline")
@kernel
def seek_back(sim: Register, saved: Checkpoints, origin: int, start: int, position: int) -> None:
    """As `seek`, for a sweep that will go on to `start`. It gives up a state once it is used."""
    size, low = sim.copies * sim.stride, start - 1
    if saved.count:
        top = saved.count - 1
        low = sim.ket_position = saved.positions[top]
        k.copy(sim.ket, saved.states[top], size)
        if low == position:
            release(sim, saved.states[top])
            saved.count = top
    room = 0 if sim.partition else min(SPARE_BYTES // state_bytes(sim), _DEEPEST)
    while saved.count < room:
        low = _middle_lossy(sim, max(low, origin), position)
        if low == position:
            break
        seek(sim, origin, low)
        saved.positions[saved.count], saved.states[saved.count] = low, new_state(sim)
        k.copy(saved.states[saved.count], sim.ket, size)
        saved.count += 1
    seek(sim, origin, position)
