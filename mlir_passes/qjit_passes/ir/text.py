"""MLIR text, in and out. Only inspection and tests need it: compiling never prints or parses."""

import io
from functools import partial
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind

from qjit_passes.dialects.define import dialect, dialect_names
from qjit_passes.ir.verify import verify
from qjit_runtime.errors import CompileError


def print_module(module: ModuleOp, *, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


class _Lexer(MLIRLexer):
    def _lex_string_literal(self, start_pos: int) -> Any:
        """xDSL prints text outside ASCII as escapes, but would read those back as bytes."""
        return Token(MLIRTokenKind.STRING_LIT, super()._lex_string_literal(start_pos).span)


def parse_module(text: str, name: str = "<text>") -> ModuleOp:
    """A verified module. `name` is the file that error messages point into."""
    context = Context()
    for prefix in dialect_names():
        context.register_dialect(prefix, partial(dialect, prefix))
    try:
        parser = Parser(context, text.removeprefix("\ufeff"), name)
        parser.lexer.__class__ = _Lexer
        module = parser.parse_module()
        verify(module)
    except ParseError as error:
        raise CompileError(str(error)) from None
    except (DiagnosticException, CompileError, UnicodeDecodeError) as error:
        raise CompileError(f"{name}: {error}") from None
    return module
