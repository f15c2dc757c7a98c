"""The state-vector back end once more, in single precision."""

from qjit_runtime.backends.statevector import library

LIBRARY = library(is_single=True)
