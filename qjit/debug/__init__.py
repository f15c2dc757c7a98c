"""Tools for looking into compiled functions."""

from qjit.compilation.reports import instrumentation
from qjit.debug.executables import compile_executable, get_cmain
from qjit.debug.stages import get_compilation_stage, get_compilation_stages_groups, replace_ir
from qjit_frontend.classical.callbacks import callback, print
from qjit_frontend.classical.printing import print_memref
from qjit_runtime.blas import blas_info
from qjit_runtime.errors import MemoryCheckError
from qjit_runtime.memory import memory_stats

__all__ = [
    "MemoryCheckError",
    "blas_info",
    "callback",
    "compile_executable",
    "get_cmain",
    "get_compilation_stage",
    "get_compilation_stages_groups",
    "instrumentation",
    "memory_stats",
    "print",
    "print_memref",
    "replace_ir",
]
