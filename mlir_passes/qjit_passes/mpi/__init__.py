"""The rows of the `mpi` dialect in the tables of differentiation and of LLVM emission."""

from qjit_passes.mpi import derivatives, emit

__all__ = ["derivatives", "emit"]
