"""Declares our ops. One declaration gives an op's types, meaning, attributes and effects.

A signature reads `(register, wires: i64[], shots: i64) -> f64[]+`. Each entry is one of `_KINDS`,
or with `[]` an array of it, after an optional name. `?`, `*` and `+` repeat it as in a regular
expression. Attributes that an op does not declare are left to whoever put them there.
"""

import importlib
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

# Nearly every program needs these, so its first call should not wait for them.
from xdsl.dialects import builtin, memref, scf, tensor  # noqa: F401
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, var_operand_def, var_result_def

from qjit_passes.ir.attributes import Symbol, error_at
from qjit_passes.ir.effects import EFFECTS, Effects
from qjit_passes.ir.sizes import is_static
from qjit_passes.ir.types import (
    C128,
    F64,
    I1,
    I64,
    INDEX,
    element_of,
    is_array,
    is_buffer,
    is_mutable,
    is_pointer,
    kind_of,
    shape_of,
    size_of,
)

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

TYPES: list[type[Attribute]] = []

_KINDS: dict[str, Callable[[Attribute], bool]] = {
    "any": lambda _: True,
    "i1": lambda type: type == I1,
    "i64": lambda type: type in (I64, INDEX),
    "f64": lambda type: type == F64,
    "c128": lambda type: type == C128,
    "number": lambda type: not is_array(type) and kind_of(type) != "other",
    "data": lambda type: kind_of(type) != "other",  # a number, or an array of them
    "buffer": is_buffer,
    "memory": lambda type: is_mutable(type) or is_pointer(type),
    "pointer": is_pointer,
    "register": lambda type: type.name == "quantum.register",
    "tape": lambda type: type.name == "tape.tape",
}
_ATTRIBUTES: dict[Any, tuple[str, Any]] = {
    bool: ("true or false", builtin.IntegerAttr),
    int: ("an integer", builtin.IntegerAttr),
    float: ("a number", builtin.FloatAttr | builtin.IntegerAttr),
    str: ("a string", builtin.StringAttr),
    Symbol: ("a function's symbol", builtin.SymbolRefAttr),
    tuple: ("an array of integers", builtin.DenseArrayBase | builtin.ArrayAttr),
    np.ndarray: ("a dense tensor", builtin.DenseIntOrFPElementsAttr),
}

Attributes = Mapping[str, type | Collection[str]]
"""By name: one of the types in `_ATTRIBUTES`, or the strings that it may be."""


def _fits(entries: list[str], types: Sequence[Attribute]) -> bool:
    """Each type stands for one letter, so that a regular expression can do the matching."""
    letters, pattern = "".join(chr(256 + i) for i in range(len(types))), ""
    for entry in filter(None, entries):
        kind, brackets, repeat = re.findall(r"(\w+)(\[\])?([?*+]?)$", entry)[0]
        accepts = _KINDS[kind]
        fit = [is_array(t) and accepts(element_of(t)) if brackets else accepts(t) for t in types]
        pattern += f"[ {''.join(compress(letters, fit))}]{repeat}"
    return re.fullmatch(pattern, letters) is not None


class Declaration(NamedTuple):
    signature: str
    meaning: str
    needs: Attributes
    allows: Attributes
    check: Callable[[Operation], str | None]
    """For an op whose types are right, what else is wrong with it."""

    def fault(self, op: Operation) -> str | None:
        entries = [side.strip("()").split(", ") for side in self.signature.partition(" -> ")[::2]]
        sides = op.operand_types, op.result_types
        if not all(map(_fits, entries, sides)):
            given, made = (", ".join(map(str, types)) for types in sides)
            return f"must be {self.signature}, not ({given}) -> ({made})"
        if missing := [name for name in self.needs if name not in op.attributes]:
            return f"needs the attribute '{missing[0]}'"
        for name, kind in {**self.needs, **self.allows}.items():
            found: Any = op.attributes.get(name)
            described, classes = _ATTRIBUTES[kind if isinstance(kind, type) else str]
            if found is not None and not isinstance(found, classes):
                return f"needs {described} as its '{name}', not {found}"
            if found is not None and not isinstance(kind, type) and found.data not in kind:
                return f"has no {name} called {found}"
        return self.check(op)


DECLARED: dict[str, Declaration] = {}


def define(
    name: str,
    signature: str,
    meaning: str,
    effects: Effects | Callable[[Operation], Effects],
    needs: Attributes | None = None,
    allows: Attributes | None = None,
    check: Callable[[Operation], str | None] = lambda op: None,
) -> None:
    DECLARED[name] = Declaration(signature, meaning, needs or {}, allows or {}, check)
    EFFECTS[name] = effects


def _verify(op: Operation) -> None:
    if fault := DECLARED[op.name].fault(op):
        raise error_at(op, f"{op.name} {fault}")


def shaped(values: Iterable[SSAValue], *shape: int) -> str | None:
    """For a `check`: the fault of arrays that do not have as many elements as this shape."""
    static = [value for value in values if is_static((*shape, *shape_of(value)))]
    wrong = [value.type for value in static if size_of(value) != math.prod(shape)]
    return f"needs the shape {shape}, not {wrong[0]}" if wrong else None


@cache
def op_class(name: str) -> type[Operation]:
    """The xDSL class of an op. Ours are made on first use, since each takes about 1 ms."""
    if name not in DECLARED:
        return {op.name: op for op in dialect(name.partition(".")[0]).operations}[name]
    members = {
        "name": name,
        "__doc__": f"{DECLARED[name].signature}: {DECLARED[name].meaning}",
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
