"""The `memory` dialect: what `memref` lacks for contiguous buffers, and typed pointer ops."""

from qjit_passes.dialects.define import define
from qjit_passes.ir.effects import PURE, Effects

_VIEW = Effects(aliases={0: 0})

define("memory.constant", "() -> buffer: read-only data.", PURE, ("value",))
define("memory.zeros", "() -> buffer: read-only zeros, which take no space unless read.", PURE)
define("memory.reshape", "(buffer) -> buffer: the same memory with another shape.", _VIEW)
define(
    "memory.write_slice",
    "(source, destination, offsets...): copies the source into a window of the destination.",
    Effects(reads=[0], writes=[1]),
    ("strides",),
)
define("memory.address", "(buffer) -> pointer: where the buffer starts.", _VIEW)
define("memory.at", "(pointer) -> buffer: the buffer that starts there.", _VIEW)
define("memory.offset", "(pointer, bytes) -> pointer: further into the same allocation.", _VIEW)
define("memory.mask", "(pointer, bits) -> pointer: with some address bits cleared.", _VIEW)
define("memory.same", "(pointer or buffer, the same) -> i1: whether both start at one place.", PURE)
