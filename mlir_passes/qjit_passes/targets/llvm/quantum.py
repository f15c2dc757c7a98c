"""LLVM code for the `quantum` dialect: each op is one call of its register's back end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from qjit_passes.circuit.gates import read_gate
from qjit_passes.dialects.quantum import READOUTS, SCOPES, is_distributed, is_read
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.sizes import atom
from qjit_passes.ir.types import Shape, bytes_of, is_dynamic, is_inexact, shape_of, size_of
from qjit_passes.ops import Quantum
from qjit_passes.targets.llvm import access
from qjit_passes.targets.llvm.emitter import Emitter, rule
from qjit_passes.targets.llvm.terms import Term, literal
from qjit_runtime.backends.interface import BACKENDS, CHANNELS, FUNCTIONS, METHODS, SHAPES, TRACES
from qjit_runtime.gates import GATES


@contextmanager
def _packed(e: Emitter, words: Sequence[Term]) -> Iterator[Term | None]:
    """The address of some 8-byte values in a row, or null if there are none."""
    if not words:
        yield None
        return
    with e.scratch(8 * len(words)) as base:
        for i, word in enumerate(words):
            access.store(word, access.advance(base, 8 * i))
        yield base


def _inexact(op: Operation) -> list[SSAValue]:
    return [value for value in op.operands[1:] if is_inexact(value)]


def _active(op: Operation) -> int:
    return int(attribute(op, "active", False))


def function_of(e: Emitter, register: SSAValue, name: str) -> Term:
    """One of the functions in the record that a register starts with."""
    return access.load_term(access.load_term(e[register], "ptr"), "ptr", FUNCTIONS.index(name))


def _call(e: Emitter, op: Operation, *arguments: Any, name: str = "") -> Term:
    """Calls the back end's function for an op, which by default has the op's name."""
    function = function_of(e, op.operands[0], name or op.name.partition(".")[2])
    result = {Quantum.WEIGHT: "double", Quantum.NEXT: "i64", Quantum.MEASURE: "i64"}.get(op.name)
    return e.invoke(function.text, result or "void", e.arguments(op.operands[0], *arguments))


@rule(Quantum.ALLOC)
def _alloc(e: Emitter, op: Operation) -> Term:
    qubits = op.operands[0] if attribute(op, "sized", False) else attribute(op, "qubits")

    def new(backend: str) -> Term:
        comm = op.operands if backend == "statevector" and is_distributed(op) else ()
        register = e.call(
            "qjit_split_new" if comm else f"{BACKENDS[backend].prefix}new",
            "ptr",
            *comm,
            qubits,
            METHODS[attribute(op, "method", "adjoint")],
            attribute(op, "order", 0),
            int(attribute(op, "recorded", False)),
            literal(e, "double", attribute(op, "step", 0.0)),
            e.site(op, attribute(op, "what", "QNode")),
        )
        if backend == "mps":
            cutoff = literal(e, "double", attribute(op, "cutoff", 0.0))
            e.call("qjit_mps_set_up", "void", register, attribute(op, "bond", 0), cutoff)
        elif backend == "cones":
            inner = attribute(op, "inner", "statevector")
            chain, widest = (
                new(inner) if inner in ("mps", "single") and attribute(op, "widest", 1) else None,
                attribute(op, "widest", qubits),
            )
            e.call("qjit_cones_set_up", "void", register, int(inner == "density"), chain, widest)
        return register

    backend = attribute(op, "backend", "statevector")
    if "trace" not in op.attributes:
        return new(backend)
    inner, register = None if backend == "trace" else new(backend), new("trace")
    e.call("qjit_trace_keep", "void", register, TRACES[attribute(op, "trace")], inner)
    return register


@rule(Quantum.TRACE)
def _trace(e: Emitter, op: Operation) -> Term:
    return e.call("qjit_trace_of", "i64", op.operands[0])


@rule(Quantum.WIDTH)
def _width(e: Emitter, op: Operation) -> Term:
    return e.call("qjit_trace_width", "i64", op.operands[0])


@rule(Quantum.GATE)
def _gate(e: Emitter, op: Operation) -> None:
    gate, parameters = read_gate(op), _inexact(op)
    header = e.constant(np.array(gate.header(e.site(op, gate.name)), np.int64))
    fixed = e.constant(np.array(gate.wires, np.int64)) if gate.has_fixed_wires else None
    wires = [] if fixed else [e[wire] for wire in op.operands[1 + len(parameters) :]]
    starts = range(0, len(parameters), GATES[gate.name].parameters or 1)
    with (
        _packed(e, wires) as given,
        _packed(e, [e[parameter] for parameter in parameters]) as base,
        _packed(e, [access.advance(base, 8 * start) for start in starts] if base else []) as jet,
    ):
        _call(e, op, 1, header, fixed or given, jet, _active(op), name="gates")


@rule(Quantum.GATES)
def _gates(e: Emitter, op: Operation) -> None:
    headers = attribute(op, "headers").copy()
    headers[:, -1] = e.site(op, "gate")
    tables = e.constant(headers), e.constant(attribute(op, "wires"))
    with _packed(e, [e[array] for array in op.operands[1:]]) as jet:
        _call(e, op, len(headers), *tables, jet, _active(op))


@rule(Quantum.MATRIX)
def _matrix(e: Emitter, op: Operation) -> None:
    _, *entries, wires = op.operands
    shape, site = SHAPES[attribute(op, "shape")], e.site(op, attribute(op, "what"))
    with _packed(e, [e[array] for array in entries]) as jet:
        _call(e, op, shape, size_of(wires), wires, jet, _active(op), site)


@rule(Quantum.CHANNEL)
def _channel(e: Emitter, op: Operation) -> None:
    _, *entries, wires = op.operands
    form, site = CHANNELS[attribute(op, "form")], e.site(op, attribute(op, "what"))
    with _packed(e, [e[array] for array in entries]) as jet:
        _call(e, op, form, size_of(wires), wires, shape_of(entries[0])[0], jet, _active(op), site)


@rule(Quantum.EVOLVE)
def _evolve(e: Emitter, op: Operation) -> None:
    _, *entries, wires, words = op.operands
    is_unitary, site = int(attribute(op, "unitary")), e.site(op, attribute(op, "what"))
    with _packed(e, [e[array] for array in entries]) as jet:
        _call(e, op, *_counted(e, [wires, words]), is_unitary, jet, _active(op), site)


@rule(Quantum.CONTROL)
def _control(e: Emitter, op: Operation) -> None:
    _, wires, values = op.operands
    _call(e, op, size_of(wires), wires, values, e.site(op, "ctrl"))


@rule(*SCOPES[1:], Quantum.WEIGHT, Quantum.NEXT, Quantum.PARK, Quantum.REVERSE)
def _plain(e: Emitter, op: Operation) -> Term | None:
    returned = _call(e, op, *op.operands[1:])
    return returned if op.results else None


@rule(Quantum.SPLIT)
def _split(e: Emitter, op: Operation) -> None:
    _call(e, op, op.operands[1], int(attribute(op, "may_reweigh", False)))


@rule(Quantum.RELEASE)
def _release(e: Emitter, op: Operation) -> None:
    _call(e, op, name="free")


@rule(Quantum.SAMPLED)
def _sampled(e: Emitter, op: Operation) -> None:
    """Only differentiation has a use for it."""


@rule(Quantum.UNIFORM)
def _uniform(e: Emitter, op: Operation) -> Term:
    return e.call("qjit_random_uniform", "double")


@rule(Quantum.MEASURE)
def _measure(e: Emitter, op: Operation) -> Term:
    _, wire, outcome = (*op.operands, attribute(op, "postselect"))[:3]
    reset, site = int(attribute(op, "reset")), e.site(op, "measure")
    return _call(e, op, wire, reset, outcome, site)


@contextmanager
def _results(e: Emitter, op: Operation, shape: Shape = ()) -> Iterator[Term | None]:
    """A jet for the op's results, or null if nothing reads them, which spares their evaluation."""
    addresses = [e.allocate(result, shape) for result in op.results]
    with _packed(e, addresses if is_read(op) else []) as jet:
        yield jet


def _counted(e: Emitter, operands: Sequence[SSAValue]) -> list[Any]:
    """The operands, with its length before each array."""
    return [x for value in operands for x in (*e.shape(value)[:1], value)]


@rule(*READOUTS)
def _measurement(e: Emitter, op: Operation) -> None:
    kind = op.name.removeprefix("quantum.")
    site = e.site(op, "expval" if kind == "paulis" else kind)
    given, shape = _counted(e, op.operands[1:]), []
    if is_dynamic(op.results[0]):  # of all the wires, whose number comes first
        shape = [atom(e.integer(1) << e.arguments(given[0])[1])]
    if op.name == Quantum.STATE:  # its operand serves only to size the result
        given = []
    with _results(e, op, tuple(shape)) as jet:
        _call(e, op, *given, jet, site)


@rule(Quantum.SAMPLE)
def _sample(e: Emitter, op: Operation) -> None:
    (result,), lengths = op.results, [atom(e[length]) for length in op.operands[3:]]
    outcomes = e.allocate(result, (*lengths, *shape_of(result.type)[1:]))
    _call(e, op, *_counted(e, op.operands[1:3]), outcomes, e.site(op, "sample"))


@rule(Quantum.SEED)
def _seed(e: Emitter, op: Operation) -> None:
    with _packed(e, [e[array] for array in op.operands[1:]]) as jet:
        _call(e, op, jet)


@rule(Quantum.GRADIENT)
def _gradient(e: Emitter, op: Operation) -> None:
    with _results(e, op) as jet:
        _call(e, op, bytes_of(op.results[0]) // 8, jet)
