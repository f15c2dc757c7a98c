"""Autograph: Python's own `if`, `for` and `while`, compiled where traced values decide them."""

from qjit_frontend.autograph.api import autograph_source, disable_autograph, run_autograph
from qjit_frontend.autograph.places import AutoGraphError

__all__ = ["AutoGraphError", "autograph_source", "disable_autograph", "run_autograph"]
