"""The kernel language: a typed subset of Python that becomes native code.

docs/runtime.md describes it. `types` maps annotations to machine types, `values` gives run-time
values their operators, `statements` translates control flow, `functions` has the decorators,
`intrinsics` what has no operator, and `library` builds, caches and loads the result.
"""

from qjit_runtime.kernel.functions import attributes, export, extern, inline, kernel, variable
from qjit_runtime.kernel.library import Library
from qjit_runtime.kernel.types import (
    NULL,
    Const,
    Ptr,
    Real,
    Struct,
    Vec,
    embedded,
    f32,
    i32,
    u8,
    u16,
)

__all__ = [
    "NULL",
    "Const",
    "Library",
    "Ptr",
    "Real",
    "Struct",
    "Vec",
    "attributes",
    "embedded",
    "export",
    "extern",
    "f32",
    "i32",
    "inline",
    "kernel",
    "u8",
    "u16",
    "variable",
]
