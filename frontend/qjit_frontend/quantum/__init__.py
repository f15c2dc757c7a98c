"""The quantum language: QNodes, operators and measurements.

`qnodes` takes a call, `recorder` traces its gates, `planning` and `execution` build the code
around them, and `translation` and `expansion` make the `quantum` dialect of it.
"""

from qjit_frontend import patches
from qjit_frontend.quantum import elements, numpy_calls, powers, templates, translation  # noqa: F401  (rules)
from qjit_frontend.quantum.broadcasting import finding_batches
from qjit_frontend.quantum.midcircuit import measure
from qjit_frontend.quantum.modifiers import adjoint, ctrl
from qjit_frontend.quantum.primitives import has_gates
from qjit_frontend.quantum.qnodes import call_qnode, default_passes
from qjit_frontend.quantum.recorder import dequeue, flush, is_staging

__all__ = [
    "adjoint",
    "ctrl",
    "default_passes",
    "dequeue",
    "finding_batches",
    "flush",
    "has_gates",
    "is_staging",
    "measure",
]

patches.restore_jax_names()
patches.separate_queues_by_thread()
patches.accept_lists_of_tracers()
patches.note_integers_that_operators_refuse()
patches.intercept_qnodes(call_qnode)
patches.refuse_autograd_optimisers()
patches.speed_up_tracers(elements.METHODS, elements.is_fast)
patches.dispatch_numpy(numpy_calls.ufunc, numpy_calls.array_function, elements.is_fast)
patches.dispatch_pennylane_numpy(numpy_calls.pennylane_function)
patches.mark_unchosen_seeds()
patches.keep_faults_of_basis_states()
