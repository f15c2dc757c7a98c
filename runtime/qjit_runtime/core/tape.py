"""The tape of reverse-mode differentiation: a stack of values, and the memory they point at."""

from collections.abc import Callable

from qjit_runtime.core.allocator import block_of, check_block, qjit_alloc, qjit_free
from qjit_runtime.core.context import Context
from qjit_runtime.kernel import NULL, Ptr, Struct, attributes, embedded, export
from qjit_runtime.kernel import intrinsics as k

_FIRST_BYTES = 1024
_LARGEST_CHUNK = 2**20

Destructor = Callable[[Context, Ptr], None]


class Stack(Struct):
    """Generated code pushes and pops by itself, so it relies on this layout."""

    base: Ptr
    top: int
    capacity: int


class Kept(Struct):
    memory: Ptr
    destroy: Destructor


class Tape(Struct):
    values: Stack = embedded()
    kept: Stack = embedded()
    chunk: Ptr  # where the next copy goes
    chunk_room: int
    chunk_size: int


@export
def qjit_tape_new(ctx: Context) -> Tape:
    tape = k.cast(Tape, qjit_alloc(ctx, k.sizeof(Tape)))
    k.clear(tape)
    return tape


@attributes("noinline")
@export
def qjit_tape_grow(ctx: Context, stack: Stack, size: int) -> None:
    """Makes room for `size` more bytes. A tape starts with its stack of values."""
    if stack.top + size > stack.capacity:
        capacity = max(2 * stack.capacity, stack.top + size, _FIRST_BYTES)
        base = qjit_alloc(ctx, capacity)
        if stack.base:
            k.copy(base, stack.base, stack.top)
            qjit_free(ctx, stack.base)
        stack.base, stack.capacity = base, capacity


@export
def qjit_tape_keep_object(ctx: Context, tape: Tape, memory: Ptr, destroy: Destructor) -> None:
    kept = tape.kept
    if kept.top == kept.capacity:
        qjit_tape_grow(ctx, kept, k.sizeof(Kept))
    entry = k.cast(Kept, kept.base + kept.top)
    entry.memory, entry.destroy = memory, destroy
    kept.top += k.sizeof(Kept)


@export
def qjit_tape_keep(ctx: Context, tape: Tape, memory: Ptr) -> None:
    """The tape takes over the duty to free."""
    qjit_tape_keep_object(ctx, tape, memory, qjit_free)


@export
def qjit_tape_share(ctx: Context, tape: Tape, memory: Ptr) -> None:
    """The tape becomes one more owner."""
    if ctx.heap.checked:
        check_block(ctx, block_of(memory))
    block_of(memory).owners += 1
    qjit_tape_keep(ctx, tape, memory)


@export
def qjit_tape_copy(ctx: Context, tape: Tape, source: Ptr, size: int) -> Ptr:
    """A copy that stays where it is until the tape is freed."""
    rounded = (size + 15) & -16
    target: Ptr = NULL
    if rounded > _LARGEST_CHUNK // 8:
        target = qjit_alloc(ctx, size)
        qjit_tape_keep(ctx, tape, target)
    else:
        if rounded >= tape.chunk_room:
            tape.chunk_size = min(
                max(2 * tape.chunk_size, 4 * rounded, _FIRST_BYTES), _LARGEST_CHUNK
            )
            tape.chunk, tape.chunk_room = qjit_alloc(ctx, tape.chunk_size), tape.chunk_size
            qjit_tape_keep(ctx, tape, tape.chunk)
        target = tape.chunk
        tape.chunk += rounded
        tape.chunk_room -= rounded
    k.copy(target, source, size)
    return target


@export
def qjit_tape_free(ctx: Context, tape: Tape) -> None:
    kept = k.cast(Ptr[Kept], tape.kept.base)
    for index in range(tape.kept.top // k.sizeof(Kept) - 1, -1, -1):
        kept[index].destroy(ctx, kept[index].memory)
    for stack in (tape.kept, tape.values):
        if stack.base:
            qjit_free(ctx, stack.base)
    qjit_free(ctx, k.cast(Ptr, tape))
