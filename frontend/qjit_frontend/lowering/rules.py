"""Importing this module enters the rules for JAX's primitives."""

from qjit_frontend.lowering import (  # noqa: F401
    control,
    conversion,
    dynamic,
    elementwise,
    fourier,
    host,
    indexing,
    reductions,
    scatter_windows,
    shapes,
    sorting,
    special,
    windows,
)
