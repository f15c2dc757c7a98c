"""What every back end provides. docs/back-ends.md gives the meaning of each function.

A back end is a library of kernels, built when a program first needs it. It exports `new`, and one
function for each field of `Backend`, all under its own prefix. The first word of a register points
to that record, so compiled code is the same for all back ends once the register is made.
"""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import fail
from qjit_runtime.kernel import Ptr, Struct, attributes, kernel
from qjit_runtime.kernel import intrinsics as k


class Provider(NamedTuple):
    module: str
    """It has the `LIBRARY`."""
    prefix: str
    exported_as: str | None = None
    """The prefix that the library itself has, if another library has that too."""


BACKENDS = {
    "statevector": Provider("qjit_runtime.backends.statevector", "qjit_sim_"),
    "single": Provider("qjit_runtime.backends.single", "qjit_single_", "qjit_sim_"),
    "density": Provider("qjit_runtime.backends.density", "qjit_density_"),
    "cones": Provider("qjit_runtime.backends.cones", "qjit_cones_"),
    "stabiliser": Provider("qjit_runtime.backends.stabiliser", "qjit_stabiliser_"),
    "frames": Provider("qjit_runtime.backends.stabiliser", "qjit_frames_"),
    "mps": Provider("qjit_runtime.backends.mps", "qjit_mps_"),
    "lanes": Provider("qjit_runtime.backends.lanes", "qjit_lanes_"),
    "trace": Provider("qjit_runtime.backends.trace", "qjit_trace_"),
}
WIDE = ("cones", "stabiliser", "frames", "mps")
"""Those whose readouts may be on more wires than a word has bits."""

METHODS = {"adjoint": 0, "parameter-shift": 1, "finite-diff": 2}
SHAPES = {"matrix": 0, "diagonal": 1, "state": 2}
CHANNELS = {"superoperator": 0, "kraus": 1, "mixture": 2, "paulis": 3, "named": 4}
"""The forms of a channel. Each back end takes one or two, and passes over "named"."""
TRACES = {"counts": 0, "depth": 1, "gates": 2}
"""What the trace back end may keep of a circuit. Each includes those before it."""

KEEPS_WEIGHT = 2
"""Added to a postselected outcome, gives it all the weight or shots of its branch."""

NOT_FINITE = "the norm of the state is NaN, infinite or 0, so no outcome can be drawn"

WIRES_IN_A_WORD = 62
"""Of a Pauli word's mask, or of a sampled outcome. More wires take more such words."""

Jet = Ptr[Ptr[float]]


class Header(Struct):
    """What `gates.encode` makes."""

    code: int
    wires: int
    controls: int
    values: int
    flags: int
    x: int
    z: int
    site: int


IS_ADJOINT, IS_CONSTANT = 1, 2


class Backend(Struct):
    """Each function takes the call's context and the register first."""

    free: Callable[[Context, Ptr], None]
    # The log. None of these needs a state.
    gates: Callable[[Context, Ptr, int, Ptr[Header], Ptr[int], Jet, int], None]
    matrix: Callable[[Context, Ptr, int, int, Ptr[int], Jet, int, int], None]
    channel: Callable[[Context, Ptr, int, int, Ptr[int], int, Jet, int, int], None]
    evolve: Callable[[Context, Ptr, int, Ptr[int], int, Ptr[int], int, Jet, int, int], None]
    control: Callable[[Context, Ptr, int, Ptr[int], Ptr[int], int], None]
    end_control: Callable[[Context, Ptr], None]
    adjoint: Callable[[Context, Ptr], None]
    end_adjoint: Callable[[Context, Ptr], None]
    # Readouts.
    paulis: Callable[[Context, Ptr, int, Ptr[int], int, Ptr[int], int, Jet, int], None]
    probs: Callable[[Context, Ptr, int, Ptr[int], int, Jet, int], None]
    density_matrix: Callable[[Context, Ptr, int, Ptr[int], Jet, int], None]
    state: Callable[[Context, Ptr, Jet, int], None]
    sample: Callable[[Context, Ptr, int, Ptr[int], int, Ptr[int], int], None]
    # Collapse, and the walk over its outcomes.
    measure: Callable[[Context, Ptr, int, int, int, int], int]
    split: Callable[[Context, Ptr, int, int], None]
    weight: Callable[[Context, Ptr], float]
    next: Callable[[Context, Ptr], int]
    # The backward sweep.
    park: Callable[[Context, Ptr], None]
    reverse: Callable[[Context, Ptr], None]
    seed: Callable[[Context, Ptr, Jet], None]
    gradient: Callable[[Context, Ptr, int, Jet], None]


FUNCTIONS = list(Backend.__annotations__)


def fill_record(addresses: dict[str, int], prefix: str, inherited: Mapping[str, int] = {}) -> None:
    """Points a library's variable `backend`, which is a `Backend`, at its functions.

    Those that it does not define are `inherited`, by their bare names.
    """
    record = (ctypes.c_uint64 * len(FUNCTIONS)).from_address(addresses[f"{prefix}backend"])
    record[:] = [addresses.get(prefix + name) or inherited[name] for name in FUNCTIONS]


@attributes("noinline cold")
@kernel
def refuse_wire(ctx: Context, wire: int, qubits: int, site: int) -> None:
    if 0 <= wire < qubits:
        fail(ctx, ValueError, site, "wire {} is used twice, but the wires must differ", wire)
    fail(ctx, ValueError, site, "wire {} is out of range for a device with {} wires", wire, qubits)


def refuse_in_scope(ctx: Context, site: int) -> None:
    fail(ctx, ValueError, site, "this is not unitary, so it cannot be in ctrl or adjoint")


def backend_of(register: Ptr) -> Backend:
    return k.cast(Backend, k.cast(Ptr[Ptr], register)[0])


def words_for(wires: Any) -> Any:
    return k.select(wires > 0, (wires + WIRES_IN_A_WORD - 1) // WIRES_IN_A_WORD, 1)
