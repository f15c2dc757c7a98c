"""Chooses the loops of a generic: their order, and the one that becomes vectors.

LLVM's own vectoriser would have to prove what a generic already states, takes ten times as long to
do it, and gives up on outer loops, transcendental functions and most reductions.
"""

import math
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import attribute, constant_value
from qjit_passes.ir.generic import Generic, Operand
from qjit_passes.ir.sizes import guess
from qjit_passes.ir.types import I64, INDEX, bytes_of, element_of, real_type, shape_of
from qjit_passes.ops import Arith, Complex, Linalg, MemRef, Runtime
from qjit_passes.targets.llvm.access import row_major
from qjit_passes.targets.llvm.scalars import LIBRARY_CALLS

# Ops that may combine partial results in any order: the vector reduction, and the identity.
COMBINERS: dict[str, tuple[str, float]] = {
    Arith.ADDF: ("fadd", -0.0),
    Complex.ADD: ("fadd", -0.0),
    Arith.MULF: ("fmul", 1),
    Arith.MAXIMUMF: ("fmaximum", -math.inf),
    Arith.MINIMUMF: ("fminimum", math.inf),
    Arith.ADDI: ("add", 0),
    Arith.MULI: ("mul", 1),
    Arith.ANDI: ("and", -1),
    Arith.ORI: ("or", 0),
    Arith.XORI: ("xor", 0),
    Arith.MAXSI: ("smax", -math.inf),
    Arith.MINSI: ("smin", math.inf),
    Arith.MAXUI: ("umax", 0),
    Arith.MINUI: ("umin", -1),
}

_CALL_WEIGHT = 20
_LIGHT = 24  # a body of less weight is run on several registers at once
_FEW = 4  # points
_CACHED_WORK = 1 << 16
_CACHED_ROWS = 256
_FAR = 512  # elements between lanes, from which each is on a page of its own


class Loop(NamedTuple):
    dimension: int
    extent: Any
    strides: tuple[Any, ...]
    """For each operand, in elements."""
    lanes: int = 1
    unrolled: bool = False
    rest: int = 0
    """The lanes of one last vector, for the points that whole vectors leave. If the extent is
    dynamic, a plain loop takes those."""


def vector_part(loop: Loop) -> Any:
    """How many of its points fill whole vectors."""
    return loop.extent - (loop.rest if type(loop.extent) is int else loop.extent % loop.lanes)


def weight(generic: Generic) -> int:
    """Roughly how many instructions one point of the domain takes."""
    return len(generic.operands) + sum(
        _CALL_WEIGHT
        if op.name in LIBRARY_CALLS or op.name == Runtime.MATH
        else (4 if op.name.startswith("complex") else 1)
        for op in generic.steps
    )


def combiner(generic: Generic, output: int) -> Operation | None:
    """The op by which an output is `old <op> something else`, if the order is then free."""
    old, new = generic.accumulators[output], generic.yielded[output]
    op = new.owner
    if not (isinstance(op, Operation) and op.name in COMBINERS and op.parent is generic.body):
        return None
    return op if old in op.operands and old.has_one_use() and new.has_one_use() else None


def stride(generic: Generic, operand: Operand, dimension: int) -> Any:
    sizes = zip(operand.access, shape_of(operand.array.type), strict=True)
    strides = row_major(tuple(n if d is None else generic.domain[d] for d, n in sizes))
    return sum(s for s, d in zip(strides, operand.access, strict=True) if d == dimension)


def _loops(generic: Generic) -> list[Loop]:
    """The dimensions in order, without those of extent 1, and merged where memory allows."""
    named = {attribute(op, "dim") for op in generic.steps if op.name == Linalg.INDEX}
    used = [
        i >= len(generic.inputs) or element.first_use is not None
        for i, element in enumerate(generic.body.args)
    ]
    loops: list[Loop] = []
    for dimension, extent in enumerate(generic.domain):
        if extent == 1:
            continue
        strides = tuple(
            stride(generic, o, dimension) * u for o, u in zip(generic.operands, used, strict=True)
        )
        if (
            loops
            and named.isdisjoint((loops[-1].dimension, dimension))
            and loops[-1].strides == tuple(s * extent for s in strides)
        ):
            extent *= loops.pop().extent
        loops.append(Loop(dimension, extent, strides))
    return loops


def _slope(op: Operation, slopes: list[int | None], dimension: int) -> int | None:
    """How much an op's result rises along a loop, from its operands'; None if that varies."""
    if op.name == Linalg.INDEX:
        return int(attribute(op, "dim") == dimension)
    known = [slope for slope in slopes if slope is not None]
    if len(known) < len(slopes):
        return None
    if not any(known):
        return 0
    if op.name in (Arith.ADDI, Arith.SUBI):
        return known[0] + (known[1] if op.name == Arith.ADDI else -known[1])
    if op.name == Arith.MULI:
        factor = constant_value(op.operands[0 if known[1] else 1])
        return None if factor is None else factor * sum(known)
    return known[0] if op.name == Arith.INDEX_CAST and op.results[0].type in (I64, INDEX) else None


def _body_strides(generic: Generic, loop: Loop) -> dict[Operation, int | None]:
    """The stride along a loop of each load and store in the body."""
    slopes: dict[SSAValue, int | None] = {
        element: None for element, s in zip(generic.body.args, loop.strides, strict=True) if s
    }
    found: dict[Operation, int | None] = {}
    for op in generic.steps:
        if op.name in (MemRef.LOAD, MemRef.STORE):
            array, *indices = op.operands[op.name == MemRef.STORE :]
            steps = [slopes.get(index, 0) for index in indices]
            pairs = zip(steps, row_major(shape_of(array)), strict=True)
            found[op] = None if None in steps else sum((a or 0) * b for a, b in pairs)
            slope = 0 if found[op] == 0 else None
        else:
            slope = _slope(op, [slopes.get(v, 0) for v in op.operands], loop.dimension)
        slopes.update(dict.fromkeys(op.results, slope))
    return found


def _stores_commute(generic: Generic) -> bool:
    """Whether the body touches the buffers that it stores to only by `buffer[i] += x`."""
    stores = [op for op in generic.steps if op.name == MemRef.STORE]
    written = {op.operands[1] for op in stores}
    loads = {op for op in generic.steps if op.name == MemRef.LOAD and op.operands[0] in written}
    for store in stores:
        total = store.prev_op
        load = total and total.prev_op
        if not (
            total
            and load in loads
            and total.name in (Arith.ADDF, Complex.ADD)
            and store.operands[0] is total.results[0]
            and load.results[0] in total.operands
            and load.results[0].has_one_use()
            and total.results[0].has_one_use()
            and tuple(load.operands) == tuple(store.operands[1:])
        ):
            return False
    return len(loads) == len(stores)


def _vector_cost(generic: Generic, loop: Loop, lanes: int) -> float:
    """The time for each point if this loop becomes vectors: infinite if it cannot."""
    output_strides = loop.strides[len(generic.inputs) :]
    if any(s == 0 and combiner(generic, i) is None for i, s in enumerate(output_strides)):
        return math.inf
    inner = _body_strides(generic, loop)
    if any(op.name == MemRef.STORE and not s for op, s in inner.items()):
        return math.inf
    gathers = sum(s not in (0, 1, -1) for s in (*loop.strides, *inner.values()))
    scatters = sum(s > 1 for s in output_strides)
    folds = output_strides.count(0) * 8 / guess(loop.extent)
    return weight(generic) / min(lanes, guess(loop.extent)) + gathers + scatters + folds


def _vectorised(generic: Generic, loops: list[Loop], vector_bytes: int) -> list[Loop]:
    values = [*generic.body.args, *(result for op in generic.steps for result in op.results)]
    sizes = [bytes_of(real_type(element_of(v))) for v in values if v.type != INDEX]
    lanes = vector_bytes // max([4, *sizes])
    costs = {loop: _vector_cost(generic, loop, lanes) for loop in reversed(loops)}
    chosen = min(costs, key=costs.__getitem__)
    if costs[chosen] == math.inf:
        return loops

    def is_summed(loop: Loop) -> bool:
        return not any(loop.strides[len(generic.inputs) :])

    if weight(generic) < _LIGHT:  # a sum needs more registers, to hide the latency of its adds
        lanes *= max(1, (128 if any(map(is_summed, loops)) else 64) // vector_bytes)
    is_known = type(chosen.extent) is int
    lanes = min(lanes, chosen.extent) if is_known else lanes
    rest = chosen.extent % lanes if is_known else 0
    # A lone last element would get the C library's `exp`, and might differ from its equals.
    if rest == 1 and all(chosen.strides[len(generic.inputs) :]):
        rest += lanes
    vector = chosen._replace(lanes=lanes, rest=rest)
    others = [loop for loop in loops if loop is not chosen]
    sums, outer = [*filter(is_summed, others)], [x for x in others if not is_summed(x)]
    if len({operand.access for operand in generic.outputs}) > 1:
        return [*others, vector]
    if is_summed(chosen):
        return [*outer, *sums, vector]
    # A transpose reads a cache line for each lane. Use those lines up before moving on.
    for loop in outer if generic.work > _CACHED_WORK and not sums else ():
        if any(
            mine == 1 and s >= _FAR for mine, s in zip(loop.strides, chosen.strides, strict=True)
        ):
            return [*(x for x in outer if x is not loop), vector, loop]
    # Summing innermost keeps the totals in registers, but walks down columns.
    if generic.work <= _CACHED_WORK or math.prod(loop.extent for loop in sums) <= _CACHED_ROWS:
        return [*outer, vector, *sums]
    return [*others, vector]


def schedule(generic: Generic, vector_bytes: int | None) -> list[Loop]:
    """The loops, outermost first. At most one has lanes; without `vector_bytes`, all are plain."""
    loops = _loops(generic)
    if not (vector_bytes and loops):
        return loops
    # A few elements are best kept as scalars: they come from scalar code and go back to it.
    if generic.work > _FEW and _stores_commute(generic):
        loops = _vectorised(generic, loops, vector_bytes)
    last = loops[-1]
    unrolled = last.lanes == 1 and last.extent <= _FEW and weight(generic) < _LIGHT
    return [*loops[:-1], last._replace(unrolled=unrolled)]
