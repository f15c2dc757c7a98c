"""Prints a module, and notes what the text alone does not say: where its lines came from."""

import io
from typing import NamedTuple

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.printer import Printer

from qjit.inspection.lifetimes import Lifetime, lifetimes
from qjit_passes.ir.attributes import Line, line_of
from qjit_passes.ops import Func


class Listing(NamedTuple):
    """Plain data about one stage's text, whose rows count from 0. It outlives the module."""

    origins: dict[int, Line]
    """The user's line for each row that has one."""
    lifetimes: list[Lifetime]


class _RowPrinter(Printer):
    """Remembers the row of each op, the name of each value and the origin of each row."""

    def __init__(self, stream: io.StringIO, locations: bool) -> None:
        super().__init__(stream, print_debuginfo=locations)
        self.rows: dict[Operation, int] = {}
        self.names: dict[SSAValue, str] = {}
        self.origins: dict[int, Line] = {}

    def print_op(self, op: Operation) -> None:
        self.rows[op] = self._current_line
        super().print_op(op)
        # The ops inside have claimed their rows. A function's constants belong to no line.
        if isinstance(op.location, FileLineColLoc) and (line := line_of(op)):
            last = self.rows[op] if op.name == Func.FUNC else self._current_line
            for row in range(self.rows[op], last + 1):
                self.origins.setdefault(row, line)

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self.names[value] = super().print_ssa_value(value)
        return name


def print_with_listing(module: ModuleOp, locations: bool) -> tuple[str, Listing]:
    stream = io.StringIO()
    printer = _RowPrinter(stream, locations)
    printer.print_op(module)
    listing = Listing(printer.origins, lifetimes(module, printer.rows, printer.names))
    return stream.getvalue() + "\n", listing
