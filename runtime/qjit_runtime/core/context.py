"""The state of one call. A context serves one call at a time, and is then used again."""

from qjit_runtime.core.cpython import PyObject
from qjit_runtime.core.libc import FENV_WORDS, JUMP_BUFFER_WORDS
from qjit_runtime.kernel import Ptr, Struct, embedded, variable

SIZE_CLASSES = 256
MESSAGE_NUMBERS = 4


class Block(Struct):
    """The 64 bytes before each allocation."""

    next: "Block"
    previous: "Block"
    origin: Ptr  # what malloc gave
    size: int
    capacity: int
    size_class: int
    owners: int
    seal: int


class Heap(Struct):
    live: Block = embedded()  # the head of a ring
    allocations: int
    frees: int
    live_bytes: int
    leaked_bytes: int
    checked: bool
    spare_bytes: int
    spare: Ptr[Ptr[Block]] = embedded(SIZE_CLASSES)  # freed blocks, for reuse


class Failure(Struct):
    """Why a call stopped. It is all 8-byte fields, for Python to unpack."""

    kind: int
    site: int
    message: str
    floats: int  # a bit for each number that is a float
    numbers: Ptr[int] = embedded(MESSAGE_NUMBERS)


class Context(Struct):
    heap: Heap = embedded()
    failure: Failure = embedded()
    random: Ptr[int] = embedded(4)
    is_keyed: bool
    """Whether `random` is from a seed in the program, and the call's own is `set_aside`."""
    set_aside: Ptr[int] = embedded(4)
    start: Ptr[int] = embedded(JUMP_BUFFER_WORDS)  # where a failure unwinds to
    thread_state: Ptr
    on_main_thread: bool
    host: PyObject  # runs callbacks
    next_idle: "Context"
    next_created: "Context"
    helper: "Context"  # a chain, with one for each thread that works on this call's maps
    # Of a helper only:
    item: int
    items_end: Ptr[int]  # items from that one on are no longer wanted
    has_failed: bool


class Process(Struct):
    """What calls share. It is all 8-byte fields, for Python to set."""

    idle: Context  # these two lists change only under the GIL
    created: Context
    float_type: int
    int_type: int
    bool_type: int
    main_thread: int
    entropy: int
    fork_salt: int
    """Zero, except in a forked child, which must not repeat its parent's draws."""
    memory_limit: int
    quarantine_bytes: int
    allocations_until_failure: int


process: Ptr[Process] = variable("qjit_process", Process)


arithmetic: Ptr[int] = variable("qjit_arithmetic", int, FENV_WORDS)
"""The floating-point mode of Python's threads. XLA's flush subnormal numbers to zero."""
