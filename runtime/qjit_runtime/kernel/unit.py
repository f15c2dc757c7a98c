"""The LLVM module and function that are being written."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field

from qjit_runtime import llvm


class KernelError(Exception):
    """A kernel steps outside the language."""


def host_lanes() -> int:
    """How many doubles this CPU's widest vector holds."""
    return llvm.vector_bytes() // 8


@dataclass(eq=False)
class Block:
    label: str
    lines: list[str] = field(default_factory=list)


class Body:
    """The blocks of one function."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.blocks: list[Block] = []
        self.stack_slots = self.new_block()
        self.block: Block | None = self.new_block()
        """Where instructions go. None after a jump, until another block is entered."""

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def new_block(self) -> Block:
        self.blocks.append(Block(f"b{len(self.blocks)}"))
        return self.blocks[-1]

    def add(self, line: str) -> None:
        if self.block is None:
            raise KernelError("this code follows a call that never returns")
        self.block.lines.append(line)

    def leave(self, terminator: str) -> None:
        self.add(terminator)
        self.block = None

    def mentions(self, name: str) -> bool:
        pattern = re.compile(rf"{name}\b")
        return any(pattern.search(line) for block in self.blocks for line in block.lines)

    def text(self) -> str:
        self.stack_slots.lines.append(f"br label %{self.blocks[1].label}")
        return "\n".join("\n  ".join([f"{block.label}:", *block.lines]) for block in self.blocks)


class Unit:
    """One LLVM module. A function is translated once something refers to it."""

    def __init__(self, lanes: int, owns: Callable[[str], bool], is_single: bool = False) -> None:
        self.lanes, self.is_single = lanes, is_single
        self.owns = owns
        """Whether the exports of a Python module are defined here, or imported."""
        self.body = Body()
        self.symbols: dict[Hashable, str] = {}
        self.definitions: list[str] = []
        self.imports: list[str] = []
        self.pending: deque[Callable[[], None]] = deque()

    def declare(self, name: str, declaration: str) -> str:
        """The symbol of something that another library, the process or LLVM defines."""
        if name not in self.symbols:
            self.symbols[name] = f"@{name}"
            self.definitions.append(declaration)
            if not name.startswith("llvm."):
                self.imports.append(name)
        return self.symbols[name]

    def constant(self, initialiser: str) -> str:
        """The symbol of read-only data."""
        key = ("constant", initialiser)
        if key not in self.symbols:
            symbol = self.symbols[key] = f"@constant.{len(self.symbols)}"
            self.definitions.append(f"{symbol} = private constant {initialiser}, align 64")
        return self.symbols[key]

    def finish(self) -> list[str]:
        while self.pending:
            self.pending.popleft()()
        return self.definitions


CURRENT: ContextVar[Unit] = ContextVar("unit")


def current() -> Unit:
    try:
        return CURRENT.get()
    except LookupError:
        raise KernelError("kernel code runs only natively, through a Library") from None
