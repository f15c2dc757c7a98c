"""Translates the primitives of a circuit to the `quantum` dialect."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from jax.core import ShapedArray, Tracer
from jax.extend.core import JaxprEqn
from pennylane import GlobalPhase, ResetError
from pennylane.exceptions import DeviceError, WireError
from xdsl.dialects.builtin import FloatAttr
from xdsl.ir import SSAValue

from qjit_frontend.compat.pennylane import is_applied
from qjit_frontend.lowering.conversion import convert
from qjit_frontend.lowering.engine import Scope, rule, type_of
from qjit_frontend.quantum.fast_indexing import fast_indexing
from qjit_frontend.quantum.lowering import limits
from qjit_frontend.quantum.lowering.passes import name_passes
from qjit_frontend.quantum.lowering.register import CIRCUIT, Circuit, current_circuit
from qjit_frontend.quantum.lowering.transformed import lower_transformed, noise_of_measurement
from qjit_frontend.quantum.operators.expansion import (
    Expander,
    expand,
    expanding,
    preparation,
)
from qjit_frontend.quantum.operators.gates import as_gate
from qjit_frontend.quantum.operators.own_rules import own_decomposition
from qjit_frontend.quantum.primitives import TARGET, Entry, Method, Outcome, Qubit, Settings
from qjit_frontend.quantum.tracer_substitution import Frozen, tracers_in
from qjit_frontend.tracing.specialisation import call_in_python, respecialise, specialisation
from qjit_frontend.tracing.state import setting
from qjit_passes.circuit.gates import Element, Gate, build_gate, read_gate, scalar_of
from qjit_passes.circuit.passes import PASSES
from qjit_passes.circuit.tables import build_table
from qjit_passes.dialects.quantum import REGISTER
from qjit_passes.ir.attributes import Line, attribute, constant_value, location, set_attributes
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ir.types import F64, I64, is_array, size_of
from qjit_passes.ops import Quantum, Runtime
from qjit_runtime.backends.interface import KEEPS_WEIGHT
from qjit_runtime.errors import CompileError

# Shorter runs stay legible in the captured IR, and `simplify` makes their tables.
_LONGEST_SPELT_OUT = 24


def _locate(scope: Scope, line: Line | None) -> None:
    """A circuit's primitives are bound late, so they bring their own source lines."""
    if line is not None:
        scope.line, scope.b.location = line, location(line)


def _register(scope: Scope) -> SSAValue:
    if scope.register is None:
        raise scope.refusal(
            "Gates and measurements cannot be part of a function that is differentiated, or has "
            "its own derivative rule, inside a QNode; apply that to the whole QNode"
        )
    return scope.register


@rule("register")
def _on_fresh_register(
    scope: Scope, equation: JaxprEqn, lane: SSAValue, *values: SSAValue
) -> Values:
    settings: Settings = equation.params["settings"]
    function = equation.params["function"]
    comm, values = values[len(function.inputs) :], values[: len(function.inputs)]
    width = [scope.b.constant(scope.size(settings.width.qubits), I64)] if settings.width else []
    alloc = scope.b.op(
        Quantum.ALLOC,
        [*comm, *width],
        [REGISTER],
        sized=bool(width) or None,
        method=settings.method,
        step=FloatAttr(settings.step, F64) if settings.method == "finite-diff" else None,
        backend=settings.backend,
        **{key: FloatAttr(x, F64) if type(x) is float else x for key, x in settings.attributes},
    )
    circuit = Circuit(settings, alloc, lane)
    scope.translation.has_limited_derivatives |= settings.target.method in limits.FEW_DERIVATIVES
    if scope.translation.stream is None:
        scope.translation.stream = settings.stream
    try:
        target = settings.target._replace(
            is_differentiated=scope.order > 0,
            shows_parts=bool(
                settings.target.is_watched
                or settings.passes
                or settings.transform
                or scope.translation.has_user_passes
            ),
            wants_gates=settings.target.wants_gates
            or any(PASSES[request.name].basis for request in settings.passes),
            decompose=own_decomposition(settings.passes),
        )
        with setting(CIRCUIT, circuit), setting(TARGET, target), fast_indexing():
            limits.check_register(scope)
            name_passes(scope, alloc, settings.passes)
            results = replace(scope, register=alloc.results[0]).run(function, values)
    except (CompileError, DeviceError, ValueError) as refused:
        if settings.target.method is Method.STABILISER and isinstance(refused, CompileError):
            reasons = specialisation().not_clifford | {(settings.name, str(refused))}
            respecialise(str(refused), not_clifford=reasons)
        if settings.python_device:
            call_in_python(settings.python_device, str(refused))
        raise
    set_attributes(alloc, qubits=circuit.qubits)
    # A subroutine's wires were placed for this circuit, so no other may call it.
    lowered = scope.translation.lowered
    for key in [key for key, f in lowered.items() if REGISTER in f.function_type.inputs.data]:
        del lowered[key]
    return results


@rule("inline")
def _inline(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    if equation.params["is_circuit"]:
        current_circuit().start = scope.b.block
    return scope.run(equation.params["function"], operands)


@rule("dequeue")
def _dequeue(scope: Scope, equation: JaxprEqn) -> Values:
    return []


@rule("sampled")
def _sampled(scope: Scope, equation: JaxprEqn, amounts: SSAValue) -> Values:
    return scope.b.op(Quantum.SAMPLED, [amounts]).results


@rule("lane")
def _lane(scope: Scope, equation: JaxprEqn) -> SSAValue:
    return _lane_for(scope, equation.params["size"], equation.params["what"])


def _lane_for(scope: Scope, size: int, what: str) -> SSAValue:
    circuit = current_circuit()
    if circuit.settings.batch != size:
        message = f"{what} has a parameter with an unexpected leading axis of length {size}"
        if circuit.settings.batch is None:
            respecialise(f"{what} broadcasts without saying so", finds_hidden_batches=True)
        raise scope.refusal(message, ValueError)
    return circuit.lane


class _Resolver:
    """Finds the IR values for the tracers and labels in an equation's parameters."""

    def __init__(self, scope: Scope, frozen: Frozen, operands: Values) -> None:
        self.scope, self.frozen, self.operands = scope, frozen, operands
        self.circuit = current_circuit()
        self._converted: dict[tuple[int, type], SSAValue] = {}
        self._placed: dict[tuple[Any, ...], tuple[int | SSAValue, ...]] = {}

    def _value(self, tracer: Any, dtype: type) -> SSAValue | Element:
        position, offset = self.frozen.sources[id(tracer)]
        if (position, dtype) not in self._converted:
            value = convert(self.scope.b, self.operands[position], tracer.dtype, dtype)
            self._converted[position, dtype] = value
        value = self._converted[position, dtype]
        return value if offset is None else Element(value, offset)

    def _require_real(self, tracer: Any, what: str) -> None:
        def require(numbers: Any) -> None:
            Expander(self.scope.line).real(numbers, what)

        value = self._value(tracer, np.complex128)
        value = scalar_of(self.scope.b, value) if isinstance(value, Element) else value
        self.scope.inline(require, [ShapedArray(tracer.shape, np.complex128)], [value])

    def parameter(self, parameter: Any, what: str) -> float | SSAValue | Element:
        if type(parameter) is float:
            return parameter
        b = self.scope.b
        is_traced = isinstance(parameter, Tracer)
        if is_traced and parameter.dtype.kind == "c":
            self._require_real(parameter, what)
        value = self._value(parameter, np.float64) if is_traced else b.array(parameter)
        if isinstance(value, SSAValue) and is_array(value):
            return b.load(value, [_lane_for(self.scope, parameter.size, what)])
        return value

    def wire(self, label: Any, what: str) -> int | SSAValue:
        b, labels = self.scope.b, self.circuit.settings.labels
        if type(label) is Outcome:
            return self.circuit.qubits + label.number
        if type(label) is Qubit:
            is_fixed = type(label.position) is int
            return (
                label.position if is_fixed else scalar_of(b, self._value(label.position, np.int64))
            )
        if not isinstance(label, Tracer):
            return self.circuit.position(label, what, self.scope.line)
        if label.shape or label.dtype.kind not in "biu":
            message = f"A wire of {what} must be one integer, not {label.aval.str_short()}"
            raise self.scope.refusal(message, WireError)
        wire = Scalar(b, scalar_of(b, self._value(label, np.int64)))
        if labels == tuple(range(len(labels))):
            return wire.value
        position = wire.like(-1)
        for i, known in enumerate(labels):
            if isinstance(known, int | np.integer):
                position = wire.equals(int(known)).select(wire.like(i), position)
        message = f"{what} acts on a wire that is not among the device's wires {list(labels)}"
        b.op(Runtime.ASSERT, [(position >= 0).value], what=message)
        return position.value

    def gate(self, entry: Entry) -> Gate:
        name, parameters, wires, *rest = entry.item
        if entry.line != self.scope.line:
            _locate(self.scope, entry.line)
        limits.check_gate(self.scope, entry.item)
        placed = self._placed.get(wires)
        if placed is None:
            placed = self._placed[wires] = tuple(self.wire(label, name) for label in wires)
            if len(set(placed)) < len(placed):
                raise self.scope.refusal(f"{name} acts on one wire twice", WireError)
        return Gate(name, tuple([self.parameter(p, name) for p in parameters]), placed, *rest)


def _build_gates(scope: Scope, gates: Iterable[tuple[Gate, Line | None]]) -> None:
    register = _register(scope)
    settings = current_circuit().settings
    wants_single_gates = (
        settings.passes or settings.is_outlined or scope.translation.has_user_passes
    )
    for is_fixed, group in groupby(gates, lambda pair: pair[0].has_fixed_wires):
        stretch = list(group)
        if is_fixed and len(stretch) > _LONGEST_SPELT_OUT and not wants_single_gates:
            _locate(scope, stretch[0][1])
            build_table(scope.b, register, [gate for gate, _ in stretch])
            continue
        for gate, line in stretch:
            _locate(scope, line)
            build_gate(scope.b, register, gate)


@rule("operators")
def _operators(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    run = equation.params["run"]
    entries = [
        entry
        if type(entry.item) is Gate
        else replace(entry, item=as_gate(entry.item) or entry.item)
        for entry in run.entries
        if is_applied(entry.item)
    ]
    if not entries:
        return []
    _register(scope)
    for entry in run.entries:
        if isinstance(entry.item, GlobalPhase) and not tracers_in(entry.item.wires):
            for wire in entry.item.wires:  # it does not act on them, but they must exist
                current_circuit().position(wire, "GlobalPhase", entry.line)
    avals: list[Any] = [atom.aval for atom in equation.invars]
    if current_circuit().settings.transform and entries[0].is_queued:
        return lower_transformed(scope, entries, run.frozen, operands, avals)
    varies_complex = scope.order and any(aval.dtype.kind == "c" for aval in avals)
    if all(type(entry.item) is Gate for entry in entries) and not varies_complex:
        resolver = _Resolver(scope, run.frozen, operands)
        _build_gates(scope, [(resolver.gate(entry), entry.line) for entry in entries])
        return []

    def apply(*values: Any) -> None:
        items = run.frozen.thaw([entry.item for entry in entries], values)
        expand(zip(items, (entry.line for entry in entries), strict=True))

    return scope.inline(apply, avals, operands)


@rule("seed")
def _seed(scope: Scope, equation: JaxprEqn, *seed: SSAValue) -> Values:
    symbol = "qjit_random_seed" if seed else "qjit_random_resume"
    return scope.b.op(Runtime.CALL, seed, symbol=symbol, observable=True).results


@rule("positions")
def _positions(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> SSAValue:
    params = equation.params
    _locate(scope, params["line"])
    resolver = _Resolver(scope, params["wires"].frozen, operands)
    wires = [resolver.wire(label, params["what"]) for label in params["wires"].labels]
    if all(type(wire) is int for wire in wires):
        return scope.b.array(np.array(wires, np.int64))
    return scope.b.from_elements([scope.b.i64(wire) for wire in wires], [len(wires)])


@rule("instruction")
def _instruction(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    params = equation.params
    _locate(scope, params["line"])
    results = [type_of(aval) for aval in params["results"]]
    name, attributes = params["name"], dict(params["attributes"])
    if name == Quantum.MATRIX:
        limits.check_matrix(scope, attributes["shape"], size_of(operands[-1]), attributes["what"])
    elif name == Quantum.CONTROL:
        limits.check_control(scope)
    elif name == Quantum.END and "passes" not in attributes:
        TARGET.set(
            TARGET.get()._replace(wants_gates=False, decompose=None)
        )  # until its register ends
    return scope.b.op(name, [_register(scope), *operands], results, **attributes).results


@rule("measure")
def _measure(scope: Scope, equation: JaxprEqn, wires: SSAValue) -> SSAValue:
    params = equation.params
    _locate(scope, params["line"])
    if current_circuit().scopes:
        raise scope.refusal("A measurement cannot be in ctrl or adjoint", ValueError)
    kept = params["postselect"]
    code = -1 if kept is None else kept + KEEPS_WEIGHT * current_circuit().settings.keeps_shots
    operands = [_register(scope), *(scope.b.load(wires, [k]) for k in range(size_of(wires)))]
    if word := params.get("word"):
        return scope.b.value(
            Quantum.PAULI_MEASURE, operands, I64, word=word, reset=False, postselect=code
        )
    noise = noise_of_measurement(scope, wires, params["reset"], kept)
    noise(is_after=False)
    outcome = scope.b.value(Quantum.MEASURE, operands, I64, reset=params["reset"], postselect=code)
    noise(is_after=True)
    return outcome


@rule("allocation")
def _allocation(scope: Scope, equation: JaxprEqn) -> Values:
    params, circuit = equation.params, current_circuit()
    _locate(scope, params["line"])
    if "restored" not in params:
        circuit.deallocate(params["wires"])
    elif params["restored"] or params["state"] != "zero" or scope.b.block is circuit.start:
        circuit.allocate(params["wires"], params["restored"], scope.b.block is not circuit.start)
    else:
        raise scope.refusal("Wires allocated in a loop or branch of JAX's need restored=True")
    return []


@rule("check")
def _check(scope: Scope, equation: JaxprEqn, condition: SSAValue) -> Values:
    _locate(scope, equation.params["line"])
    what, of_value = equation.params["message"], equation.params["of_value"] or None
    return scope.b.op(Runtime.ASSERT, [condition], what=what, of_value=of_value).results


@rule("state")
def _state(scope: Scope, equation: JaxprEqn) -> SSAValue | Values:
    """The amplitudes of the visible wires, with any others in state 0."""
    (aval,) = equation.params["results"]
    if width := current_circuit().settings.width:
        qubits = scope.b.constant(scope.size(width.qubits), I64)
        return scope.b.value(Quantum.STATE, [_register(scope), qubits], type_of(aval))
    full = ShapedArray((2 ** current_circuit().qubits,), aval.dtype)
    state = scope.b.value(Quantum.STATE, [_register(scope)], type_of(full))
    if full.shape == aval.shape:
        return state
    return scope.inline(lambda x: x.reshape(aval.size, -1)[:, 0], [full], [state])


def _wires_of(op: Any) -> Sequence[Any] | None:
    """The wires that an op on the register may have changed, if they are known."""
    if op.name == Quantum.GATE:
        return gate.wires if (gate := read_gate(op)).has_fixed_wires else None
    if op.name == Quantum.GATES:
        return attribute(op, "wires")
    if op.name in (Quantum.MATRIX, Quantum.CHANNEL):
        return constant_value(op.operands[-1])
    return () if op.name == Quantum.SPLIT else None


def _are_untouched(scope: Scope, wires: SSAValue) -> bool:
    """Whether wires are sure to be in state 0 at the point where ops are being built."""
    circuit, known = current_circuit(), constant_value(wires)
    register = circuit.alloc.results[0]
    if scope.b.block is not circuit.start:
        return False
    for use in register.uses:
        if attribute(use.operation, "form", "") == "named":
            continue
        touched = _wires_of(use.operation)
        if touched is None or (len(touched) and (known is None or np.isin(known, touched).any())):
            return False
    return True


@rule("mixture")
def _mixture(scope: Scope, equation: JaxprEqn, matrix: SSAValue, wires: SSAValue) -> Values:
    """It takes the place of whatever state the wires have."""
    what, line = equation.params["what"], equation.params["line"]
    _locate(scope, line)

    def reset(places: Any) -> None:
        expand((ResetError(1.0, 0.0, [Qubit(place)]), line) for place in places)

    if not _are_untouched(scope, wires):
        with setting(TARGET, TARGET.get()._replace(is_watched=False)):
            scope.inline(reset, [equation.invars[1].aval], [wires])
    operands = [_register(scope), matrix, wires]
    return scope.b.op(Quantum.CHANNEL, operands, form="mixture", what=what).results


@rule("prepare")
def _prepare(scope: Scope, equation: JaxprEqn, state: SSAValue, wires: SSAValue) -> Values:
    """On other wires than fresh ones, PennyLane's meaning is that of a particular circuit."""
    what, line = equation.params["what"], equation.params["line"]
    _locate(scope, line)
    limits.check_matrix(scope, "state", size_of(wires), what)
    if not TARGET.get().wants_gates and _are_untouched(scope, wires):
        operands = [_register(scope), state, wires]
        return scope.b.op(Quantum.MATRIX, operands, shape="state", what=what).results

    def apply(amplitudes: Any, places: Any) -> None:
        known, fixed = constant_value(state), constant_value(wires)
        qubits = [Qubit(places[i] if fixed is None else int(fixed[i])) for i in range(len(places))]
        with expanding(line) as out:
            out.apply(*preparation(out, amplitudes if known is None else known, qubits, what))

    return scope.inline(apply, [atom.aval for atom in equation.invars], [state, wires])
