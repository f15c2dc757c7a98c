"""A gate as a Python value, and the `quantum.gate` op that applies it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.types import F64, is_inexact, shape_of
from qjit_passes.ops import Quantum
from qjit_runtime.gates import encode


class Element(NamedTuple):
    """One element of an array, by its place in row-major order."""

    array: SSAValue
    offset: int


class Gate(NamedTuple):
    """One of the simulator's gates.

    In the IR a parameter is a float, an `f64` or an `Element`, and a wire is an int or an `i64`.
    """

    name: str
    parameters: tuple[Any, ...]
    wires: tuple[Any, ...]
    """The controls, then the targets."""
    controls: tuple[bool, ...] = ()
    adjoint: bool = False
    word: str = ""

    @property
    def has_fixed_wires(self) -> bool:
        return {int}.issuperset(map(type, self.wires))

    def header(self, site: int = -1) -> list[int]:
        is_constant = {float}.issuperset(map(type, self.parameters))
        return _header(self.name, len(self.wires), *self[3:], is_constant, site)


@lru_cache(maxsize=4096)
def _header(
    name: str,
    wires: int,
    controls: tuple[bool, ...],
    adjoint: bool,
    word: str,
    constant: bool,
    site: int,
) -> list[int]:
    targets = wires - len(controls)
    return encode(
        name,
        wires=targets,
        controls=controls,
        adjoint=adjoint,
        word=word,
        constant=constant,
        site=site,
    )


def scalar_of(b: Builder, parameter: float | SSAValue | Element) -> SSAValue:
    if isinstance(parameter, Element):
        indices = np.unravel_index(parameter.offset, shape_of(parameter.array))
        return b.load(parameter.array, [int(i) for i in indices])
    return parameter if isinstance(parameter, SSAValue) else b.constant(parameter, F64)


def build_gate(b: Builder, register: SSAValue, gate: Gate) -> Operation:
    return b.op(
        Quantum.GATE,
        [register, *(scalar_of(b, p) for p in gate.parameters), *map(b.i64, gate.wires)],
        gate=gate.name,
        controls=tuple(map(int, gate.controls)) or None,
        adjoint=gate.adjoint or None,
        word=gate.word or None,
    )


def read_gate(op: Operation) -> Gate:
    """What a `quantum.gate` applies. Constant operands come back as Python numbers."""

    def known(value: SSAValue) -> Any:
        number = constant_value(value)
        return value if number is None else number

    return Gate(
        attribute(op, "gate"),
        tuple(known(value) for value in op.operands[1:] if is_inexact(value)),
        tuple(known(value) for value in op.operands[1:] if not is_inexact(value)),
        tuple(map(bool, attribute(op, "controls", ()))),
        attribute(op, "adjoint", False),
        attribute(op, "word", ""),
    )
