"""The back end that has no state: it counts gates, finds the depth, and may list the circuit.

By itself it answers as `null.qubit` does: the state and probabilities of |0...0>, and zeros for all
else. It can also stand in front of another register, which it passes everything on to.
"""

from functools import partial

from qjit_runtime import core
from qjit_runtime.backends.interface import fill_record
from qjit_runtime.kernel import Library

LIBRARY = Library(__name__, [core.LIBRARY], prepare=partial(fill_record, prefix="qjit_trace_"))
