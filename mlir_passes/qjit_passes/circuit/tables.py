"""Turns runs of gates into tables, so that a long circuit is data instead of code.

    %a = tensor.extract %w[3]                 %p = <gather 3, 7, ... of %w>
    quantum.gate RX(%a) 0               ->    quantum.gates(%p) {headers, wires}
    %b = tensor.extract %w[7] ...

Only gates on fixed wires go into a table, so none of its rows can fail at run time.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import count, islice

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from qjit_passes.circuit.gates import Element, Gate, build_gate, read_gate, scalar_of
from qjit_passes.ir.attributes import array_attribute, attribute, constant_value
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.generic import tabulate, whole
from qjit_passes.ir.module import erase, walk
from qjit_passes.ir.types import F64, I64, shape_of, size_of, tensor_type
from qjit_passes.ops import Quantum, Tensor
from qjit_runtime.gates import GATES, NAMES, decode

SHORTEST_TABLE = 8
_SHORTEST_GATHER = 8  # fewer elements of one array are cheaper to load one by one

Parameter = float | SSAValue | Element


def _gather(b: Builder, array: SSAValue, offsets: Sequence[int]) -> SSAValue:
    flat = b.view(array, [size_of(array)])
    if np.array_equal(offsets, np.arange(size_of(array))):
        return flat
    table = whole(b.array(np.array(offsets, np.int64)))
    return tabulate(b, [len(offsets)], [table], lambda offset: b.load(flat, [offset]))


def _assemble(b: Builder, parameters: Sequence[Parameter]) -> SSAValue:
    """An array of the parameters, built with a few ops for each array that they come from."""
    by_array: dict[SSAValue, list[int]] = defaultdict(list)
    offsets: dict[int, int] = {}
    constants: list[int] = []
    scalars: list[int] = []
    for i, parameter in enumerate(parameters):
        if isinstance(parameter, Element):
            by_array[parameter.array].append(i)
            offsets[i] = parameter.offset
        else:
            (scalars if isinstance(parameter, SSAValue) else constants).append(i)

    pieces, order = [], []
    for array, places in by_array.items():
        if len(places) < _SHORTEST_GATHER:
            scalars += places
        else:
            pieces.append(_gather(b, array, [offsets[i] for i in places]))
            order += places
    if constants:
        pieces.append(b.array(np.array([parameters[i] for i in constants], np.float64)))
        order += constants
    place = np.empty(len(parameters), np.int64)
    place[order] = np.arange(len(order))
    if scalars:
        distinct = {p: k for k, p in enumerate(dict.fromkeys(parameters[i] for i in scalars))}
        pieces.append(b.from_elements([scalar_of(b, p) for p in distinct], [len(distinct)]))
        place[scalars] = [len(order) + distinct[parameters[i]] for i in scalars]

    pool = pieces[0]
    if len(pieces) > 1:
        pool, start = b.empty([sum(map(size_of, pieces))], F64), 0
        for piece in pieces:
            pool = b.write_slice(piece, pool, [start])
            start += size_of(piece)
    return _gather(b, pool, place.tolist())


def build_table(b: Builder, register: SSAValue, gates: Sequence[Gate]) -> None:
    """Applies gates on fixed wires with one op."""
    parameters = [parameter for gate in gates for parameter in gate.parameters]
    tables = {
        "headers": np.array([gate.header() for gate in gates], np.int64),
        "wires": np.array([wire for gate in gates for wire in gate.wires], np.int64),
    }
    b.op(
        Quantum.GATES,
        [register, _assemble(b, parameters)] if parameters else [register],
        **{key: array_attribute(t, tensor_type(t.shape, I64)) for key, t in tables.items()},
    )


def _as_element(parameter: Parameter) -> Parameter:
    if isinstance(parameter, OpResult) and parameter.op.name == Tensor.EXTRACT:
        array, *indices = parameter.op.operands
        known = [constant_value(index) for index in indices]
        if None not in known:
            return Element(array, int(np.ravel_multi_index(known, shape_of(array))))
    return parameter


def _runs(function: FuncOp) -> Iterator[list[Operation]]:
    """Gates on one register, with nothing between them that could use it."""
    run: list[Operation] = []
    for op in walk(function.body.block):
        is_gate = op.name == Quantum.GATE
        if run:
            register = run[0].operands[0]
            if is_gate:
                ends = op.operands[0] is not register or op.parent is not run[0].parent
            else:
                ends = op.name.startswith("scf.") or register in op.operands
            if ends:
                yield run
                run = []
        if is_gate:
            run.append(op)
    if run:
        yield run


def tabulate_gates(function: FuncOp) -> bool:
    """Replaces each long run of gates on fixed wires by a table. Tells whether there was any."""
    b = Builder(function)
    changed = False
    for run in _runs(function):
        if len(run) < SHORTEST_TABLE:
            continue
        gates = [read_gate(op) for op in run]
        breaks = [i for i, gate in enumerate(gates) if not gate.has_fixed_wires]
        for start, stop in zip([0, *(i + 1 for i in breaks)], [*breaks, len(run)], strict=True):
            if stop - start >= SHORTEST_TABLE:
                rows = [
                    gate._replace(parameters=tuple(map(_as_element, gate.parameters)))
                    for gate in gates[start:stop]
                ]
                with b.before(run[stop - 1]):
                    build_table(b, run[start].operands[0], rows)
                for op in run[start:stop]:
                    erase(op)
                changed = True
    return changed


def unpack_tables(function: FuncOp, registers: Container[SSAValue]) -> None:
    """Gives these registers single gates again, as a pass needs them. Saved IR may have tables."""
    b = Builder(function)
    for op in walk(function.body.block):
        if op.name == Quantum.GATES and op.operands[0] in registers:
            parameters = (Element(op.operands[1], offset) for offset in count())
            wires = iter(attribute(op, "wires").tolist())
            with b.before(op):
                for header in attribute(op, "headers").tolist():
                    name = NAMES[header[0]]
                    own = (
                        islice(parameters, GATES[name].parameters),
                        islice(wires, sum(header[1:3])),
                    )
                    build_gate(b, op.operands[0], Gate(name, *map(tuple, own), *decode(header)))  # type: ignore[arg-type, call-arg]
            erase(op)
