"""Makes the ranks' random numbers agree or differ, as their work requires."""

from qjit_runtime.core.context import Context
from qjit_runtime.core.random import random_bits, seed_generator
from qjit_runtime.kernel import export
from qjit_runtime.mpi.binding import INT64
from qjit_runtime.mpi.collectives import qjit_mpi_bcast, qjit_mpi_rank

GENERATOR_WORDS = 4


@export
def qjit_mpi_share_seed(ctx: Context, comm: int, site: int) -> None:
    """From now on all ranks draw the same numbers."""
    qjit_mpi_bcast(ctx, comm, INT64, GENERATOR_WORDS, ctx.random, ctx.random, 0, site)


@export
def qjit_mpi_reseed(ctx: Context, comm: int, site: int) -> None:
    """From now on each rank draws numbers of its own, even if they all had one seed."""
    seed_generator(ctx, random_bits(ctx) + qjit_mpi_rank(ctx, comm, site))
