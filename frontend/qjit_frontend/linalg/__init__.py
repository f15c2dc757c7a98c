"""JAX's linear-algebra primitives on LAPACK. Importing this package enters their rules."""

from qjit_frontend.linalg import factorisations, solves, spectra

__all__ = ["factorisations", "solves", "spectra"]
