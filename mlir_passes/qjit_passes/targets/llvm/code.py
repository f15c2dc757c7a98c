"""LLVM IR as text: a module, the functions in it and their instructions.

Formatting text is a hundred times faster than llvmlite's IR builder.
"""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from qjit_runtime.errors import Site

COLD = "noinline optnone"
"""The attributes of a function that LLVM should spend no time on."""

UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 100000}'
_ALIGNMENT = 64


class Unit:
    """What the functions of one LLVM module share."""

    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        """The size of the target's vector registers."""
        self.declarations: dict[str, str] = {}
        self.imports: dict[str, None] = {}
        self.definitions: list[str] = []
        self.sites: dict[Site, int] = {}
        self.constants = bytearray()
        self.zero_bytes = 0
        self.made: dict[Hashable, str] = {}
        """The names of functions by what they are made from, to save writing one a second time."""
        self._defined: dict[tuple[str, str], str] = {}
        self._offsets: dict[bytes, int] = {}

    def declare(self, name: str, result: str, parameters: Sequence[str], attributes: str) -> None:
        if name not in self.declarations:
            signature = f"{result} @{name}({', '.join(parameters)})"
            self.declarations[name] = f"declare {signature} {attributes}"

    def external(self, name: str, type: str) -> str:
        """The address of a variable of the runtime."""
        self.imports[name] = None
        self.declarations[name] = f"@{name} = external global {type}"
        return f"@{name}"

    def constant(self, data: np.ndarray) -> str:
        """The address of read-only data. It stays out of the text, which LLVM reads slowly."""
        content = data.tobytes()
        if content not in self._offsets:
            self.constants += bytes(-len(self.constants) % _ALIGNMENT)
            self._offsets[content] = len(self.constants)
            self.constants += content
        self.declarations["qjit_constants"] = "@qjit_constants = external constant i8"
        return f"getelementptr (i8, ptr @qjit_constants, i64 {self._offsets[content]})"

    def zeros(self, size: int) -> str:
        """The address of at least that many zero bytes, which no one may write."""
        self.zero_bytes = max(self.zero_bytes, size, 1)
        self.declarations["zeros"] = (
            f"@zeros = internal global [{self.zero_bytes} x i8] zeroinitializer, align {_ALIGNMENT}"
        )
        return "@zeros"

    def define(self, stem: str, result: str, definition: str) -> str:
        """Adds a function, unless an identical one is there already. Returns its name."""
        key = result, definition
        if key not in self._defined:
            name = self._defined[key] = f"@{stem}.{len(self.definitions)}"
            self.definitions.append(f"define internal {result} {name}{definition}")
        return self._defined[key]

    def text(self) -> str:
        return "\n\n".join([*self.definitions, "\n".join(self.declarations.values())]) + "\n"


class Code:
    """The body of one function."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.lines: list[str] = []
        self.label = "entry"
        """The block that is being written."""
        self.stack_bytes = 0
        self._allocas: list[str] = []
        self._numbers = itertools.count()

    def fresh(self, stem: str = "%v") -> str:
        return f"{stem}{next(self._numbers)}"

    def line(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def alloca(self, size: int) -> str:
        """Stack memory that lasts as long as the function runs."""
        name = self.fresh("%s")
        self._allocas.append(f"  {name} = alloca [{size} x i8], align 16")
        self.stack_bytes += size
        return name

    def definition(self, parameters: Sequence[str], attributes: str) -> str:
        """The function's text, from the end of its name."""
        # Without the last attribute LLVM splits 512-bit vectors in two on some CPUs.
        width = f'"min-legal-vector-width"="{8 * self.unit.vector_bytes}"'
        head = f"({', '.join(parameters)}) nounwind {attributes} {width} {{\nentry:"
        return "\n".join([head, *self._allocas, *self.lines, "}"])
