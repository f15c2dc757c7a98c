"""Real MPI jobs against a single process."""

import os
import pickle
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjit  # noqa: F401  (it makes JAX compute in double precision)
from comparing import assert_same
from mpi import collective_cases as cases
from mpi.launching import HERE, launch


def stacked(data, size):
    return np.stack([data(rank) for rank in range(size)])


def by_rank(size):
    """What differs between the ranks, with a first axis for them."""
    model = cases.Model(size)

    def derivatives(function, *arguments, **options):
        f = model.over_ranks(partial(function, model, **options))
        return cases.jax_derivatives(f, *arguments)

    @jax.jit
    def expected(data, x):
        ops = jnp.sum, jnp.prod, jnp.max, jnp.min
        return {
            "every_collective": derivatives(cases.every_collective, *data),
            "own_reduction": derivatives(cases.own_reduction, *data),
            "reductions": [derivatives(cases.reductions, x, x + 1, jnp.cos(x), op=o) for o in ops],
        }

    return expected(stacked(cases.data, size).swapaxes(0, 1), stacked(cases.awkward, size))


@cache
def on_every_rank():
    return {"batches": jax.jit(partial(cases.batches, jax.vmap, jax))(*cases.batch_data())}


def compare(job, folder, size):
    assert job.returncode == 0, job.stderr
    differing = by_rank(size)
    for rank in range(size):
        found = pickle.loads((folder / f"{rank}.pickle").read_bytes())
        expected = jax.tree.map(lambda x, rank=rank: x[rank], differing) | on_every_rank()
        assert_same({name: found[name] for name in expected}, expected)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_ranks_match_a_single_process(size, tmp_path):
    compare(launch(size, HERE / "on_ranks.py", tmp_path), tmp_path, size)


@pytest.mark.skipif("OPEN_MPI_PYTHON" not in os.environ, reason="run `make test-openmpi`")
def test_open_mpi_whose_handles_are_pointers(tmp_path):
    python = os.environ["OPEN_MPI_PYTHON"]
    width = launch(None, "-c", "from mpi4py import MPI; print(MPI._sizeof(MPI.Op))", python=python)
    assert width.stdout.strip() == "8"
    compare(launch(None, HERE / "on_ranks.py", tmp_path, python=python), tmp_path, 1)
