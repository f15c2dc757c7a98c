"""Real MPI jobs against a single process."""

import os
import pickle
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest

import qjit
from agreement import assert_same
from mpi import circuit_cases as circuits
from mpi import collective_cases as cases
from mpi.launching import HERE, launch

quickly = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def stacked(data, size):
    return np.stack([data(rank) for rank in range(size)])


def by_rank(size):
    """What differs between the ranks, with a first axis for them."""
    model = cases.Model(size)

    def derivatives(function, *arguments, **options):
        f = model.over_ranks(partial(function, model, **options))
        return cases.jax_derivatives(f, *arguments)

    @quickly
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
    """Circuits have default.qubit's values, and the derivatives of our simulator in one process."""
    device, x = qml.device("default.qubit", wires=circuits.WIRES), circuits.ANGLES
    values = [case(None, device, x)[0] for case in circuits.CIRCUITS]
    derivatives = qjit.qjit(lambda x: [case(qjit, device, x)[1] for case in circuits.CIRCUITS])(x)
    return {
        "batches": quickly(partial(cases.batches, jax.vmap, jax))(*cases.batch_data()),
        "split_circuits": list(zip(values, derivatives, strict=True)),
    }


def compare(folder, size):
    differing = by_rank(size)
    for rank in range(size):
        found = pickle.loads((folder / f"{rank}.pickle").read_bytes())
        expected = jax.tree.map(lambda x, rank=rank: x[rank], differing) | on_every_rank()
        assert_same({name: found[name] for name in expected}, expected)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 4])
def test_ranks_match_a_single_process(size, tmp_path):
    job = launch(size, HERE / "on_ranks.py", tmp_path)
    assert job.returncode == 0, job.stderr
    compare(tmp_path, size)


@pytest.mark.slow
def test_two_ranks_match_and_then_a_failure_of_one_ends_the_job(tmp_path):
    job = launch(2, HERE / "on_ranks.py", tmp_path, "--fail")
    assert "x must be positive" in job.stderr and "rank 1 failed" in job.stderr, job.stderr
    assert job.returncode == 1
    compare(tmp_path, 2)


@pytest.mark.skipif("OPEN_MPI_PYTHON" not in os.environ, reason="run `make test-openmpi`")
def test_open_mpi_whose_handles_are_pointers(tmp_path):
    python = os.environ["OPEN_MPI_PYTHON"]
    width = launch(None, "-c", "from mpi4py import MPI; print(MPI._sizeof(MPI.Op))", python=python)
    assert width.stdout.strip() == "8"
    job = launch(None, HERE / "on_ranks.py", tmp_path, python=python)
    assert job.returncode == 0, job.stderr
    compare(tmp_path, 1)


@pytest.mark.slow
def test_nothing_else_starts_mpi_or_needs_it():
    script = """if True:
        import sys, qjit
        assert qjit.qjit(qjit.grad(lambda x: x * x))(2.0) == 4 and "mpi4py.MPI" not in sys.modules
        sys.modules["mpi4py"] = None
        qjit.mpi.allreduce(1.0)
    """
    assert 'pip install "qjit[mpi]"' in launch(None, "-c", script).stderr
