"""The `tape` dialect: a stack that carries values from a forward sweep to a later sweep.

That sweep only reads what is taped, so it can run once for each row or column of a Jacobian.
"""

from xdsl.irdl import irdl_attr_definition

from qjit_passes.dialects.define import TYPES, define
from qjit_passes.ir.effects import COMPUTES, Effects
from qjit_passes.ir.types import Handle


@irdl_attr_definition
class TapeType(Handle):
    name = "tape.tape"


TYPES.append(TapeType)
TAPE = TapeType()

_UPDATES = Effects(reads=[0], writes=[0])
_HOLDS = Effects(reads=[0], writes=[0], escapes=slice(1, None))

define("tape.new", "() -> tape: an empty one.", COMPUTES)
define("tape.free", "(tape): frees it and everything that it holds.", Effects(frees=[0]))
define("tape.push", "(tape, values...): of a buffer, only the address.", _HOLDS, ("slot",))
define(
    "tape.pop",
    """(tape) -> values: those of the push with the same slot. Optional: `forwards`, to read the
    record after the tape's position instead of the one before it.""",
    _UPDATES,
    ("slot",),
)
define("tape.position", "(tape) -> index: how much has been pushed.", Effects(reads=[0]))
define("tape.rewind", "(tape, position): goes back there, to read again.", _UPDATES)
define(
    "tape.copy",
    "(tape, buffer) -> buffer: a read-only copy that belongs to the tape.",
    Effects(reads=[0, 1], writes=[0]),
)
define("tape.keep", "(tape, buffer or handle): the tape will free it.", _HOLDS)
define(
    "tape.share",
    "(tape, buffer): the tape becomes one more owner, and the last owner's free is the real one.",
    _HOLDS,
)
