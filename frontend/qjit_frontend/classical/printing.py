"""`debug.print_memref`, which prints from native code."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import new_effect
from qjit_frontend.derivatives.primitive import make_transformable
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.tracing.dimensions import as_value
from qjit_frontend.tracing.state import is_capturing
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Runtime
from qjit_runtime.printing import KINDS

_PRINTS = new_effect("Prints")
_WIDEST = {"f": float, "c": complex}

print_memref_p = Primitive("print_memref")
print_memref_p.multiple_results = True
print_memref_p.def_effectful_abstract_eval(lambda *_: ((), {_PRINTS}))
make_transformable(print_memref_p)


def print_memref(x: Any) -> None:
    """Prints an array with its address, sizes and strides each time that the program gets here.

    It writes to the process's standard output and needs no Python, so it also works in an
    executable. Outside a compiled function it is Python's `print`.

    >>> import qjit
    >>> qjit.debug.print_memref(0.5)
    0.5
    """
    if not is_capturing():
        print(x)
        return
    array = jnp.asarray(lax.stop_gradient(x))
    data = array.astype(_WIDEST.get(array.dtype.kind, int)).reshape(-1)
    print_memref_p.bind(data, jnp.array([*map(as_value, array.shape)], int))


@rule("print_memref")
def _print_memref(scope: Scope, equation: Equation, data: SSAValue, sizes: SSAValue) -> Values:
    values, shape = (atom.aval for atom in equation.invars)
    kind, rank = scope.b.i64(KINDS.index(values.dtype.kind)), scope.b.i64(shape.size)
    operands = [data, kind, rank, sizes]
    return scope.b.op(Runtime.CALL, operands, symbol="qjit_print_memref", observable=True).results
