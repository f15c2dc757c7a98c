"""The `memory` dialect: what `memref` lacks for contiguous buffers, and typed pointer ops."""

import numpy as np

from qjit_passes.dialects.define import define, shaped
from qjit_passes.ir.attributes import attribute
from qjit_passes.ir.effects import PURE, Effects
from qjit_passes.ir.types import shape_of
from qjit_passes.ops import Memory

_VIEW = Effects(aliases={0: 0})

define(
    Memory.CONSTANT,
    "() -> buffer",
    "Read-only data.",
    PURE,
    {"value": np.ndarray},
    check=lambda op: shaped(op.results, attribute(op, "value").size),
)
define(
    Memory.ZEROS,
    "(sizes: i64*) -> buffer",
    "Read-only zeros, which take no space unless read.",
    PURE,
)
define(
    Memory.RESHAPE,
    "(buffer, sizes: i64*) -> buffer",
    "The same memory with another shape. It has a size for each `?` in that.",
    _VIEW,
    check=lambda op: shaped(op.operands[:1], *shape_of(op.results[0])),
)
define(
    Memory.WRITE_SLICE,
    "(source: buffer, destination: buffer, offsets: i64*)",
    "Copies the source into a window of the destination.",
    Effects(reads=[0], writes=[1]),
    {"strides": tuple},
)
define(Memory.ADDRESS, "(buffer) -> pointer", "Where the buffer starts.", _VIEW)
define(Memory.AT, "(pointer) -> buffer", "The buffer that starts there.", _VIEW)
define(Memory.OFFSET, "(pointer, bytes: i64) -> pointer", "Further into one allocation.", _VIEW)
define(Memory.MASK, "(pointer, bits: i64) -> pointer", "With some address bits cleared.", _VIEW)
define(Memory.SAME, "(memory, memory) -> i1", "Whether both start at one place.", PURE)
