"""The JAX primitive that stands for any op of the `mpi` dialect."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive
from xdsl.ir import SSAValue

from qjit_frontend.compat.jax import effect
from qjit_frontend.derivatives.primitive import is_inexact, make_transformable
from qjit_frontend.lowering.engine import Scope, rule, stored_dtype, type_of
from qjit_frontend.tracing.functions import COUPLES_RANKS
from qjit_passes.dialects.mpi import MESSAGES
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Mpi


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Communicator:
    """One of mpi4py's as a pytree. Its size decides shapes, so that is known when compiling."""

    handle: Any
    size: int = field(metadata={"static": True})

    def Get_size(self) -> int:
        return self.size

    def Get_rank(self) -> Any:
        results = (ShapedArray((), np.int64, weak_type=True),)
        return mpi_p.bind(self.handle, name=Mpi.RANK, results=results, attributes=())[0]

    rank = property(Get_rank)


mpi_p = Primitive("mpi")
mpi_p.multiple_results = True
make_transformable(mpi_p)


@mpi_p.def_effectful_abstract_eval
def _type(*avals: Any, name: str, results: Sequence[Any], attributes: Any) -> Any:
    couples = name in MESSAGES and is_inexact(avals[0]) and "replicated" not in dict(attributes)
    return list(results), {COUPLES_RANKS if couples else effect()}


@rule("mpi")
def _lower(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    params = equation.params
    types = [type_of(aval) for aval in params["results"]]
    return scope.b.op(params["name"], operands, types, **dict(params["attributes"])).results


def signal(name: str, comm: Communicator) -> None:
    """An op that moves no data."""
    mpi_p.bind(comm.handle, name=name, results=(), attributes=())


def send(name: str, x: Any, comm: Communicator, *options: Any, **attributes: Any) -> Any:
    """An op that moves one array. The options are its further operands."""
    aval = jax.typeof(x)
    rows = (comm.size, *aval.shape)
    shape = {Mpi.ALLGATHER: rows, Mpi.GATHER: rows, Mpi.SCATTER: aval.shape[1:]}.get(
        name, aval.shape
    )
    return mpi_p.bind(
        x,
        comm.handle,
        *options,
        name=name,
        results=(ShapedArray(shape, aval.dtype, weak_type=aval.weak_type),),
        attributes=(("dtype", stored_dtype(aval).name), *attributes.items()),
    )[0]


def shared(name: str, x: Any, comm: Communicator) -> Any:
    """An argument or a result that all ranks have. Each gets the whole of its gradient."""
    return send(name, x, comm, ranks=comm.size) if is_inexact(jax.typeof(x)) else x
