"""Communication between MPI ranks. Nothing here imports mpi4py until it is used."""
