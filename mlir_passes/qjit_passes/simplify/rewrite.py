"""One walk that folds each op, lifts it out of the loops that it does not depend on, and merges it
with an equal op before it. Works on tensors or on buffers, and leaves dead code behind.

In a function that is differentiated, arithmetic on floats stays in a branch or loop that may not
run. Outside it, an infinite derivative would meet an adjoint of zero, and make a NaN.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from qjit_passes.ir.attributes import CONSTANT_OPS, attribute, constant_value
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import CONTROL_FLOW, blocks_of, trip_count
from qjit_passes.ir.effects import PURE, effects_of
from qjit_passes.ir.generic import Generic, form_of
from qjit_passes.ir.module import Functions, replace
from qjit_passes.ir.types import is_array, is_dynamic, is_inexact, is_mutable
from qjit_passes.ops import Gradient, Linalg, MemRef, Runtime, Scf, Tensor
from qjit_passes.simplify.arithmetic import Arithmetic
from qjit_passes.simplify.folds import FOLDS

_LARGEST_SIZE = 2**60
_SCALAR_DIALECTS = ("arith.", "math.", "complex.")
# These can neither fail nor take long, so they may run even where their loop would not have.
_HARMLESS = (*_SCALAR_DIALECTS, "tensor.", Linalg.GENERIC, Gradient.STOP, Runtime.MATH)


@dataclass
class _Scope:
    owner: Operation
    floor: int
    """The depth of the outermost scope to which a harmless op may be lifted."""
    certain_floor: int
    """The same for any op: the loops in between are sure to run."""
    seen: dict[Hashable, Operation] = field(default_factory=dict)


class _Rewriter:
    def __init__(self, function: FuncOp, functions: Functions, is_differentiated: bool) -> None:
        self.functions, self.is_differentiated = functions, is_differentiated
        self.b = Builder(function)
        self.arithmetic = Arithmetic(self.b)
        self.scopes = [_Scope(function, 0, 0)]
        self.depths: dict[SSAValue, int] = {}
        self.constants: dict[Hashable, SSAValue] = {}
        self.generic: Generic
        """The last one entered; they do not nest."""
        self.writes = 0
        """Changes whenever buffers may have, which ends the life of earlier loads."""

    def visit(self, block: Block) -> None:
        op = block.first_op
        while op is not None and op.next_op is not None:
            previous, following = op.prev_op, op.next_op
            if self.fold(op):
                if op.name in FOLDS:  # other ops may have taken its place
                    following = (previous.next_op if previous else block.first_op) or following
            else:
                self.visit_regions(op)
                self.place(op)
            op = following

    def pooled(self, value: SSAValue) -> SSAValue:
        """For a constant, the one op of its kind, which is outside all loops and branches."""
        op = value.owner
        if not (isinstance(op, Operation) and op.name in CONSTANT_OPS):
            return value
        # By text, which tells 0.0 from -0.0 and equates NaNs.
        data = op.get_attr_or_prop("value") if is_array(value) else repr(constant_value(value))
        found = self.constants.setdefault((data, value.type), value)
        if found is value and op.parent_op() is not self.b.function:
            op.detach()
            self.b.function.body.block.insert_op_before(op, self.scopes[1].owner)
        return found

    def fold(self, op: Operation) -> bool:
        """Replaces an op by simpler values, if there are any."""
        if op.name in CONSTANT_OPS:
            found = self.pooled(op.results[0])
            if found is not op.results[0]:
                replace(op, [found])
            return True
        if op.name in FOLDS:
            with self.b.before(op):
                values = FOLDS[op.name](self.b, op)
        elif op.name.startswith(_SCALAR_DIALECTS) and not is_array(op.results[0]):
            value = self.arithmetic.fold(op)
            values = None if value is None else [value]
        else:
            return False
        if values is not None:
            replace(op, values if op.regions else [self.pooled(value) for value in values])
        return values is not None

    def visit_regions(self, op: Operation) -> None:
        if not op.regions:
            return
        outer, depth = self.scopes[-1], len(self.scopes)
        is_generic = op.name == Linalg.GENERIC
        if is_generic:
            self.generic = Generic(op)
        runs = self.generic.work if is_generic else trip_count(op)
        runs = runs if type(runs) is int else None
        floor = depth if op.name == Scf.IF or runs == 0 else outer.floor
        if op.name == Scf.FOR:
            (start, _), (_, stop) = map(self.arithmetic.range_of, op.operands[:2])
            self.arithmetic.ranges[op.regions[0].block.args[0]] = start, max(start, stop - 1)
        for block in [op.regions[0].block] if is_generic else blocks_of(op):
            self.scopes.append(_Scope(op, floor, outer.certain_floor if runs else depth))
            self.depths.update(dict.fromkeys(block.args, depth))
            self.writes += 1
            self.visit(block)
            self.writes += 1
            self.scopes.pop()

    def is_value(self, op: Operation) -> bool:
        """Whether an op does nothing but compute its results from its operands."""
        if op.name in CONTROL_FLOW or not op.results:
            return False
        if op.regions or effects_of(op) is PURE:  # a generic with results is one on tensors
            return True
        if any(map(is_mutable, (*op.operands, *op.results))):
            return False
        return not self.functions.is_observable(op)

    def is_guarded(self, op: Operation, used: list[SSAValue]) -> bool:
        """Whether an op's derivative must be taken only where the op itself was to run."""
        if not self.is_differentiated or op.name.startswith("tensor."):
            return False
        return any(map(is_inexact, op.results)) and any(map(is_inexact, used))

    def place(self, op: Operation) -> None:
        """Merges an op with an equal one, or else moves it as far out as it can go."""
        here = depth = len(self.scopes) - 1
        outermost = here if op.name == Linalg.INDEX else 0
        key: tuple[Hashable, ...] = ()
        if op.name == MemRef.LOAD:
            key = (self.writes,)
        elif op.name == Linalg.INDEX:
            extent = self.generic.domain[attribute(op, "dim")]
            last = max(extent - 1, 0) if type(extent) is int else _LARGEST_SIZE
            self.arithmetic.ranges[op.results[0]] = 0, last
        elif self.is_value(op):
            used = list(op.operands)
            if op.regions:
                used += self.generic.captured()
            scope = self.scopes[-1]
            floor = scope.floor if op.name.startswith(_HARMLESS) else scope.certain_floor
            if self.is_guarded(op, used):
                floor = outermost = scope.certain_floor
            if op.name == Tensor.DIM:
                floor = 0
                self.arithmetic.ranges[op.results[0]] = 0, _LARGEST_SIZE
            elif any(map(is_dynamic, (*used, *op.results))):
                floor = here  # it may be safe only after a check of sizes, or in a loop that runs
            depth = max([floor, *(self.depths.get(value, 0) for value in used)]) if here else 0
        else:
            self.writes += 1
            self.depths.update(dict.fromkeys(op.results, here))
            return
        key += self.generic.form(lambda value: value) if op.regions else form_of(op, op.operands)
        for scope in self.scopes[outermost:]:
            if key in scope.seen:
                replace(op, scope.seen[key].results)
                return
        self.scopes[depth].seen[key] = op
        self.depths.update(dict.fromkeys(op.results, depth))
        if depth < here:
            anchor = self.scopes[depth + 1].owner
            assert anchor.parent is not None
            op.detach()
            anchor.parent.insert_op_before(op, anchor)


def rewrite(function: FuncOp, functions: Functions, is_differentiated: bool) -> None:
    _Rewriter(function, functions, is_differentiated).visit(function.body.block)
