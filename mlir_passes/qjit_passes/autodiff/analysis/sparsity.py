"""Which of a function's buffers it only touches in places.

The derivative of a call must not cost more than the call, so such a buffer is never handled whole:
its adjoint is updated in place, and only the elements that were read are taped.
"""

from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from qjit_passes.autodiff.requests import Positions
from qjit_passes.ir.module import Functions, updates_of
from qjit_passes.ir.types import is_buffer
from qjit_passes.ops import Func, Memory, MemRef


class Sparsity:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self.positions = cache(self._find)

    def _find(self, function: FuncOp) -> Positions:
        """The arguments that a function updates, or only loads from."""
        if "wrt" in function.attributes or "checkpoint" in function.attributes:
            return ()
        return tuple(
            i
            for i, argument in enumerate(function.body.block.args)
            if is_buffer(argument) and (i in updates_of(function) or self._is_only_loaded(argument))
        )

    def _is_only_loaded(self, buffer: SSAValue) -> bool:
        for use in buffer.uses:
            op = use.operation
            if op.name == Memory.RESHAPE:
                is_sparse = self._is_only_loaded(op.results[0])
            elif op.name == Func.CALL:
                is_sparse = use.index in self.positions(self._functions.callee(op))
            else:
                is_sparse = op.name == MemRef.LOAD
            if not is_sparse:
                return False
        return True
