"""The `simplify` stage: folding, merging, hoisting, fusion and dead-code removal, in linear time.

Array operations stay whole, so that differentiation and BLAS still see them.
"""

from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

import qjit_passes.dialects  # noqa: F401  (declares the ops)
from qjit_passes.circuit.compounds import prepare_for_back_ends
from qjit_passes.circuit.passes import run_passes
from qjit_passes.circuit.tables import tabulate_gates
from qjit_passes.dialects.gradient import REQUESTS
from qjit_passes.ir.module import Functions, walk
from qjit_passes.ops import Gradient
from qjit_passes.simplify.dead import remove_dead
from qjit_passes.simplify.fusion import absorb_moves, fuse_chains, unshare_fills
from qjit_passes.simplify.rewrite import rewrite
from qjit_passes.simplify.rule_halves import split_rule
from qjit_passes.simplify.versions import patch_versions


def pack_gates(module: ModuleOp) -> None:
    """The last step of the stage, since no pass can see the gates of a table."""
    functions = Functions(module)
    for function in functions:
        if tabulate_gates(function):
            remove_dead(function, functions)


def tidy(function: FuncOp, functions: Functions, is_differentiated: bool = False) -> None:
    rewrite(function, functions, is_differentiated)
    remove_dead(function, functions)


def optimise(functions: Functions) -> None:
    """The stage up to its circuit passes. What it leaves is what is counted and exported."""
    requests = [op for op in walk(functions.module.body.block) if op.name in REQUESTS]
    differentiated = set(functions.reachable(map(functions.callee, requests)))
    for function in functions:
        rewrite(function, functions, function in differentiated)
        patched = patch_versions(function)
        absorbed = absorb_moves(function)
        remove_dead(function, functions)
        if fuse_chains(function) or absorbed or patched:
            tidy(function, functions, function in differentiated)
        unshare_fills(function)
    tidy_one = partial(tidy, functions=functions, is_differentiated=bool(requests))
    for function in run_passes(functions, tidy_one, differentiated):
        remove_dead(function, functions)


def simplify(module: ModuleOp, packs_gates: bool = True) -> None:
    functions = Functions(module)
    optimise(functions)
    prepare_for_back_ends(functions)
    if packs_gates:
        pack_gates(module)
    jacobians = [
        functions.callee(op) for op in walk(module.body.block) if op.name == Gradient.JACOBIAN
    ]
    for function in functions.reachable(jacobians):
        if "jvp" in function.attributes and "jvp_early" not in function.attributes:
            split_rule(functions, function)
    functions.remove_unreachable()
