"""Derivatives: the primitive that asks for one, and the rules that functions bring from JAX."""

from qjit_frontend.derivatives import custom, primitive

__all__ = ["custom", "primitive"]
