"""Lets a rule be a JAX function that calls LAPACK, with arguments in the routine's own order.

Every array has a batch axis first. A matrix is turned to column-major order on the way in and back
on the way out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Primitive
from xdsl.ir import SSAValue

from qjit_frontend.derivatives.custom import rules_from_jax
from qjit_frontend.lowering.engine import Rule, Scope, rule, type_of
from qjit_frontend.lowering.host import through_xla
from qjit_passes.ir.builder import Values
from qjit_passes.ops import Runtime
from qjit_runtime.blas import LETTERS

_lapack = Primitive("lapack")
_lapack.multiple_results = True
_lapack.def_abstract_eval(lambda *_, results, **attributes: results)


@rule("lapack")
def _lower(scope: Scope, equation: JaxprEqn, *operands: SSAValue) -> Values:
    attributes = dict(equation.params)
    results = [type_of(aval) for aval in attributes.pop("results")]
    return scope.b.op(Runtime.LAPACK, operands, results, **attributes).results


class Update(NamedTuple):
    """An array that the routine overwrites; it gets a copy, which is returned."""

    array: Array


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Indices(NamedTuple):
    """A result of integers that count from 1. They are returned counting from 0."""

    length: int


class Scratch(NamedTuple):
    """Memory whose contents do not matter, in units that hold any number."""

    length: int = 1


class Work(NamedTuple):
    """Two arguments: a workspace as long as the routine asks for, and that length."""

    dtype: Any


INFO = Result((2,), np.int32)
"""Wide enough for any library; `status` reads it."""


def _turned(array: Array) -> Array:
    return lax.transpose(array, (0, 2, 1)) if array.ndim == 3 else array


def _narrowed(words: Array) -> Array:
    """Indices are never 0, so a zero second word shows that the library's integers are wide."""
    return jnp.where(words[:, 1:2] == 0, words[:, ::2], words[:, : words.shape[1] // 2]) - 1


def call(name: str, *arguments: Any, largest: int = 0) -> list[Array]:
    """Calls the routine for the first array's dtype. Returns updates and results in their order.

    `name` is "real/complex" where the two differ. `largest` bounds the lengths of workspaces.
    """
    operands, words = [], []
    made: list[tuple[Result, Callable[[Array], Array]]] = []
    for x in arguments:
        if isinstance(x, Update):
            operands.append(_turned(x.array))
            made.append((Result(operands[-1].shape[1:], x.array.dtype), _turned))
            words.append("update")
        elif isinstance(x, Result):
            made.append((Result(x.shape[::-1], x.dtype), _turned))
            words.append("result")
        elif isinstance(x, Indices):
            made.append((Result((2 * x.length,), np.int32), _narrowed))
            words.append("result")
        elif isinstance(x, Scratch):
            words.append(f"scratch:{16 * max(x.length, 1)}")
        elif isinstance(x, Work):
            words.append(f"work:{np.dtype(x.dtype).name}")
        elif isinstance(x, str | int):
            words.append(str(x))
        else:
            operands.append(_turned(x))
            words.append("read")
    batch, dtype = operands[0].shape[0], operands[0].dtype
    results = _lapack.bind(
        *operands,
        routine=LETTERS[dtype.name] + name.split("/")[-(dtype.kind == "c")],
        arguments=" ".join(words),
        largest=largest,
        results=tuple(jax.core.ShapedArray((batch, *r.shape), np.dtype(r.dtype)) for r, _ in made),
    )
    return [finish(result) for result, (_, finish) in zip(results, made, strict=True)]


def succeeded(info: Array) -> Array:
    return info[:, 0] == 0


def or_nan(ok: Array, *arrays: Array) -> list[Array]:
    """As in JAX, every result for a matrix is NaN if its routine fails."""
    return [
        jnp.where(
            lax.expand_dims(ok, range(1, x.ndim)),
            x,
            np.array(complex(np.nan, np.nan) if is_complex(x) else np.nan, x.dtype),
        )
        for x in arrays
    ]


def finite_only(a: Array) -> tuple[Array, Array]:
    """Zeros in place of each matrix that is not finite, and which ones were.

    Given such a matrix, iterative routines may run for minutes or call XERBLA, which in some
    libraries ends the process.
    """
    finite = jnp.isfinite(a).all((1, 2))
    return jnp.where(finite[:, None, None], a, 0), finite


def is_complex(array: Array) -> bool:
    return array.dtype.kind == "c"


def real_dtype(array: Array) -> np.dtype:
    return np.finfo(array.dtype).dtype


def _of_nothing(aval: Any, primitive: str) -> Array:
    """The factors of an empty matrix are identities."""
    if primitive == "lu" and aval.dtype.kind == "i":
        return lax.broadcasted_iota(aval.dtype, aval.shape, aval.ndim - 1)
    if aval.size and aval.dtype.kind != "i":
        return jnp.broadcast_to(
            jnp.eye(aval.shape[-2], aval.shape[-1], dtype=aval.dtype), aval.shape
        )
    return jnp.zeros(aval.shape, aval.dtype)


def _lower_batched(
    function: Callable[..., Sequence[Array]],
    rank: int,
    scope: Scope,
    equation: JaxprEqn,
    *operands: SSAValue,
) -> Values:
    inputs: list[Any] = [atom.aval for atom in equation.invars]
    outputs: list[Any] = [atom.aval for atom in equation.outvars]
    if inputs[0].dtype.name not in LETTERS:
        raise scope.refusal(f"'{equation.primitive.name}' does not support {inputs[0].dtype}")
    if equation.params.get("perturb_singular"):  # an option of JAX's that LAPACK lacks
        return through_xla(replace(scope, order=0), equation, *operands)  # type: ignore[return-value]
    batch = inputs[0].shape[:-rank]

    def flattened(*arrays: Array) -> list[Array]:
        if not (inputs[0].size and outputs[0].size):
            return [_of_nothing(aval, equation.primitive.name) for aval in outputs]
        stacks = [x.reshape(math.prod(batch), *x.shape[len(batch) :]) for x in arrays]
        results = function(*stacks, **equation.params)
        return [x.reshape(aval.shape) for x, aval in zip(results, outputs, strict=True)]

    return scope.inline(flattened, inputs, operands)


def routine(primitive: str, rank: int = 2) -> Callable[[Any], Any]:
    """Enters `function(*stacks, **parameters)` as a rule, with JAX's derivatives.

    `rank` is that of the first operand without its batch axes.
    """

    def enter(function: Any) -> Any:
        lower: Rule = partial(_lower_batched, function, rank)
        rule(primitive)(rules_from_jax(lower))
        return function

    return enter
