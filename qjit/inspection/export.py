"""Writes programs for other tools and for hardware, as OpenQASM 3 or as QIR."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from qjit.inspection import qasm
from qjit.inspection.watching import first_of, order_of, outline_of, runs_of
from qjit_frontend.compat.pennylane import own_queues
from qjit_frontend.quantum.inspection.outline import Export, Outline
from qjit_frontend.tracing.source import refusal
from qjit_passes.evaluation.residual import specialise
from qjit_passes.ir.module import Functions, is_public
from qjit_passes.ir.types import shape_of
from qjit_passes.targets.openqasm import is_free_name, write_openqasm
from qjit_passes.targets.qir import write_qir


def _residual(
    fn: Callable[..., Any], ending: Export, args: Any, kwargs: Any
) -> tuple[Functions, Operation, list[str]]:
    """The program that is left for a machine to run, its register, and the names of its inputs."""
    _, evaluator, given, labels = outline_of(fn, Outline(export=ending), args, kwargs)
    values, inputs = next(filter(is_public, evaluator.functions)).body.block.args, []
    for value, known, label in zip(values, given, labels, strict=True):
        words = re.findall(r"\w+", label.partition(" at position")[0], re.ASCII)
        for index in np.ndindex(shape_of(value)) if known is None else ():
            name = "_".join(map(str, (*(words or ["argument"]), *index)))
            while name in inputs or not is_free_name(name):
                name = f"in_{name}"
            inputs.append(name)
    return *specialise(evaluator, given), inputs


def to_openqasm(
    fn: Callable[..., Any],
    wires: Sequence[Any] | None = None,
    rotations: bool = True,
    measure_all: bool = True,
    precision: int | None = None,
    *,
    circuit: int | None = None,
    dynamic: bool = False,
) -> Callable[..., str]:
    """A function that calls `fn`, and writes a circuit that the call has run as OpenQASM 3.

    The program is straight-line code: after a mid-circuit measurement it holds the gates for the
    outcome of this run, which a comment gives. `wires` orders the qubits, `rotations` turns to the
    observables' basis, `measure_all` measures every qubit rather than those that the QNode does,
    and `precision` is the number of significant digits.

    With `dynamic=True` nothing is run, and the program keeps its branches and loops. An argument
    that is given as a type, such as `float`, becomes an `input`.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=2))
    ... def turn(angle, wire):
    ...     qml.RY(angle, wire)
    ...     return qml.expval(qml.X(wire))
    >>> print(qjit.to_openqasm(turn, measure_all=False)(0.5, 1))
    OPENQASM 3.0;
    include "stdgates.inc";
    qubit[2] q;
    bit[1] c;
    ry(0.5) q[1];
    h q[1];
    c[0] = measure q[1];
    <BLANKLINE>
    """

    def program(*args: Any, **kwargs: Any) -> str:
        if dynamic:
            if circuit is not None:
                raise refusal(
                    "A dynamic program has one circuit, so it takes no circuit=", ValueError
                )
            ending = Export(wires, rotations, measure_all)
            return write_openqasm(*_residual(fn, ending, args, kwargs), precision)
        run = first_of(runs_of(fn, circuit, args, kwargs))
        with own_queues():
            return qasm.write(run.tape, order_of(run, wires), rotations, measure_all, precision)

    return program


def to_qir(fn: Callable[..., Any]) -> Callable[..., str]:
    """A function that writes the program `fn`, for the given arguments, as QIR.

    That is LLVM's text, in the adaptive profile. Nothing is run, and the program keeps its branches
    and loops. It records the QNode's results, or measures the wires that those depend on. An
    argument that is given as a type, such as `float`, becomes an argument of the entry point.

    >>> import pennylane as qml
    >>> import qjit
    >>> @qjit.qjit
    ... @qml.qnode(qml.device("default.qubit", wires=1))
    ... def coin():
    ...     qml.Hadamard(0)
    ...     return qjit.measure(0)
    >>> "call void @__quantum__qis__h__body(ptr null)" in qjit.to_qir(coin)()
    True
    """
    return lambda *args, **kwargs: write_qir(*_residual(fn, Export(), args, kwargs))
