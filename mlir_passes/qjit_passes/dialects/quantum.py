"""The `quantum` dialect: gates and measurements on a register, which is mutable memory."""

from xdsl.irdl import irdl_attr_definition

from qjit_passes.dialects.define import TYPES, define
from qjit_passes.ir.effects import COMPUTES, Effects
from qjit_passes.ir.types import Handle


@irdl_attr_definition
class RegisterType(Handle):
    name = "quantum.register"


TYPES.append(RegisterType)
REGISTER = RegisterType()

define("quantum.alloc", "() -> register: all qubits in state 0.", COMPUTES, ("qubits",))
define("quantum.release", "(register): frees it.", Effects(frees=[0]))
