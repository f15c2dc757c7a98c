"""Passes that rewrite a QNode's circuit in the compiler, and so also inside its loops.

Each is one of PennyLane's transforms: write `@to_ppr` or `@gridsynth(epsilon=1e-6)` above a QNode.
The nearest runs first. Above another function, a pass applies to the QNodes which that calls.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from qjit.calling.arguments import annotated_types
from qjit.inspection.tallies import pauli_counts
from qjit.inspection.watching import outline_of
from qjit_frontend.quantum.inspection.outline import Outline
from qjit_frontend.quantum.measurements.bases import BASE_OBSERVABLES
from qjit_frontend.quantum.operators.own_rules import UserRule
from qjit_frontend.quantum.qnode.passes import Pass, passes_named, with_passes
from qjit_frontend.tracing.source import refusal
from qjit_passes.circuit.gridsynth import LEAST_EPSILON, synthesiser
from qjit_passes.circuit.pauli.gadgets import METHODS
from qjit_runtime.gates import GATES

__all__ = [
    "apply_pass",
    "cancel_inverses",
    "combine_global_phases",
    "commute_ppr",
    "decompose_arbitrary_ppr",
    "diagonalize_measurements",
    "disentangle_cnot",
    "disentangle_swap",
    "graph_decomposition",
    "gridsynth",
    "ions_decomposition",
    "merge_ppr_ppm",
    "merge_rotations",
    "parity_synth",
    "pipeline",
    "ppm_compilation",
    "ppm_specs",
    "ppr_to_ppm",
    "reduce_t_depth",
    "to_ppr",
]

Function = Callable[..., Any]
Options = dict[str, Any]

_ALIASES = {"X": "PauliX", "Y": "PauliY", "Z": "PauliZ", "H": "Hadamard", "I": "Identity"}
_ALIASES |= {"U1": "PhaseShift", "CPhase": "ControlledPhaseShift", "SQISW": "SISWAP"}


def _name(operator: Any) -> str:
    """That of a class of operators, as the passes spell it."""
    name = operator.__name__ if isinstance(operator, type) else operator
    if not isinstance(name, str) or not re.fullmatch(r"[\w()]+", name):
        raise refusal(f"An operator is given by its class or its name, not {operator!r}", TypeError)
    return re.sub(r"\w+", lambda word: _ALIASES.get(word[0], word[0]), name)


def _size(max_pauli_size: Any) -> Options:
    if not isinstance(max_pauli_size, Integral) or max_pauli_size < 0:
        raise refusal(f"max_pauli_size must be 0 or more, not {max_pauli_size!r}", ValueError)
    return {"max_pauli_size": int(max_pauli_size)}


def _method(decompose_method: Any, avoid_y_measure: Any) -> Options:
    if decompose_method not in list(METHODS):
        message = f"decompose_method must be one of {', '.join(METHODS)}, not {decompose_method!r}"
        raise refusal(message, ValueError)
    return {"decompose_method": decompose_method, "avoid_y_measure": bool(avoid_y_measure)}


def pipeline(pass_pipeline: Iterable[str]) -> Callable[[Function], Function]:
    """A decorator that applies the passes with these names, in order.

    A dict gives each name a dict of options.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.pipeline(["cancel_inverses", "merge_rotations"])
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def circuit(x):
    ...     qml.RX(x, 0), qml.Hadamard(0), qml.Hadamard(0), qml.RX(-x, 0)
    ...     return qml.expval(qml.Z(0))
    >>> float(circuit(0.4))
    1.0
    """
    passes = passes_named(pass_pipeline)
    return lambda function: with_passes(function, passes)


def apply_pass(pass_name: str, **options: Any) -> Callable[[Function], Function]:
    """A decorator that applies the pass with this name and these options.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.apply_pass("cancel-inverses")
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def circuit():
    ...     qml.X(0), qml.X(0)
    ...     return qml.expval(qml.Z(0))
    >>> qjit.specs(circuit)().resources.num_gates
    0
    """
    return pipeline({pass_name: options})


@Pass
def cancel_inverses(qnode: Function) -> Options:
    """Removes pairs of gates of which one is the inverse of the other.

    The two may have gates between them that commute with them, or be in successive turns of a loop.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.cancel_inverses
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit(n):
    ...     qjit.for_loop(0, n, 1)(lambda i: (qml.H(0), qml.T(0), qml.H(0)))()
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)(7).resources.gate_types
    {'Hadamard': 2, 'T': 7}
    """
    return {}


@Pass
def merge_rotations(qnode: Function) -> Options:
    """Makes one rotation of two about the same axis, or of two `Rot`.

    The two may have gates between them that commute with them, or be in successive turns of a loop.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.merge_rotations
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit(x):
    ...     qml.RZ(x, 0), qml.CNOT([0, 1]), qml.RZ(0.5, 0)
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)(0.1).resources.gate_types
    {'CNOT': 1, 'RZ': 1}
    """
    return {}


@Pass
def combine_global_phases(qnode: Function) -> Options:
    """Leaves one `GlobalPhase` in the circuit, and one in each loop, branch and scope.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.combine_global_phases
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit(x):
    ...     qml.GlobalPhase(x), qml.X(0), qml.GlobalPhase(0.5)
    ...     return qml.state()
    >>> qjit.specs(circuit, level=1)(0.1).resources.gate_types
    {'PauliX': 1, 'GlobalPhase': 1}
    """
    return {}


@Pass
def diagonalize_measurements(
    qnode: Function,
    supported_base_obs: Iterable[Any] = ("PauliZ", "Identity"),
    to_eigvals: bool = False,
) -> Options:
    """Adds the gates after which the observables are made of Z, or of other supported ones.

    The measurements must ask for only one basis on each wire that is turned.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.diagonalize_measurements
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.RY(0.3, 0)
    ...     return qml.expval(qml.X(0))
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'RY': 1, 'Hadamard': 1}
    """
    names = [*map(_name, supported_base_obs)]
    if unknown := [name for name in names if name not in BASE_OBSERVABLES]:
        raise refusal(
            f"supported_base_obs may hold {', '.join(BASE_OBSERVABLES)}, not {unknown[0]}",
            ValueError,
        )
    if to_eigvals:
        raise refusal("diagonalize_measurements needs to_eigvals=False", ValueError)
    return {"supported": names}


@Pass
def graph_decomposition(
    qnode: Function,
    gate_set: Any,
    fixed_decomps: Mapping[Any, Any] | None = None,
    alt_decomps: Mapping[Any, Any] | None = None,
    bytecode_rules: None = None,
) -> Options:
    """Makes every gate from those of a set, in the cheapest way that it knows.

    `gate_set` has classes or names, or maps them to costs. `fixed_decomps` gives an operator the
    one rule to use, and `alt_decomps` a list of further ones. A rule is a function of the
    parameters and `wires`, as in PennyLane. Global phases go unless the set has `GlobalPhase`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.graph_decomposition(gate_set={qml.Hadamard, qml.CZ})
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.CNOT([0, 1])
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'Hadamard': 2, 'CZ': 1}
    """
    if bytecode_rules is not None:
        raise refusal("qjit reads no bytecode_rules; give rules as functions, in alt_decomps")
    if not isinstance(gate_set, Mapping):
        gate_set = dict.fromkeys([gate_set] if isinstance(gate_set, str | type) else gate_set, 1)
    if not all(isinstance(x, Real) and 0 <= float(x) < math.inf for x in gate_set.values()):
        raise refusal("The costs in a gate_set must be numbers, and 0 or more", ValueError)
    rules = [UserRule(_name(op), True, rule) for op, rule in (fixed_decomps or {}).items()]
    for op, others in (alt_decomps or {}).items():
        rules += [UserRule(_name(op), False, x) for x in ([others] if callable(others) else others)]
    for name, _, _ in rules:
        if "(" in name or name == "MultiControlledX" or (name in GATES and not GATES[name].wires):
            raise refusal(f"graph_decomposition cannot take a rule of yours for {name}", ValueError)
    return {"gate_set": {_name(op): float(cost) for op, cost in gate_set.items()}, "rules": rules}


@Pass
def disentangle_cnot(qnode: Function) -> Options:
    """Drops a CNOT, or makes it a gate on one qubit, where the state of a qubit is known.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.disentangle_cnot
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.X(0), qml.CNOT([0, 1])
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'PauliX': 2}
    """
    return {}


@Pass
def disentangle_swap(qnode: Function) -> Options:
    """Makes a SWAP from two CNOTs where the state of one qubit is known, and from none for both.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.disentangle_swap
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit(x):
    ...     qml.RX(x, 0), qml.SWAP([0, 1])
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)(0.1).resources.gate_types
    {'RX': 1, 'CNOT': 2}
    """
    return {}


@Pass
def parity_synth(qnode: Function) -> Options:
    """Rebuilds each stretch of CNOTs and phase gates, if it can do so with fewer CNOTs.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.parity_synth
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit(x):
    ...     for _ in range(2):
    ...         qml.CNOT([0, 1]), qml.RZ(x, 1), qml.CNOT([0, 1])
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)(0.1).resources.gate_types
    {'CNOT': 2, 'RZ': 1}
    """
    return {}


@Pass
def ions_decomposition(qnode: Function) -> Options:
    """Makes every gate from those of trapped ions: RX, RY and the Mølmer-Sørensen gate `MS`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.ions_decomposition
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.CNOT([0, 1])
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'RY': 2, 'MS': 1, 'RX': 2, 'GlobalPhase': 1}
    """
    return {}


@Pass
def gridsynth(qnode: Function, epsilon: float = 1e-4, ppr_basis: bool = False) -> Options:
    """Replaces each RZ and PhaseShift by Clifford gates and T, within `epsilon` of it.

    With `ppr_basis` those come as Pauli rotations. It needs the extra `qjit[gridsynth]`. An angle
    may be known only at run time, but then has no derivative.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.gridsynth(epsilon=1e-3)
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit(x):
    ...     qml.RZ(x, 0)
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)(0.3).resources.gate_types
    {...'T': ...}
    """
    if not (isinstance(epsilon, Real) and LEAST_EPSILON <= epsilon < 1):
        raise refusal(
            f"epsilon must be at least {LEAST_EPSILON} and below 1, not {epsilon!r}", ValueError
        )
    synthesiser()
    return {"epsilon": float(epsilon), "ppr_basis": bool(ppr_basis)}


@Pass
def to_ppr(qnode: Function) -> Options:
    """Turns every gate into Pauli product rotations.

    The other passes for Pauli-based computation start by doing this too.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.to_ppr
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.H(0), qml.T(0)
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'PPR-pi/4-w1': 3, 'PPR-pi/8-w1': 1, 'GlobalPhase': 1}
    """
    return {}


@Pass
def commute_ppr(qnode: Function, max_pauli_size: int = 0) -> Options:
    """Moves the Clifford rotations after the others, whose words change.

    No word grows beyond `max_pauli_size` letters, unless that is 0.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.commute_ppr
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.CNOT([0, 1]), qml.T(1)
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'PPR-pi/8-w2': 1, ...}
    """
    return _size(max_pauli_size)


@Pass
def merge_ppr_ppm(qnode: Function, max_pauli_size: int = 0) -> Options:
    """Moves the Clifford rotations after mid-circuit measurements, whose words change.

    They go altogether if nothing reads the state then. `max_pauli_size` is as for `commute_ppr`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.merge_ppr_ppm
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.CNOT([0, 1])
    ...     return qjit.measure(1)
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'PPM-w2': 1, 'GlobalPhase': 1}
    """
    return _size(max_pauli_size)


@Pass
def reduce_t_depth(qnode: Function) -> Options:
    """Merges the rotations that can meet, and moves each to the earliest layer that it can reach.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.reduce_t_depth
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.T(0), qml.T(1), qml.T(0)
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'PPR-pi/8-w1': 1, 'PPR-pi/4-w1': 1, 'GlobalPhase': 1}
    """
    return {}


@Pass
def ppr_to_ppm(
    qnode: Function, decompose_method: str = "pauli-corrected", avoid_y_measure: bool = False
) -> Options:
    """Carries out the pi/8 and pi/4 rotations by Pauli measurements, with one or two more qubits.

    Each pi/8 rotation uses up a magic state. `decompose_method` is "pauli-corrected",
    "auto-corrected" or "clifford-corrected". With `avoid_y_measure` no such qubit is measured in Y.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.ppr_to_ppm
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.T(0)
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'GlobalPhase': 2, 'PPM-w2': 1, 'PPM-w1': 1, 'PPR-pi/2-w1': 1}
    """
    return _method(decompose_method, avoid_y_measure)


@Pass
def ppm_compilation(
    qnode: Function,
    decompose_method: str = "pauli-corrected",
    avoid_y_measure: bool = False,
    max_pauli_size: int = 0,
) -> Options:
    """Does the work of `to_ppr`, `commute_ppr`, `merge_ppr_ppm` and `ppr_to_ppm`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.ppm_compilation
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.H(0), qml.T(0), qml.H(0)
    ...     return qjit.measure(0)
    >>> qjit.specs(circuit, level=1)().resources.gate_types
    {'PPM-w1': 2, 'GlobalPhase': 2, 'PPM-w2': 1, 'PPR-pi/2-w1': 1}
    """
    return _method(decompose_method, avoid_y_measure) | _size(max_pauli_size)


@Pass
def decompose_arbitrary_ppr(qnode: Function) -> Options:
    """Carries out a rotation by any other angle by measurements, and a rotation about Z alone.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.decompose_arbitrary_ppr
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit(x):
    ...     qml.IsingXX(x, [0, 1])
    ...     return qml.probs()
    >>> qjit.specs(circuit, level=1)(0.3).resources.gate_types
    {'PPM-w3': 1, 'PPR-Phi-w1': 1, 'PPM-w1': 1, ...}
    """
    return {}


def ppm_specs(fn: Function, *args: Any, **kwargs: Any) -> dict[str, dict[str, int]]:
    """The Pauli rotations and measurements of each circuit after its passes, without running it.

    Arguments may be left out if the function has none, or its annotations give their types.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qjit.passes.to_ppr
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def circuit():
    ...     qml.T(0), qml.T(1)
    ...     return qml.probs()
    >>> qjit.passes.ppm_specs(circuit)
    {'circuit_0': {'depth_pi8_ppr': 1, 'logical_qubits': 2, 'max_weight_pi8': 1, 'pi8_ppr': 2}}
    """
    if not (args or kwargs):
        args = annotated_types(getattr(fn, "original_function", fn)) or ()
    return pauli_counts(outline_of(fn, Outline(), args, kwargs))
