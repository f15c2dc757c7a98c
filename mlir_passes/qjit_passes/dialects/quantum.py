"""The `quantum` dialect: gates and measurements on a register, which is mutable memory.

An op on a register takes the register first, then its real or complex operands, then its integer
ones. Wires are `i64`. On a register of `order` k, which forward-mode differentiation makes, the
real and complex operands and results come 2^k times: the values, followed by their tangents.
"""

from xdsl.ir import Operation
from xdsl.irdl import irdl_attr_definition

from qjit_passes.dialects.define import TYPES, define
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.effects import ALL, COMPUTES, Effects
from qjit_passes.ir.types import Handle


@irdl_attr_definition
class RegisterType(Handle):
    name = "quantum.register"


TYPES.append(RegisterType)
REGISTER = RegisterType()

# A measurement writes the register too: it runs the gates logged so far, and is itself logged.
_UPDATES = Effects(reads=ALL, writes=[0], allocates=ALL)
_DRAWS = Effects(reads=ALL, writes=[0], allocates=ALL, observable=True)


def is_read(op: Operation) -> bool:
    """Whether anything uses an op's results, other than to free them."""
    return any(use.operation.name != "memref.dealloc" for r in op.results for use in r.uses)


def _estimates(op: Operation) -> Effects:
    return _UPDATES if constant_value(op.operands[-1]) == 0 else _DRAWS


define(
    "quantum.alloc",
    """(communicator?) -> register: all qubits in state 0, split over the communicator's ranks.
    Optional: `method` and `step` of differentiation, `order`, `recorded` for backward sweeps, and
    the peephole `passes` to run on its gates.""",
    COMPUTES,
    ("qubits",),
)
define("quantum.release", "(register): frees it.", Effects(frees=[0]))

# Gates. One that is marked `active` has a `quantum.gradient` in the backward sweep.
define(
    "quantum.gate",
    """(register, parameters..., wires...): one of the simulator's gates. Optional: `adjoint`, a
    Pauli `word`, and `controls`, the values that the first wires must have.""",
    _UPDATES,
    ("gate",),
)
define(
    "quantum.gates",
    "(register, parameters): a table of gates on fixed wires, with their parameters in a row.",
    _UPDATES,
    ("headers", "wires"),
)
define(
    "quantum.matrix",
    """(register, entries, wires): by `shape`, applies a "matrix" or a "diagonal", or prepares a
    "state" on wires that are in state 0. Error messages call it `what`.""",
    _UPDATES,
    ("shape", "what"),
)
define("quantum.control", "(register, wires, values): controls the gates that follow.", _UPDATES)
define("quantum.end_control", "(register): ends the innermost `control`.", _UPDATES)
define("quantum.adjoint", "(register): inverts the sequence of gates that follows.", _UPDATES)
define("quantum.end_adjoint", "(register): ends the innermost `adjoint`.", _UPDATES)

# Measurements, which leave the state as it is. With 0 shots they are exact.
define(
    "quantum.paulis",
    "(register, wires, words, shots) -> the expectation value of each Pauli word.",
    _estimates,
)
define("quantum.probs", "(register, wires, shots) -> the probability of each outcome.", _estimates)
define("quantum.density_matrix", "(register, wires) -> the state of those wires.", _UPDATES)
define("quantum.state", "(register) -> the amplitudes.", _UPDATES)
define(
    "quantum.sample",
    """(register, wires, shots) -> outcomes, of which only the first `shots` are defined. They are
    an error in what is differentiated, unless marked `constant`.""",
    _DRAWS,
)
define(
    "quantum.sampled",
    "(values): another device's samples depend on these, so they must have no derivative.",
    Effects(reads=ALL, observable=True),
)

# Mid-circuit measurement.
define(
    "quantum.measure",
    """(register, wire, outcome?) -> i64: collapses a wire. `postselect` is as the simulator takes
    it, and an outcome overrides that.""",
    _DRAWS,
    ("reset", "postselect"),
)
define(
    "quantum.split",
    "(register, shots): from now on, `measure` follows one branch of outcomes after another.",
    _DRAWS,
)
define("quantum.weight", "(register) -> f64: the branch's probability, or its shots.", _UPDATES)
define("quantum.next", "(register) -> i64: starts the next branch; 0 if there is none.", _UPDATES)
define("quantum.uniform", "(register) -> f64: a random number, to shuffle shots with.", _DRAWS)

# The backward sweep.
define("quantum.park", "(register): it waits for its sweep, and may drop its state.", _UPDATES)
define("quantum.reverse", "(register): starts a sweep from the last measurement.", _UPDATES)
define("quantum.seed", "(register, cotangent if any): undoes a measurement.", _UPDATES)
define("quantum.gradient", "(register) -> the derivatives of an active op's parameters.", _UPDATES)
