"""A JIT compiler with gradients for PennyLane and JAX programs."""

from importlib.metadata import version as _version

from qjit.collector import importing as _importing

with _importing():
    from qjit import debug, mpi, passes
    from qjit.compiled import QJIT
    from qjit.decorator import qjit
    from qjit.gradients import grad, hessian, jacobian, jvp, value_and_grad, vjp
    from qjit.inspection.circuits import draw, draw_mpl
    from qjit.inspection.export import to_openqasm, to_qir
    from qjit.inspection.graph import draw_graph
    from qjit.inspection.resources import specs
    from qjit.mitigation import mitigate_with_zne
    from qjit.options import CompileOptions
    from qjit.parallel import compile_all
    from qjit.passes import pipeline
    from qjit_frontend.autograph import (
        AutoGraphError,
        autograph_source,
        disable_autograph,
        run_autograph,
    )
    from qjit_frontend.classical import (
        accelerate,
        cond,
        debug_assert,
        for_loop,
        pure_callback,
        subroutine,
        switch,
        vmap,
        while_loop,
    )
    from qjit_frontend.quantum import adjoint, ctrl, measure
    from qjit_runtime.errors import CompileError, DifferentiableCompileError

__version__ = _version("qjit")

__all__ = [
    "QJIT",
    "AutoGraphError",
    "CompileError",
    "CompileOptions",
    "DifferentiableCompileError",
    "accelerate",
    "adjoint",
    "autograph_source",
    "compile_all",
    "cond",
    "ctrl",
    "debug",
    "debug_assert",
    "disable_autograph",
    "draw",
    "draw_graph",
    "draw_mpl",
    "for_loop",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "measure",
    "mitigate_with_zne",
    "mpi",
    "passes",
    "pipeline",
    "pure_callback",
    "qjit",
    "run_autograph",
    "specs",
    "subroutine",
    "switch",
    "to_openqasm",
    "to_qir",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
