"""Tools for looking into compiled functions."""

from qjit.compilation.reports import instrumentation
from qjit.debug.stages import get_compilation_stage, replace_ir
from qjit_frontend.classical.callbacks import callback, print
from qjit_runtime.blas import blas_info
from qjit_runtime.errors import MemoryCheckError
from qjit_runtime.memory import memory_stats

__all__ = [
    "MemoryCheckError",
    "blas_info",
    "callback",
    "get_compilation_stage",
    "instrumentation",
    "memory_stats",
    "print",
    "replace_ir",
]
