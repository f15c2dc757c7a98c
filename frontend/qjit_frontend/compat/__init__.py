"""Every patch of JAX, NumPy and PennyLane, and every private name of theirs that we use.

docs/compatibility.md lists them.
"""
