"""The classical language: JAX's primitives, control flow, subroutines and callbacks."""

import qjit_frontend.lowering.rules  # noqa: F401
from qjit_frontend.classical.callbacks import accelerate, debug_assert, pure_callback
from qjit_frontend.classical.control_flow import cond, for_loop, switch, while_loop
from qjit_frontend.classical.mapping import vmap
from qjit_frontend.classical.subroutines import subroutine

__all__ = [
    "accelerate",
    "cond",
    "debug_assert",
    "for_loop",
    "pure_callback",
    "subroutine",
    "switch",
    "vmap",
    "while_loop",
]
