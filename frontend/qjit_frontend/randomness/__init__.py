"""`jax.random`, bit for bit. Importing this package enters its rules."""

from qjit_frontend.randomness import algebra, generators, inverse_erf, keys, samplers, sums

__all__ = ["algebra", "generators", "inverse_erf", "keys", "samplers", "sums"]
