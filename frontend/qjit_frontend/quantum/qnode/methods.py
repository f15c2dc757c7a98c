"""Chooses how a circuit is simulated: the cheapest of the methods that can run it.

Light cones stand in front of another method. Whether they pay is decided at run time, when the
wires of every gate are known.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import pennylane as qml
from jax.core import Tracer

from qjit_frontend.quantum.measurements.averages import LONGEST_SQUARED, SPECTRAL
from qjit_frontend.quantum.measurements.requests import Request
from qjit_frontend.quantum.primitives import Method
from qjit_frontend.quantum.qnode.survey import Survey, first_not_clifford
from qjit_frontend.tracing.source import refusal
from qjit_runtime.process import memory_limit
from qjit_runtime.sizes import readable

FORCED: ContextVar[Method | None] = ContextVar("forced_method", default=None)

_BY_SHOTS = {"sample", "counts", "probs", "expval", "var", "value"}
_BACKENDS = {Method.DENSITY_MATRIX: "density", Method.STABILISER: "stabiliser", Method.MPS: "mps"}
_FOR_NOISE = (Method.DENSITY_MATRIX, Method.TRAJECTORIES)
_LAST_RESORT = 2.0**1000
_LEAST_FOR_A_STABILISER = 2.0**11  # below this the state vector has more to offer for its time
_LEAST_FOR_CONES = 2.0**16
_WIDEST_BESIDE_A_CHAIN = 17
_NEGLIGIBLE_CUTOFF = 1e-9


class Choice(NamedTuple):
    method: Method
    """What operators are expanded for."""
    backend: str | None
    name: str
    attributes: dict[str, Any]
    """Of `quantum.alloc`."""
    objections: str | None = None
    """Why no method is sure to fit, which the program will say if it runs out of memory."""


def _too_large(bits: int) -> str | None:
    if 16 << bits <= memory_limit():
        return None
    return f"it needs {readable(16 << bits)}, and there are {readable(memory_limit())}"


def _widest_exact(circuit: Survey) -> float:
    """The most qubits whose state the device's truncation would leave as it is."""
    bond, cutoff = circuit.truncation
    return 1 if cutoff > _NEGLIGIBLE_CUTOFF else 2 * bond.bit_length() - 1 if bond else math.inf


def _runs(circuit: Survey) -> float:
    shots = circuit.shots.total_shots
    return 2.0**14 if isinstance(shots, Tracer) else shots or math.inf


def _is_single(circuit: Survey) -> bool:
    """Differences, and the test of whether an outcome can occur, need double precision."""
    return circuit.is_single and not (
        circuit.measures or circuit.has_differences or circuit.is_split
    )


def _state_vector(circuit: Survey) -> float | str:
    if circuit.is_noisy:
        return "the circuit has noise"
    if circuit.qubits > _widest_exact(circuit) and not FORCED.get():
        return "the device truncates"
    return (
        not circuit.is_split and _too_large(circuit.qubits - _is_single(circuit))
    ) or 2.0 ** min(circuit.qubits, 500)


def _density_matrix(circuit: Survey) -> float | str:
    if circuit.is_split:
        return "it cannot be split over ranks"
    branches = min(2.0 ** min(circuit.measures, 60), _runs(circuit))
    return _too_large(2 * circuit.qubits) or 1.5 * branches * 4.0**circuit.qubits


def _trajectories(circuit: Survey) -> float | str:
    if kinds := [r.kind for r in circuit.requests if r.kind not in _BY_SHOTS]:
        return f"they cannot give {kinds[0]}"
    if any(isinstance(entry.item, qml.QubitDensityMatrix) for entry in circuit.channels):
        return "they cannot start from QubitDensityMatrix"
    if (circuit.follows_one_trajectory and circuit.shots) or circuit.is_folded:
        return "they cannot be folded, or follow single-branch statistics"
    if not circuit.shots:
        return "they need shots, which qml.set_shots gives"
    return (not circuit.is_split and _too_large(circuit.qubits)) or 1.5 * (
        _runs(circuit) + 1
    ) * 2.0**circuit.qubits


def _bits_read(request: Request, circuit: Survey) -> int:
    """The size of the largest array that an exact readout needs, as a power of 2."""
    wires = len(request.wires) or circuit.qubits
    if request.value is not None or request.kind in ("sample", "counts"):
        return 0
    if request.observable is not None and request.kind in ("expval", "var"):
        others = [len(op.wires) for _, op in request.observable.others]
        return 2 * (wires if others and request.kind == "var" else max(others, default=0))
    return 2 * wires if request.kind in (*SPECTRAL, "density_matrix") else wires


def _stabiliser(circuit: Survey) -> float | str:
    is_forced, is_wide = FORCED.get() is not None, _too_large(circuit.qubits) is not None
    is_meant = is_forced or circuit.kind.is_clifford
    if circuit.is_split or any(request.kind == "state" for request in circuit.requests):
        return "it has no amplitudes, to return or to split over ranks"
    reason = first_not_clifford(
        circuit.steps, is_meant or is_wide, is_forced or (is_meant and is_wide)
    )
    if reason or circuit.not_clifford:
        return reason or str(circuit.not_clifford)
    least = 0.0 if is_meant else _LEAST_FOR_A_STABILISER
    least += max([2.0 ** min(_bits_read(r, circuit), 500) for r in circuit.requests], default=0) * (
        0 if is_meant else 4
    )
    if not circuit.is_noisy:
        return least
    if circuit.is_folded or (circuit.follows_one_trajectory and circuit.shots):
        return "with noise it cannot be folded, or follow single-branch statistics"
    if circuit.can_use_frames:
        return least
    if any(request.kind not in _BY_SHOTS for request in circuit.requests) and circuit.shots:
        return "with noise and measurements it gives only what shots can"
    return least + _runs(circuit) * (0 if is_meant else 64) if circuit.shots else _LAST_RESORT


def _mps(circuit: Survey) -> float | str:
    if circuit.is_noisy or circuit.is_split or circuit.has_differences:
        return "it cannot have noise, finite differences or ranks"
    if any(request.kind == "state" for request in circuit.requests):
        return "it cannot give all the amplitudes"
    return 2.0**_WIDEST_BESIDE_A_CHAIN


_COSTS: dict[Method, Callable[[Survey], float | str]] = {
    Method.STATE_VECTOR: _state_vector,
    Method.DENSITY_MATRIX: _density_matrix,
    Method.TRAJECTORIES: _trajectories,
    Method.STABILISER: _stabiliser,
    Method.MPS: _mps,
}
"""About how many amplitudes each gate updates, or else why the method cannot run a circuit."""


def _why_no_cones(circuit: Survey) -> str | None:
    if circuit.measures:
        return "they cannot follow mid-circuit measurements"
    if circuit.is_split or any(request.kind == "state" for request in circuit.requests):
        return "they have no amplitudes, to return or to split over ranks"
    return None


def _suits_cones(circuit: Survey) -> bool:
    """Whether they give just what the other method would, and lose nothing by its state's lack."""
    return not (circuit.shots or circuit.has_differences or _why_no_cones(circuit)) and all(
        r.observable is None
        or (
            _bits_read(r, circuit) <= 10
            and (r.kind != "var" or len(r.observable.paulis.words) <= LONGEST_SQUARED)
        )
        for r in circuit.requests
    )


def _plainly(method: Method, circuit: Survey) -> Choice:
    if (
        method is Method.STABILISER
        and circuit.can_use_frames
        and (circuit.is_noisy or circuit.measures)
    ):
        return Choice(method, "frames", method.value, {})
    if method is Method.STATE_VECTOR and _is_single(circuit):
        return Choice(method, "single", method.value, {})
    limits = dict(zip(("bond", "cutoff"), circuit.truncation, strict=True))
    return Choice(
        method, _BACKENDS.get(method), method.value, limits if method is Method.MPS else {}
    )


def _with_cones(choice: Choice, circuit: Survey, is_alone: bool) -> Choice:
    attributes = {**choice.attributes, "inner": choice.backend}
    if choice.method is Method.MPS:
        attributes["widest"] = int(min(_widest_exact(circuit) + 1, _WIDEST_BESIDE_A_CHAIN))
    elif is_alone:
        attributes["widest"] = 0
    name = Method.LIGHT_CONES.value + ("" if is_alone else f" or {choice.name}")
    return choice._replace(backend="cones", name=name, attributes=attributes)


def _without_a_fit(circuit: Survey, dense: Choice, reasons: dict[Method, Any]) -> Choice:
    """The program is compiled all the same, since it may only be inspected."""
    lines = [
        f"{method.value}: {reason}"
        for method, reason in reasons.items()
        if method is Method.STABILISER or (method in _FOR_NOISE) == circuit.is_noisy
    ]
    if not circuit.is_noisy and Method.MPS not in reasons:
        lines.append("mps: it approximates, so ask for it with default.tensor or method='mps'")
    if reason := _why_no_cones(circuit):
        lines = [line for line in lines if not line.startswith(dense.name)]
        lines += [f"light_cones: {reason}", dense.name]
    else:
        lines, dense = [*lines, Method.LIGHT_CONES.value], _with_cones(dense, circuit, True)
    text = "\n  ".join(
        [f"No method can simulate this circuit of {circuit.qubits:,} qubits:", *lines]
    )
    return dense._replace(attributes={**dense.attributes, "what": text}, objections=text)


def choose_method(circuit: Survey) -> Choice:
    kind, forced = circuit.kind, FORCED.get()
    dense = _plainly(Method.DENSITY_MATRIX if circuit.is_noisy else Method.STATE_VECTOR, circuit)
    if not kind.methods:
        return dense._replace(backend="trace")
    if circuit.channels and not kind.takes_noise:
        return dense  # for which a channel is refused by name
    if forced:
        cost = _why_no_cones(circuit) if forced is Method.LIGHT_CONES else _COSTS[forced](circuit)
        if isinstance(cost, str) and not cost.startswith("it needs"):  # that is said at run time
            raise refusal(f"The method '{forced.value}' cannot simulate this circuit: {cost}")
        return (
            _with_cones(dense, circuit, True)
            if forced is Method.LIGHT_CONES
            else _plainly(forced, circuit)
        )
    costs: dict[Method, Any] = {}
    for method in kind.methods:
        is_cheap = any(
            not isinstance(x, str) and x <= _LEAST_FOR_A_STABILISER for x in costs.values()
        )
        if kind.is_clifford or not (is_cheap and method is Method.STABILISER):  # spares a survey
            costs[method] = _COSTS[method](circuit)
    possible = {method: cost for method, cost in costs.items() if not isinstance(cost, str)}
    if not possible:
        return _without_a_fit(circuit, dense, costs)
    best = min(possible, key=possible.__getitem__)
    choice = _plainly(best, circuit)
    is_costly = possible[best] >= _LEAST_FOR_CONES and best is not Method.STABILISER
    return _with_cones(choice, circuit, False) if is_costly and _suits_cones(circuit) else choice
