"""LLVM code for the `quantum` dialect: each op is one call of the simulator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from qjit_passes.dialects.quantum import is_read
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.types import bytes_of, is_inexact, shape_of, size_of
from qjit_passes.llvm import access
from qjit_passes.llvm.emitter import Emitter, rule
from qjit_passes.llvm.terms import Term, literal
from qjit_passes.quantum.gates import read_gate
from qjit_runtime.simulator.gates import GATES, METHODS, SHAPES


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


@rule("quantum.alloc")
def _alloc(e: Emitter, op: Operation) -> Term:
    return e.call(
        "qjit_split_new" if op.operands else "qjit_sim_new",
        "ptr",
        *op.operands,
        attribute(op, "qubits"),
        METHODS[attribute(op, "method", "adjoint")],
        attribute(op, "order", 0),
        int(attribute(op, "recorded", False)),
        literal(e, "double", attribute(op, "step", 0.0)),
        e.site(op, "QNode"),
    )


@rule("quantum.gate")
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
        e.call(
            "qjit_sim_gates", "void", op.operands[0], 1, header, fixed or given, jet, _active(op)
        )


@rule("quantum.gates")
def _gates(e: Emitter, op: Operation) -> None:
    headers = attribute(op, "headers").copy()
    headers[:, -1] = e.site(op, "gate")
    tables = e.constant(headers), e.constant(attribute(op, "wires"))
    with _packed(e, [e[array] for array in op.operands[1:]]) as jet:
        e.call("qjit_sim_gates", "void", op.operands[0], len(headers), *tables, jet, _active(op))


@rule("quantum.matrix")
def _matrix(e: Emitter, op: Operation) -> None:
    register, *entries, wires = op.operands
    shape, site = SHAPES[attribute(op, "shape")], e.site(op, attribute(op, "what"))
    with _packed(e, [e[array] for array in entries]) as jet:
        e.call(
            "qjit_sim_matrix",
            "void",
            register,
            shape,
            size_of(wires),
            wires,
            jet,
            _active(op),
            site,
        )


@rule("quantum.control")
def _control(e: Emitter, op: Operation) -> None:
    register, wires, values = op.operands
    e.call("qjit_sim_control", "void", register, size_of(wires), wires, values, e.site(op, "ctrl"))


_PLAIN = {
    "quantum.release": ("free", "void"),
    "quantum.end_control": ("end_control", "void"),
    "quantum.adjoint": ("adjoint", "void"),
    "quantum.end_adjoint": ("end_adjoint", "void"),
    "quantum.split": ("split", "void"),
    "quantum.weight": ("weight", "double"),
    "quantum.next": ("next", "i64"),
    "quantum.park": ("park", "void"),
    "quantum.reverse": ("reverse", "void"),
}


@rule(*_PLAIN)
def _plain(e: Emitter, op: Operation) -> Term | None:
    function, result = _PLAIN[op.name]
    returned = e.call(f"qjit_sim_{function}", result, *op.operands)
    return returned if op.results else None


@rule("quantum.sampled")
def _sampled(e: Emitter, op: Operation) -> None:
    """Only differentiation has a use for it."""


@rule("quantum.uniform")
def _uniform(e: Emitter, op: Operation) -> Term:
    return e.call("qjit_random_uniform", "double")


@rule("quantum.measure")
def _measure(e: Emitter, op: Operation) -> Term:
    register, wire, outcome = (*op.operands, attribute(op, "postselect"))[:3]
    reset, site = int(attribute(op, "reset")), e.site(op, "measure")
    return e.call("qjit_sim_measure", "i64", register, wire, reset, outcome, site)


@contextmanager
def _results(e: Emitter, op: Operation) -> Iterator[Term | None]:
    """A jet for the op's results, or null if nothing reads them, which spares their evaluation."""
    addresses = [e.allocate(result) for result in op.results]
    with _packed(e, addresses if is_read(op) else []) as jet:
        yield jet


def _counted(operands: Sequence[SSAValue]) -> list[Any]:
    """The operands, with its length before each array."""
    return [x for value in operands for x in (*shape_of(value)[:1], value)]


@rule("quantum.paulis", "quantum.probs", "quantum.density_matrix", "quantum.state")
def _measurement(e: Emitter, op: Operation) -> None:
    kind = op.name.removeprefix("quantum.")
    site = e.site(op, "expval" if kind == "paulis" else kind)
    with _results(e, op) as jet:
        e.call(f"qjit_sim_{kind}", "void", *_counted(op.operands), jet, site)


@rule("quantum.sample")
def _sample(e: Emitter, op: Operation) -> None:
    outcomes = e.allocate(op.results[0])
    e.call("qjit_sim_sample", "void", *_counted(op.operands), outcomes, e.site(op, "sample"))


@rule("quantum.seed")
def _seed(e: Emitter, op: Operation) -> None:
    with _packed(e, [e[array] for array in op.operands[1:]]) as jet:
        e.call("qjit_sim_seed", "void", op.operands[0], jet)


@rule("quantum.gradient")
def _gradient(e: Emitter, op: Operation) -> None:
    with _results(e, op) as jet:
        e.call("qjit_sim_gradient", "void", op.operands[0], bytes_of(op.results[0]) // 8, jet)
