"""`jax.random`. Keys, bits, integers and uniforms are JAX's exactly, and the rest to rounding."""

from qjit_frontend.randomness import generators, inverse_erf, keys, samplers

__all__ = ["generators", "inverse_erf", "keys", "samplers"]
