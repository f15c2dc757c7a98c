"""The memory of a call.

Every block is on its context's ring, so a failed call can free them all. Freed blocks wait in lists
by size class for the next request, in this call or a later one: that makes small blocks fast, and
spares large ones their page faults.

A checked heap reuses nothing. Its blocks are poisoned when made and when freed, and then wait in
quarantine so that a second free is recognised.
"""

import sys

from qjit_runtime.core import libc
from qjit_runtime.core.context import SIZE_CLASSES, Block, Context, Heap, process
from qjit_runtime.core.failure import NO_SITE, fail
from qjit_runtime.errors import MemoryCheckError
from qjit_runtime.kernel import NULL, Ptr, attributes, export, inline, kernel
from qjit_runtime.kernel import intrinsics as k

ALIGNMENT = 64
SPARE_BYTES = 2**28
"""The most that a heap keeps for reuse."""

_HUGE_PAGE = 2**21
_POISON = 0xFF  # a NaN of any float type, and -1
_POISONED_BYTES = 2**24  # of a larger block only the start: Ctrl-C cannot interrupt the filling
_LIVE, _FREED, _GUARD = 0x51A7_E0B1_0C4A_11FE, 0x0DEA_DB10_C4F4_EED5, 0x6A4D_BE70_4D7E_E4D5


def block_of(memory: Ptr) -> Block:
    return k.cast(Ptr[Block], memory)[-1]


def _memory_of(block: Block) -> Ptr:
    return k.cast(Ptr, k.cast(Ptr[Block], block) + 1)


def _seal(block: Block, state: int) -> int:
    return k.cast(int, block) ^ state


def _guard(block: Block) -> Ptr[int]:
    """The word after the end of a checked block."""
    return k.cast(Ptr[int], _memory_of(block) + block.size)


@inline
def _size_class(size: int) -> tuple[int, int]:
    """A class and its capacity: steps of 64 bytes up to 512, then four to each doubling."""
    last = max(size, 1) - 1
    shift = 61 - k.leading_zeros(last | 256)
    return 4 * (shift - 6) + (last >> shift), ((last >> shift) + 1) << shift


@kernel
def drop_spares(heap: Heap) -> None:
    if heap.spare_bytes:
        for size_class in range(SIZE_CLASSES):
            block = heap.spare[size_class][0]
            while block:
                origin, block = block.origin, block.next
                libc.free(origin)
        k.clear(heap.spare, SIZE_CLASSES)
        heap.spare_bytes = 0


@inline
def _keep_spare(heap: Heap, block: Block, limit: int) -> None:
    capacity = block.capacity
    if capacity > limit:
        libc.free(block.origin)
        return
    if heap.spare_bytes + capacity > limit:
        drop_spares(heap)
    heap.spare_bytes += capacity
    block.next = heap.spare[block.size_class][0]
    heap.spare[block.size_class] = k.cast(Ptr[Block], block)


@attributes("noinline")
@kernel
def _new_block(heap: Heap, size: int) -> Block:
    size_class, capacity = _size_class(size)
    if heap.checked or capacity > SPARE_BYTES:
        capacity = size + 8
    origin: Ptr = NULL
    # The system may promise more than it has, and kill the process when that is used.
    if 0 <= size <= process[0].memory_limit - heap.live_bytes and not _is_chosen_to_fail():
        if capacity > SPARE_BYTES:
            drop_spares(heap)
        origin = libc.malloc(capacity + 2 * ALIGNMENT)
        if not origin:
            drop_spares(heap)
            origin = libc.malloc(capacity + 2 * ALIGNMENT)
    if not origin:
        return NULL
    if sys.platform == "linux" and capacity >= 2 * _HUGE_PAGE:
        skipped = -k.cast(int, origin) & (_HUGE_PAGE - 1)
        libc.madvise(origin + skipped, (capacity - skipped) & -_HUGE_PAGE, libc.MADV_HUGEPAGE)
    block = k.cast(Block, origin + (-k.cast(int, origin) & (ALIGNMENT - 1)))
    block.origin, block.size, block.capacity, block.size_class = origin, size, capacity, size_class
    if heap.checked:
        block.seal = _seal(block, _LIVE)
        k.clear(_memory_of(block), min(size, _POISONED_BYTES), _POISON)
        _guard(block)[0] = _GUARD
    return block


@inline
def _is_chosen_to_fail() -> bool:
    countdown = k.address_of(process[0], "allocations_until_failure")
    return k.atomic_load(countdown) > 0 and k.atomic_add(countdown, -1) == 1


@attributes("alwaysinline")
@export
def qjit_try_alloc(ctx: Context, size: int) -> Ptr:
    """Gives NULL if there is not that much memory."""
    heap = ctx.heap
    size_class, capacity = _size_class(size)
    block = heap.spare[size_class][0]
    if block and not heap.checked and size >= 0:
        heap.spare[size_class] = k.cast(Ptr[Block], block.next)
        heap.spare_bytes -= capacity
    else:
        block = _new_block(heap, size)
        if not block:
            return NULL
    first = heap.live.next
    block.size, block.owners, block.previous, block.next = size, 1, heap.live, first
    first.previous = heap.live.next = block
    heap.allocations += 1
    heap.live_bytes += size
    return _memory_of(block)


@attributes("noinline")
@export
def qjit_alloc_at(ctx: Context, size: int, site: int) -> Ptr:
    memory = qjit_try_alloc(ctx, size)
    if not memory:
        message = (
            "out of memory: cannot allocate {:size} on top of the {:size} that this call holds"
        )
        fail(ctx, MemoryError, site, message, size, ctx.heap.live_bytes)
    return memory


@attributes("noinline")
@export
def qjit_alloc(ctx: Context, size: int) -> Ptr:
    return qjit_alloc_at(ctx, size, NO_SITE)


@attributes("noinline")
@kernel
def check_block(ctx: Context, block: Block) -> None:
    aligned = k.cast(int, block) % ALIGNMENT == 0 and k.cast(int, block) > 0
    if aligned and block.seal == _seal(block, _FREED):
        fail(ctx, MemoryCheckError, NO_SITE, "double free of {} bytes", block.size)
    if not aligned or block.seal != _seal(block, _LIVE):
        fail(ctx, MemoryCheckError, NO_SITE, "foreign free: this call did not allocate the memory")
    if _guard(block)[0] != _GUARD:
        fail(ctx, MemoryCheckError, NO_SITE, "write beyond a block of {} bytes", block.size)


@inline
def _release(heap: Heap, block: Block) -> None:
    block.previous.next, block.next.previous = block.next, block.previous
    heap.live_bytes -= block.size
    if heap.checked:
        block.seal = _seal(block, _FREED)
        k.clear(_memory_of(block), min(block.size, _POISONED_BYTES), _POISON)
    _keep_spare(heap, block, process[0].quarantine_bytes if heap.checked else SPARE_BYTES)


@attributes("noinline")
@export
def qjit_free(ctx: Context, memory: Ptr) -> None:
    heap, block = ctx.heap, block_of(memory)
    if heap.checked:
        check_block(ctx, block)
    block.owners -= 1
    if block.owners == 0:
        heap.frees += 1
        _release(heap, block)


@inline
def open_heap(heap: Heap, checked: bool) -> None:
    if checked:
        drop_spares(heap)
    heap.checked = checked
    heap.live.next = heap.live.previous = heap.live


def move_accounts(source: Heap, target: Heap) -> None:
    target.allocations += source.allocations
    target.frees += source.frees
    target.leaked_bytes += source.leaked_bytes
    source.allocations = source.frees = source.leaked_bytes = 0


@kernel
def close_heap(heap: Heap, failed: bool) -> int:
    """Frees what is left, and counts it. After a success that is a leak, and stays on the books."""
    left = 0
    if not failed:
        heap.leaked_bytes += heap.live_bytes
    while heap.live.next != heap.live:
        _release(heap, heap.live.next)
        left += 1
    if failed:
        heap.frees += left
    if failed or heap.checked:
        drop_spares(heap)
    return left
