"""Orders steps into passes, each of which flips only a few qubits.

A pass then falls into independent chunks, one for each value of the other qubits. Controls and
diagonals may lie anywhere. This module knows nothing of kernels, memory or threads.
"""

from qjit_runtime.backends.statevector import bits
from qjit_runtime.backends.statevector.records import Steps, put_step, step_at
from qjit_runtime.kernel import Ptr, Struct, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_MOST_STEPS = 256  # in a pass, which Ctrl-C cannot interrupt within a chunk
_MOST_WAITING = 1024


class Pass(Struct):
    first: int
    count: int
    inside: int  # lacks some of the qubits that it flips only if it is one step that is too wide


class Blocking(Struct):
    qubits: int  # all of them
    always: int  # those that are inside every pass
    size: int  # how many may be inside
    commuting: bool  # the steps may run in any order


@inline
def _fill(steps: Steps, count: int, blocking: Blocking, waiting: Steps) -> tuple[int, int]:
    """Moves to the front every step that fits and commutes with all that it overtakes."""
    inside, flipped, involved, taken, passed = blocking.always, 0, 0, 0, 0
    while taken + passed < count and taken < _MOST_STEPS and passed < _MOST_WAITING:
        step = step_at(steps, taken + passed)
        is_stuck = (step.x & involved) | (step.support & flipped)
        if not is_stuck and k.popcount(inside | step.x) <= blocking.size:
            put_step(steps, taken, step)
            inside, taken = inside | step.x, taken + 1
        else:
            put_step(waiting, passed, step)
            passed += 1
            if not blocking.commuting:
                flipped, involved = flipped | step.x, involved | step.support
            if taken == 0 or flipped == blocking.qubits:
                break
    k.copy(steps + taken, waiting, passed)
    return max(taken, 1), inside


@kernel
def schedule(steps: Steps, count: int, blocking: Blocking, passes: Ptr[Pass]) -> int:
    """Reorders `steps`, and lists their passes: at most one for each. Gives how many."""
    waiting = k.stack(Ptr, _MOST_WAITING)
    first, number = 0, 0
    while first < count:
        taken, inside = _fill(steps + first, count - first, blocking, k.cast(Steps, waiting))
        room = blocking.size - k.popcount(inside)
        inside |= bits.deposit((1 << room) - 1, blocking.qubits & ~inside)
        passes[number].first, passes[number].count, passes[number].inside = first, taken, inside
        first, number = first + taken, number + 1
    return number
