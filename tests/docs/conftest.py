import pytest

from mpi.launching import LOOPBACK


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Examples write files where they run, and some start MPI."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
