"""Leaves in the log the ops that cannot affect a measurement.

An op is left if it is unitary and commutes with the observable and with every later op that is
run. It is run after all if another measurement follows.
"""

from qjit_runtime.backends.statevector.fusion import fuse
from qjit_runtime.backends.statevector.records import Op, Register
from qjit_runtime.kernel import NULL, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k


@inline
def _set_aside(sim: Register, involved: int, flipped: int) -> tuple[Op, Op, int]:
    """Unlinks those ops, and gives them as a list with its last op and its length."""
    op, following, count = sim.tail, k.cast(Op, NULL), 0
    first, last, every = following, following, (1 << sim.qubits) - 1
    # Once the cone covers everything, only a global phase can be left. That keeps a state real.
    goes_on = sim.has_global_phase and flipped != every
    while op != sim.head and (flipped != every or goes_on):
        before, support = op.earlier, op.x | op.z | op.mask
        if (op.x & involved) | (support & flipped) or op.collapses:
            involved, flipped = involved | support, flipped | op.x
            following = op
        else:
            before.next, op.next = following, first
            first, last, count = op, last if last else op, count + 1
        op = before
    return first, last, count


@attributes("noinline")
@kernel
def fuse_cone(sim: Register, involved: int, flipped: int) -> None:
    """Fuses what an observable needs, if it acts on `involved` and is diagonal but on `flipped`."""
    if sim.is_measured:  # run bit by bit, the rest would take many more passes
        involved = flipped = (1 << sim.qubits) - 1
    sim.is_measured = True
    first, last, count = _set_aside(sim, involved, flipped)
    fuse(sim)
    if first:
        sim.head.next, sim.tail, sim.logged = first, last, count
