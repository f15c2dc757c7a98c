"""Bump allocation for a register's log, so that a gate costs no call to the allocator."""

from typing import Any

from qjit_runtime.core.allocator import ALIGNMENT, qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, inline, kernel
from qjit_runtime.kernel import intrinsics as k

_FIRST_SLAB, _LARGEST_SLAB = 2**15, 2**20


class Slab(Struct):
    """The header of a piece of memory."""

    next: "Slab"
    size: int


class Arena(Struct):
    """Addresses are stable. What is taken after a `mark` is given back by `release`."""

    ctx: Context
    first: Slab
    slab: Slab
    top: Ptr
    end: Ptr

    def open(self, ctx: Context) -> None:
        self.ctx = ctx
        self.first = _new_slab(ctx, _FIRST_SLAB, NULL)
        self.empty()

    def empty(self) -> None:
        self.release((self.first, k.cast(Ptr, self.first) + ALIGNMENT))

    def mark(self) -> tuple[Slab, Ptr]:
        return self.slab, self.top

    def release(self, mark: tuple[Slab, Ptr]) -> None:
        self.slab, self.top = mark
        self.end = k.cast(Ptr, mark[0]) + mark[0].size

    @inline
    def take(self, annotation: Any, count: int = 1) -> Any:
        """An uninitialised array."""
        size = (count * k.sizeof(annotation) + ALIGNMENT - 1) & -ALIGNMENT
        if size > self.end - self.top:
            self._move_on(size)
        start = self.top
        self.top = start + size
        return k.cast(Ptr[annotation], start)

    def zeros(self, annotation: Any, count: int = 1) -> Any:
        memory = self.take(annotation, count)
        k.clear(memory, count)
        return memory

    @attributes("noinline")
    @kernel
    def _move_on(self: "Arena", size: int) -> None:
        slab = self.slab
        if not slab.next or slab.next.size < size + ALIGNMENT:
            wanted = max(size + ALIGNMENT, min(2 * slab.size, _LARGEST_SLAB))
            slab.next = _new_slab(self.ctx, wanted, slab.next)
        self.release((slab.next, k.cast(Ptr, slab.next) + ALIGNMENT))

    @inline
    def close(self) -> None:
        slab = self.first
        while slab:
            following = slab.next
            qjit_free(self.ctx, k.cast(Ptr, slab))
            slab = following


def _new_slab(ctx: Context, size: int, following: Slab) -> Slab:
    slab = k.cast(Slab, qjit_alloc(ctx, size))
    slab.next, slab.size = following, size
    return slab


class Growing(Struct):
    """An array that is reallocated as it grows."""

    memory: Ptr
    capacity: int

    @attributes("noinline")
    @kernel
    def _grow(self: "Growing", ctx: Context, size: int) -> None:
        larger = qjit_alloc(ctx, 2 * size)
        if self.memory:
            k.copy(larger, self.memory, self.capacity)
            qjit_free(ctx, self.memory)
        self.memory, self.capacity = larger, 2 * size

    @inline
    def reserve(self, ctx: Context, annotation: Any, count: int) -> Any:
        """The array, with room for `count` elements."""
        if count * k.sizeof(annotation) > self.capacity:
            self._grow(ctx, count * k.sizeof(annotation))
        return k.cast(Ptr[annotation], self.memory)
