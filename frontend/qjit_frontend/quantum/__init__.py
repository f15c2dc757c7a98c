"""The quantum language. A QNode's call goes down through these folders, and never back up:

`qnode` chooses its route; `python_devices` and `inspection` serve some routes; `capture` traces its
function; `measurements` turns its results into readouts; `lowering` makes the `quantum` dialect,
for which `operators` reduces each operator to gates. `direct` runs a tape without compiling it.
"""

import qjit_frontend.quantum.lowering.rules
import qjit_frontend.quantum.operators.channels
import qjit_frontend.quantum.operators.powers
import qjit_frontend.quantum.operators.pulses
import qjit_frontend.quantum.operators.shortcuts
import qjit_frontend.quantum.operators.templates  # noqa: F401  (they enter their rules)
from qjit_frontend import numpy_functions
from qjit_frontend.compat import jax, numpy, operator_algebra, pennylane
from qjit_frontend.quantum.capture.matrices import share_matrices
from qjit_frontend.quantum.capture.midcircuit import measure, stage_pauli_measurements
from qjit_frontend.quantum.capture.modifiers import adjoint, ctrl
from qjit_frontend.quantum.capture.recorder import dequeue, flush, is_staging
from qjit_frontend.quantum.fast_indexing import METHODS, is_fast
from qjit_frontend.quantum.primitives import has_gates
from qjit_frontend.quantum.qnode.call import call_qnode
from qjit_frontend.quantum.qnode.passes import default_passes
from qjit_frontend.tracing.aliases import check_not_a_view
from qjit_frontend.tracing.inspections import HOOKS
from qjit_frontend.tracing.state import is_capturing

__all__ = [
    "adjoint",
    "ctrl",
    "default_passes",
    "dequeue",
    "flush",
    "has_gates",
    "is_staging",
    "measure",
]

jax.restore_jax_names()
jax.replace_tracer_methods(METHODS, is_fast)
jax.watch_tracers(HOOKS, is_capturing)
jax.watch_updates(check_not_a_view)
numpy.dispatch_numpy(numpy_functions.ufunc, numpy_functions.array_function, is_capturing)
numpy.dispatch_pennylane_numpy(numpy_functions.pennylane_function)
operator_algebra.allow_for_traced_wires()
pennylane.separate_queues()
pennylane.construct_operators_from_tracers()
pennylane.intercept_qnodes(call_qnode)
pennylane.refuse_autograd_optimisers()
pennylane.mark_unchosen_seeds()
pennylane.watch_new_devices()
pennylane.compare_batch_sizes()
pennylane.correct_exponentials_of_sums()
pennylane.keep_faults_of_basis_states()
share_matrices()
stage_pauli_measurements()
