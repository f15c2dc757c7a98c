"""What compiled code needs for arrays whose sizes it finds out only as it runs."""

from qjit_runtime.core import libc
from qjit_runtime.core.allocator import ALIGNMENT, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.core.failure import NO_SITE, fail
from qjit_runtime.kernel import Ptr, export, variable
from qjit_runtime.kernel import intrinsics as k

zero_blocks: Ptr[Ptr] = variable("qjit_zero_blocks", Ptr, 64)
"""By the logarithm of their size. They are never freed, but unwritten they take no memory."""


@export
def qjit_zeros(ctx: Context, size: int) -> Ptr:
    bits = 12
    while (1 << bits) < size and bits < 62:
        bits += 1
    if not zero_blocks[bits]:
        zero_blocks[bits] = libc.calloc(1, 1 << bits)
    if not zero_blocks[bits]:
        fail(ctx, MemoryError, NO_SITE, "out of memory: cannot make {:size} of zeros", size)
    return zero_blocks[bits]


@export
def qjit_hand_over(ctx: Context, buffer: Ptr, size: int) -> Ptr:
    """Frees a result, and gives a copy that outlives the call. C's `free` frees that."""
    copy = libc.aligned_alloc(ALIGNMENT, (size // ALIGNMENT + 1) * ALIGNMENT)
    if not copy:
        fail(ctx, MemoryError, NO_SITE, "out of memory: cannot return a result of {:size}", size)
    k.copy(copy, buffer, size)
    qjit_free(ctx, buffer)
    return copy
