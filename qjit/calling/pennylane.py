"""A compiled function in plain PennyLane: under autograd, and inside a QNode that is not compiled.

Autograd is what `qml.grad` and PennyLane's optimisers differentiate with. To it a program is one
primitive, whose derivative is another program of ours.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pennylane as qml
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval
from pennylane.queuing import AnnotatedQueue

from qjit.calling import transforms
from qjit.compilation.executable import Executable
from qjit_frontend.derivatives.primitive import inexact_positions
from qjit_frontend.quantum.recorder import forget_cached_traces, on_top
from qjit_frontend.tracing import trace_program


@primitive
def _run(executable: Executable, *leaves: Any) -> tuple[np.ndarray, ...]:
    return tuple(map(np.asarray, transforms.run(*leaves, executable=executable)))


def call(executable: Executable, leaves: Sequence[Any]) -> list[Any]:
    """The flat results for leaves that autograd is tracing."""
    results = _run(executable, *leaves)
    return [results[i] for i in range(len(results))]


def _vjp(argnums: Sequence[int], _: Any, args: Sequence[Any], kwargs: Any) -> Callable[..., Any]:
    executable, *primals = args
    avals, wrt = executable.function.out_avals, tuple(number - 1 for number in argnums)

    def gradients(given: Any) -> list[Any]:
        cotangents = [qml.math.cast(given[i], avals[i].dtype) for i in inexact_positions(avals)]
        leaves = [*primals, *cotangents]
        return call(transforms.pullback(executable, wrt, [*map(getval, leaves)]), leaves)

    return gradients


defvjp_argnums(_run, _vjp)


def applies_gates(function: Callable[..., Any], avals: Sequence[Any]) -> bool:
    """Whether a function queues operators outside any QNode, which compiled code would drop."""
    queue = AnnotatedQueue()
    with suppress(Exception), on_top(queue):  # compiling it will raise what is a real fault
        trace_program(function, avals, "")
    forget_cached_traces()
    return len(queue) > 0
