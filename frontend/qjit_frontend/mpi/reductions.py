"""Reductions over ranks, by any operation.

A sum is linear, so the compiler differentiates the message itself. Any other reduction that is
differentiated gathers the ranks' values and combines them in ordinary code, whose derivatives are
right at every order, at zeros and at ties. If the operation is known only at run time, that code is
a branch on its handle.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.extend.core import Primitive
from xdsl.ir import SSAValue

from qjit_frontend.classical.staging import stage_branches, stage_for, trace_branch
from qjit_frontend.derivatives.primitive import is_inexact, make_transformable
from qjit_frontend.lowering.engine import Equation, Scope, rule
from qjit_frontend.mpi.handles import Op, Reduction, as_reduction
from qjit_frontend.mpi.primitives import Communicator, send
from qjit_frontend.tracing.functions import COUPLES_RANKS
from qjit_frontend.tracing.source import refusal
from qjit_frontend.tracing.state import converted
from qjit_passes.ir.attributes import constant_value
from qjit_passes.ir.builder import Values
from qjit_passes.ir.scalar import Scalar
from qjit_passes.ops import Mpi, Runtime
from qjit_runtime.mpi.session import start

Combine = Callable[[Any], Any]
"""Reduces an array over its first axis."""

predefined_p = Primitive("mpi_reduction")
"""(x, comm, reduction, root?): its translation depends on whether it is differentiated."""
predefined_p.multiple_results = True
predefined_p.def_effectful_abstract_eval(lambda x, *_, **__: ([x], {COUPLES_RANKS}))
make_transformable(predefined_p)


def _fold(function: Callable[[Any, Any], Any], rows: Any) -> Any:
    def step(rank: Any, total: Any) -> Any:
        combined = converted(function)(total, rows[rank])
        if jnp.shape(combined) != rows.shape[1:]:
            shapes = f"{rows.shape[1:]}, but returns {jnp.shape(combined)}"
            raise refusal(f"A reduction must keep the shape {shapes}", TypeError)
        return combined

    return stage_for((1, len(rows), 1), step, rows[0])


def _by_library(x: Any, comm: Communicator, root: tuple[Any, ...], *reduction: Any) -> Any:
    return send(Mpi.REDUCE if root else Mpi.ALLREDUCE, x, comm, *root, *reduction)


def _by_gathering(combine: Combine, x: Any, comm: Communicator, root: tuple[Any, ...]) -> Any:
    if not root:
        return combine(send(Mpi.ALLGATHER, x, comm))
    rows = send(Mpi.GATHER, x, comm, *root)
    branches = [trace_branch(lambda: combine(rows)), trace_branch(lambda: jnp.zeros_like(x))]
    return stage_branches([comm.rank == root[0]], branches)


def _handle(name: str) -> int:
    return int(as_reduction(getattr(start(), name)).handle)


def _keeping_nan(x: Any, comm: Communicator, root: tuple[Any, ...], reduction: Any) -> Any:
    """What a library's maximum makes of a NaN depends on the order, so the ranks would disagree."""
    result = _by_library(x, comm, root, reduction)

    def mended() -> Any:
        flags = _by_library(jnp.isnan(x).astype(np.uint8), comm, root, np.int64(_handle("MAX")))
        return jnp.where(flags, jnp.nan, result)

    compares = (reduction == _handle("MAX")) | (reduction == _handle("MIN"))
    if not isinstance(compares, Tracer):
        return mended() if compares else result
    return stage_branches([compares], [trace_branch(mended), trace_branch(lambda: result)])


def _differentiable_ways(dtype: np.dtype) -> dict[int, Callable[..., Any]]:
    """By the handle of the reduction."""
    ways: dict[str, Callable[..., Any]] = {
        "SUM": _by_library,
        "PROD": partial(_by_gathering, partial(_fold, jnp.multiply)),
    }
    if dtype.kind != "c":
        ways["MAX"] = partial(_by_gathering, partial(jnp.max, axis=0))
        ways["MIN"] = partial(_by_gathering, partial(jnp.min, axis=0))
    return {_handle(name): way for name, way in ways.items()}


@rule("mpi_reduction")
def _predefined(scope: Scope, equation: Equation, *operands: SSAValue) -> Values:
    avals, known = [atom.aval for atom in equation.invars], constant_value(operands[2])
    ways = _differentiable_ways(avals[0].dtype) if scope.order else {}
    if ways:
        is_listed = Scalar(scope.b, operands[2]).equals(next(iter(ways)))
        for handle in ways:
            is_listed |= Scalar(scope.b, operands[2]).equals(handle)
        message = "Only MPI.SUM and PROD, and on real numbers MAX and MIN, can be differentiated"
        scope.b.op(Runtime.ASSERT, [is_listed.value], what=message)

    def reduce(x: Any, handle: Any, reduction: Any, *root: Any) -> Any:
        comm = Communicator(handle, equation.params["ranks"])
        if not ways:
            return _keeping_nan(x, comm, root, reduction if known is None else np.int64(known))
        if known in ways:
            return ways[known](x, comm, root)
        branches = [trace_branch(partial(way, x, comm, root)) for way in ways.values()]
        return stage_branches([reduction == number for number in ways][:-1], branches)

    return scope.inline(reduce, avals, operands)


def reduce_array(x: Any, op: Reduction | Op, comm: Communicator, *root: Any) -> Any:
    """On all ranks or, if there is a root, on that one."""
    if isinstance(op, Op):
        return _by_gathering(partial(_fold, op.function), x, comm, root)
    if not isinstance(op.handle, Tracer) and op.handle == _handle("SUM"):
        return _by_library(x.astype(int) if x.dtype == bool else x, comm, root)
    if op.is_predefined and is_inexact(jax.typeof(x)):
        return predefined_p.bind(x, comm.handle, op.handle, *root, ranks=comm.size)[0]
    return _by_library(x, comm, root, op.handle)
