"""Declares our ops. One declaration gives an op's name, meaning, attributes and effects."""

import importlib
from collections.abc import Callable
from functools import cache

# Nearly every program needs these, so its first call should not wait for them.
from xdsl.dialects import memref, scf, tensor  # noqa: F401
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import IRDLOperation, irdl_op_definition, var_operand_def, var_result_def
from xdsl.utils.exceptions import VerifyException

from qjit_passes.ir.effects import EFFECTS, Effects

STANDARD_DIALECTS = {
    "builtin": "Builtin",
    "func": "Func",
    "scf": "Scf",
    "arith": "Arith",
    "math": "Math",
    "complex": "Complex",
    "tensor": "Tensor",
    "memref": "MemRef",
    "linalg": "Linalg",
    "llvm": "LLVM",
}

# Op name -> its meaning and the attributes that it must have.
DECLARED: dict[str, tuple[str, tuple[str, ...]]] = {}
TYPES: list[type[Attribute]] = []


def define(
    name: str,
    meaning: str,
    effects: Effects | Callable[[Operation], Effects],
    attributes: tuple[str, ...] = (),
) -> None:
    """Declares an op. `meaning` starts with its operands and results."""
    DECLARED[name] = (meaning, attributes)
    EFFECTS[name] = effects


def _verify(op: Operation) -> None:
    for name in DECLARED[op.name][1]:
        if name not in op.attributes:
            raise VerifyException(f"{op.name} needs the attribute '{name}'")


@cache
def op_class(name: str) -> type[Operation]:
    """The xDSL class of an op. Ours are made on first use, since each takes about 1 ms."""
    if name not in DECLARED:
        return {op.name: op for op in dialect(name.partition(".")[0]).operations}[name]
    members = {
        "name": name,
        "__doc__": DECLARED[name][0],
        "inputs": var_operand_def(),
        "outputs": var_result_def(),
        "verify_": _verify,
    }
    return irdl_op_definition(type(name, (IRDLOperation,), members))


def dialect_names() -> list[str]:
    return sorted({*STANDARD_DIALECTS, *(name.partition(".")[0] for name in DECLARED)})


def dialect(name: str) -> Dialect:
    if name in STANDARD_DIALECTS:
        return getattr(importlib.import_module(f"xdsl.dialects.{name}"), STANDARD_DIALECTS[name])
    ops = [op_class(op) for op in DECLARED if op.startswith(f"{name}.")]
    return Dialect(name, ops, [t for t in TYPES if t.name.startswith(f"{name}.")])
