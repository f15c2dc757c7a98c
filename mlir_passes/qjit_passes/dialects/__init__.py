"""Every op that a program may hold, with its effects. Importing this package fills the tables."""

from qjit_passes.dialects import gradient, memory, mpi, parallel, quantum, runtime, standard, tape

__all__ = ["gradient", "memory", "mpi", "parallel", "quantum", "runtime", "standard", "tape"]
