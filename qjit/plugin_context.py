"""The entry point by which PennyLane asks whether a program is being traced.

It asks while it is being imported itself, which may be by us, so this imports nothing.
"""

import sys


def is_tracing() -> bool:
    is_staging = getattr(sys.modules.get("qjit_frontend.quantum"), "is_staging", None)
    return is_staging is not None and is_staging()
