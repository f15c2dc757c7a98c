"""Fuses elementwise generics into the ops that read them, which saves loops and temporaries.

    %t = generic { x * 2 }                    %s = generic { total + sin(x * 2) }
    %u = generic { sin(t) }          ->
    %s = generic { total + u }

Maps that only move elements are copied into every reader. Any other is fused only if that computes
no element twice. Two things are kept as they are: large contractions, which go to BLAS, and reads
that come before an update of their source, which could otherwise not happen in place.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue

from qjit_passes.ir.builder import Builder
from qjit_passes.ir.control import CONTROL_FLOW
from qjit_passes.ir.generic import LARGE_CONTRACTION, Generic, full, identity
from qjit_passes.ir.module import erase, maker, walk
from qjit_passes.ir.types import INDEX, is_tensor, shape_of
from qjit_passes.ops import Arith, Func, Linalg, Scf, Tensor
from qjit_passes.simplify.splice import Indices, follow, reindexed, splice, unwrapped

_LARGEST_BODY = 64  # ops; beyond it registers run out, and so would Python's stack
_LARGEST_MOVE = 12
_UPDATES = CONTROL_FLOW | {Tensor.INSERT, Tensor.INSERT_SLICE, Scf.YIELD, Func.CALL}
_COUNTING = (Tensor.EXTRACT, Arith.INDEX_CAST, Arith.SITOFP)


def _reads(generic: Generic) -> list[SSAValue]:
    loaded = [op.operands[0] for op in generic.steps if op.name == Tensor.EXTRACT]
    pairs = zip(generic.inputs, generic.body.args, strict=False)
    return [*(operand.array for operand, x in pairs if x.first_use is not None), *loaded]


def _only_moves(generic: Generic) -> bool:
    """Whether a map is a fill, an iota, a transpose, a broadcast or a slice."""
    if not generic.steps:
        return True
    return (
        len(generic.steps) <= _LARGEST_MOVE
        and all(argument.first_use is None for argument in generic.body.args)
        and all(op.results[0].type == INDEX or op.name in _COUNTING for op in generic.steps)
        and sum(op.name == Tensor.EXTRACT for op in generic.steps) <= 1
    )


def _is_transpose(generic: Generic) -> bool:
    if generic.steps or len(generic.inputs) != 1 or generic.yielded[0] is not generic.body.args[0]:
        return False
    return all(d in generic.inputs[0].access for d, n in enumerate(generic.domain) if n != 1)


def _fill_value(generic: Generic | None) -> SSAValue | None:
    if generic is None or generic.steps or generic.yielded[0] in generic.body.args:
        return None
    return generic.yielded[0]


class _Function:
    """The generics of a function, and where its tensors are updated."""

    def __init__(self, function: FuncOp) -> None:
        self.b = Builder(function)
        self.ops: list[Operation] = []
        self.generics: dict[Operation, Generic] = {}
        self.epochs: dict[Operation, int] = {}
        """How many ops that may update a tensor come before an op."""
        self.updated: set[SSAValue] = set()
        epoch = 0
        for op in walk(function.body.block):
            if op.name in _UPDATES:
                targets = op.operands[1:2] if op.name.startswith("tensor.") else op.operands
                self.updated.update(map(self._base, filter(is_tensor, targets)))
                epoch += 1
            elif op.name in (Linalg.GENERIC, Tensor.EXTRACT, Tensor.RESHAPE):
                if op.parent_op() not in self.generics:
                    self.ops.append(op)
                    self.epochs[op] = epoch
                if op.regions:
                    self.generics[op] = Generic(op)

    @staticmethod
    def _base(array: SSAValue) -> SSAValue:
        view = maker(array, Tensor.RESHAPE)
        return view.operands[0] if view else array

    def map_of(self, array: SSAValue) -> Generic | None:
        generic = self.generics.get(array.op) if type(array) is OpResult else None
        return generic if generic is not None and generic.is_map else None

    def may_delay(self, producer: Generic, reader: Operation) -> bool:
        """Whether the producer's reads can wait until the reader runs."""
        return self.epochs[producer.op] == self.epochs[reader] or self.updated.isdisjoint(
            map(self._base, _reads(producer))
        )

    def keeps_form(self, op: Operation) -> bool:
        generic = self.generics.get(op)
        return generic is not None and generic.work >= LARGE_CONTRACTION and generic.is_contraction


class _Moves(_Function):
    def run(self) -> bool:
        changed = [self._absorb(op) for op in self.ops]
        return any(changed)

    def _absorb(self, op: Operation) -> bool:
        if op.name == Tensor.RESHAPE:
            return self._refill(op)
        if op.regions:  # its operands may have been rebuilt
            self.generics[op] = Generic(op)
        generic = self.generics.get(op)
        arrays = [op.operands[0]] if generic is None else _reads(generic)
        keeps_form = self.keeps_form(op)
        chosen = {
            array: producer
            for array in map(unwrapped, arrays)
            if (producer := self.map_of(array))
            and (_is_transpose if keeps_form else _only_moves)(producer)
            and self.may_delay(producer, op)
        }
        if not chosen and all(unwrapped(array) is array for array in arrays):
            return False
        if generic is None and not (chosen or self.map_of(unwrapped(arrays[0]))):
            return False
        updated = [result in self.updated for result in op.results]
        new = splice(self.b, op, chosen.get)
        if new is not None:
            self.generics[new], self.epochs[new] = Generic(new), self.epochs[op]
            self.updated.update(r for r, u in zip(new.results, updated, strict=True) if u)
        return True

    def _refill(self, view: Operation) -> bool:
        value = _fill_value(self.map_of(view.operands[0]))
        if value is None:
            return False
        with self.b.before(view):
            filled = full(self.b, shape_of(view.results[0]), value)
        view.results[0].replace_all_uses_with(filled)
        assert isinstance(filled, OpResult)
        self.generics[filled.op], self.epochs[filled.op] = Generic(filled.op), self.epochs[view]
        return True


def absorb_moves(function: FuncOp) -> bool:
    """Makes readers look through maps that compute nothing. Tells whether any did."""
    return _Moves(function).run()


class _Place(NamedTuple):
    """Where a map is evaluated: in which reader, and at which point of its own domain."""

    root: Operation
    point: Indices


class _Chains(_Function):
    def __init__(self, function: FuncOp) -> None:
        super().__init__(function)
        self.places: dict[Operation, _Place] = {}
        self.members: dict[Operation, dict[SSAValue, Generic]] = defaultdict(dict)
        self.sizes: dict[Operation, int] = {}

    def run(self) -> bool:
        for op in reversed(self.ops):
            generic = self.generics.get(op)
            if not (generic and generic.is_map and self._join(generic)):
                self.places[op] = _Place(op, identity(len(generic.domain)) if generic else ())
                self.sizes[op] = len(generic.steps) if generic else 0
        # Last first, since splicing a root renames its result in the generics that read it.
        for root in reversed(self.ops):
            if root in self.members:
                splice(self.b, root, self.members[root].get)
                for member in self.members[root].values():
                    erase(member.op)
        return bool(self.members)

    def _wanted(self, array: SSAValue) -> Iterator[_Place | None]:
        """Where each use needs an element of an array; None for a use that needs all of it."""
        for use in array.uses:
            user = use.operation
            if user.name == Tensor.EXTRACT:
                reader = user if user in self.places else user.parent_op()
                assert reader is not None
                yield _Place(self.places[reader].root, tuple(user.operands[1:]))
            elif user in self.generics and use.index < len(self.generics[user].inputs):
                root, point = self.places[user]
                indices = follow(self.generics[user].inputs[use.index].access, point)
                yield (
                    None
                    if self.keeps_form(user)
                    else _Place(root, reindexed(indices, array, array))
                )
            else:
                yield None

    def _join(self, generic: Generic) -> bool:
        (array,) = generic.op.results
        wanted = self._wanted(array)
        place = next(wanted, None)
        if place is None or any(other != place for other in wanted):
            return False
        root = place.root
        reads = self.generics[root].work if root in self.generics else 1
        size = self.sizes[root] + max(len(generic.steps), 1)
        if root.parent is not generic.op.parent or reads > generic.work or size > _LARGEST_BODY:
            return False
        if not self.may_delay(generic, root):
            return False
        self.places[generic.op], self.sizes[root] = place, size
        self.members[root][array] = generic
        return True


def fuse_chains(function: FuncOp) -> bool:
    """Fuses each map that is needed in one place only. Tells whether there was any."""
    return _Chains(function).run()


def unshare_fills(function: FuncOp) -> None:
    """Gives each reduction and update its own initial fill, which is cheaper than a copy."""
    found = _Function(function)
    for op, generic in found.generics.items():
        value = _fill_value(generic) if generic.is_map else None
        for use in list(op.results[0].uses) if value is not None else ():
            user, array = use.operation, op.results[0]
            if user in found.generics:
                writes = use.index >= len(found.generics[user].inputs)
            else:
                writes = user.name.startswith(Tensor.INSERT) and use.index == 1
            if value and writes and not (array.has_one_use() and user.parent is op.parent):
                with found.b.before(user):
                    user.operands[use.index] = full(found.b, generic.domain, value)
