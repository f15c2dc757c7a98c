"""The life of a register whose state is split. All its other calls are the simulator's."""

from qjit_runtime.backends.distributed.arrays import transform_split
from qjit_runtime.backends.distributed.blocks import execute_split
from qjit_runtime.backends.distributed.measurements import (
    amplitudes_split,
    draw_samples_split,
    marginal_split,
)
from qjit_runtime.backends.distributed.messages import on_any_rank
from qjit_runtime.backends.distributed.share import Share, share_of
from qjit_runtime.backends.statevector.records import IMAGINARY, Register
from qjit_runtime.backends.statevector.register import qjit_sim_new
from qjit_runtime.backends.statevector.timeline import start_again
from qjit_runtime.core.allocator import qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import Ptr, export, kernel
from qjit_runtime.kernel import intrinsics as k
from qjit_runtime.mpi.collectives import qjit_mpi_rank, qjit_mpi_size
from qjit_runtime.mpi.randomness import qjit_mpi_reseed, qjit_mpi_share_seed

_FEWEST_LOCAL_QUBITS = 8  # a share is never so small that an ordinary gate does not fit


@kernel
def _close(sim: Register) -> None:
    share = share_of(sim)
    qjit_mpi_reseed(sim.ctx, share.comm, sim.site)
    qjit_free(sim.ctx, k.cast(Ptr, share))


@export
def qjit_split_new(
    ctx: Context,
    comm: int,
    qubits: int,
    method: int,
    order: int,
    recorded: int,
    difference: float,
    site: int,
) -> Register:
    """`qjit_sim_new` on every rank of a communicator, whose size is a power of two."""
    ranks = qjit_mpi_size(ctx, comm, site)
    local = max(qubits - k.trailing_zeros(ranks), min(qubits, _FEWEST_LOCAL_QUBITS))
    sim = qjit_sim_new(ctx, local, method, order, recorded, difference, site)
    share = k.cast(Share, qjit_alloc(ctx, k.sizeof(Share)))
    share.comm, share.ranks, share.local, share.qubits = comm, ranks, sim.bits, qubits
    hooks = share.hooks
    hooks.execute, hooks.transform = k.cast(Ptr, execute_split), k.cast(Ptr, transform_split)
    hooks.marginal, hooks.amplitudes = k.cast(Ptr, marginal_split), k.cast(Ptr, amplitudes_split)
    hooks.draw_samples, hooks.close = k.cast(Ptr, draw_samples_split), k.cast(Ptr, _close)
    hooks.on_any_rank, hooks.rank = k.cast(Ptr, on_any_rank), qjit_mpi_rank(ctx, comm, site)
    share.widen(sim)
    for bit in range(k.trailing_zeros(IMAGINARY) + 1):
        share.settle(1 << bit, 1 << bit)
    start_again(sim)
    qjit_mpi_share_seed(ctx, comm, site)
    return sim
