"""Checks IR that comes from outside the compiler: from text, or from a user's pass."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException

from qjit_passes.ir.attributes import error_at
from qjit_passes.ir.module import walk
from qjit_passes.ir.types import is_supported
from qjit_runtime.errors import CompileError


def verify(module: ModuleOp) -> None:
    """Raises `CompileError` unless every type is one of ours, and every op is as declared."""
    for op in walk(module.body.block):
        arguments = [x for region in op.regions for block in region.blocks for x in block.args]
        for value in (*op.results, *arguments):
            if not is_supported(value):
                raise error_at(
                    op,
                    f"{op.name} has the type {value.type}, which is not supported; use i1 to i64, "
                    "f32, f64, their complex types, or plain arrays of them",
                )
    try:
        module.verify()
    except DiagnosticException as error:
        raise CompileError(str(error)) from None
