"""The `quantum` dialect: gates and measurements on a register, which is mutable memory.

An op on a register takes the register first, then its real or complex operands, then its integer
ones. Wires are `i64`. On a register of `order` k, which forward-mode differentiation makes, the
real and complex operands and results come 2^k times: the values, followed by their tangents.
"""

import numpy as np
from xdsl.ir import Operation
from xdsl.irdl import irdl_attr_definition

from qjit_passes.dialects.define import TYPES, define, shaped
from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.effects import ALL, COMPUTES, Effects
from qjit_passes.ir.types import Handle, is_dynamic, is_inexact, shape_of, size_of
from qjit_passes.ops import MemRef, Quantum
from qjit_runtime.backends.interface import (
    BACKENDS,
    CHANNELS,
    METHODS,
    SHAPES,
    TRACES,
    WIRES_IN_A_WORD,
)
from qjit_runtime.gates import GATES, HEADER_WORDS, NAMES, WIDEST_MASK


@irdl_attr_definition
class RegisterType(Handle):
    name = "quantum.register"


TYPES.append(RegisterType)
REGISTER = RegisterType()
PREPARATIONS = {"plus": ["Hadamard"], "plus_i": ["Hadamard", "S"], "magic": ["Hadamard", "T"]}
"""The gates that make each state of `quantum.prepare`."""

# A measurement writes the register too: it runs the gates logged so far, and is itself logged.
_UPDATES = Effects(reads=ALL, writes=[0], allocates=ALL)
_DRAWS = Effects(reads=ALL, writes=[0], allocates=ALL, observable=True)


def is_read(op: Operation) -> bool:
    """Whether anything uses an op's results, other than to free them."""
    return any(use.operation.name != MemRef.DEALLOC for r in op.results for use in r.uses)


def is_distributed(op: Operation) -> bool:
    """Whether an op makes a register that is split over ranks."""
    return op.name == Quantum.ALLOC and bool(op.operands) and not attribute(op, "sized", False)


def _estimates(op: Operation) -> Effects:
    return _UPDATES if constant_value(op.operands[-1]) == 0 else _DRAWS


def _jet_sizes(op: Operation) -> list[int]:
    """How many times each real or complex operand may come."""
    alloc = op.operands[0].owner
    if isinstance(alloc, Operation) and alloc.name == Quantum.ALLOC:
        return [2 ** attribute(alloc, "order", 0)]
    return [2**order for order in range(8)]


def _check_targets(name: str, targets: int) -> str | None:
    least = max((row.mask.bit_length() for row in GATES[name].factors), default=0)
    fits = targets >= least and GATES[name].wires in (None, targets)
    return None if fits else f"{name} needs {GATES[name].wires or least} wires, not {targets}"


def _check_gate(op: Operation) -> str | None:
    name, word = attribute(op, "gate"), attribute(op, "word", "")
    given, controls = sum(map(is_inexact, op.operands)), len(attribute(op, "controls", ()))
    needed, targets = GATES[name].parameters, len(op.operands) - 1 - given - controls
    if given not in [needed * size for size in _jet_sizes(op)]:
        return f"{name} needs {needed} parameters, not {given}"
    if GATES[name].has_word and not (len(word) == targets and set(word) <= set("IXYZ")):
        return f"{name} needs a word with I, X, Y or Z for each of its {targets} wires"
    if max(controls, len(word)) > WIDEST_MASK:
        return f"{name} may have at most {WIDEST_MASK} controls or letters"
    return _check_targets(name, targets)


def _check_word(op: Operation) -> str | None:
    word, wires = attribute(op, "word"), len(op.operands) - 1
    if len(word) != wires or not set(word) <= set("XYZ"):
        return f"needs a word with X, Y or Z for each of its {wires} wires"
    return "can reset only one wire" if attribute(op, "reset") and wires > 1 else None


def _check_table(op: Operation) -> str | None:
    headers, wires = attribute(op, "headers"), attribute(op, "wires")
    if (headers.shape[1:], headers.dtype, wires.dtype) != ((HEADER_WORDS,), np.int64, np.int64):
        return f"needs tables of i64, with {HEADER_WORDS} words in each header"
    if not set(headers[:, 0]) <= set(range(len(NAMES))):
        return "has a header that names no gate"
    if headers[:, 1:3].sum() != wires.size or (headers[:, 1:3] < 0).any():
        return "does not have the wires that its headers count"
    count = sum(GATES[NAMES[code]].parameters for code in headers[:, 0])
    if count and len(op.operands) - 1 not in _jet_sizes(op):
        return f"needs an array of {count} parameters"
    faults = [_check_targets(NAMES[code], targets) for code, targets in headers[:, :2]]
    return next(filter(None, faults), shaped(op.operands[1:], count))


def _check_matrix(op: Operation) -> str | None:
    rank = 2 if attribute(op, "shape") == "matrix" else 1
    return shaped(op.operands[1:-1], *[2 ** size_of(op.operands[-1])] * rank)


def _check_channel(op: Operation) -> str | None:
    rows, terms = 2 ** size_of(op.operands[-1]), shape_of(op.operands[1])[:1]
    shapes = {
        "superoperator": (rows**2, rows**2),
        "kraus": (*terms, rows, rows),
        "mixture": (rows, rows),
        "paulis": (rows**2,),
        "named": terms,
    }
    return shaped(op.operands[1:-1], *shapes[attribute(op, "form")])


def _check_evolve(op: Operation) -> str | None:
    if size_of(op.operands[-2]) > WIDEST_MASK:
        return f"may have at most {WIDEST_MASK} wires"
    return shaped(op.operands[-1:], size_of(op.operands[1]), 2)


def _words_for_wires(op: Operation) -> int:
    return max(-(-size_of(op.operands[1]) // WIRES_IN_A_WORD), 1)


def _check_state(op: Operation) -> str | None:
    alloc = op.operands[0].owner
    qubits = attribute(alloc, "qubits") if isinstance(alloc, Operation) else None
    return None if qubits is None else shaped(op.results, 2**qubits)


define(
    Quantum.ALLOC,
    "(communicator_or_qubits: i64?) -> register",
    """All qubits in state 0, split over the communicator's ranks. If it is `sized`, the operand is
    instead the number of qubits, which is at least `qubits`. `method`, `step`, `order` and
    `recorded` are for derivatives, and `passes` names the circuit passes to run on its gates, each
    with its options in braces. Those may name attributes that hold rules of decomposition. It is
    `pauli_based` once the passes have left only Pauli rotations and measurements. The
    `backend` is by default the state vector, and `trace` says what to keep of the circuit. Light
    cones run on the `inner` back end, which runs the whole circuit instead if that is cheaper than
    a cone of `widest` qubits. A matrix product state keeps each bond to `bond` and `cutoff`. Error
    messages call it `what`.""",
    COMPUTES,
    {"qubits": int},
    {
        "sized": bool,
        "method": METHODS,
        "step": float,
        "order": int,
        "recorded": bool,
        "passes": str,
        "pauli_based": bool,
        "backend": BACKENDS,
        "trace": TRACES,
        "inner": BACKENDS,
        "widest": int,
        "bond": int,
        "cutoff": float,
        "what": str,
    },
    lambda op: "needs a number of qubits" if attribute(op, "qubits") < 0 else None,
)
define(Quantum.RELEASE, "(register)", "Frees it.", Effects(frees=[0]))

GATE_OPS = (Quantum.GATE, Quantum.GATES, Quantum.MATRIX, Quantum.CHANNEL, Quantum.EVOLVE)
SCOPES = (Quantum.CONTROL, Quantum.END_CONTROL, Quantum.ADJOINT, Quantum.END_ADJOINT)

# Gates. One that is marked `active` has a `quantum.gradient` in the backward sweep.
define(
    Quantum.GATE,
    "(register, parameters: f64*, wires: i64*)",
    "One of `GATES`. `controls` are the values that the first wires must have.",
    _UPDATES,
    {"gate": GATES},
    {"adjoint": bool, "word": str, "controls": tuple, "active": bool},
    _check_gate,
)
define(
    Quantum.GATES,
    "(register, parameters: f64[]*)",
    "A table of gates on fixed wires, with their parameters in a row.",
    _UPDATES,
    {"headers": np.ndarray, "wires": np.ndarray},
    {"active": bool},
    _check_table,
)
define(
    Quantum.MATRIX,
    "(register, entries: c128[]+, wires: i64[])",
    """By `shape`, applies a "matrix" or a "diagonal", or prepares a "state" on wires that are in
    state 0. Error messages call it `what`.""",
    _UPDATES,
    {"shape": SHAPES, "what": str},
    {"active": bool},
    _check_matrix,
)
define(
    Quantum.CHANNEL,
    "(register, entries: c128[]+, wires: i64[])",
    "Applies noise, given in the `form` that the back end takes. Error messages call it `what`.",
    lambda op: _DRAWS if attribute(op, "form") in ("kraus", "paulis") else _UPDATES,
    {"form": CHANNELS, "what": str},
    {"active": bool},
    _check_channel,
)
define(
    Quantum.EVOLVE,
    "(register, coefficients: c128[]+, wires: i64[], words: i64[])",
    """Applies the exponential of a sum of Pauli words, each an X and a Z mask. If it is `unitary`,
    only the imaginary parts of the coefficients count.""",
    _UPDATES,
    {"unitary": bool, "what": str},
    {"active": bool},
    _check_evolve,
)
define(
    Quantum.CONTROL,
    "(register, wires: i64[], values: i64[])",
    "Controls the gates that follow.",
    _UPDATES,
    check=lambda op: shaped(op.operands[2:], size_of(op.operands[1])),
)
define(Quantum.END_CONTROL, "(register)", "Ends the innermost `control`.", _UPDATES)
define(Quantum.ADJOINT, "(register)", "Inverts the sequence of gates that follows.", _UPDATES)
define(Quantum.END_ADJOINT, "(register)", "Ends the innermost `adjoint`.", _UPDATES)

# Readouts, which leave the state as it is. With 0 shots they are exact.
READOUTS = (Quantum.PAULIS, Quantum.PROBS, Quantum.DENSITY_MATRIX, Quantum.STATE)
"""Those that have derivatives."""

define(
    Quantum.PAULIS,
    "(register, wires: i64[], words: i64[], shots: i64) -> f64[]+",
    "The expectation value of each Pauli word, which is an X and a Z mask for each 62 wires.",
    _estimates,
    check=lambda op: shaped(op.operands[2:3], size_of(op.results[0]), 2 * _words_for_wires(op)),
)
define(
    Quantum.PROBS,
    "(register, wires: i64[], shots: i64) -> f64[]+",
    "The probability of each outcome.",
    _estimates,
    check=lambda op: (
        None if is_dynamic(op.operands[1]) else shaped(op.results, 2 ** size_of(op.operands[1]))
    ),
)
define(
    Quantum.DENSITY_MATRIX,
    "(register, wires: i64[]) -> c128[]+",
    "The state of those wires.",
    _UPDATES,
    check=lambda op: shaped(op.results, *[2 ** size_of(op.operands[1])] * 2),
)
define(
    Quantum.STATE,
    "(register, qubits: i64?) -> c128[]+",
    "The amplitudes. That of a `sized` register is given its number of qubits.",
    _UPDATES,
    check=_check_state,
)
define(
    Quantum.SAMPLE,
    "(register, wires: i64[], shots: i64, length: i64?) -> i64[]",
    """Outcomes, of which only the first `shots` are defined. A dynamic result needs its `length`.
    They are an error in what is differentiated, unless marked `constant`. On over 62 wires each
    is a row of words.""",
    _DRAWS,
    allows={"constant": bool},
)
define(
    Quantum.SAMPLED,
    "(data*)",
    "Counts, or another device's samples, depend on these, so they must have no derivative.",
    Effects(reads=ALL, observable=True),
)
define(Quantum.TRACE, "(register) -> i64", "The address of its `Trace` so far.", _DRAWS)
define(Quantum.WIDTH, "(register) -> i64", "One more than the highest wire of a trace.", _UPDATES)

# Mid-circuit measurement.
define(
    Quantum.MEASURE,
    "(register, wire: i64, outcome: i64?) -> i64",
    """Collapses a wire. `postselect` is as the back ends take it, and an outcome overrides that.
    The gates that follow a `corrected` one give the same state for either outcome.""",
    _DRAWS,
    {"reset": bool, "postselect": int},
    {"corrected": bool},
)
define(
    Quantum.SPLIT,
    "(register, shots: i64)",
    "`measure` now follows every branch. It `may_reweigh` them if no single shot is returned.",
    _DRAWS,
    allows={"may_reweigh": bool},
)
define(Quantum.WEIGHT, "(register) -> f64", "The branch's probability, or its shots.", _UPDATES)
define(Quantum.NEXT, "(register) -> i64", "Starts the next branch; 0 if there is none.", _UPDATES)
define(Quantum.UNIFORM, "(register) -> f64", "A random number, to shuffle shots with.", _DRAWS)

# These are for circuit passes and for export. The `simplify` stage leaves none of them.
define(
    Quantum.PAULI_MEASURE,
    "(register, wires: i64+) -> i64",
    """Measures a Pauli word, or its `negated` form: 0 for the eigenvalue 1, and 1 for -1. Only a
    word of one letter can `reset` its wire. The rest is as for `measure`.""",
    _DRAWS,
    {"word": str, "reset": bool, "postselect": int},
    {"negated": bool, "corrected": bool},
    _check_word,
)
define(
    Quantum.PREPARE,
    "(register, wire: i64)",
    "Takes a wire from state 0 to a `state` that a machine supplies ready made.",
    _UPDATES,
    {"state": PREPARATIONS},
)
define(
    Quantum.END,
    "(register)",
    """Ends the circuit for the first `passes` of its passes, by default all. What follows belongs
    to the readouts, which look at the state if it `is_read`. `circuit` is its number.""",
    _DRAWS,
    allows={"is_read": bool, "passes": int, "circuit": int},
)
define(Quantum.RECORD, "(register, data*)", "The results of an exported circuit.", _DRAWS)

# The backward sweep.
define(Quantum.PARK, "(register)", "It waits for its sweep, and may drop its state.", _UPDATES)
define(Quantum.REVERSE, "(register)", "Starts a sweep from the last readout.", _UPDATES)
define(Quantum.SEED, "(register, cotangent: number[]*)", "Undoes a readout.", _UPDATES)
define(Quantum.GRADIENT, "(register) -> number[]+", "That of an active op's parameters.", _UPDATES)
