"""The rules of `parallel.map`: its derivatives and its code."""

from qjit_passes.parallel import derivatives, emit  # noqa: F401  (they enter their rules)
