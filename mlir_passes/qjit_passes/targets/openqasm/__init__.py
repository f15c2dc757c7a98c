"""Writes OpenQASM 3, with branches and loops.

Many machines, and Aer, can test a measured bit but not compute with it. So what depends on only a
few bits is written as nested tests of them. Anything else becomes the language's own arithmetic.
"""

from qjit_passes.targets.openqasm.statements import is_free_name, write_openqasm

__all__ = ["is_free_name", "write_openqasm"]
