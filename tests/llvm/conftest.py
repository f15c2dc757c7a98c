import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

from qjit_passes.ir import types
from qjit_passes.ir.module import Functions
from qjit_passes.targets.llvm import emit
from qjit_runtime import llvm
from qjit_runtime.program import Program, Spec


def _run(body, *arrays):
    functions = Functions(ModuleOp([]))
    arguments = [
        types.memref_type(x.shape, types.element_type(x.dtype))
        if x.ndim
        else types.element_type(x.dtype)
        for x in arrays
    ]
    function = functions.build("main", arguments, body, public=True, on_buffers=True)
    results = [Spec(types.shape_of(t), types.dtype_of(t)) for t in function.function_type.outputs]
    text, *rest = emit(functions.module)
    return Program(llvm.emit_object(llvm.optimise(text)), *rest, results)(*map(np.asarray, arrays))


@pytest.fixture
def run():
    """`run(body, *arrays)` builds `body(builder, *buffers)`, and emits and calls it."""
    return _run


@pytest.fixture(params=[16, 32, 64])
def any_vectors(request, monkeypatch):
    """Schedules for each size of register; LLVM splits vectors that this CPU lacks."""
    monkeypatch.setattr("qjit_passes.targets.llvm.vector_bytes", lambda: request.param)
