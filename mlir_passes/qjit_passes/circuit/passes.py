"""The table of circuit passes, and how they reach every gate of a register that names them."""

import inspect
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from qjit_passes.circuit import disentangle, gridsynth, parities, peephole
from qjit_passes.circuit.compounds import spell_out
from qjit_passes.circuit.decomposition import passes as decomposition
from qjit_passes.circuit.decomposition.search import OwnRule
from qjit_passes.circuit.pauli import frames, gadgets, rotations
from qjit_passes.circuit.scopes import flatten_scopes
from qjit_passes.circuit.steps import Circuit, Place, Step, function_of
from qjit_passes.circuit.tables import unpack_tables
from qjit_passes.ir.attributes import attribute, error_at, set_attributes
from qjit_passes.ir.module import Functions, walk
from qjit_passes.ops import Quantum

Tidy = Callable[[FuncOp], None]
"""Folds a function's constants, and removes its dead code."""


class CircuitPass(NamedTuple):
    rewrite: Callable[..., list[Step]]
    """Takes the steps of a block, their `Place`, and its options by keyword."""
    basis: Literal["gates", "pauli"] | None = None
    """What it turns every gate into, if it does. Matrices and scopes must then go first."""
    measures: bool = False
    """Whether it adds measurements."""


PASSES = {
    "cancel_inverses": CircuitPass(peephole.cancel_inverses),
    "merge_rotations": CircuitPass(peephole.merge_rotations),
    "combine_global_phases": CircuitPass(peephole.combine_global_phases),
    "disentangle_cnot": CircuitPass(disentangle.disentangle_cnot),
    "disentangle_swap": CircuitPass(disentangle.disentangle_swap),
    "parity_synth": CircuitPass(parities.parity_synth),
    "gridsynth": CircuitPass(gridsynth.gridsynth),
    "graph_decomposition": CircuitPass(decomposition.graph_decomposition, "gates"),
    "ions_decomposition": CircuitPass(decomposition.ions_decomposition, "gates"),
    "to_ppr": CircuitPass(rotations.to_ppr, "pauli"),
    "commute_ppr": CircuitPass(frames.commute_ppr, "pauli"),
    "merge_ppr_ppm": CircuitPass(frames.merge_ppr_ppm, "pauli"),
    "reduce_t_depth": CircuitPass(frames.reduce_t_depth, "pauli"),
    "ppr_to_ppm": CircuitPass(gadgets.ppr_to_ppm, "pauli", measures=True),
    "ppm_compilation": CircuitPass(gadgets.ppm_compilation, "pauli", measures=True),
    "decompose_arbitrary_ppr": CircuitPass(gadgets.decompose_arbitrary_ppr, "pauli", measures=True),
}


@dataclass(eq=False)
class Request:
    """A pass with its options. In the IR it reads `gridsynth{epsilon=0.001,ppr_basis=True}`.

    The costs of a `gate_set` read `CNOT:2/RZ:1`, and its `rules` read `Hadamard:fixed:ATTRIBUTE`.
    """

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        def text(value: Any) -> str:
            if isinstance(value, Mapping | list):
                rows = value.items() if isinstance(value, Mapping) else value
                return "/".join(":".join(map(str, row)) for row in rows)
            return str(value)

        options = ",".join(f"{key}={text(value)}" for key, value in self.options.items())
        return f"{self.name}{{{options}}}" if options else self.name


def _requests(alloc: Operation, functions: Functions) -> list[Request]:
    def rule(name: str, kind: str, key: str) -> OwnRule:
        function = functions[attribute(alloc, key)]
        return OwnRule(name, kind == "fixed", partial(decomposition.rule_from, function))

    def rows(text: str) -> list[list[str]]:
        return [row.split(":") for row in text.split("/") if row]

    readers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(
            ("ppr_basis", "avoid_y_measure"), {"True": True, "False": False}.__getitem__
        ),
        **dict.fromkeys(("max_pauli_size", "callback"), int),
        "epsilon": float,
        "decompose_method": {name: name for name in gadgets.METHODS}.__getitem__,
        "gate_set": lambda text: {name: float(cost) for name, cost in rows(text)},
        "rules": lambda text: [rule(*row) for row in rows(text)],
    }
    requests = []
    for text in attribute(alloc, "passes").split():
        name, _, options = text.removesuffix("}").partition("{")
        if name not in PASSES:
            raise error_at(alloc, f"There is no pass called '{name}'")
        try:
            given = {key: readers[key](x) for key, x in re.findall(r"([^=,]+)=?([^,]*)", options)}
            inspect.signature(PASSES[name].rewrite).bind([], None, **given)
        except (KeyError, TypeError, ValueError) as error:
            raise error_at(alloc, f"The pass {text} has a bad option: {error}") from None
        requests.append(Request(name, given))
    return requests


def run_pass(
    alloc: Operation,
    functions: Functions,
    row: CircuitPass,
    tidy: Tidy,
    turn: int | None = None,
    differentiated: Container[FuncOp] = (),
) -> None:
    circuit = Circuit(alloc, functions, turn)
    if row.basis and flatten_scopes(circuit):
        for function in {*map(function_of, circuit.blocks())}:
            tidy(function)
        circuit = Circuit(alloc, functions, turn)
    memory: dict[Any, Any] = {}
    qubits = circuit.qubits
    for block in circuit.blocks():
        for op in list(circuit.ops_in(block)) if row.basis == "gates" else ():
            spell_out(circuit.builder(block), op)
        is_top, steps = block is circuit.top, circuit.read(block)
        is_varied = function_of(block) in differentiated
        place = Place(
            qubits, is_top, is_top and not circuit.is_read, is_varied, circuit, block, memory
        )
        circuit.write(block, steps, row.rewrite(steps, place))
    if row.basis:
        set_attributes(alloc, pauli_based=row.basis == "pauli")


def run_passes(functions: Functions, tidy: Tidy, differentiated: set[FuncOp]) -> list[FuncOp]:
    """Gives the functions that have had a pass."""
    changed: list[FuncOp] = []
    for alloc in walk(functions.module.body.block):
        if alloc.name != Quantum.ALLOC or not attribute(alloc, "passes", ""):
            continue
        names, home = Circuit(alloc, functions).names, function_of(alloc.parent)  # type: ignore[arg-type]
        for function in functions.reachable([home]):
            unpack_tables(function, names)
        for turn, request in enumerate(_requests(alloc, functions)):
            name, options = request.name, request.options
            row = PASSES[name]._replace(rewrite=partial(PASSES[name].rewrite, **options))
            varied = functions.reachable([home]) if home in differentiated else ()
            run_pass(alloc, functions, row, tidy, turn, varied)
            if name == "gridsynth" and options.get("ppr_basis"):
                set_attributes(alloc, pauli_based=True)
        # So that they do not run again, on IR that was saved after this stage.
        for key, value in list(alloc.attributes.items()):
            if key == "passes" or isinstance(value, SymbolRefAttr):
                del alloc.attributes[key]
        changed += functions.reachable([home])
    return list(dict.fromkeys(changed))
