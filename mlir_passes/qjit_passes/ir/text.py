"""MLIR text, in and out. Only inspection and tests need it: compiling never prints or parses."""

import io
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError

from qjit_passes.dialects.define import dialect, dialect_names
from qjit_runtime.errors import CompileError


def print_module(module: ModuleOp, *, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


def parse_module(text: str, name: str = "<text>") -> ModuleOp:
    """A verified module. `name` is the file that error messages point into."""
    context = Context()
    for prefix in dialect_names():
        context.register_dialect(prefix, partial(dialect, prefix))
    try:
        module = Parser(context, text, name).parse_module()
        module.verify()
    except ParseError as error:
        raise CompileError(str(error)) from None
    except DiagnosticException as error:
        raise CompileError(f"{name}: {error}") from None
    return module
