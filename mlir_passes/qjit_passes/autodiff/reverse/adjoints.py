"""The adjoints that are pending at one point of the reverse sweep.

Each forward value has its own adjoint, shared only with its reshapes, and a missing one is zero, so
nothing is built for it. That is sound for buffers because a name is never used again once its
memory has been written under another. Adjoint buffers are allocated when first needed and passed
on, not copied; `deallocate` frees them afterwards.
"""

from collections.abc import Iterable

from xdsl.ir import BlockArgument, SSAValue

from qjit_passes.autodiff.arrays import add_into, new_zeros
from qjit_passes.ir.builder import Builder
from qjit_passes.ir.module import updates_of
from qjit_passes.ir.types import is_buffer
from qjit_passes.memory.aliases import base_of


def _is_borrowed(adjoint: SSAValue, b: Builder) -> bool:
    """A cotangent that the reverse function was given, which it must not write."""
    base = base_of(adjoint)
    if not (is_buffer(base) and isinstance(base, BlockArgument)):
        return False
    return base.block is b.function.body.block and base.index not in updates_of(b.function)


class Adjoints:
    def __init__(self, b: Builder, given: Iterable[tuple[SSAValue, SSAValue]] = ()) -> None:
        self.b = b
        self.pending: dict[SSAValue, SSAValue] = dict(given)

    def __contains__(self, value: SSAValue) -> bool:
        return base_of(value) in self.pending

    def _shaped(self, adjoint: SSAValue, value: SSAValue) -> SSAValue:
        return self.b.like(base_of(adjoint), value) if is_buffer(value) else adjoint

    def peek(self, value: SSAValue) -> SSAValue | None:
        """The adjoint, to be read, or None for zero."""
        found = self.pending.get(base_of(value))
        return None if found is None else self._shaped(found, value)

    def take(self, value: SSAValue) -> SSAValue | None:
        """The same, and it is zero from now on."""
        found = self.peek(value)
        self.pending.pop(base_of(value), None)
        return found

    def writable(self, value: SSAValue) -> SSAValue:
        """The adjoint, even if it is zero; a buffer may be updated in place."""
        base = base_of(value)
        if base not in self.pending:
            self.pending[base] = new_zeros(self.b, base)
        elif _is_borrowed(self.pending[base], self.b):
            self.pending[base] = self.b.copy(self.pending[base])
        return self._shaped(self.pending[base], value)

    def remove(self, value: SSAValue) -> SSAValue:
        """Takes the adjoint as something to keep, even if it is zero."""
        found = self.writable(value)
        del self.pending[base_of(value)]
        return found

    def add(self, value: SSAValue, term: SSAValue) -> None:
        """Adds a term, which is given away: nothing else may use a buffer afterwards."""
        base = base_of(value)
        if base in self.pending:
            total = self.pending[base]
            if _is_borrowed(total, self.b) and not _is_borrowed(term, self.b):
                self.pending[base], term = term, total
            term = add_into(self.b, self.writable(base), self._shaped(term, base))
        self.pending[base] = term
