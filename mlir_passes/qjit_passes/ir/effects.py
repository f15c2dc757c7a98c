"""What each op does to memory, stated once.

Dead-code removal, CSE, bufferization, deallocation and differentiation all read this table, and an
op without a row is an error. xDSL's own traits do not say which operand is affected, and several
of its ops declare nothing. The rows are in `qjit_passes.dialects`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from qjit_passes.ir.attributes import error_at
from qjit_passes.ir.types import is_array, is_handle

Positions = Sequence[int] | slice
ALL = slice(None)


@dataclass(frozen=True)
class Effects:
    """Positions of operands or results. Scalars among them are ignored.

    On tensors, an operand that is written is a destination: the result that aliases it is the
    updated value, and bufferization decides whether the update can happen in place.
    """

    reads: Positions = ()
    writes: Positions = ()
    frees: Positions = ()
    allocates: Positions = ()
    """Results that are new memory, which the function must free."""
    aliases: Mapping[int, int] = field(default_factory=dict)
    """Result -> the operand whose memory it is."""
    escapes: Positions = ()
    """Operands whose address is kept beyond the op."""
    observable: bool = False
    """Seen from outside, or random: never dropped, merged or moved."""


PURE = Effects()
COMPUTES = Effects(reads=ALL, allocates=ALL)

EFFECTS: dict[str, Effects | Callable[[Operation], Effects]] = {}


def effects_of(op: Operation) -> Effects:
    """The effects of the op itself, without those of the ops in its regions or its callee."""
    row = EFFECTS.get(op.name)
    if row is None:
        raise error_at(op, f"The op {op.name} does not declare its effects")
    return row if isinstance(row, Effects) else row(op)


def _pick(values: Sequence[SSAValue], positions: Positions) -> list[SSAValue]:
    if not positions:
        return []
    chosen = values[positions] if isinstance(positions, slice) else [values[i] for i in positions]
    return [value for value in chosen if is_array(value) or is_handle(value)]


def read_by(op: Operation) -> list[SSAValue]:
    return _pick(op.operands, effects_of(op).reads)


def written_by(op: Operation) -> list[SSAValue]:
    return _pick(op.operands, effects_of(op).writes)


def freed_by(op: Operation) -> list[SSAValue]:
    return _pick(op.operands, effects_of(op).frees)


def escaping_from(op: Operation) -> list[SSAValue]:
    return _pick(op.operands, effects_of(op).escapes)


def allocated_by(op: Operation) -> list[SSAValue]:
    return _pick(op.results, effects_of(op).allocates)


def aliased_by(op: Operation) -> list[tuple[SSAValue, SSAValue]]:
    """Pairs of an operand and the result that is the same memory."""
    return [(op.operands[o], op.results[r]) for r, o in effects_of(op).aliases.items()]
