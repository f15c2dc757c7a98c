"""A JIT compiler with gradients for PennyLane and JAX programs."""

from importlib.metadata import version as _version

from qjit import debug
from qjit.compiled import QJIT, qjit
from qjit.gradients import grad, hessian, jacobian, jvp, value_and_grad, vjp
from qjit.parallel import compile_all
from qjit_frontend.classical import (
    accelerate,
    cond,
    debug_assert,
    for_loop,
    pure_callback,
    subroutine,
    switch,
    vmap,
    while_loop,
)
from qjit_runtime.errors import CompileError, DifferentiableCompileError

__version__ = _version("qjit")

__all__ = [
    "QJIT",
    "CompileError",
    "DifferentiableCompileError",
    "accelerate",
    "compile_all",
    "cond",
    "debug",
    "debug_assert",
    "for_loop",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "pure_callback",
    "qjit",
    "subroutine",
    "switch",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
