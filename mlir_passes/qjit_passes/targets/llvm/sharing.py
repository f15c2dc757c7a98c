"""Shares the outermost loop of a large generic among threads.

The shares depend on the shapes alone, so results do not depend on the number of threads.
"""

from typing import Any

from xdsl.ir import Operation

from qjit_passes.ir.generic import Generic
from qjit_passes.ir.sizes import largest
from qjit_passes.ir.types import bytes_of, size_of
from qjit_passes.ops import MemRef
from qjit_passes.targets.llvm import access, flow
from qjit_passes.targets.llvm.emitter import Emitter
from qjit_passes.targets.llvm.kernels import Closure, in_parallel, measured
from qjit_passes.targets.llvm.nest import Nest, combine, identity_of
from qjit_passes.targets.llvm.schedule import Loop, combiner, schedule, vector_part, weight
from qjit_passes.targets.llvm.terms import Term, Value, regroup

# In units of a body's weight.
_SHARE = 1 << 19  # about twenty microseconds
_ROUND = 1 << 28  # between looks for Ctrl-C; a sine of a huge angle takes 100 times its weight
_LARGEST_SHARE = _ROUND // 8


def _total_of(generic: Generic) -> Operation | None:
    """The combining op, if the generic reduces everything to one number."""
    is_total = len(generic.outputs) == 1 and size_of(generic.outputs[0].array) == 1
    return combiner(generic, 0) if is_total else None


def _trips_in_a_share(generic: Generic, outer: Loop) -> Any:
    return largest(
        1, _SHARE * (vector_part(outer) // outer.lanes) // (generic.work * weight(generic))
    )


def emit_on_threads(e: Emitter, generic: Generic, closure: Closure) -> bool:
    """Emits a generic, unless threads cannot help."""
    cost, used = generic.work * weight(generic), closure.passed
    is_known = type(cost) is int
    if is_known and cost < 2 * _SHARE:
        return False
    outer, total = schedule(generic, e.unit.vector_bytes)[0], _total_of(generic)
    trips = vector_part(outer) // outer.lanes
    if trips < 2 or (is_known and cost // trips > _LARGEST_SHARE):
        return False
    stores = any(op.name == MemRef.STORE for op in generic.steps)
    if stores or not generic.outputs or not (total or all(outer.strides[len(generic.inputs) :])):
        return False
    steps = _trips_in_a_share(generic, outer)
    items, values = largest(1, -(-trips // steps)), [e[value] for value in used]
    per_round = largest(1, _ROUND // largest(_SHARE, cost // largest(trips, 1)))
    output, element = generic.op.operands[-1], generic.accumulators[0].type

    def share(task: Emitter, item: Term, *names: Value) -> None:
        closure.bind(task, names)
        own = measured(task, generic)
        loops = schedule(own, e.unit.vector_bytes)
        if total:
            task[output] = access.advance(task[output], item * bytes_of(element))
            (start,) = regroup([identity_of(task, total)] * 2, [task.parameter(element)])
            access.store(start, task[output])
        Nest(task, own, loops).emit_share(item, _trips_in_a_share(own, loops[0]) * outer.lanes)

    if not total:
        in_parallel(e, values, items, True, share, per_round)
        return True
    with e.scratch(items * bytes_of(element)) as subtotals:

        def add(item: Term, so_far: Value) -> flow.Values:
            return [combine(e, total, so_far, access.load(subtotals, element, item))]

        values[used.index(output)] = subtotals
        in_parallel(e, values, items, True, share, per_round)
        access.store(flow.counted(e, items, [access.load(e[output], element)], add)[0], e[output])
    return True
