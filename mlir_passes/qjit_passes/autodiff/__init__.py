"""The `differentiate` stage: each op of the `gradient` dialect becomes a call of ordinary code.

It works on buffers that are already deallocated. `analysis` finds what has a derivative, and
`forward` and `reverse` each hold an engine and its rules. A buffer that the tape keeps is still
freed by the program too, until `dedupe-frees`.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

import qjit_passes.autodiff.forward.linear_generic
import qjit_passes.autodiff.forward.linear_rules
import qjit_passes.autodiff.forward.rules
import qjit_passes.autodiff.quantum_rules
import qjit_passes.autodiff.reverse.control
import qjit_passes.autodiff.reverse.generic
import qjit_passes.autodiff.reverse.rules
import qjit_passes.autodiff.reverse.second_order  # noqa: F401  (they enter their rules)
from qjit_passes.autodiff.derived import Derivatives
from qjit_passes.autodiff.pruning import calls_in, prune
from qjit_passes.ir.module import Functions, is_public

_RULE_ATTRIBUTES = (
    *("wrt", "of", "jvp", "jvp_early", "jvp_late", "forward", "backward"),
    *("no_jvp", "no_vjp", "user_rule"),
)


def differentiate(module: ModuleOp) -> None:
    functions = Functions(module)
    derivatives = Derivatives(functions)
    requests: dict[Operation, FuncOp] = {}
    called = dict.fromkeys(filter(is_public, functions))
    pending = list(called)
    while pending:
        function = pending.pop()
        drivers = derivatives.requests(function)
        requests |= drivers
        for callee in (*drivers.values(), *map(functions.callee, calls_in(function))):
            if callee not in called:
                called[callee] = None
                pending.append(callee)
    # Only now, since reverse mode needs to see the requests in a function, not their tapes.
    derivatives.expand(requests)
    for function in functions:
        if function not in called:
            functions.remove(function)
        for name in _RULE_ATTRIBUTES:
            function.attributes.pop(name, None)
    if requests:
        prune(functions)
