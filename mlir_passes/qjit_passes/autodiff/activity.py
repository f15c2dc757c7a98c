"""Activity analysis: which values have a derivative that matters.

A value is *varied* if it depends on an argument that is differentiated, *useful* if a
differentiated result depends on it, and *active* if it is both. All the names of memory that the
function may write or free count as one value, so a buffer is active everywhere or nowhere.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.scalar_rules import CONSTANT_RESULTS
from qjit_passes.autodiff.type_analysis import FLOAT, analyse_types
from qjit_passes.ir.attributes import error_at
from qjit_passes.ir.control import CONTROL_FLOW, flows
from qjit_passes.ir.effects import aliased_by, escaping_from, read_by, written_by
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import maker, terminator, walk
from qjit_passes.ir.types import is_buffer, is_handle, is_inexact, is_mutable, is_pointer
from qjit_passes.memory.aliases import ancestors, may_be_allocation
from qjit_runtime.errors import DifferentiableCompileError

ALWAYS: set[str] = set()
"""Ops whose rules run even where nothing is active, because other processes wait for them."""

Edge = tuple[SSAValue | Operation, SSAValue | Operation]


def _dependencies(op: Operation) -> Iterator[Edge]:
    """Pairs of a value and one that depends on it. An op stands between all of both."""
    if op.name == "linalg.generic":
        generic = Generic(op)
        yield from zip(op.operands, generic.body.args, strict=True)
        yield from zip(generic.yielded, (out.array for out in generic.outputs), strict=True)
    elif op.name in CONTROL_FLOW:
        yield from flows(op)
    elif op.name not in CONSTANT_RESULTS:
        inputs = [value for value in op.operands if not is_mutable(value)]
        escaping = []
        if len(inputs) < len(op.operands):
            escaping = escaping_from(op)
            inputs += read_by(op) + escaping
            yield from ((op, value) for value in written_by(op))
        yield from ((value, op) for value in inputs)
        yield from ((op, value) for value in (*op.results, *filter(is_handle, escaping)))


def _same_memory(op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
    yield from aliased_by(op)
    for source, target in flows(op):
        # An argument or a constant is never written, so what it flows into cannot reach it.
        if is_mutable(source) and may_be_allocation(source):
            yield source, target


def _check_pointers(ops: list[Operation]) -> None:
    for op in ops:
        if op.name == "memory.at" and any(
            maker(found, "memref.load") or maker(found, "llvm.inttoptr")
            for found in ancestors(op.operands)
        ):
            message = "Memory that is reached through a stored address cannot be differentiated"
            raise error_at(op, message, DifferentiableCompileError)


def active_values(
    function: FuncOp, wrt: Sequence[int], of: Sequence[int], always: Callable[[Operation], bool]
) -> set[SSAValue]:
    """The active values, where the arguments in `wrt` vary and the results in `of` matter.

    A handle in `wrt` is both varied and useful, as is every tape.
    """
    entry = function.body.block
    ops, held = walk(entry), analyse_types(function)
    if held:
        _check_pointers(ops)

    def carries(node: SSAValue | Operation) -> bool:
        if isinstance(node, Operation) or is_inexact(node) or is_handle(node):
            return True
        return (
            node in held and (is_buffer(node) or is_pointer(node)) and held[node].pointee == FLOAT
        )

    varied: list[object] = [entry.args[i] for i in wrt]
    useful: list[object] = [terminator(entry).operands[i] for i in of]
    useful += [entry.args[i] for i in wrt if is_handle(entry.args[i])]
    onward, back = defaultdict[object, list[object]](list), defaultdict[object, list[object]](list)
    for op in ops:
        # Two functions share a tape and the registers on it, and must agree about their tangents.
        shared = filter(is_handle, op.results) if op.name in ("tape.new", "tape.pop") else ()
        roots = [op] if always(op) else [*shared]
        varied += roots
        useful += roots
        same = list(_same_memory(op))
        for source, target in (*_dependencies(op), *same, *((b, a) for a, b in same)):
            if carries(source) and carries(target):
                onward[source].append(target)
                back[target].append(source)
    active = {*reachable(varied, onward.__getitem__)} & {*reachable(useful, back.__getitem__)}
    return {node for node in active if isinstance(node, SSAValue)}
