"""Activity analysis: which values have a derivative that matters.

A value is *varied* if it depends on an argument that is differentiated, *useful* if a
differentiated result depends on it, and *active* if it is both. All the names of memory that the
function may write or free count as one value, so a buffer is active everywhere or nowhere. A
call's result depends only on the arguments that reach it in the callee, and a value that is popped
from a tape varies only if it did where it was pushed: a tangent of zero times infinity is NaN.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from qjit_passes.autodiff.analysis.types import FLOAT, analyse_types
from qjit_passes.autodiff.scalar_rules import CONSTANT_RESULTS
from qjit_passes.dialects.tape import TAPE
from qjit_passes.ir.attributes import attribute, error_at
from qjit_passes.ir.control import CONTROL_FLOW, flows
from qjit_passes.ir.effects import aliased_by, escaping_from, read_by, written_by
from qjit_passes.ir.generic import Generic
from qjit_passes.ir.graphs import reachable
from qjit_passes.ir.module import Functions, maker, terminator, updates_of, walk
from qjit_passes.ir.types import is_buffer, is_handle, is_inexact, is_mutable, is_pointer
from qjit_passes.memory.aliases import ancestors, may_be_allocation
from qjit_passes.ops import Func, Linalg, Llvm, Memory, MemRef, Tape
from qjit_runtime.errors import DifferentiableCompileError

ALWAYS: set[str] = set()
"""Ops whose rules run even where nothing is active, because other processes wait for them."""

Node = SSAValue | Operation
Edge = tuple[Node, Node]


def _dependencies(op: Operation) -> Iterator[Edge]:
    """Pairs of a value and one that depends on it. An op stands between all of both."""
    if op.name == Linalg.GENERIC:
        generic = Generic(op)
        yield from zip(op.operands, generic.body.args, strict=True)
        yield from zip(generic.yielded, (out.array for out in generic.outputs), strict=True)
    elif op.name == Tape.COPY:
        yield op.operands[1], op.results[0]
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
        if op.name == Memory.AT and any(
            maker(found, MemRef.LOAD) or maker(found, Llvm.INTTOPTR)
            for found in ancestors(op.operands)
        ):
            message = "Memory that is reached through a stored address cannot be differentiated"
            raise error_at(op, message, DifferentiableCompileError)


def _outcomes(call: Operation) -> list[SSAValue]:
    """What a call gives its caller: its results, and then the buffers that it updates."""
    return [*call.results, *(call.operands[i] for i in updates_of(call))]


def _adjacency(edges: list[Edge]) -> Callable[[Node], list[Node]]:
    following: dict[Node, list[Node]] = defaultdict(list)
    for source, target in edges:
        following[source].append(target)
    return following.__getitem__


class Activity:
    """Analyses the functions of one module, and remembers what it learns of those they call."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._holds_always = cache(lambda f: any(map(self.is_always_active, walk(f.body.block))))
        self._summary = cache(self._summarise)
        self._pops = cache(self._find_pops)
        self._fixed: dict[tuple[int, int], frozenset[int]] = {}
        """For a slot of the tape and its width, the positions that no push has seen to vary."""

    def note_push(self, push: Operation, fixed: Sequence[int]) -> None:
        """Forward mode meets each push before its pop, since a driver calls them in that order."""
        key = attribute(push, "slot"), len(push.operands) - 1
        self._fixed[key] = self._fixed.get(key, frozenset(fixed)).intersection(fixed)

    def _find_pops(self, function: FuncOp) -> list[Operation]:
        reached = self._functions.reachable([function])
        return [op for f in reached for op in walk(f.body.block) if op.name == Tape.POP]

    def _fixed_in(self, pop: Operation) -> frozenset[int]:
        return self._fixed.get((attribute(pop, "slot"), len(pop.results)), frozenset())

    def assumptions(self, function: FuncOp) -> tuple[frozenset[int], ...]:
        """What the analysis of a function would now assume of the tape that it is given."""
        has_tape = TAPE in function.function_type.inputs.data
        return tuple(map(self._fixed_in, self._pops(function))) if has_tape else ()

    def is_always_active(self, op: Operation) -> bool:
        """Whether an op is one of `ALWAYS`, or calls a function that holds one."""
        if op.get_attr_or_prop("callee") is None:
            return op.name in ALWAYS
        return self._holds_always(self._functions.callee(op))

    def _is_transparent(self, op: Operation) -> bool:
        """Whether an op is a call whose derivative follows from its callee's body alone."""
        if op.name != Func.CALL or self.is_always_active(op):
            return False
        return len(_outcomes(op)) > 1 and "wrt" not in self._functions.callee(op).attributes

    def _summarise(self, function: FuncOp) -> list[tuple[int, int]]:
        """Pairs of the positions of an argument, and of an outcome that depends on it."""
        entry = function.body.block
        following = _adjacency(self._edges(function, walk(entry)))
        results = [*terminator(entry).operands, *(entry.args[i] for i in updates_of(function))]
        pairs = []
        for argument in entry.args:
            start: list[Node] = [argument]
            reached = set(reachable(start, following))
            pairs += [(argument.index, i) for i, result in enumerate(results) if result in reached]
        return pairs

    def _edges(self, function: FuncOp, ops: list[Operation]) -> list[Edge]:
        held = analyse_types(function)
        if held:
            _check_pointers(ops)

        def carries(node: Node) -> bool:
            if isinstance(node, Operation) or is_inexact(node) or is_handle(node):
                return True
            is_memory = is_buffer(node) or is_pointer(node)
            return node in held and is_memory and held[node].pointee == FLOAT

        edges: list[Edge] = []
        for op in ops:
            if self._is_transparent(op):
                pairs, outcomes = self._summary(self._functions.callee(op)), _outcomes(op)
                edges += [(op.operands[i], outcomes[j]) for i, j in pairs]
                edges += [edge for edge in _dependencies(op) if edge[1] not in outcomes]
            else:
                edges += _dependencies(op)
            for first, second in _same_memory(op):
                edges += (first, second), (second, first)
        return [(source, target) for source, target in edges if carries(source) and carries(target)]

    def active_values(
        self, function: FuncOp, wrt: Sequence[int], of: Sequence[int]
    ) -> set[SSAValue]:
        """The active values, where the arguments in `wrt` vary and the results in `of` matter.

        A handle or an updated buffer in `wrt` is both varied and useful, as is every tape.
        """
        entry = function.body.block
        ops = walk(entry)
        roots: list[Node] = [entry.args[i] for i in wrt if is_handle(entry.args[i])]
        roots += [entry.args[i] for i in wrt if i in updates_of(function)]
        roots += [op for op in ops if self.is_always_active(op)]
        # Two functions share a tape and the registers on it, and must agree about their tangents.
        taped = (r for op in ops if op.name in (Tape.NEW, Tape.POP) for r in op.results)
        roots += [value for value in taped if is_handle(value)]
        fixed = {op.results[i] for op in ops if op.name == Tape.POP for i in self._fixed_in(op)}
        edges = [edge for edge in self._edges(function, ops) if edge[1] not in fixed]
        onward, back = _adjacency(edges), _adjacency([(b, a) for a, b in edges])
        varied = reachable([*roots, *(entry.args[i] for i in wrt)], onward)
        useful = reachable([*roots, *(terminator(entry).operands[i] for i in of)], back)
        return {node for node in {*varied}.intersection(useful) if isinstance(node, SSAValue)}
