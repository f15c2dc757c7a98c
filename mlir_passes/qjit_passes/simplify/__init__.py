"""The `simplify` stage: folding, merging, hoisting, fusion and dead-code removal, in linear time.

Array operations stay whole, so that differentiation and BLAS still see them.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

import qjit_passes.dialects  # noqa: F401  (declares the ops)
from qjit_passes.ir.module import Functions
from qjit_passes.quantum.peephole import run_passes
from qjit_passes.quantum.tables import tabulate_gates
from qjit_passes.simplify.dead import remove_dead
from qjit_passes.simplify.fusion import absorb_moves, fuse_chains, unshare_fills
from qjit_passes.simplify.rewrite import rewrite


def clean_up(function: FuncOp, functions: Functions) -> None:
    """Folds, hoists, merges and removes ops. Works on tensors and on buffers."""
    rewrite(function, functions)
    remove_dead(function, functions)


def simplify(module: ModuleOp) -> None:
    functions = Functions(module)
    for function in functions:
        rewrite(function, functions)
        absorbed = absorb_moves(function)
        remove_dead(function, functions)
        if fuse_chains(function) or absorbed:
            clean_up(function, functions)
        unshare_fills(function)
        if run_passes(function) | tabulate_gates(function):
            remove_dead(function, functions)
    functions.remove_unreachable()
