"""Brings the state to any point among a register's steps.

Going back means starting again. That takes no memory, and serves what a backward sweep cannot undo,
further rows of a Jacobian, and earlier branches alike.
"""

from qjit_runtime.backends.statevector import linear, series, visits
from qjit_runtime.backends.statevector.execute import EVOLVE, clear, execute
from qjit_runtime.backends.statevector.fusion import fuse
from qjit_runtime.backends.statevector.records import EXPONENT, IMAGINARY, LINEAR, Register, step_at
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.kernel import NULL, Ptr, Real, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

NOWHERE = -1
SPARE_BYTES = 2**28
"""How much a register may spend on states that only save it from starting again."""


def state_bytes(sim: Register) -> int:
    return k.sizeof(Real) * sim.copies * sim.stride


def new_state(sim: Register) -> Ptr[Real]:
    return qjit_alloc(sim.ctx, state_bytes(sim))


@inline
def release(sim: Register, memory: Ptr) -> None:
    if memory:
        qjit_free(sim.ctx, memory)


@attributes("noinline")
@kernel
def drop_states(sim: Register) -> None:
    """Frees them until they are needed again."""
    sim.ket_origin = NOWHERE
    release(sim, sim.ket)
    release(sim, sim.bra)
    sim.ket = sim.bra = NULL


@attributes("noinline")
@kernel
def replay(sim: Register, state: Ptr[Real], start: int, stop: int) -> None:
    steps = sim.steps()
    while start < stop:
        first, end = step_at(steps, start), start + 1
        if first.kind == LINEAR and first.last.array.shape == EXPONENT:
            series.apply(sim, first.last, state, False)
        elif first.kind == LINEAR:
            linear.transform(sim, first.last, linear.FORWARD, state, NULL, first.zeros)
        else:
            while end < stop and step_at(steps, end).kind != LINEAR:
                end += 1
            execute(sim, steps + start, end - start, state, visits.evolve, EVOLVE, first.zeros)
        start = end


@attributes("noinline")
@kernel
def seek(sim: Register, origin: int, position: int) -> None:
    """Makes `ket` the result of the steps from `origin` to `position`."""
    if sim.ket_origin != origin or sim.ket_position > position:
        if not sim.ket:
            sim.ket = new_state(sim)
        clear(sim, sim.ket)
        sim.ket[0] = float(not sim.partition or sim.partition.rank == 0)
        sim.ket_origin = sim.ket_position = origin
    replay(sim, sim.ket, sim.ket_position, position)
    sim.ket_position = position


@inline
def tidy(sim: Register) -> None:
    """Forgets the steps that have been run, unless they are to be kept."""
    is_current = sim.ket_position == sim.length and sim.ket_origin != NOWHERE
    if is_current and not (sim.keeps_log or sim.logged):
        sim.arena.empty()
        sim.length = sim.ket_position = 0


@attributes("noinline")
@export
def qjit_sim_catch_up(sim: Register) -> None:
    """Runs all that is logged."""
    fuse(sim)
    seek(sim, sim.origin, sim.length)
    tidy(sim)


@inline
def start_again(sim: Register) -> None:
    """Starts a branch, from state 0. Ops that no measurement has needed are dropped."""
    sim.head.next, sim.tail, sim.logged = NULL, sim.head, 0
    if not sim.keeps_log:
        sim.arena.empty()
        sim.length = 0
    sim.is_measured = False
    sim.origin, sim.ket_origin, sim.zeros = sim.length, NOWHERE, sim.everything() | IMAGINARY
