"""The `tape` dialect: a stack that carries values from a forward sweep to a later sweep.

That sweep only reads what is taped, so it can run once for each row or column of a Jacobian.
"""

from xdsl.irdl import irdl_attr_definition

from qjit_passes.dialects.define import TYPES, define
from qjit_passes.ir.effects import COMPUTES, Effects
from qjit_passes.ir.types import Handle
from qjit_passes.ops import Tape


@irdl_attr_definition
class TapeType(Handle):
    name = "tape.tape"


TYPES.append(TapeType)
TAPE = TapeType()

_UPDATES = Effects(reads=[0], writes=[0])
_HOLDS = Effects(reads=[0], writes=[0], escapes=slice(1, None))

define(Tape.NEW, "() -> tape", "An empty one.", COMPUTES)
define(Tape.FREE, "(tape)", "Frees it and everything that it holds.", Effects(frees=[0]))
define(Tape.PUSH, "(tape, any*)", "Of a buffer, only the address.", _HOLDS, {"slot": int})
define(
    Tape.POP,
    "(tape) -> any*",
    """The values of the push with the same slot. With `forwards` it reads the record after the
    tape's position instead of the one before it.""",
    _UPDATES,
    {"slot": int},
    {"forwards": bool},
)
define(Tape.POSITION, "(tape) -> i64", "How much has been pushed.", Effects(reads=[0]))
define(Tape.REWIND, "(tape, position: i64)", "Goes back there, to read again.", _UPDATES)
define(
    Tape.COPY,
    "(tape, buffer) -> buffer",
    "A read-only copy that belongs to the tape.",
    Effects(reads=[0, 1], writes=[0]),
)
define(Tape.KEEP, "(tape, memory)", "The tape will free it.", _HOLDS)
define(Tape.SHARE, "(tape, buffer)", "Adds the tape to its owners; the last one frees it.", _HOLDS)
