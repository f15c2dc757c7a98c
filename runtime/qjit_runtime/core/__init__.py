"""The native core that every compiled program uses: calls, memory, failures, tapes, randomness."""

from qjit_runtime.kernel import Library

LIBRARY = Library(__name__)
