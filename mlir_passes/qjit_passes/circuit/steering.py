"""Prepares a module whose circuits are being drawn or counted, and whose results nobody reads.

Each register gets a trace. It needs a state only if what it gives *steers* the program: if that
decides a later gate or whether one runs, or reaches a callback or an assertion.
"""

from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.circuit.steps import MEASUREMENTS
from qjit_passes.dialects.quantum import READOUTS
from qjit_passes.ir.attributes import attribute, set_attributes, symbols
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import CONTROL_FLOW, flows, used_by
from qjit_passes.ir.effects import effects_of
from qjit_passes.ir.generic import full
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import Functions, replace, terminator, walk
from qjit_passes.ir.types import element_of, is_handle, is_inexact, shape_of
from qjit_passes.ops import Func, Quantum, Runtime, Scf

_NEEDS_STATE = (*READOUTS, Quantum.SAMPLE, *MEASUREMENTS)
SMALL = 24
"""Up to this many qubits, a state is also worth having just to show outcomes."""


def _is_quantum(op: Operation) -> bool:
    return op.name.startswith("quantum.")


def _sources(functions: Functions) -> dict[SSAValue, list[SSAValue]]:
    """What each value is computed from. A readout comes from its register."""
    sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
    for op in walk(functions.module.body.block):
        outputs, inputs = list(op.results), used_by(op) if op.results else list(op.operands)
        if op.name == Func.FUNC:  # its own derivative rules stand for its body
            outputs, inputs = (
                [*terminator(op.regions[0].block).operands],
                [*op.regions[0].block.args],
            )
        for name in symbols(op):
            body = functions[name].body.block
            returned = terminator(body).operands
            for i, argument in enumerate(body.args):
                sources[argument] += inputs if op.name == Func.FUNC else inputs[i : i + 1]
            for i, result in enumerate(outputs):
                sources[result] += [returned[i]] if op.name == Func.CALL else returned
        if op.name in CONTROL_FLOW:
            for source, target in flows(op):
                sources[target].append(source)
            inputs = inputs[:1] if op.name == Scf.IF else []
        for result in op.results if op.name != Func.CALL else ():
            sources[result] += inputs if op.name in _NEEDS_STATE or not _is_quantum(op) else []
    return sources


def _steering(op: Operation, functions: Functions, with_parameters: bool) -> list[SSAValue]:
    """The operands of an op that must be right."""
    if op.name == Scf.IF:
        inner = [x for region in op.regions for block in region.blocks for x in walk(block)]
        matters = any(
            _is_quantum(x) or any(symbols(x)) or _steering(x, functions, True) for x in inner
        )
        return [op.operands[0]] * matters
    if op.name in CONTROL_FLOW:
        return list(op.operands[:3]) if op.name == Scf.FOR else [op.results[0]]
    if _is_quantum(op):
        return [
            x for x in op.operands if not is_handle(x) and (with_parameters or not is_inexact(x))
        ]
    is_seen = op.name == Runtime.CALLBACK or effects_of(op).observable
    return list(op.operands) if is_seen else []


def add_traces(module: ModuleOp, keeps: str) -> bool:
    """`keeps` is one of `TRACES`. Tells whether a register that is not small needs a state."""
    functions, ops = Functions(module), walk(module.body.block)
    sources = _sources(functions)
    allocs = [op for op in ops if op.name == Quantum.ALLOC]

    def needed(with_parameters: bool) -> set[Operation]:
        roots = [x for op in ops for x in _steering(op, functions, with_parameters)]
        found = set(reachable(roots, lambda value: sources.get(value, [])))
        return {op for op in allocs if op.results[0] in found}

    # Outcomes show in a list of gates, and each branch of them counts as a circuit. Small registers
    # are then all simulated, so that a seed gives the draws of a plain call.
    shown = MEASUREMENTS if keeps == "gates" else (Quantum.SPLIT,)
    small = {op for op in allocs if attribute(op, "qubits") <= SMALL}
    shows_outcomes = bool(small) and any(op.name in shown for op in ops)
    simulated = small | needed(True) if shows_outcomes or needed(keeps == "gates") else set()
    for alloc in allocs:
        set_attributes(alloc, trace=keeps)
        if alloc not in simulated:
            set_attributes(alloc, backend="trace")
    for function in functions:
        b = Builder(function)
        for op in walk(function.body.block):
            if op.name in READOUTS and op.operands[0].owner not in simulated:
                with b.before(op):  # so that its result, which may be vast, can go
                    zero = b.constant(0, element_of(op.results[0]))
                    replace(op, [full(b, shape_of(op.results[0]), zero)])
    return bool(simulated - small)
